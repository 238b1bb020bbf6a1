"""The least error for a count of pieces, or the fewest pieces for an error, within one band."""

import math
from dataclasses import dataclass, replace

import numpy as np

from reluc_core.fit import refusals
from reluc_core.fit.corridor import BLOCKED
from reluc_core.fit.estimates import likely_error
from reluc_core.fit.symmetry import Mirror
from reluc_core.fit.walls import Walls
from reluc_core.limits import MAX_PIECES
from reluc_core.polyline import Polyline

# Shares of the error. A piece that gains less than the first does not help, and symmetry that
# costs less than the second is free: the grid itself blurs the error by about as much.
_HELPS = 1e-4
_FREE = 2e-4
# Rounding is allowed for at once; each further attempt doubles the allowance.
_ATTEMPTS = 12
# Forced points can make the error far larger than f, but not without limit.
_HOPELESS = 1e9
_VERTICES_A_PIECE, _LEAST_BLOCK = 500, 12  # a band is thinned to these, if by so much
_LEAP = math.log(100)  # the most that one step of the search changes the error


@dataclass(frozen=True, eq=False)
class Solution:
    shape: Polyline  # an end piece on a tail has no end knot
    pieces: int
    error: float
    lower_bound: float = 0.0
    trespass: float = 0.0  # how far rounding may have put it on the wrong side of f


def solve(
    walls: Walls, pieces: int | None, tol: float | None, mirror: Mirror | None, precision: float
) -> Solution:
    """Exactly one of `pieces` and `tol` is given. The error is found to a share `precision`."""
    if not math.isfinite(16 * float(np.abs(walls.band.values).max())):
        raise refusals.overflow()
    goal = math.inf if tol is None else tol
    aim = goal
    for attempt in range(_ATTEMPTS):
        allowed = pieces or _fewest(walls, aim, goal)
        error = _least_error(walls, allowed, aim, min(precision, 0.1 / allowed))
        found = _best_path(walls, error, allowed, goal, mirror, precision)
        if found.trespass > 0:
            walls = replace(walls, clearance=2 * (walls.clearance + found.trespass))
        elif found.error > goal:
            aim = min(aim - math.ulp(aim), error) - 2**attempt * (found.error - error)
        else:
            relaxed = replace(walls, relaxed=True)
            bound = _lower_bound(relaxed, pieces or found.pieces, error, precision)
            return replace(found, lower_bound=min(bound, found.error))
    raise refusals.unresolvable(tol, walls.band.resolution)


def _fewest(walls: Walls, aim: float, tol: float) -> int:
    if aim < walls.band.resolution:
        raise refusals.unresolvable(tol, walls.band.resolution)
    count = walls.corridor(aim).count(BLOCKED - 1)
    if count == BLOCKED:
        least = _least_error(walls, None, math.inf, 1e-9)
        corridor = walls.corridor(aim)
        place = corridor.x[np.argmax(corridor.floor - corridor.ceiling)]
        raise refusals.blocked(tol, least, place, walls.rules)
    if count > MAX_PIECES:
        raise refusals.too_many(tol, count)
    return count


def _least_error(walls: Walls, pieces: int | None, enough: float, precision: float) -> float:
    """The least error at which that many pieces (None: any number) pass. `enough` is known to."""
    band = walls.band
    allowed = pieces or 2 * len(band.x)
    size = 1.0 if walls.rules.relative else float(np.abs(band.values).max())
    error, boldness = _first_guess(walls, allowed, enough, precision)
    short = 0.0
    while enough > short * (1 + precision) and enough > band.resolution:
        error = max(error, band.resolution)
        most = allowed if short and math.isfinite(enough) else 2 * allowed + 2
        count = min(walls.corridor(error).count(most), most + 1)
        if count <= allowed:
            enough = error
        else:
            short = error
            if math.isinf(enough) and error > _HOPELESS * max(size, band.resolution):
                raise refusals.impossible(pieces, walls.rules, any(band.tails))
        if short and math.isfinite(enough):
            error = math.sqrt(short) * math.sqrt(enough)
        else:
            # The error goes as 1 / pieces² if f is smooth; if that falls short, overshoot.
            ratio = (count + (0.5 if short else -0.5)) / allowed
            error *= math.exp(min(max(boldness * math.log(ratio), -_LEAP), _LEAP))
            boldness *= 3
    return enough


def _first_guess(walls: Walls, pieces: int, enough: float, precision: float) -> tuple[float, float]:
    """An error to try, and the power of the miss in pieces by which to correct it."""
    band = walls.band
    block = len(band.x) // (_VERTICES_A_PIECE * pieces)
    if block >= _LEAST_BLOCK and not walls.rules.through:
        # A far shorter band has nearly the same answer, which then takes few steps to confirm.
        error = _least_error(replace(walls, band=band.thinned(block)), pieces, math.inf, precision)
        return min(error, enough / (1 + precision)), pieces * precision
    if math.isinf(enough):
        return likely_error(band.x, band.values, walls.rules, pieces), 2.0
    return enough * (1 - 1 / (pieces + 1)) ** 2, 2.0


def _best_path(
    walls: Walls, error: float, allowed: int, goal: float, mirror: Mirror | None, precision: float
) -> Solution:
    """Of the paths with about this error, one with the fewest pieces; symmetric if it can be."""
    # An exact target has no blur to hide behind: it gives up about the search's precision.
    # With thousands of pieces, each one gains little, and must still count as helping.
    give = min(_HELPS, 10 * precision, 0.1 / allowed)
    corridors = [walls.corridor(e) for e in (error, min(error * (1 + give), goal))]
    tight, count = (corridor.count(allowed) for corridor in corridors)
    if count != tight:
        del corridors[int(count > tight)]
        count = min(count, tight)
    for corridor in corridors:
        if mirror and (twin := mirror.path(corridor, count)) and walls.is_pinned(twin):
            found = _measured(walls, twin, count, goal)
            if found.error <= min(error * (1 + _FREE) + walls.band.resolution, goal):
                return found
    shape = corridors[0].path(count)
    assert shape is not None
    return _measured(walls, shape, count, goal)


def _measured(walls: Walls, shape: Polyline, count: int, goal: float) -> Solution:
    settled = walls.settled(shape)
    error = walls.band.error_of(settled, walls.rules.relative, goal)
    return Solution(settled, count, error, trespass=walls.trespass(shape))


def _lower_bound(relaxed: Walls, pieces: int, error: float, precision: float) -> float:
    """An error that even the relaxed corridor cannot deliver; `error` is one that it can."""
    shortfall = 2 * precision if relaxed.band.exact else 3e-4
    while shortfall < 1:
        bound = error * (1 - shortfall)
        if relaxed.corridor(bound).count(pieces) > pieces:
            return bound
        shortfall *= 1.5 if 1e-4 < shortfall < 2e-3 else 4
    return 0.0
