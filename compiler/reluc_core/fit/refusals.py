"""Why a fit cannot be made, in words for the user."""

import math

from reluc_core.errors import RelucError
from reluc_core.fit.result import Constraints
from reluc_core.limits import MAX_PIECES


def too_many(tol: float, pieces: float) -> RelucError:
    about = f"{pieces:.3g}"
    about = f"{float(about):,.0f}" if pieces < 1e12 else about
    return RelucError(
        f"tol {tol:g} needs about {about} pieces, but the limit is {MAX_PIECES:,}; raise tol or "
        "narrow the domain"
    )


def overflow() -> RelucError:
    return RelucError("the values or slopes of this fit would overflow float64; scale f down")


def slow_tail(label: str, direction: int) -> RelucError:
    return RelucError(
        f"{label} nears its asymptote towards {direction * math.inf} too slowly for so small an "
        "error; allow more error or give a finite domain"
    )


def unresolvable(tol: float | None, resolution: float) -> RelucError:
    if tol is None:
        return RelucError("float64 cannot place the knots of this fit; ask for fewer pieces")
    return RelucError(
        f"tol {tol:g} is finer than float64 can resolve for this function on this domain; "
        f"use a tolerance above {2 * max(resolution, tol):.1e}"
    )


def blocked(tol: float, least: float, place: float, rules: Constraints) -> RelucError:
    if rules.monotone:
        cause = f"near x = {place:.6g} a monotone fit cannot follow f"
    else:
        cause = f"the target has more than one value at x = {place:.10g}"
    return RelucError(
        f"tol {tol:g} cannot be met: {cause}, so the error has a floor of {least:.6g}; raise tol"
        + " or drop monotone" * rules.monotone
    )


def impossible(pieces: int | None, rules: Constraints, tails: bool) -> RelucError:
    demands = {
        "follow f's asymptotes": tails,
        f"pass through f at x = {_listed(rules.through)}": rules.through,
        f"stay {rules.side} f": rules.side,
        "stay in f's range": rules.keep_range,
        "be monotone": rules.monotone,
    }
    wanted = " and ".join(text for text, asked in demands.items() if asked)
    if pieces is None:
        return RelucError(f"no fit can {wanted}; drop one of these demands")
    return RelucError(
        f"no fit of {pieces} piece{'s' * (pieces > 1)} can {wanted}; ask for more pieces or "
        "demand less"
    )


def opposite_tails() -> RelucError:
    return RelucError(
        "no monotone fit can follow f, which rises along one tail and falls along the other; "
        "drop monotone or give a finite domain"
    )


def jump(place: float) -> RelucError:
    return RelucError(
        f"f jumps or is unbounded at x = {place:.10g}, but a ReLU network cannot jump; choose a "
        "domain on one side of it"
    )


def too_rough(place: float, tol: float | None) -> RelucError:
    return RelucError(
        f"f changes too fast near x = {place:.10g} to be bounded there"
        + (f" within tol {tol:g}; raise tol or " if tol else "; ")
        + "narrow the domain"
    )


def not_finite(place: float, value: float, reason: str = "") -> RelucError:
    return RelucError(
        f"f({place:.10g}) is {value}{reason}, but f must be finite on the domain; leave that "
        "place out"
    )


def zero(place: float) -> RelucError:
    return RelucError(
        f"f is zero at or near x = {place:.6g}, where a relative error has no meaning; leave "
        "that place out or drop relative"
    )


def _listed(places: tuple[float, ...]) -> str:
    return ", ".join(f"{place:g}" for place in places[:6]) + ", ..." * (len(places) > 6)
