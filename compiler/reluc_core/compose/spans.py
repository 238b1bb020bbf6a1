"""The values that a split formula's sums take: on each cell of the box, and over all of it."""

import math
from fractions import Fraction
from functools import cache

import numpy as np

from reluc_core.arrays import Floats, epsilon
from reluc_core.compose.cells import Cells, overall
from reluc_core.compose.fitted import fittable
from reluc_core.compose.inputs import no_value
from reluc_core.compose.menu import naming
from reluc_core.compose.split import Splitter
from reluc_core.compose.terms import Sum, Term, norm_of
from reluc_core.domain import Box, Domain
from reluc_core.proof.enclose import enclose
from reluc_core.proof.interval import Interval
from reluc_core.proof.probes import box_probes
from reluc_core.proof.range import value_range
from reluc_core.targets.expr import Expr, X, variable
from reluc_core.targets.formula import Formula

# With more inputs than this, a grid is too coarse to tell cells apart and only takes time.
_MOST_DIVIDED_INPUTS = 5
_CELLS = 1024
# A range may be this much too wide, which costs half as much in pieces and less in neurons.
_LOOSE = 0.01
_MOST_HALVINGS = 24
_MOST_CELLS = 4096
_SUSPECTS = 64
# A sum that hardly varies is not refined for the sake of its own rounding.
_NOISE = 2.0**-30


class Spans:
    """Ranges hold wherever the formula is defined."""

    def __init__(self, splitter: Splitter, box: Box) -> None:
        self._terms, self.condensed = splitter.terms, cache(splitter.condensed)
        self._whole = Cells.grid(box, 1)
        self._grid = Cells.grid(box, _CELLS if len(box) <= _MOST_DIVIDED_INPUTS else 1)
        points = box_probes(box, "float64", _CELLS).T
        self._points = Cells(points, points)
        self._on_grid: dict[int, Interval] = {}
        self._at_points: dict[int, Interval] = {}
        self._limits: dict[Term, Interval] = {}
        self._domains: dict[Term, tuple[Domain, float]] = {}

    def on_cells(self, total: Sum) -> Interval:
        return self._sum(total, self._grid, self._on_grid)

    def sampled(self, total: Sum) -> Interval:
        """The sum at points spread over the box."""
        return self._sum(total, self._points, self._at_points)

    def overall(self, total: Sum, body: Expr = X) -> Interval:
        """The sum's range, by halving the cells that stick out past the values seen.

        Cells on which `body` of the sum seems to have a pole are halved too.
        """
        seen, found = self.sampled(total).middle, Interval(np.inf, -np.inf)
        least, most = np.fmin.reduce(seen), np.fmax.reduce(seen)
        cells, values = self._grid, self.on_cells(total)
        for _ in range(_MOST_HALVINGS if np.isfinite(self._whole.sides.width).all() else 0):
            margin = _LOOSE * (most - least) + _NOISE * max(-least, most)
            loose = (values.low < least - margin) | (values.high > most + margin)
            loose |= ~enclose(body, {"x": values}).bounded
            if not 0 < 2 * loose.sum() <= _MOST_CELLS:
                break
            found = found.hull(overall(values[~loose]))
            cells = cells[loose].halved(self._whole)
            values = self._sum(total, cells, {})
            seen = self._sum(total, Cells(cells.sides.middle, cells.sides.middle), {}).middle
            least, most = np.fmin.reduce(seen, initial=least), np.fmax.reduce(seen, initial=most)
        return found.hull(overall(values))

    def domain(self, part: Term) -> tuple[Domain, float]:
        """Where to fit a part, and how far its values can stray between there and its range.

        A range that is a little too wide may pass the edge of a root; it is cut back to that edge.
        """
        if part not in self._domains:
            span, seen = self.overall(part.arguments[0], part.body), self.sampled(part.arguments[0])
            low, high = fittable(float(span.low), float(span.high))
            # The points that rounding cannot have carried past the edge.
            inner = np.clip([seen.high.min(), seen.low.max()], low, high)
            start, before = _edge(part.body, low, float(inner[0]))
            end, after = _edge(part.body, high, float(inner[1]))
            if (start, end) != (low, high):
                self._check_within(part, Domain(start, end))
            self._domains[part] = Domain(start, end), max(before, after)
        return self._domains[part]

    def _check_within(self, part: Term, domain: Domain) -> None:
        """Look for a small region in which the part's argument really passes the edge of a root."""
        cells = self._grid
        for _ in range(_MOST_HALVINGS * len(cells.low)):
            values = self._sum(part.arguments[0], cells, {})
            past = np.fmax(domain.low - values.low, values.high - domain.high)
            cells = cells[np.argsort(-past)[: min(np.sum(past > 0), _SUSPECTS)]]
            middle = cells.sides.middle
            values = self._sum(part.arguments[0], Cells(middle, middle), {})
            if (outside := (values.high < domain.low) | (values.low > domain.high)).any():
                names = [str(term.body.value) for term in self._terms.listed[: len(middle)]]
                raise no_value(names, middle[:, np.argmax(outside)])
            cells = cells.halved(self._whole)

    def _sum(self, total: Sum, cells: Cells, known: dict[int, Interval]) -> Interval:
        total = self.condensed(total)
        result = _about(total.offset).broadcast((len(cells),))
        for k, (index, weight) in enumerate(total.weights):
            if index not in known:
                term = self._terms[index]
                arguments = [self._sum(argument, cells, known) for argument in term.arguments]
                known[index] = self._step(term, *arguments) if arguments else cells.sides[index]
            scaled = known[index] if abs(weight) == 1 else known[index] * _about(abs(weight))
            scaled = scaled if weight > 0 else -scaled
            result = result + scaled if k or total.offset else scaled
        return result

    def _step(self, term: Term, left: Interval, right: Interval | None = None) -> Interval:
        if right is None:
            values = enclose(term.body, {"x": left})
            return values if values.bounded.all() else values.meet(self._limit(term))
        if term.kind == "product":
            return left * right
        if term.kind == "norm":
            return enclose(norm_of(X, variable("y"), term.body), {"x": left, "y": right})
        if term.kind == "hypot":
            return _monotone(np.hypot, abs(left), abs(right))
        return _monotone(np.maximum if term.kind == "max" else np.logaddexp, left, right)

    def _limit(self, part: Term) -> Interval:
        """A part's values by the slower road, which sees through 0/0 and inf - inf."""
        if part not in self._limits:
            domain, stray = self.domain(part)
            with naming(part.body, domain):
                values = Interval(*value_range(Formula(part.body), domain))
            self._limits[part] = values + Interval(-stray, stray)
        return self._limits[part]


