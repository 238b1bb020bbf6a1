"""A split formula as a graph: a layer for each nonlinear step, with its range and its menu."""

from fractions import Fraction

import numpy as np
from scipy import sparse

from reluc_core.arrays import Floats
from reluc_core.compose.cells import stacked
from reluc_core.compose.fitted import FitMenu, Ladder
from reluc_core.compose.hypot import HypotMenu
from reluc_core.compose.job import Job
from reluc_core.compose.menu import Menu
from reluc_core.compose.norm import NormMenu
from reluc_core.compose.spans import Spans
from reluc_core.compose.split import Splitter
from reluc_core.compose.terms import Sum, Term, norm_of, number, single
from reluc_core.domain import Box, Domain
from reluc_core.errors import RelucError
from reluc_core.ir.build import Affine, Builder
from reluc_core.ir.graph import Activation
from reluc_core.proof.enclose import enclose
from reluc_core.proof.interval import Interval
from reluc_core.targets.expr import Expr, X, call, nodes
from reluc_core.targets.formula import Formula
from reluc_core.targets.syntax import formula_text

# A factor counts as varying by at least this share of its size; scaling up a steadier one would
# scale up its rounding too.
_STEADY = 2.0**-6
# Nearer to zero than this, a square is taken about zero, so that equal squares share their fits.
_OFF_CENTRE = 2.0**-20


def plan(expr: Expr, names: tuple[str, ...], box: Box, dtype: str) -> Job:
    """What there is to fit. A part that cannot be fitted is refused here, before any search."""
    try:
        with np.errstate(all="ignore"):
            return _Planner(names, box, dtype).job(expr)
    except OverflowError:
        raise RelucError("the formula overflows float64 on the box; shrink the box") from None
    except RelucError:
        _blame_divisor(expr, names, box, dtype)
        raise


def _blame_divisor(expr: Expr, names: tuple[str, ...], box: Box, dtype: str) -> None:
    """Refuse the first quotient that fails by itself and whose divisor reaches zero."""
    inputs = {name: Interval(*domain) for name, domain in zip(names, box, strict=True)}
    for node in nodes(expr):
        inverse = node.op == "pow" and enclose(node.args[1], inputs).high < 0
        if node.op == "div" or inverse:
            divisor = node.args[0 if inverse else 1]
            if abs(enclose(divisor, inputs)).low == 0:
                _Planner(names, box, dtype).job(divisor)
                try:
                    _Planner(names, box, dtype).job(node)
                except RelucError:
                    raise RelucError(
                        f"the divisor {formula_text(divisor)} can be zero on the box; "
                        "choose ranges that keep it away from zero"
                    ) from None


