"""Finding where a target is not finite, or jumps."""

import math
from functools import lru_cache
from itertools import count
from typing import NamedTuple

import numpy as np

from reluc_core.arrays import Floats
from reluc_core.domain import Domain
from reluc_core.errors import RelucError
from reluc_core.proof.asymptotes import asymptote
from reluc_core.proof.cells import FARTHEST, divisible, joined, least_power, split
from reluc_core.proof.enclose import Jet
from reluc_core.proof.interval import UNDERFLOWED, Interval
from reluc_core.proof.sag import unit_of
from reluc_core.targets.enclosed import Enclosed
from reluc_core.targets.syntax import shortened

_PARTS = 32
# The search follows only this many cells at a time. What it passes over still counts in every
# error bound; it only goes unnamed.
_MOST_FOLLOWED = 256
# A change below this share of the function's size is rounding, not a jump.
_UNSEEN = 1e-13
# A jump of under this share of the error is only counted in the bound.
SMALL_JUMP = 0.1
# A jump is hardly larger across a cell this many times wider. A steep but continuous place, up to
# x^0.05 at 0, changes by more than `_STEEP` times as much.
_NEIGHBOURHOOD, _STEEP = 256, 1.25
# Exact values show at least this share of a true jump.
_SURE = 0.1
# With no asymptote to go by, an infinite side is examined this many times past the finite one.
_BLIND_REACH = 16.0
# By here an exponential approach to an asymptote is over, and one like 1/x is not.
_FAR = 2.0**20


class Jump(NamedTuple):
    x: float
    size: float


@lru_cache(maxsize=64)
def examine(target: Enclosed, domain: Domain) -> Jump | None:
    """The largest jump found. Refuses a target that is not finite; mends what is removable."""
    ends = np.array(_finite_part(target, domain))
    target.mend_ends(Domain(*ends.tolist()))
    left, right, size = ends[:1], ends[1:], 0.0
    steps: list[tuple[Floats, Floats]] = []
    for depth in count():
        left, right, jet = _refined(target, left, right, depth)
        finite, seams = jet.value.bounded, len(target.seams)
        rough = ~(finite & jet.first.bounded)
        # A max, or a factor of zero, can hide from intervals that a part has no value.
        shown = rough | (depth == 0)
        _require_values(target, domain, left[shown], right[shown])
        if not rough.any():
            break
        if depth:
            _mend(target, left[~finite], right[~finite])
        size = size or float(np.max(abs(jet.value).low))
        # A new patch makes these jets out of date, so then every rough cell gets another look.
        if len(target.seams) == seams:
            last = ~divisible(left, right)
            if not finite.all() and last[np.argmin(finite)]:
                lows, highs = joined(left[~finite], right[~finite])
                raise _not_finite(
                    target, domain, "(or a part overflows) near", _plainest(lows[0], highs[0])
                )
            if np.count_nonzero(rough) > _PARTS:
                rough &= jet.value.width > _UNSEEN * size
            last &= rough & finite
            steps.append((left[last], right[last]))
            rough &= ~last
        if not rough.any():
            break
        widest = np.argsort(-jet.value.width[rough], kind="stable")[:_MOST_FOLLOWED]
        left, right = (side[rough][np.sort(widest)] for side in (left, right))
    return _largest_jump(target, ends, steps)


def refuse_jump(target: Enclosed, domain: Domain, error: float) -> None:
    """Refuse a target with a jump, unless that is far below the error."""
    jump = examine(target, domain)
    if jump and jump.size > SMALL_JUMP * error:
        raise RelucError(
            f"{shortened(target.label)} jumps by {jump.size:.3g} at x = {jump.x:.10g}, from one "
            "float64 to the next, but a ReLU network cannot jump; choose a domain that stops short "
            "of that place, or use a ramp instead"
        )


