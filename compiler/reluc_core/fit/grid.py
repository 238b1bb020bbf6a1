"""Catches a formula or a callable in a band, splitting cells until it is thin enough."""

import math

import numpy as np

from reluc_core.arrays import Floats, Indices, Mask
from reluc_core.domain import Domain
from reluc_core.fit import refusals
from reluc_core.fit.band import LEAST_ERROR, ROUNDING, Band, Tail
from reluc_core.fit.estimates import demand, likely_error, likely_pieces
from reluc_core.fit.gauges import Gauge
from reluc_core.fit.result import Constraints
from reluc_core.fit.walls import THINNEST, gates
from reluc_core.limits import MAX_PIECES
from reluc_core.proof.interval import EPSILON

THICKNESS = 4e-4
"""The band's thickness as a share of the error; it takes about 70 cells a piece."""
# A thousand cells cost no more than one, so few pieces get a band up to this much thinner.
_CHEAP_CELLS, _MOST_THINNING = 1000, 256
_MOST_SPLITS = 64  # of one cell in one round, since the bounds on a wide cell exaggerate
_BLIND_SPLITS = 4  # of each of many cells that have no bound yet
_FEW = 16  # cells, which can be split lavishly to save a round
_OVERSHOOT = 1.15  # curvature varies within a cell; this margin usually saves a round too
_MOST_ROUNDS = 400  # enough to close in on zero from 1e300 to 1e-300
_SMALL_GRID = 2**16  # past this, look ahead before growing
_SPARE_CELLS, _CELLS_A_PIECE, _MOST_CELLS = 2**20, 300, 2**25
# A tail that fades slowly is left this many times thicker than a cell. That costs nothing unless
# the last knot lies as far out, and thinning it could take a million oscillations.
_NEAR, _THICK_TAIL = 64.0, 128
_UNRESOLVED = 2  # times as thick as the goal
_LEVEL = 16  # near a crest f changes by up to 8 sags across a cell, and intervals may double that
_FARTHEST = 1e100  # beyond, formulas begin to overflow
_SECANT = 1e-5  # a step, as a share of the span, that gives a slope to about its square


