"""The band of a target that is itself piecewise linear, and its own pieces where they will do."""

import math

import numpy as np

from reluc_core.arrays import Floats
from reluc_core.domain import Domain
from reluc_core.fit import refusals
from reluc_core.fit.band import LEAST_ERROR, ROUNDING, Band, Tail, exact_value, round_up
from reluc_core.fit.result import Constraints
from reluc_core.fit.search import Solution, solve
from reluc_core.fit.symmetry import find_mirror
from reluc_core.fit.walls import Walls, gates
from reluc_core.polyline import Polyline
from reluc_core.targets.table import Table

# A short table is searched to the last digits, as each step costs next to nothing.
_SHORT, _SHORT_PRECISION, _LONG_PRECISION = 2000, 1e-13, 1e-5


def solve_table(
    table: Table, domain: Domain, pieces: int | None, tol: float | None, rules: Constraints
) -> tuple[Solution, Walls]:
    walls = Walls(_band(table, domain, rules), rules)
    most = pieces or len(walls.band.x) + 1
    own = _own_pieces(walls, most) if table.low is table.high else None
    if own and (tol is None or (own.error <= tol and _none_fewer(walls, own.pieces, tol))):
        return own, walls
    precision = _SHORT_PRECISION if len(walls.band.x) < _SHORT else _LONG_PRECISION
    return solve(walls, pieces, tol, find_mirror(table, walls.band), precision), walls


def _none_fewer(walls: Walls, pieces: int, tol: float) -> bool:
    return pieces == 1 or tol < walls.band.resolution or walls.corridor(tol).count(pieces) >= pieces


def _band(table: Table, domain: Domain, rules: Constraints) -> Band:
    knots = table.low.knots
    inside = slice(np.searchsorted(knots, domain.low), np.searchsorted(knots, domain.high, "right"))
    x, low, high = knots[inside], table.low.values[inside], table.high.values[inside]
    if len(added := _added_vertices(x, domain, rules.through)):
        at = np.searchsorted(x, added)
        x = np.insert(x, at, added)
        low = np.insert(low, at, [-round_up(-exact_value(table.low, place)) for place in added])
        high = np.insert(high, at, [round_up(exact_value(table.high, place)) for place in added])
    values = low if table.low is table.high else low / 2 + high / 2
    trough, crest = low, high
    if table.slack:
        slack = table.slack + np.spacing(np.maximum(-low, high) + table.slack)
        low, high, trough, crest = low - slack, high + slack, low + slack, high - slack
    ends = zip(domain, (table.low.left_slope, table.low.right_slope), values[[0, -1]], strict=True)
    left, right = (Tail(slope, value) if math.isinf(end) else None for end, slope, value in ends)
    size = float(np.abs(values).max())
    resolution = table.slack + 2 * ROUNDING * size
    if rules.relative:
        _refuse_zeros(x, low, high, left, right)
        resolution = table.slack / float(np.abs(values).min()) + 2 * ROUNDING
    return Band(
        x, values, low, high, trough, crest, (left, right), max(resolution, LEAST_ERROR), True
    )


def _added_vertices(knots: Floats, domain: Domain, through: tuple[float, ...]) -> Floats:
    """What the band needs besides the table's knots: two at least, and the forced points."""
    added = np.array([place for place in (*domain, *through) if math.isfinite(place)])
    known = np.concatenate([added, knots[:1], knots[-1:]])
    first, last = known.min(), known.max()
    if first == last:
        step = 2.0 ** math.ceil(math.log2(max(abs(first), 1)))
        first, last = first - step, last + step
        added = np.append(added, [first, last])
    added = np.unique(np.clip(np.append(added, gates(through, last - first)), *domain))
    is_knot = np.searchsorted(knots, added) < np.searchsorted(knots, added, "right")
    return added[~is_knot]


def _refuse_zeros(x: Floats, low: Floats, high: Floats, *tails: Tail | None) -> None:
    signs = (low > 0) * 1 - (high < 0)
    if len(zeros := np.flatnonzero((signs == 0) | (signs != signs[0]))):
        cell = slice(max(zeros[0] - 1, 0), zeros[0] + 1)
        raise refusals.zero(np.interp(0, -signs[0] * low[cell], x[cell]))
    for outward, tail, end in zip((-1, 1), tails, x[[0, -1]], strict=True):
        if tail and outward * tail.slope * signs[0] < 0:
            raise refusals.zero(end - tail.value / tail.slope)


def _own_pieces(walls: Walls, most: int) -> Solution | None:
    """The target itself, less the knots where it only bends by rounding, if that breaks no rule."""
    band, rules = walls.band, walls.rules
    x, y, widths = band.x, band.values, np.diff(band.x)
    left, right = (tail.slope if tail else math.nan for tail in band.tails)
    slopes = np.concatenate([[left], np.diff(y) / widths, [right]])
    arms = np.minimum(np.append(widths[0], widths), np.append(widths, widths[-1]))
    steepest = np.fmax(np.abs(slopes[1:]), np.abs(slopes[:-1]))
    rounding = ROUNDING * (np.abs(y) + steepest * (np.abs(x) + arms))
    bent = ~(np.abs(np.diff(slopes)) * arms <= rounding)  # a finite end compares as NaN
    pieces = np.count_nonzero(bent) - 1 + sum(tail is not None for tail in band.tails)
    if pieces > most:
        return None
    if not bent.any():
        bent[np.argmin(np.abs(x))] = True
    shape = Polyline(x[bent], y[bent], *np.nan_to_num([left, right]))
    if (shape.left_slope != shape.right_slope and pieces == 1 and all(band.tails)) or (
        rules.monotone and (walls.direction * shape.slopes < 0).any()
    ):
        return None
    error = band.error_of(shape, rules.relative)
    if error > 4 * band.resolution:
        return None
    if rules.side and error > 0 and not (rules.through or rules.keep_range):
        return None  # nothing pins the fit to f, so the corridor can clear even the rounding
    return Solution(shape, int(pieces), error)
