"""The largest difference on a finite box, by branch and bound."""

import math
import time
from dataclasses import dataclass, replace

import numpy as np

from reluc.verifying.gaps import Gap
from reluc_core.compiled import Compiled
from reluc_core.compose.search import box_distance
from reluc_core.compress.bound import WORK_A_SECOND, can_enclose, pair_distance
from reluc_core.domain import WHOLE_LINE, Box
from reluc_core.errors import RelucError
from reluc_core.ir.graph import Graph, Layer
from reluc_core.targets.calculus import ZERO, expanded
from reluc_core.targets.catalogue import PRIMITIVES
from reluc_core.targets.expr import Expr, call, nodes, variables
from reluc_core.targets.values import evaluate_expr

# Twice what `compress` spends on a joint bound, so that whatever it proved is proved again.
_JOINT_SECONDS = 4
_CLOSING_SECONDS, _COMPOSING_SECONDS = 0.5, 1
# Linear bounds loosen with each layer; past this depth the search seldom closes in time.
_DEEPEST_SEARCHED = 6
# With no tolerance, a bound this small ends the search.
_NEGLIGIBLE = 1e-9
# Intervals round outwards, so they cannot show that the argument of sqrt(1 - x^2) stops at zero.
_GRAZING = 1e-11


@dataclass(frozen=True)
class BoxSearch:
    names: tuple[str, ...]  # of the inputs, in a formula
    box: Box
    deadline: float

    def gap(self, graph: Graph, other: Expr | Graph, goal: float | None, known: float) -> Gap:
        """Close enough to tell the error from the goal, unless the deadline passes.

        `known` is a bound that was proved some other way.
        """
        if goal is not None and known <= goal:
            return self._search(graph, other, goal, 0)._replace(upper=known)
        found = self._decided(graph, other, goal)
        found = found._replace(upper=min(found.upper, known))
        if goal is None or found.attained <= goal:
            return found
        # One sample can refute the goal, and the bound that comes with it says little.
        closer = self._search(graph, other, None, min(_CLOSING_SECONDS, self._seconds))
        worse = max(found, closer, key=lambda gap: gap.attained)
        return worse._replace(upper=min(found.upper, closer.upper))

    def _decided(self, graph: Graph, other: Expr | Graph, goal: float | None) -> Gap:
        first, upper = self._search(graph, other, goal, 0), math.inf
        if goal is None and first.attained < _NEGLIGIBLE:
            # Two bounds on an error of zero would never come close to each other.
            found = self._decided(graph, other, _NEGLIGIBLE)
            if found.attained <= _NEGLIGIBLE:
                return found
        if goal is not None and not first.attained <= goal < first.upper:
            return first
        if isinstance(other, Graph) and all(g.is_relu and can_enclose(g) for g in (graph, other)):
            # Where one network was pruned from the other, what they share cancels in a joint bound.
            work = WORK_A_SECOND * min(_JOINT_SECONDS, self._seconds / 2)
            upper = pair_distance(other, graph, self.box, goal, work)
            if goal is not None and upper <= goal:
                return Gap(upper, first.attained, first.worst_x)
        found = self._search(graph, other, goal, self._seconds)
        return found._replace(upper=min(upper, found.upper))

    def recomposed(self, net: Compiled, other: Expr | Graph) -> float:
        """The compiler's own proof run again, if it gives these very weights; else infinite.

        Cells multiply with each input and layer, and that proof does not.
        """
        searchable = len(self.box) <= 2 and net.graph.depth <= _DEEPEST_SEARCHED
        if isinstance(other, Graph) or searchable or self._seconds < _COMPOSING_SECONDS:
            return math.inf
        from reluc_core.compose.formula import reproved

        return reproved(net, other, self.box)

    def has_values(self, function: Expr | Graph, label: str) -> bool:
        """Whether time allowed a proof that it is nowhere NaN. If it is somewhere, it is refused.

        An enclosure covers only the places where a function has a value, so no gap shows this.
        """
        for graph, other in _trespasses(function, len(self.box)):
            found = self._search(graph, other, _GRAZING, self._seconds)
            if found.attained > _GRAZING:
                raise RelucError(f"{label} is not finite at {list(found.worst_x)}; narrow the box")
            if found.upper > _GRAZING:
                return False
        return True

    @property
    def _seconds(self) -> float:
        return self.deadline - time.monotonic()

    def _search(self, graph: Graph, other: Expr | Graph, goal: float | None, seconds: float) -> Gap:
        found = box_distance(graph, other, self.names, self.box, tol=goal, seconds=seconds)
        return Gap(found.upper, found.attained, found.worst_x, late=self._seconds <= 0)


def _trespasses(function: Expr | Graph, inputs: int) -> list[tuple[Graph, Expr]]:
    """Pairs that differ only where the function has no value."""
    if isinstance(function, Expr):
        nothing = Graph.chain([(np.zeros((1, inputs)), [0.0])])
        return [] if (outside := _trespass(function)) is ZERO else [(nothing, outside)]
    pairs = []
    for k, kind in enumerate(function.activations):
        if isinstance(kind, Expr) and (outside := _trespass(kind)) is not ZERO:
            *before, layer = function.layers[: k + 1]
            total = Layer(np.ones((1, len(layer.bias))), np.zeros(1), "linear", (k + 1,))
            layers = [*before, replace(layer, activation=outside), total]
            pairs.append((Graph.from_layers(inputs, layers), ZERO))
    return pairs


def _trespass(expr: Expr) -> Expr:
    """How far, in all, the arguments of roots, logarithms and the like are out of their domains."""
    made: dict[Expr, Expr] = {}
    for node in nodes(expanded(expr)):
        parts = [made[arg] for arg in node.args]
        if node.op in ("where", "pick") and {*parts[1:]} != {ZERO}:
            parts[1:] = [call("where", node.args[0], *parts[1:])]
        low, high = _domain(node)
        parts += [call("relu", low - node.args[0])] if low > -math.inf else []
        parts += [call("relu", node.args[0] - high)] if high < math.inf else []
        terms = [part for part in dict.fromkeys(parts) if part is not ZERO] or [ZERO]
        made[node] = sum(terms[1:], terms[0])
    return made[expanded(expr)]


def _domain(node: Expr) -> tuple[float, float]:
    """Where its first argument must lie."""
    if node.op == "pow":
        exponent = node.args[1]
        whole = not variables(exponent) and float(evaluate_expr(exponent, {})).is_integer()
        return -math.inf if whole else 0.0, math.inf
    return PRIMITIVES[node.op].domain if node.op in PRIMITIVES else WHOLE_LINE