def _about(value: Fraction) -> Interval:
    nearest = float(value)
    return Interval.of(nearest) if nearest == value else Interval.around(nearest)


def _monotone(function: np.ufunc, left: Interval, right: Interval) -> Interval:
    """A function that rises with both arguments, and that NumPy has to within a few ulps."""
    with np.errstate(all="ignore"):
        low, high = function(left.low, right.low), function(left.high, right.high)
        if function is np.maximum:
            return Interval(low, high)
        floor = float(function is np.logaddexp)
        slack: Floats = 4 * epsilon("float64") * (np.abs([low, high]) + floor)
        return Interval(low - slack[0], high + slack[1])


def _edge(body: Expr, outer: float, inner: float) -> tuple[float, float]:
    """The last x from `inner` to `outer` at which the body has a value, and its spread past x."""

    def defined(x: float) -> bool:
        return not np.isnan(target(np.array([x]))[0])

    target, beyond = Formula(body, ""), outer
    if math.isinf(outer) or defined(outer) or not defined(inner):
        return outer, 0.0
    while (middle := 0.0 if inner * beyond < 0 else inner / 2 + beyond / 2) not in (inner, beyond):
        inner, beyond = (middle, beyond) if defined(middle) else (inner, middle)
        if abs(inner - beyond) < 2.0**-100 * abs(outer):
            break
    spread = float(enclose(body, {"x": Interval(min(inner, outer), max(inner, outer))}).width)
    return (inner, spread) if math.isfinite(spread) else (outer, 0.0)
