"""Replacing a one-variable activation by optimal fits, in whichever topology is smallest.

The units of a layer share fits on the hull of their ranges, and each keeps only the knots that its
own range reaches. So a wide layer takes few calls of the fitter.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from reluc_core.arrays import Floats, Indices, epsilon
from reluc_core.compose.menu import Built, Menu, Offer, Replacement, TooFine, naming
from reluc_core.compose.propagate import polyline_slopes
from reluc_core.domain import Domain
from reluc_core.fit.optimal import fit_target
from reluc_core.fit.result import Constraints, Fit
from reluc_core.ir.graph import Activation, Graph
from reluc_core.ir.pieces import extract, gap
from reluc_core.limits import MAX_PIECES
from reluc_core.lowering.candidate import Candidate, Wishes
from reluc_core.lowering.stray import Sealed
from reluc_core.passes.fold import fold
from reluc_core.passes.prune import prune
from reluc_core.polyline import Polyline
from reluc_core.proof.interval import Interval
from reluc_core.targets.formula import Formula
from reluc_core.topologies.lower import Request, lower, neuron_count
from reluc_core.topologies.sawtooth import is_parabola

_ROUGH_PIECES = 16
_NARROWEST = 2.0**-30
# A fit within this many ulps is exact: the activation is piecewise linear itself.
_EXACT_ULPS = 256
# Estimates are trusted to this factor in pieces from a real fit, and sizes are offered that far.
_WINDOW = 1.6
# Steps between offered sizes: fine for one unit, coarse where many units should share few fits.
_FINE_STEP, _COARSE_STEP = 1.03, 1.15
# A topology may let rounding take this share of a fit's error before it spends neurons on less.
_ROUNDING_SHARE = 0.02
# Past this many pieces, neurons follow their square root closely enough to need no plan.
_MOST_PLANNED = 48
_WIDE_LAYER, _DISTINCT_ENDS = 64, 16


def fittable(low: float, high: float) -> Domain:
    """The range as a domain, widened if it is too narrow for float64 to put knots in."""
    room = _NARROWEST * (max(-low, high) or 1.0)
    return Domain(low - room, high + room) if high - low < room else Domain(low, high)


@dataclass(eq=False)
class Ladder:
    """The fits of one function on one domain, each made once, and estimates for those between."""

    target: Formula
    domain: Domain
    dtype: str
    constraints: Constraints = field(default_factory=Constraints)
    _fits: dict[int, Fit] = field(default_factory=dict)
    _sealed: dict[Fit, Sealed] = field(default_factory=dict)
    _estimates: dict[int, float] = field(default_factory=dict)

    def fit(self, pieces: int) -> Fit:
        if pieces not in self._fits:
            self._fits[pieces] = self._made(pieces=pieces)
        return self._fits[pieces]

    def within(self, tol: float) -> Fit:
        size = np.abs(self.fit(_ROUGH_PIECES).values).max()
        if tol < epsilon(self.dtype) * size:
            raise TooFine(f"{self.target.label} cannot be held within {tol:.3g} in {self.dtype}")
        return self._made(tol=tol)

    def _made(self, pieces: int | None = None, tol: float | None = None) -> Fit:
        with naming(self.target.expr, self.domain):
            fit = fit_target(
                self.target, self.domain, pieces=pieces, tol=tol, constraints=self.constraints
            )
        for size in range(fit.pieces, (pieces or fit.pieces) + 1):
            self._fits.setdefault(size, fit)
            self._estimates.pop(size, None)
        return fit

    @property
    def exact(self) -> Fit | None:
        finest = min(self._fits.values(), key=lambda fit: fit.error)
        noise = _EXACT_ULPS * epsilon("float64") * np.abs(finest.values).max()
        return finest if finest.error <= noise else None

    @cached_property
    def is_square(self) -> bool:
        return is_parabola(self.fit(_ROUGH_PIECES).polyline())

    def pieces_for(self, error: float) -> float:
        """About how many pieces reach the error, judged from a real fit that comes near it."""
        fit = min(self._fits.values(), key=lambda fit: abs(math.log(fit.error / error)))
        if fit.error > _WINDOW**2 * error:
            fit = self.within(error)
        return fit.pieces * math.sqrt(fit.error / error)

    def estimate(self, pieces: int) -> tuple[Floats, float, float]:
        """The knots, error and neurons of a fit: real if it was made, else scaled from the next."""
        size = min(self._fits, key=lambda size: abs(math.log(size / pieces)))
        fit = self._fits[size]
        shape = fit.polyline()
        count = max(1, len(shape.knots) + (pieces - fit.pieces) * (size != pieces))
        places = np.linspace(0, len(shape.knots) - 1, count)
        knots = np.unique(np.interp(places, np.arange(len(shape.knots)), shape.knots))
        if size != pieces and pieces > _MOST_PLANNED and not self.is_square:
            neurons = self.estimate(size)[2] * math.sqrt(pieces / size)
        else:
            if pieces not in self._estimates:
                if size != pieces:
                    shape = replace(shape, knots=knots, values=self.target(knots))
                self._estimates[pieces] = min(self.counts(shape, fit).values())
            neurons = self._estimates[pieces]
        return knots, fit.error * (size / pieces) ** 2, neurons

    def sealed(self, fit: Fit) -> Sealed:
        """A network that keeps the fit's range even as it is stored and run."""
        if fit not in self._sealed:
            self._sealed[fit] = Candidate(fit, "compact", Wishes(dtype=self.dtype)).sealed
        if math.isinf(self._sealed[fit].stray):
            raise TooFine(f"{self.dtype} cannot hold {self.target.label} on {self.domain}")
        return self._sealed[fit]

    def request(self, fit: Fit) -> Request:
        return Request(self.domain, self.dtype, slack=_ROUNDING_SHARE * fit.error)

    def counts(self, shape: Polyline, fit: Fit) -> dict[str, float]:
        """About how many neurons each topology that suits the shape takes on the domain."""
        counts, pieces = dict[str, float](), len(shape.knots) - 1
        if self.domain.finite and not self.constraints.keep_range:
            counts["shallow"] = pieces
            if pieces >= 4 and self.is_square and is_parabola(shape):
                counts["sawtooth"] = neuron_count(shape, "sawtooth", self.request(fit))
        # Compact takes more neurons than the root of its pieces, and is slow to plan.
        if math.sqrt(pieces) <= counts.get("sawtooth", math.inf):
            return {"compact": neuron_count(shape, "compact", self.request(fit)), **counts}
        return counts


