"""The smallest pruned copy of a ReLU network whose distance from it can be proved."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from reluc_core.arrays import Floats
from reluc_core.compress.bound import pair_distance
from reluc_core.compress.removal import (
    Moments,
    enclosed_moments,
    layer_values,
    removal_order,
    sampled_moments,
    without,
)
from reluc_core.domain import Box
from reluc_core.ir.evaluate import evaluate
from reluc_core.ir.graph import Graph
from reluc_core.limits import MAX_PRUNED_VALUES
from reluc_core.progress import task
from reluc_core.proof.probes import box_probes
from reluc_core.proof.rounding import measure_rounding, storage_bound

# The numbers that one proof may compute: about two seconds' worth.
_WORK = 2e8
# With more inputs than this, halving cells proves nothing in that time, so samples would mislead.
_MOST_HALVED_INPUTS = 10
_SAMPLES, _ROUNDING_PROBES = 8192, 2048
# Aiming this far inside the tolerance leaves room for the rounding of sums of bounds.
_SURE = 1 - 1e-9
# The shares of the tolerance that the error at the samples may take; the rest eases the proof.
_SAMPLED_SHARES = (0.95, 0.8, 0.55, 0.25)
# A bound this near the error at the samples is not worth tightening.
_TIGHT = 1.05


@dataclass(frozen=True)
class Pruned:
    graph: Graph  # stored in the format asked for
    distance: float  # proved, for every output, in exact arithmetic
    rounding: float  # measured

    @property
    def error(self) -> float:
        return math.nextafter(self.distance + self.rounding, math.inf)

    def after(self, spent: float) -> "Pruned":
        """The same, as a copy of something that the graph it came from was `spent` away from."""
        return replace(self, distance=self.distance + spent)


def can_prune(graph: Graph) -> bool:
    """Whether the graph's enclosures fit in memory: each unit has a term for every other."""
    return len(graph.bias) * (graph.inputs + graph.neurons) <= MAX_PRUNED_VALUES


def stored(graph: Graph, box: Box, dtype: str) -> Pruned:
    """The graph with nothing removed, and what storing it costs."""
    copy = graph.stored_as(dtype)
    return Pruned(copy, float(storage_bound(graph, box, dtype).max()), _rounding(copy, box, dtype))


def _rounding(graph: Graph, box: Box, dtype: str) -> float:
    return float(measure_rounding(graph, box_probes(box, dtype, _ROUNDING_PROBES), dtype).max())


class Pruner:
    """Makes and bounds smaller copies of one ReLU graph on one finite box."""

    def __init__(self, graph: Graph, box: Box, dtype: str) -> None:
        self._graph, self._box, self._dtype = graph, box, dtype
        self._x = box_probes(box, "float64", _SAMPLES)
        self._sums, self._values = layer_values(graph, self._x)
        self._halving = graph.inputs <= _MOST_HALVED_INPUTS

    def bounded(self, copy: Graph, tol: float | None = None, work: float = _WORK) -> Pruned:
        """The copy with its bound: as tight as the work allows, or just tight enough for `tol`."""
        copy = copy.stored_as(self._dtype)
        rounding = _rounding(copy, self._box, self._dtype)
        goal = max(_TIGHT * self._seen(copy), rounding) if tol is None else _SURE * tol - rounding
        work *= self._halving
        return Pruned(copy, pair_distance(self._graph, copy, self._box, goal, work), rounding)

    def within(self, tol: float) -> Pruned | None:
        """The smallest copy proved to be within the tolerance, if any is."""
        with task("pruning"):
            best = self._provable_at_once(tol)
            if not self._halving:
                return best
            copy = self._copies(sampled=True)
            failed = self._graph.neurons + 1
            for share in _SAMPLED_SHARES:
                count = _most(failed - 1, lambda n, s=share: self._seen(copy(n)) <= s * tol)  # type: ignore[misc]
                if count < 0 or (best and best.graph.neurons <= self._graph.neurons - count):
                    break
                if (attempt := self.bounded(copy(count), tol)).error <= tol:
                    return attempt
                failed = count
            return best

    def down_to(self, neurons: int) -> Pruned:
        """A copy with at most that many neurons."""
        count = max(self._graph.neurons - neurons, 0)
        with task("pruning"):
            tried = [self.bounded(self._copies(sampled)(count)) for sampled in (False, True)]
        return min(tried, key=lambda attempt: attempt.error)

    def _provable_at_once(self, tol: float) -> Pruned | None:
        """The best of the copies chosen for their enclosures, which need little or no halving."""
        copy = self._copies(sampled=False)

        @cache
        def attempt(count: int) -> Pruned:
            return self.bounded(copy(count), tol, _WORK / 50)

        count = _most(
            self._graph.neurons, lambda n: self._seen(copy(n)) <= tol and attempt(n).error <= tol
        )
        return attempt(count) if count >= 0 else None

    def _copies(self, sampled: bool) -> Callable[[int], Graph]:
        """The copy with any given number of neurons removed."""
        moments: list[Moments] = (
            list(map(sampled_moments, self._sums, self._values))
            if sampled
            else enclosed_moments(self._graph, self._box)
        )
        order = removal_order(self._graph, moments, self._sums)
        samples = (self._x, self._sums) if sampled else None
        return cache(lambda count: without(self._graph, order[:count], moments, samples))

    def _seen(self, copy: Graph) -> float:
        outputs: Floats = self._values[-1].T
        return float(np.abs(evaluate(copy, self._x) - outputs).max())


def _most(limit: int, holds: Callable[[int], bool]) -> int:
    """By bisection, a count up to the limit for which the test holds and the next fails; or -1."""
    return bisect_left(range(limit + 1), True, key=lambda count: not holds(count)) - 1
