"""The proved largest distance between a target and a polyline, by branch and bound."""

import math
from itertools import count
from typing import NamedTuple

import numpy as np

from reluc_core.arrays import Floats, Indices
from reluc_core.domain import Domain
from reluc_core.polyline import Polyline
from reluc_core.progress import task
from reluc_core.proof import promise
from reluc_core.proof.asymptotes import tail_gap
from reluc_core.proof.cells import FARTHEST, divisible, split
from reluc_core.proof.enclose import Jet
from reluc_core.proof.examine import examine
from reluc_core.proof.interval import EPSILON, EVERYTHING, UNDERFLOWED, Interval
from reluc_core.proof.sag import CHUNK, SAFE, bulges, crude_sag, unit_of
from reluc_core.targets.enclosed import Enclosed

# A round of fewer cells than this costs nearly as much, since NumPy's overhead is per call.
_CELLS_A_ROUND = 768
_FEWEST_PARTS, _MOST_PARTS = 4, 64
# Past this many cells, and some for each piece, the bounds stand as they are: sound, but loose.
_MOST_CELLS, _CELLS_A_PIECE = 3_000_000, 32
# Points go to Arb if their enclosures blur this share of the distance, and only early on.
_SHARPNESS, _MOST_SHARP_CELLS = 2e-5, 50_000
# Where the error peaks only far along a tail, it is sought this far out: float32 still reaches.
_FARTHEST_PROBE = 1e38
# A slope that would cross a cell's values this many times over marks a jump or fast waves.
_WILD = 16
_FLOAT64_RATE = promise.tail_rate("float64")


class Distance(NamedTuple):
    """The largest `|f - shape|` lies between `attained` and `upper`."""

    upper: float
    attained: float  # at `worst_x`
    worst_x: float
    above: float  # an upper bound on shape - f
    below: float  # an upper bound on f - shape


def distance(
    target: Enclosed,
    shape: Polyline,
    domain: Domain,
    *,
    relative: bool = False,
    tail_rate: float = _FLOAT64_RATE,
    precision: float = 1e-4,
) -> Distance:
    """Bound `|f - shape|`, or its ratio to `|f|`, to within the share `precision` of itself.

    On a sloped infinite tail, `tail_rate * |shape|` is excused, as in `promise`. A target that is
    not finite on the domain is refused.
    """
    examine(target, domain)
    inner = shape.knots[(shape.knots > domain.low) & (shape.knots < domain.high)]
    edges = np.concatenate([[domain.low], inner, [domain.high]])
    edges = edges[np.isfinite(edges)]
    with np.errstate(all="ignore"), task("proving the error"):
        search = _Search(target, shape, relative, precision)
        search.cover(edges)
        for direction, end, last in zip((-1, 1), domain, edges[[0, -1]], strict=True):
            if math.isinf(end):
                search.cover_tail(direction, float(last), tail_rate)
    below, above = search.upper.tolist()
    worst = np.argmax(search.attained)
    attained, worst_x = max(float(search.attained[worst]), 0.0), float(search.places[worst])
    return Distance(max(below, above, 0.0), attained, worst_x, above, below)