class _Planner:
    def __init__(self, names: tuple[str, ...], box: Box, dtype: str) -> None:
        self._splitter, self._box, self._dtype = Splitter(names), box, dtype
        self._terms, self._spans = self._splitter.terms, Spans(self._splitter, box)
        self._builder = Builder(len(box))
        # Each term as an exact sum of the graph's values, so that a weight is rounded only once.
        self._values = {k: single(k) for k in range(len(box))}
        self._sizes = np.abs(box).max(axis=1).tolist()
        self._nudges: list[float] = []
        self._ranges: list[Interval] = []
        self._menus: dict[int, Menu] = {}
        self._ladders: dict[tuple[Expr, Domain], Ladder] = {}

    def job(self, expr: Expr) -> Job:
        output = self._splitter.split(expr)
        graph = self._builder.finish(self._rounded([self._exact(output)]))
        ranges = stacked([*self._ranges, self._bounded(self._spans.on_cells(output))])
        return Job(graph, self._box, ranges, self._menus, np.array(self._nudges))

    def _exact(self, total: Sum) -> Sum:
        """A sum of terms as a sum of the graph's values, which are added as they are needed."""
        total = self._spans.condensed(total)
        for index, _ in total.weights:
            if index not in self._values:
                self._values[index] = self._value(self._terms[index])
        return sum((self._values[k] * weight for k, weight in total.weights), number(total.offset))

    def _rounded(self, sums: list[Sum]) -> Affine:
        weight = np.zeros((len(sums), len(self._sizes)))
        for row, total in zip(weight, sums, strict=True):
            for index, exact in total.weights:
                row[index] = exact
            terms = [(total.offset, 1.0), *((w, self._sizes[k]) for k, w in total.weights)]
            lost = (abs(w - Fraction(float(w))) * size for w, size in terms if w != float(w))
            self._nudges.append(2 * sum(lost))
        bias = np.array([float(total.offset) for total in sums])
        return Affine(np.arange(len(self._sizes)), sparse.csr_array(weight), bias)

    def _layer(
        self, sums: list[Sum], activation: Activation, result: Sum, menu: Menu | None = None
    ) -> Sum:
        """The total of a new layer's units, none of which is larger than `result`."""
        argument = self._rounded([self._exact(total) for total in sums])
        if menu:
            self._menus[len(self._ranges)] = menu
        self._ranges.append(stacked([self._spans.on_cells(total) for total in sums]))
        self._sizes += [float(self._spans.on_cells(result).magnitude.max())] * len(sums)
        return sum(map(single, self._builder.layer(argument, activation).columns.tolist()), Sum())

    def _value(self, term: Term) -> Sum:
        if term.kind == "part":
            return self._part(term)
        left, right = term.arguments
        sides = stacked([self._bounded(self._spans.overall(side)) for side in (left, right)])[:, 0]
        if term.kind == "product":
            return self._exact(self._squares(left, right, sides))
        if term.kind == "max":
            return self._exact(right) + self._layer([left - right], "relu", left - right)
        if term.kind == "logaddexp":
            gap = self._terms.add(Term("part", (left - right,), call("softplus", X)))
            return self._exact(right + gap)
        length = self._terms.add(term)
        menu: Menu
        if term.kind == "hypot":
            menu = HypotMenu(sides, float(self._spans.overall(length).high), self._dtype)
        else:
            menu = NormMenu(sides, self._fits(norm_of(1 - X, X, term.body), Domain(0.0, 1.0)))
        # The layer stands in for the length, which is no steeper in a or b than |a| + |b| is.
        return self._layer([left, right], call("abs", X), length, menu)

    def _squares(self, left: Sum, right: Sum, sides: Interval) -> Sum:
        """ab = ((ua + vb)² - (ua - vb)²) / 4uv, with ua and vb equally wide.

        Each square is taken about the middle of its range, so that nothing large cancels.
        """
        widths = np.maximum(sides.width, _STEADY * sides.magnitude)
        widths[widths < np.finfo(self._dtype).tiny] = 1
        u, v = map(Fraction, _short(1 / widths))
        total = Sum()
        for sign in (1, -1):
            middle = Fraction(float(sides.middle @ [float(u), sign * float(v)]))
            middle *= abs(middle) > _OFF_CENTRE
            body = X**2 + 2 * float(middle) * X if middle else X**2
            square = Term("part", (left * u + right * (sign * v) - number(middle),), body)
            total += (self._terms.add(square) + number(middle**2)) * (sign / (4 * u * v))
        return total

    def _part(self, part: Term) -> Sum:
        (argument,) = part.arguments
        domain, stray = self._spans.domain(part)
        if not ((term := self._terms.sole(argument)) and term.kind == "input"):
            self._bounded(Interval(*domain))
        menu = self._fits(part.body, domain, stray)
        return self._layer([argument], part.body, self._terms.add(part), menu)

    def _fits(self, body: Expr, domain: Domain, stray: float = 0.0) -> FitMenu:
        ladder = Ladder(Formula(body), domain, self._dtype)
        ladder = self._ladders.setdefault((body, domain), ladder)
        menu = FitMenu(ladder, Interval([domain.low], [domain.high]), stray)
        menu.rough()  # refuses a pole or a jump
        return menu

    def _bounded(self, values: Interval) -> Interval:
        if values.bounded.all():
            return values
        if all(domain.finite for domain in self._box):
            raise RelucError("the formula is not finite all over the box; shrink the box")
        raise RelucError(
            "a variable with an infinite range may only enter through bounded functions of itself, "
            "as in tanh(x) * y, since rounding has no bound otherwise; give it two finite ends"
        )


def _short(values: Floats) -> list[float]:
    """Nearby numbers of a few binary digits, which every format stores exactly."""
    digits, exponents = np.frexp(values)
    return list(np.ldexp(np.round(digits * 32) / 32, exponents).tolist())