def _finite_part(target: Enclosed, domain: Domain) -> tuple[float, float]:
    """The domain, cut off where its tails are known to be regular."""
    if domain.finite:
        return domain
    least = 2 * max([1.0, *(abs(end) for end in domain if math.isfinite(end))])

    def end(direction: int) -> float:
        def settled(start: float) -> bool:
            tail = target.tail(direction, start)
            return bool(tail and tail.line)

        if (line := asymptote(target, direction)) is None:
            return direction * min(least * _BLIND_REACH, FARTHEST)
        if line.slope and (tail := target.tail(direction, _FAR)) and tail.gap.width > UNDERFLOWED:
            # Cells must go far out beside such a tail, where its large terms nearly cancel.
            target.mend(Domain(*sorted((direction * _FAR, direction * math.inf))))
        return direction * max(least, least_power(settled, guess=3, lowest=3) or least)

    low, high = domain
    return low if low > -math.inf else end(-1), high if high < math.inf else end(1)


def _refined(
    target: Enclosed, left: Floats, right: Floats, depth: int
) -> tuple[Floats, Floats, Jet]:
    """The parts of rising cells, and their jets."""
    grid = split(left, right, _PARTS, toward_zero=depth >= 2 and depth % 2 == 0)
    starts, stops = grid[:, :-1].ravel(), grid[:, 1:].ravel()
    if len(seams := target.seams):
        seams = seams[np.searchsorted(left, seams) > np.searchsorted(right, seams, "right")]
        starts, stops = np.sort(np.append(starts, seams)), np.sort(np.append(stops, seams))
    cells = Interval(starts, stops)[starts < stops]
    return cells.low, cells.high, target.jet(cells, unit_of(cells) if depth == 0 else 1.0)


def _mend(target: Enclosed, left: Floats, right: Floats) -> None:
    """Mend each run of cells, up to the first that may be a pole: that one is settled first."""
    for low, high in zip(*joined(left, right), strict=True):
        if not target.mend(Domain(float(low), float(high))):
            break


def _require_values(target: Enclosed, domain: Domain, left: Floats, right: Floats) -> None:
    x = np.array([left, right]).T.ravel()
    x = x[:: len(x) // _MOST_FOLLOWED | 1]
    y = target(x)
    for k in np.flatnonzero(~np.isfinite(y))[:1]:
        raise _not_finite(target, domain, f"({y[k]}) at", float(x[k]))


def _not_finite(target: Enclosed, domain: Domain, where: str, x: float) -> RelucError:
    return RelucError(
        f"{shortened(target.label)} is not finite {where} x = {x + 0.0:.10g}, but it must be "
        f"finite on all of {domain}; choose a domain that leaves that place out"
    )


def _plainest(low: float, high: float) -> float:
    """The number in a short stretch that has the fewest digits."""
    middle = low / 2 + high / 2
    guesses = (0.0, *(float(f"{middle:.{digits}e}") for digits in range(17)), low)
    return next(x for x in guesses if low <= x <= high)


@np.errstate(all="ignore")
def _largest_jump(
    target: Enclosed, ends: Floats, steps: list[tuple[Floats, Floats]]
) -> Jump | None:
    """The largest among the changes that no splitting could shrink."""
    if not any(len(left) for left, _ in steps):
        return None
    left, right = joined(*(np.sort(np.concatenate(side)) for side in zip(*steps, strict=True)))
    sizes = _jump_sizes(target, Interval(left, right), Interval(*ends))
    # Intervals alone cannot tell that x^x is continuous at 0.
    _mend(target, left[sizes > 0], right[sizes > 0])
    sizes = _jump_sizes(target, Interval(left, right), Interval(*ends))
    # An infinite slope can blow rounding up to look like a jump, as in asin(sin(x)).
    places = np.array([*map(_plainest, left, right)])
    exact = target.enclose_points(np.concatenate([left, places, right]), UNDERFLOWED)
    change = np.ptp(np.reshape([exact.low, exact.high], (6, -1)), axis=0)
    sizes[change < _SURE * sizes] = 0
    k = int(np.argmax(sizes))
    return Jump(float(places[k]), float(sizes[k])) if sizes[k] > 0 else None


def _jump_sizes(target: Enclosed, cells: Interval, whole: Interval) -> Floats:
    """How much the target changes across each cell; 0 if it is only steep there."""
    jet = target.jet(cells)
    margin = _NEIGHBOURHOOD * cells.width
    around = target.jet((cells + Interval(-margin, margin)).meet(whole))
    steep = jet.first.bounded | (around.value.width / _STEEP > jet.value.width)
    return np.where(steep | (jet.value.width <= 4 * jet.blur), 0.0, jet.value.width)