class Grid:
    """Rows of `points` are x, f(x), and bounds on f(x); rows of `sags` are below and above."""

    def __init__(self, gauge: Gauge, domain: Domain, rules: Constraints) -> None:
        self.gauge, self.rules = gauge, rules
        self.goal = math.inf
        ends = zip((-1, 1), domain, strict=True)
        self.lines = {side: gauge.asymptote(side) for side, end in ends if math.isinf(end)}
        for side, line in self.lines.items():
            if rules.relative and line == (0, 0):
                raise refusals.zero(side * math.inf)
        needed = [abs(place) for place in (*domain, *rules.through) if math.isfinite(place)]
        start = 2.0 ** math.ceil(math.log2(max([4.0, *needed])) + 1)
        span = Domain(*(math.copysign(start, end) if math.isinf(end) else end for end in domain))
        forced = np.append(rules.through, gates(rules.through, span.high - span.low))
        x = np.unique(np.clip(np.append(gauge.first_grid(span), forced), *span))
        self.size = float(np.abs(gauge.points(x[:: len(x) // 8 + 1], math.inf)[0]).max())
        self.points = self._points(x)
        self.sags = self._sags(self.points[:, :-1], self.points[:, 1:])
        self.tangents = self._tangents(span) if rules.side and rules.through else None

    def refine(self, pieces: int | None, tol: float | None, goal: float = math.inf) -> bool:
        """Thin the band to suit the request, and to `goal`. Returns whether anything changed."""
        cells = len(self.sags[0])
        for _ in range(_MOST_ROUNDS):
            weights, thickness = self._thickness()
            x, y = self.points[:2]
            # A cell that cannot be split, as at a jump, puts a floor under the error.
            stuck = float(thickness.max(where=self._floats_apart(x) < 2, initial=0))
            if tol is not None and stuck >= tol:
                break
            error = tol or max(likely_error(x, y, self.rules, pieces or 1), stuck / 2)
            self.goal = min(goal, self._suitable_goal(error))
            if sum(self._reach_out(side, error, goal) for side in self.lines):
                continue
            splits = self._splits(thickness, weights)
            if splits is None:
                break
            room = self._room(pieces, tol) - len(splits)
            if (added := splits.sum() - len(splits)) > room:
                splits = 1 + ((splits - 1) * (max(room, 0) / added)).astype(np.intp)
            if splits.max() == 1:
                break
            self._split(splits)
        return len(self.sags[0]) > cells

    def thickest(self) -> tuple[float, float, bool]:
        """Where the band is thickest, how thick, and whether that cell is too short to split."""
        thickness = self._thickness()[1]
        cell = int(np.argmax(thickness))
        ends = self.points[0, cell : cell + 2]
        place = 0.0 if ends[0] <= 0 <= ends[1] else float(ends[1])
        return place, float(thickness[cell]), bool(self._floats_apart(ends)[0] < 2)

    def band(self) -> Band:
        x, values = self.points[:2]
        crest, trough = _walls(self.points, self.sags)
        low, high = self._level_walls() or (crest.copy(), trough.copy())
        tails: list[Tail | None] = [None, None]
        for side, (slope, intercept) in self.lines.items():
            end = min(-side, 0)
            tails[end] = tail = Tail(slope, slope * x[end] + intercept)
            least, most = self.gauge.tail_gap(side, abs(x[end]))
            slack = ROUNDING * (abs(slope * x[end]) + abs(intercept))
            low[end] = min(low[end], tail.value + least - slack)
            high[end] = max(high[end], tail.value + most + slack)
            if self.rules.relative and slope * side * values[end] < 0:
                raise refusals.zero(-intercept / slope)
        return Band(x, values, low, high, trough, crest, (tails[0], tails[1]), self.resolution())

    def resolution(self) -> float:
        """The least error that is not mostly rounding."""
        _, values, low, high = self.points
        widths = high - low + ROUNDING * np.abs(values)
        if self.rules.relative:
            widths /= np.abs(values)
        return max(4 * float(widths.max()), LEAST_ERROR)

    def _level_walls(self) -> tuple[Floats, Floats] | None:
        """Walls that are level over each cell that still hides a wave or a step, if any does.

        There the bounds on f itself are closer than its chord give or take its sag.
        """
        x = self.points[0]
        cells = np.flatnonzero(self._thickness()[1] > _UNRESOLVED * self.goal)
        least, most = self.gauge.extremes(x[cells], x[cells + 1])
        level = most - least < _LEVEL * self.sags[:, cells].max(axis=0)
        if not level.any():
            return None
        cells, sags = cells[level], self.sags.copy()
        sags[:, cells] = 0
        low, high = _walls(self.points, sags)
        for ends in (cells, cells + 1):
            low[ends] = np.minimum(low[ends], least[level])
            high[ends] = np.maximum(high[ends], most[level])
        return low, high

    def _suitable_goal(self, error: float) -> float:
        x, y, relative = self.points[0], self.points[1], self.rules.relative
        cheap = 2 * (float(demand(x, y, relative).sum()) / _CHEAP_CELLS) ** 2
        goal = THICKNESS * error
        return max(min(goal, cheap), goal / _MOST_THINNING, self.resolution() / 32)

    def _thickness(self) -> tuple[Floats | float, Floats]:
        """What each cell's error is divided by, and its thickness so divided."""
        thickness = self.sags[0] + self.sags[1]
        if not self.rules.relative:
            return 1.0, thickness
        x, values, low, high = self.points
        zeros = (low <= 0) & (high >= 0)
        zeros[1:] |= (values[1:] > 0) != (values[:-1] > 0)
        if zeros.any():
            raise refusals.zero(x[np.argmax(zeros)])
        weights = np.minimum(np.abs(values[:-1]), np.abs(values[1:]))
        return weights, thickness / weights

    def _splits(self, thickness: Floats, weights: Floats | float) -> Indices | None:
        """Into how many parts to cut each cell; None if all are as thin as they need or can be."""
        x, _, low, high = self.points
        noise = high - low
        most = np.minimum(self._floats_apart(x), _MOST_SPLITS)
        thickness = np.where((most >= 2) & (thickness * weights > noise[1:] / 2), thickness, 0)
        # The thickest go first: they may hide a spike, which would change the goal.
        thickest = thickness.max(where=np.isfinite(thickness), initial=0)
        excess = thickness / max(self.goal, thickest / _MOST_SPLITS**2)
        if self.rules.side:
            above_rounding = thickness > self.resolution() / _MOST_SPLITS
            excess[self._touched() & above_rounding] = np.inf
        wanted = excess > 1
        if not (count := np.count_nonzero(wanted)):
            return None
        # A smooth cell thins as its width squared; the few that are left over may hold kinks.
        parts = np.sqrt(_OVERSHOOT * excess) if count > _FEW else 2 * excess
        parts = np.where(np.isinf(parts) & (count > _FEW), _BLIND_SPLITS, np.ceil(parts))
        splits: Indices = np.where(wanted, np.minimum(parts, most), 1).astype(np.intp)
        return splits

    def _floats_apart(self, x: Floats) -> Floats:
        """Each cell's width in ulps, or near zero in the least width that keeps slopes finite."""
        ulps = np.spacing(np.maximum(-x[:-1], x[1:]))
        return (x[1:] - x[:-1]) / np.maximum(ulps, min(1e-290 * self.size, 1e-30))

    def _tangents(self, span: Domain) -> Floats:
        """Rows of x, f and about f' at the forced points, in order."""
        x = np.sort(self.rules.through)
        step = np.maximum(_SECANT * (span.high - span.low), 4 * np.spacing(np.abs(x)))
        around = np.clip([x - step, x, x + step], *span)
        before, at, after = self._points(around.ravel())[1].reshape(around.shape)
        return np.array([x, at, (after - before) / (around[2] - around[0])])

    def _touched(self) -> Mask:
        """The cells that are too thick for a fit on one side of f to touch it where it has to.

        That is along the tangent at a forced point and, with `keep_range`, at f's extreme, which
        may hide in any cell that reaches past the values seen.
        """
        above = self.rules.side == "above"
        x, values = self.points[0], self.points[1] * (1 if above else -1)
        touched = np.zeros(len(x) - 1, dtype=bool)
        if self.tangents is not None:
            after = np.searchsorted(self.tangents[0], x)
            for nearest in (after - 1, after):
                place, value, slope = np.take(self.tangents, nearest, axis=1, mode="clip")
                rise = slope * (x - place)
                gap = np.abs(self.points[1] - value - rise) - 100 * _SECANT**2 * np.abs(rise)
                touched |= np.minimum(gap[:-1], gap[1:]) < 2 * self.sags.sum(axis=0)
        if self.rules.keep_range:
            reach = np.maximum(values[:-1], values[1:]) + self.sags[int(above)]
            touched |= reach > values.max() + THINNEST / 4 * np.abs(values).max()
        return touched

    def _room(self, pieces: int | None, tol: float | None) -> int:
        """The most cells to have after this round. Refuses a tolerance plainly out of reach."""
        cells = self.sags.shape[1]
        if cells <= _SMALL_GRID:
            return 2 * _SMALL_GRID
        count: float = pieces or 0
        if tol is not None:
            count = likely_pieces(self.gauge.target, self.points[0], tol, self.rules.relative)
            if count > 1.05 * MAX_PIECES:
                raise refusals.too_many(tol, count)
        return int(min(_SPARE_CELLS + _CELLS_A_PIECE * count, _MOST_CELLS, 32 * cells))

    def _split(self, splits: Indices) -> None:
        parents = np.repeat(np.arange(len(splits)), splits)
        order = np.arange(len(parents)) - (np.cumsum(splits) - splits)[parents]
        old = self.points[0]
        new = np.flatnonzero(order)
        steps = (old[1:] - old[:-1]) / splits
        points = np.take(self.points, np.append(parents, len(splits)), axis=1)
        points[:, new] = self._points(points[0, new] + order[new] * steps[parents[new]])
        changed = np.flatnonzero(splits[parents] > 1)
        self.points, self.sags = points, np.take(self.sags, parents, axis=1)
        ends = (np.take(points[:2], at, axis=1) for at in (changed, changed + 1))
        self.sags[:, changed] = self._sags(*ends)

    def _reach_out(self, side: int, error: float, goal: float) -> bool:
        """Lengthen the grid towards a tail that is still too thick. Returns whether it did."""
        slope, intercept = self.lines[side]
        edge = self.points[:, min(-side, 0)]
        start, weight = abs(edge[0]), abs(edge[1]) if self.rules.relative else 1
        goal = weight * (self.goal if start < _NEAR else min(goal, THICKNESS * error))
        rounding = THINNEST * (abs(slope) * start + abs(intercept))
        allowed = max(goal * (_THICK_TAIL if start >= _NEAR else 1), 4 * rounding, LEAST_ERROR)
        if slope and rounding > goal:  # further out, rounding would cost more than the tail does
            allowed = max(allowed, error * weight / 2)
        least, most = self.gauge.tail_gap(side, start)
        if start > _FARTHEST and most - least > max(allowed, error * weight):
            raise refusals.slow_tail(self.gauge.target.label, side)
        if most - least <= allowed or start > _FARTHEST:
            return False
        leap = min((most - least) / allowed, 2 if start < _NEAR else 8 if slope else 64)
        doublings = math.ceil(math.log2(leap))
        x = side * start * 2 ** np.linspace(0, doublings, 32 * doublings + 1)[1:]
        added = np.column_stack([edge, self._points(x)])[:, ::side]
        sags = self._sags(added[:, :-1], added[:, 1:])
        added = added[:, 1:] if side > 0 else added[:, :-1]
        self.points = np.concatenate([self.points, added][::side], axis=1)
        self.sags = np.concatenate([self.sags, sags][::side], axis=1)
        return True

    def _points(self, x: Floats) -> Floats:
        # Narrowing an enclosure is slow, so ask for it only where cancellation would show.
        within = max(min(self.goal / 4, 1e-7 * self.size), THINNEST * self.size)
        points = np.array([x, *self.gauge.points(x, within)])
        if not np.isfinite(points).all():
            at = np.argmin(np.isfinite(points).all(axis=0))
            raise refusals.not_finite(x[at], points[1, at] if np.isinf(points[1, at]) else math.nan)
        self.size = max(self.size, float(np.abs(points[1]).max()))
        return points

    def _sags(self, left: Floats, right: Floats) -> Floats:
        x, y = np.stack([left[:2], right[:2]], axis=1)
        return np.array(self.gauge.sag(x, y))


def _walls(points: Floats, sags: Floats) -> tuple[Floats, Floats]:
    """Polylines below and above f: each vertex's bounds, widened by the larger sag beside it."""
    _, values, low, high = points
    below, above = np.zeros((2, len(values)))
    for vertices in (slice(None, -1), slice(1, None)):
        np.maximum(below[vertices], sags[0], out=below[vertices])
        np.maximum(above[vertices], sags[1], out=above[vertices])
    # The bounds at a point leave room for no further rounding.
    blur = EPSILON * (np.abs(values) + below + above)
    return low - (below + blur), high + (above + blur)