class _Search:
    """Maximises the error and its negative at once: index 0 and 1 of the first axis throughout."""

    def __init__(self, target: Enclosed, shape: Polyline, relative: bool, precision: float) -> None:
        self._target, self._shape = target, shape
        self._relative, self._precision = relative, precision
        self._cells = 0
        self._most_cells = _MOST_CELLS + _CELLS_A_PIECE * len(shape.knots)
        self.upper, self.attained = np.full(2, -np.inf), np.full(2, -np.inf)
        self.places = np.full(2, shape.knots[0])

    def _allowed(self) -> float:
        return max(self._precision * float(self.attained.max()), UNDERFLOWED)

    def _goals(self) -> Floats:
        """Bounds below these could not make the result any looser than was asked."""
        return np.asarray(np.maximum(self.upper, self.attained + self._allowed()))

    def cover(self, edges: Floats, rate: float = 0.0) -> None:
        """Take in the stretch between rising edges, which include every knot along it."""
        seams = self._target.seams
        if len(seams):
            edges = np.union1d(edges, seams[(seams > edges[0]) & (seams < edges[-1])])
        left, right = edges[:-1], edges[1:]
        for depth in count():
            if not len(left):
                return
            fewest = _FEWEST_PARTS if depth else 1
            parts = min(max(_CELLS_A_ROUND // len(left), fewest), _MOST_PARTS)
            grid = split(left, right, parts, toward_zero=depth >= 3 and depth % 2 == 1)
            step = CHUNK // parts
            found = [self._bound(grid[k : k + step], rate) for k in range(0, len(grid), step)]
            bounds, floors = (np.concatenate(each, axis=1) for each in zip(*found, strict=True))
            left, right = grid[:, :-1].ravel(), grid[:, 1:].ravel()
            open_ = (bounds > np.maximum(floors, self._goals()[:, None])).any(axis=0)
            open_ &= divisible(left, right)
            if self._cells + _FEWEST_PARTS * np.count_nonzero(open_) > self._most_cells:
                open_[:] = False
            self.upper = np.maximum(self.upper, np.where(open_, -np.inf, bounds).max(axis=1))
            left, right = left[open_], right[open_]

    def cover_tail(self, direction: int, last: float, rate: float) -> None:
        """Take in cells beyond `last`, until the target's own bound on the rest is good enough."""
        end = 0 if direction < 0 else -1
        slope = float(self._shape.slopes[end])
        intercept = self._shape.values[end] - Interval.of(slope) * self._shape.knots[end]

        def beyond(start: float) -> Floats:
            middle = float(intercept.middle)
            gap = Interval(*tail_gap(self._target, direction, start, slope, middle, rate))
            gap += middle - intercept
            if self._relative and (tail := self._target.tail(direction, start)):
                gap /= abs(tail.slope * direction * Interval(start, math.inf) + tail.gap)
            return _highs(gap).ravel()

        limit = beyond(FARTHEST)
        # Strides lengthen, so as to reach any scale; starts that are powers of two are cached.
        start = 2.0 ** math.floor(math.log2(max(abs(last), 0.5)))
        for step in count():
            start = min(start * 2.0 ** (1 + step * step // 16), FARTHEST)
            if direction * last < start:
                self.cover(np.sort([last, direction * start]), rate if slope else 0.0)
                last = direction * start
            bounds, goals = beyond(start), np.maximum(self._goals(), limit + self._allowed())
            if start == FARTHEST or np.all(bounds <= goals):
                break
        self.upper = np.maximum(self.upper, bounds)
        if bounds.max() > self.attained.max() + self._allowed() and start < _FARTHEST_PROBE:
            x = direction * np.geomspace(start, _FARTHEST_PROBE, _CELLS_A_ROUND)
            self._bound(np.stack([x, x], axis=1), rate if slope else 0.0)

    def _bound(self, grid: Floats, rate: float) -> tuple[Floats, Floats]:
        """For the cells between a grid's columns: upper bounds, and the least they could become."""
        self._cells += grid[:, 1:].size
        pieces = np.searchsorted(self._shape.knots, grid[:, :1], "right")
        errors = self._errors(grid, pieces)
        cells = Interval(grid[:, :-1].ravel(), grid[:, 1:].ravel())
        unit = unit_of(cells)
        jet, width = self._target.jet(cells, unit), cells.width / unit
        # Where derivatives say little, the plain enclosure of the error on the whole cell helps.
        whole, excused = EVERYTHING, Interval.of(0.0)
        wild = jet.first.magnitude * width / _WILD > jet.value.width
        if self._relative or rate or wild.any():
            pieces = np.repeat(pieces, grid.shape[1] - 1)
            line = self._on_line(cells.low, pieces).hull(self._on_line(cells.high, pieces))
            whole, excused = jet.value - line, abs(line) * rate
            if self._relative:
                whole, excused = whole / abs(jet.value), excused / abs(jet.value)
                jet = _relative_jet(jet, line, self._slopes(pieces) * unit)
        bounds = np.fmin(_upper_bounds(errors, jet, width), _highs(whole))
        bounds[:, width == 0] = -np.inf  # its one point is in a neighbouring cell too
        if rate:
            bounds = np.nextafter(bounds - excused.low, np.inf)
        reached = self._reach(errors, jet, width, cells, excused.high)
        noise = np.maximum(errors.width[:, :-1], errors.width[:, 1:]).ravel() + 2 * jet.blur
        return bounds, np.where(noise < np.inf, reached + 2 * noise, -np.inf)

    def _reach(
        self, errors: Interval, jet: Jet, width: Floats, cells: Interval, excused: Floats
    ) -> Floats:
        """How high the error surely gets in each cell. The highest is kept, with its place."""
        a, b = _cell_ends(-_highs(-errors))
        bulge = np.fmax(-_highs(-bulges(jet, width)) / SAFE**4, 0) * (jet.blur == 0)
        rise = _rise(a, b, bulge) - 16 * EPSILON * bulge
        reached: Floats = np.fmax(np.maximum(a, b) + (rise - excused), -np.inf)
        for side, k in enumerate(np.argmax(reached, axis=1)):
            if reached[side, k] > self.attained[side]:
                self.attained[side] = np.nextafter(reached[side, k], -np.inf)
                crest = 0.5 + (b[side, k] - a[side, k]) / (8 * bulge[side, k])
                share = np.fmin(np.fmax(crest, 0), 1)
                self.places[side] = cells.low[k] * (1 - share) + cells.high[k] * share
        return reached

    def _errors(self, grid: Floats, pieces: Indices) -> Interval:
        """The error at each point, redone more sharply if its own width would hide it."""
        base, rise = self._line(grid, pieces)

        def measured(within: float) -> tuple[Interval, Interval]:
            flat = self._target.enclose_points(grid.ravel(), within)
            values = Interval(flat.low.reshape(grid.shape), flat.high.reshape(grid.shape))
            return values, values - base - rise

        values, errors = measured(math.inf)
        if self._cells < _MOST_SHARP_CELLS:
            size = max(errors.low.max(), -errors.high.min(), 0.0)
            within = _SHARPNESS * (size if self._relative else max(size, self.attained.max()))
            within = max(within, UNDERFLOWED)
            if errors.width.max() > within and values.wider_than(within).any():
                values, errors = measured(within)
        return errors / abs(values) if self._relative else errors

    def _slopes(self, pieces: Indices) -> Interval:
        # Three roundings make a slope, and `_line` adds three more: each is half an epsilon.
        slopes = self._shape.slopes[pieces]
        values = self._shape.values
        level = values[np.maximum(pieces - 1, 0)] == values[np.minimum(pieces, len(values) - 1)]
        slack = np.nextafter(4 * EPSILON * np.abs(slopes), np.where(level, 0, np.inf))
        return Interval(slopes - slack, slopes + slack)

    def _line(self, x: Floats, pieces: Indices) -> tuple[Floats, Interval]:
        """The polyline as an exact value at a knot and the rise from there, which rounds less."""
        anchors = np.maximum(pieces - 1, 0)
        run, slopes = x - self._shape.knots[anchors], self._slopes(pieces)
        first, second = slopes.low * run, slopes.high * run
        return self._shape.values[anchors], Interval(np.fmin(first, second), np.fmax(first, second))

    def _on_line(self, x: Floats, pieces: Indices) -> Interval:
        base, rise = self._line(x, pieces)
        return rise + base


def _upper_bounds(errors: Interval, jet: Jet, width: Floats) -> Floats:
    """On each cell, from the errors at its ends and how far the error can leave their chord."""
    a, b = _cell_ends(_highs(errors))
    rise = np.fmin(_rise(a, b, _highs(bulges(jet, width))) + 2 * jet.blur, crude_sag(jet, width))
    bounds: Floats = np.nextafter(np.maximum(a, b) + rise * SAFE, np.inf)
    return bounds


def _highs(interval: Interval) -> Floats:
    """Upper bounds on a quantity and on its negative."""
    return np.array([interval.high, -interval.low]).reshape(2, -1, *interval.low.shape[1:])


def _cell_ends(at_edges: Floats) -> tuple[Floats, Floats]:
    return at_edges[..., :-1].reshape(2, -1), at_edges[..., 1:].reshape(2, -1)


def _rise(a: Floats, b: Floats, bulge: Floats) -> Floats:
    """How far an arc from a to b, `bulge` above its chord midway, climbs over its higher end."""
    bulge = np.maximum(bulge, 0)
    share: Floats = np.fmax(1 - np.abs(a - b) / (4 * bulge), 0) ** 2
    return bulge * (share + 8 * EPSILON)


def _relative_jet(f: Jet, line: Interval, slope: Interval) -> Jet:
    """The jet of `(f - line) / |f|`, which is `1 - line/f` or its negative."""
    inverse = f.value.reciprocal()
    ratio = line * inverse
    first = (slope - ratio * f.first) * inverse
    second = -(2 * first * f.first + ratio * f.second) * inverse
    sign = Interval(np.sign(f.value.low), np.sign(f.value.high))
    blur = (abs(ratio * inverse) * f.blur).high
    return Jet((1 - ratio) * sign, -first * sign, -second * sign, blur)