@dataclass(frozen=True, eq=False)
class FitMenu(Menu):
    ladder: Ladder
    ranges: Interval  # of each unit's sum
    stray: float = 0.0  # an error that every unit has besides its fit's

    def rough(self) -> "Fitted":
        return self.make(np.full(len(self.ranges.low), _ROUGH_PIECES))

    def offer(self, wanted: Floats) -> Offer:
        sizes = self._sizes(wanted)
        knots, errors, neurons = zip(*map(self.ladder.estimate, sizes), strict=True)
        kept = np.transpose([self.pieces(each) for each in knots])
        counts = np.array([len(each) - 1 for each in knots])
        # Below the sizes offered, neurons go as the square root of the pieces.
        scaled = np.minimum(np.array(neurons) * np.sqrt(kept / np.maximum(counts, 1)), kept + 4)
        return Offer(sizes, np.tile(errors, (len(kept), 1)) + self.stray, scaled)

    def _sizes(self, wanted: Floats) -> Indices:
        if not (exact := self.ladder.exact):
            most = self.ladder.pieces_for(float(wanted.min()))
        if exact := self.ladder.exact:
            return np.array([exact.pieces])
        least = most * math.sqrt(wanted.min() / wanted.max())
        step = _FINE_STEP if len(wanted) == 1 else _COARSE_STEP
        rungs = np.round(step ** np.arange(math.log(MAX_PIECES, step)))
        if len(wanted) == 1 and self.ladder.is_square:
            # Sawtooth is cheapest at products of small numbers.
            smooth = np.multiply.outer(2.0 ** np.arange(20), 3.0 ** np.arange(13)).ravel()
            rungs = np.concatenate([rungs[rungs <= _MOST_PLANNED], smooth, 5 * smooth])
        # An infinite end takes a piece of its own.
        fewest = 1 if self.ladder.domain.finite else 3
        low, high = max(least / _WINDOW, fewest), min(max(most * _WINDOW, fewest) + 2, MAX_PIECES)
        return np.unique(rungs[(rungs >= low) & (rungs <= high)]).astype(np.intp)

    def make(self, sizes: Indices) -> "Fitted":
        return Fitted(self, [self.ladder.fit(size) for size in sizes.tolist()])

    def reached(self, knots: Floats) -> tuple[Indices, Indices]:
        """For each unit, the first and last of the knots that its range needs."""
        first = np.maximum(np.searchsorted(knots, self.ranges.low, side="right") - 1, 0)
        last = np.clip(np.searchsorted(knots, self.ranges.high), first, len(knots) - 1)
        # In a wide layer, units with about the same range share one network, to save time.
        step = 1 + len(knots) // _DISTINCT_ENDS if len(first) > _WIDE_LAYER else 1
        return first - first % step, np.minimum(last + -last % step, len(knots) - 1)

    def pieces(self, knots: Floats) -> Indices:
        first, last = self.reached(knots)
        return last - first


