"""The smallest pruned copy of a ReLU network whose distance from it can be proved."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from reluc_core.arrays import Floats
from reluc_core.compress.bound import WORK_A_SECOND, pair_distance
from reluc_core.compress.removal import (
    Moments,
    enclosed_moments,
    layer_values,
    removal_order,
    sampled_moments,
    without,
)
from reluc_core.domain import Box
from reluc_core.errors import RelucError
from reluc_core.ir.check import find_flaw
from reluc_core.ir.evaluate import evaluate
from reluc_core.ir.graph import Graph
from reluc_core.passes.schedule import schedule
from reluc_core.progress import task
from reluc_core.proof.probes import box_probes
from reluc_core.proof.rounding import measure_rounding

# What one proof may compute, and one of the many in a bisection.
_WORK, _BRIEF_WORK = 2 * WORK_A_SECOND, WORK_A_SECOND / 25
# Past these, halving cells proves little in that time, so fitting to samples would be in vain.
_MOST_HALVED_INPUTS, _MOST_NEURONS_TIMES_INPUTS = 10, 4000
_SAMPLES, _PROBES, _FEW_PROBES = 4096, 1024, 16
# A bound this many times what running rounds by is worth a longer proof.
_MAGNIFIED = 100
# Least squares multiplies squares of values, which must not overflow.
_LARGEST = 1e60
# Aiming this far inside the tolerance leaves room for the rounding of sums of bounds.
_SURE = 1 - 1e-9
# The shares of the tolerance that the error at the samples may take; the rest eases the proof.
_SAMPLED_SHARES = (0.95, 0.8, 0.55, 0.25)
# A proof that misses the tolerance by this factor is too loose for a smaller share to mend it.
_HOPELESS = 4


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


def bounded(
    original: Graph,
    copy: Graph,
    box: Box,
    dtype: str,
    tol: float | None,
    work: float,
    probes: int = _PROBES,
) -> Pruned:
    """The copy with its bound: as tight as the work allows, or just tight enough for `tol`."""
    copy = copy.stored_as(dtype)
    if find_flaw(copy):
        return Pruned(copy, math.inf, math.inf)
    rounding = rounding_on(copy, box, dtype, probes)
    goal = None if tol is None else _SURE * tol - rounding
    return Pruned(copy, pair_distance(original, copy, box, goal, work), rounding)


def bounded_twin(original: Graph, twin: Graph, box: Box, dtype: str) -> Pruned:
    """The same for a copy that differs only by rounding, which a deep network's bound magnifies."""
    first = bounded(original, twin, box, dtype, None, _BRIEF_WORK)
    if first.distance <= _MAGNIFIED * first.rounding:
        return first
    return replace(first, distance=pair_distance(original, first.graph, box, None, _WORK / 2))


def rounding_on(graph: Graph, box: Box, dtype: str, probes: int = _PROBES) -> float:
    """The most that a runtime's arithmetic may add to any output; measured."""
    return float(measure_rounding(graph, box_probes(box, dtype, probes), dtype).max())


class Pruner:
    """Makes and bounds smaller copies of one ReLU graph on one finite box."""

    def __init__(self, graph: Graph, box: Box, dtype: str) -> None:
        self._graph, self._box, self._dtype = graph, box, dtype
        self._halving = graph.inputs <= _MOST_HALVED_INPUTS
        self._sampling = (
            self._halving and graph.neurons * graph.inputs <= _MOST_NEURONS_TIMES_INPUTS
        )
        self._x = box_probes(box, "float64", _SAMPLES if self._sampling else _PROBES)
        self._sums, self._values = layer_values(graph, self._x)
        if not all(np.abs(part).max() < _LARGEST for part in (self._x, *self._sums)):
            raise RelucError(f"the network's values pass {_LARGEST:g} on this box; narrow the box")

    def within(self, tol: float) -> Pruned | None:
        """The smallest copy proved to be within the tolerance, if any is."""
        with task("pruning"):
            best = self._by_enclosures(tol)
            fewer = best.graph.neurons if best else math.inf
            return (self._by_samples(tol, fewer) if self._sampling else None) or best

    def down_to(self, neurons: int) -> Pruned:
        """A copy with at most that many neurons."""

        def attempt(sampled: bool) -> Pruned:
            copy = self._copies(sampled)
            too_few = _most(self._graph.neurons - 1, lambda n: copy(n).neurons > neurons)
            return self._bounded(copy(too_few + 1), None, _WORK)

        def badness(pruned: Pruned) -> float:
            # Where both bounds are loose, the slightly better one may be of a far worse copy.
            return pruned.error * (self._seen(pruned.graph) + pruned.rounding)

        with task("pruning"):
            return min(map(attempt, (False, True) if self._sampling else (False,)), key=badness)

    def _by_enclosures(self, tol: float) -> Pruned | None:
        """The best of the copies chosen for their enclosures, which need little or no halving."""
        copy = self._copies(sampled=False)

        @cache
        def attempt(probes: int, count: int) -> Pruned | None:
            if count < 0 or self._seen(copy(count)) > tol:
                return None
            pruned = self._bounded(copy(count), tol, _BRIEF_WORK, probes)
            return pruned if pruned.error <= tol else None

        # Measuring the rounding can take far longer than the proof, so it is rough at first.
        count = _most(self._graph.neurons, partial(attempt, _FEW_PROBES))
        surely = partial(attempt, _PROBES)
        return surely(count) or surely(_most(count - 1, surely))

    def _by_samples(self, tol: float, fewer: float) -> Pruned | None:
        """The best of the copies fitted to samples, if it has fewer neurons than `fewer`."""
        copy = self._copies(sampled=True)

        def is_close(share: float, count: int) -> bool:
            return self._seen(copy(count)) <= share * tol

        count = self._graph.neurons + 1
        for share in _SAMPLED_SHARES:
            count = _most(count - 1, partial(is_close, share))
            if count < 0 or copy(count).neurons >= fewer:
                break
            if (pruned := self._bounded(copy(count), tol, _WORK)).error <= tol:
                return pruned
            if pruned.error > _HOPELESS * tol:
                break
        return None

    def _bounded(
        self, copy: Graph, tol: float | None, work: float, probes: int = _PROBES
    ) -> Pruned:
        return bounded(self._graph, copy, self._box, self._dtype, tol, work * self._halving, probes)

    def _copies(self, sampled: bool) -> Callable[[int], Graph]:
        """The copy with any given number of neurons removed."""
        moments: list[Moments] = (
            list(map(sampled_moments, self._sums, self._values))
            if sampled
            else enclosed_moments(self._graph, self._box)
        )
        order = removal_order(self._graph, moments, self._sums)
        samples = (self._x, self._sums) if sampled else None

        @cache
        def copy(count: int) -> Graph:
            graph = without(self._graph, order[:count], moments, samples)
            # Not every verifier takes skip edges, so a plain chain stays one.
            return schedule(graph, self._box) if self._graph.is_chain else graph

        return copy

    def _seen(self, copy: Graph) -> float:
        outputs: Floats = self._values[-1].T
        return float(np.abs(evaluate(copy, self._x) - outputs).max())


def _most(limit: int, holds: Callable[[int], object]) -> int:
    """By bisection, a count up to the limit for which the test holds and the next fails; or -1."""
    return bisect_left(range(limit + 1), True, key=lambda count: not holds(count)) - 1