class Fitted(Replacement):
    def __init__(self, menu: FitMenu, fits: list[Fit]) -> None:
        self.menu, self.fits = menu, fits
        self.errors = np.array([fit.error for fit in fits]) + menu.stray
        if menu.ladder.constraints.keep_range:
            self.errors += [menu.ladder.sealed(fit).stray for fit in fits]

    @cached_property
    def _groups(self) -> dict[Fit, Indices]:
        return {
            fit: np.flatnonzero([f is fit for f in self.fits]) for fit in dict.fromkeys(self.fits)
        }

    @cached_property
    def neurons(self) -> Floats:  # type: ignore[override]
        neurons = np.empty(len(self.fits))
        for fit, units in self._groups.items():
            knots, _, count = self.menu.ladder.estimate(fit.pieces)
            neurons[units] = count * np.sqrt(
                self.menu.pieces(knots)[units] / max(len(knots) - 1, 1)
            )
        return neurons

    def slopes(self, sums: Interval) -> Interval:
        low, high = np.empty((2, *sums.low.shape))
        for fit, units in self._groups.items():
            found = polyline_slopes(fit.polyline(), sums[units])
            low[units], high[units] = found.low, found.high
        # Past its own range a unit either runs on or holds its value.
        ranges = self.menu.ranges[:, None]
        past = (sums.low < ranges.low) | (sums.high > ranges.high)
        slopes = Interval(low, high)
        return slopes.hull(Interval.of(0.0)).where(past, slopes)

    def build(self, drift: Floats, folded: bool) -> Built:
        strays = np.zeros(len(self.fits))
        if self.menu.ladder.constraints.keep_range:
            sealed = [self.menu.ladder.sealed(fit) for fit in self.fits]
            return Built(_side_by_side([each.graph for each in sealed]), strays)
        graphs: dict[int, Graph] = {}
        for fit, units in self._groups.items():
            shape = fit.polyline()
            reach = self.menu.ranges[units] + Interval(-drift[units], drift[units])
            spans = np.transpose(self.menu.reached(shape.knots))[units]
            for first, last in np.unique(spans, axis=0):
                alike = (spans == (first, last)).all(axis=1)
                seen = Domain(reach.low[alike].min(), reach.high[alike].max())
                cut = _between(shape, first, last, seen)
                graph, strays[units[alike]] = self._lowered(cut, fit, seen, folded)
                graphs.update(dict.fromkeys(units[alike].tolist(), graph))
        return Built(_side_by_side([graphs[unit] for unit in sorted(graphs)]), strays)

    def _lowered(
        self, shape: Polyline, fit: Fit, seen: Domain, folded: bool
    ) -> tuple[Graph, float]:
        """The smallest graph for the shape on the sums that it sees, and how far it strays."""
        ladder = self.menu.ladder
        counts, shapes = ladder.counts(shape, fit), {}
        for topology, count in counts.items():
            if count <= min(counts.values()) + 2:
                drawn = shape if topology == "sawtooth" else _stretched(shape, seen)
                graph = lower(drawn, topology, ladder.request(fit)).graph
                if seen.finite:
                    graph = prune(fold(graph, (seen,)) if folded else graph, (seen,))
                shapes[graph] = drawn
        # Each folded layer is likely to take one more neuron, to carry what skips it.
        graph = min(shapes, key=lambda graph: graph.neurons + folded * graph.depth)
        drawn, (held, slack) = shapes[graph], extract(graph, seen)
        # Stretching rounds an end's knot, its slope, their product and its value.
        ends = np.abs(drawn.values[[0, -1]]) + np.abs(drawn.knots[[0, -1]] * _end_slopes(drawn))
        stretching = 4 * epsilon("float64") * ends.max() * (drawn is not shape)
        return graph, gap(held, drawn, seen)[0] + slack + stretching


def _end_slopes(shape: Polyline) -> Floats:
    return np.asarray(shape.slopes[[1, -2]])


def _between(shape: Polyline, first: int, last: int, seen: Domain) -> Polyline:
    """The shape between two of its knots, flat beyond them unless that is one of its tails."""
    left = shape.left_slope if first == 0 and seen.low < shape.knots[0] else 0.0
    on_right = last == len(shape.knots) - 1 and seen.high > shape.knots[-1]
    kept = slice(first, last + 1)
    return Polyline(shape.knots[kept], shape.values[kept], left, shape.right_slope * on_right)


def _stretched(shape: Polyline, seen: Domain) -> Polyline:
    """The shape with its end pieces run on over what it sees, so that no neuron is spent on ends.

    Both ends move alike, which keeps a symmetry.
    """
    margin = max(shape.knots[0] - seen.low, seen.high - shape.knots[-1])
    if len(shape.knots) < 2 or shape.left_slope or shape.right_slope or not 0 < margin < math.inf:
        return shape
    shift = np.zeros(len(shape.knots))
    shift[[0, -1]] = -margin, margin
    values = shape.values.copy()
    values[[0, -1]] += _end_slopes(shape) * shift[[0, -1]]
    return Polyline(shape.knots + shift, values)


def _side_by_side(graphs: list[Graph]) -> Graph:
    """One graph whose input and output k are those of the k-th one-input ReLU graph."""
    deepest = max(len(graph.sizes) for graph in graphs)
    blocks = [np.append(graph.block_of[:-1], deepest) for graph in graphs]
    block = np.concatenate(blocks)
    order = np.argsort(block, kind="stable")
    # A row of zeros for each input makes every block square.
    squares = [sparse.vstack([sparse.csr_array((1, g.weight.shape[1])), g.weight]) for g in graphs]
    weight = sparse.block_diag(squares, format="csr")[order[len(graphs) :]][:, order]
    bias = np.concatenate([np.append(0, graph.bias) for graph in graphs])[order[len(graphs) :]]
    sizes = tuple(np.bincount(block)[1:].tolist())
    hidden: list[Activation] = ["relu"] * (deepest - 1)
    return Graph(len(graphs), weight, bias, sizes, (*hidden, "linear"))
