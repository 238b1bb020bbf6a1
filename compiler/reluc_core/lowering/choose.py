"""Choose the fit and the topology that serve a request best, for a function of one input."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NoReturn

import numpy as np

from reluc_core.arrays import DTYPES, epsilon, largest
from reluc_core.compiled import Compiled
from reluc_core.domain import Domain
from reluc_core.errors import RelucError
from reluc_core.fit.result import Fit
from reluc_core.lowering.budget import within_budget
from reluc_core.lowering.candidate import Candidate, Wishes
from reluc_core.lowering.fits import Fits
from reluc_core.targets.base import Target
from reluc_core.topologies.lower import TOPOLOGIES

# Each refit leaves this much more room than the least stray took, since the next will differ.
_ROOM = 1.05
_MOST_REFITS = 12
_STRIDE = 0.03  # of the stray, for each miss so far
_LARGEST_STEP = 0.6
# Layouts of one function differ in rounding by less than this factor.
_HOPELESS = 2
# A fit with under this share of the tolerance has tripled its pieces to make room for rounding.
_LEAST_SHARE = 0.1
# A fit this coarse is quick, and shows the size of the function's values.
_SCOUTING_PIECES = 16
# A tolerance below this share of the values takes hundreds of pieces or more.
_FINE = 3e-6
# No tolerance below this many ulps of the function's values can be met.
_FLOOR_ULPS = 2
# A sum of this many hinges is slow to build and rounds more than a network of short sums does.
_MOST_RIVAL_NEURONS = 8192


def compile_target(target: Target, domain: Domain, wishes: Wishes) -> Compiled:
    """Fit, lower, store and bound. One of `pieces`, `tol` and `neurons` is set in `wishes`."""
    fits = Fits(target, domain, wishes)
    if wishes.topology == "sawtooth" and not fits.is_quadratic:
        raise RelucError(
            f"sawtooth holds only a quadratic on a finite domain, which {target.label} on "
            f"{domain} is not; use topology compact or auto"
        )
    if wishes.pieces is not None:
        return compile_fit(fits.get(pieces=wishes.pieces), wishes)
    if wishes.neurons is not None:
        # Sawtooth itself refuses a fit of the wrong shape, but a search has to ask first.
        budget, names = wishes.neurons, _topologies(wishes, fits.is_quadratic)
        tried = _each(names, lambda name: within_budget(fits, name, budget))
        return _finish(min(tried, key=lambda option: (option.error, option.neurons)), tried)
    assert wishes.tol is not None
    fit = _first_fit(fits, wishes.tol)
    tried = _each(_topologies(wishes), lambda name: Candidate(fit, name, wishes))
    return _meet_tolerance(tried, wishes.tol, fits)


def compile_fit(fit: Fit, wishes: Wishes) -> Compiled:
    """Lower, store and bound a fit as it is."""
    tried = _each(_topologies(wishes), lambda name: Candidate(fit, name, wishes))
    if wishes.tol is not None:
        return _meet_tolerance(tried, wishes.tol, None)
    good = _cheapest(tried, lambda option: option.rounds_little)
    return _finish(good or min(tried, key=lambda option: option.error), tried)


def _topologies(wishes: Wishes, quadratic: bool = True) -> list[str]:
    """The topologies to try. `auto` leaves out those that are unstable or never the smallest."""
    if wishes.topology != "auto":
        return [wishes.topology]
    if wishes.width is not None:
        return ["fixed-width"]
    if not wishes.optimize:
        return ["fixed-depth"]
    return ["fixed-depth", "compact", "sawtooth"] if quadratic else ["fixed-depth", "compact"]


def _each(topologies: Iterable[str], make: Callable[[str], Candidate]) -> list[Candidate]:
    """A candidate for each topology that can hold the function, or else the first refusal."""
    costs, refusals = {}, []
    for topology in topologies:
        try:
            candidate = make(topology)
            costs[candidate] = candidate.neurons
        except RelucError as refusal:
            refusals.append(refusal)
    if not costs:
        raise refusals[0]
    most = max(_MOST_RIVAL_NEURONS, min(costs.values()))
    return [candidate for candidate, neurons in costs.items() if neurons <= most]


def _cheapest(tried: list[Candidate], good: Callable[[Candidate], bool]) -> Candidate | None:
    """The good candidate of fewest neurons, then parameters. Dearer ones are never built."""
    for neurons in sorted({option.neurons for option in tried}):
        if passed := [option for option in tried if option.neurons == neurons and good(option)]:
            return min(passed, key=lambda option: option.sealed.graph.parameters)
    return None


def _first_fit(fits: Fits, tol: float) -> Fit:
    """The fewest pieces for the tolerance, unless the format plainly cannot hold it."""
    dtype = fits.wishes.dtype
    # Only a fine tolerance can make a fit slow enough to be worth scouting ahead of.
    if dtype != "float64" and tol < _FINE * _rough_size(fits):
        pieces = _SCOUTING_PIECES + len(fits.wishes.constraints.through)
        scout = Candidate(fits.get(pieces=pieces), "compact", fits.wishes)
        if tol < min(scout.fit.error, _FLOOR_ULPS * scout.resolution):
            _refuse_tolerance(scout, tol, _FLOOR_ULPS * scout.resolution)
    return fits.get(tol=tol)


def _rough_size(fits: Fits) -> float:
    """About how large the function gets, in the measure of the error; at least 1."""
    if fits.wishes.constraints.relative or not fits.domain.finite:
        return 1.0
    with np.errstate(all="ignore"):
        values = np.abs(fits.target(np.linspace(*fits.domain, _SCOUTING_PIECES)[1:-1]))
    return float(values.max(where=np.isfinite(values), initial=1))


def _meet_tolerance(tried: list[Candidate], tol: float, fits: Fits | None) -> Compiled:
    """Take the cheapest candidate; if rounding breaks the tolerance, give it more pieces."""
    waiting, failed = list(tried), list[Candidate]()
    while waiting:
        fewest = min(option.neurons for option in waiting)
        batch = [option for option in waiting if option.neurons == fewest]
        if winner := _cheapest(batch, lambda option: option.error <= tol):
            return _finish(winner, [*failed, *waiting])
        for option in batch:
            waiting.remove(option)
            failed.append(option)
            strays = [other.sealed.stray for other in failed if other.topology == option.topology]
            if fits and (share := _next_share(option.fit.error, strays, tol)):
                waiting += _with_room(fits, option.topology, share)
    closest = min(failed, key=lambda option: option.error)
    if closest.fit.error > tol:
        raise RelucError(
            f"the fit's own error, {closest.fit.error:.4g}, is over the tolerance {tol:g}; "
            "compile the function itself, so that it can be fitted with more pieces"
        )
    _refuse_tolerance(closest, tol, closest.sealed.stray)


def _next_share(error: float, strays: list[float], tol: float) -> float | None:
    """The fit's share of the tolerance for another try, after a miss with each of the strays.

    One layout may round three times as much as the next, so hope for the least stray seen, and
    step past the layouts that were tried.
    """
    error, least = min(error, tol), min(strays)
    share = min(tol - _ROOM * least, error - _STRIDE * len(strays) * least)
    share = max(share, error * _LARGEST_STEP)
    hopeful = share >= _LEAST_SHARE * tol and least < _HOPELESS * tol
    return share if hopeful and len(strays) <= _MOST_REFITS else None


def _with_room(fits: Fits, topology: str, tol: float) -> list[Candidate]:
    try:
        return _each([topology], lambda name: Candidate(fits.get(tol=tol), name, fits.wishes))
    except RelucError:
        return []  # a table's floor, or the limit on pieces, leaves no room


def _refuse_tolerance(closest: Candidate, tol: float, stray: float) -> NoReturn:
    wishes = closest.wishes
    _check_holds(closest, stray)
    wider = [
        dtype
        for dtype in DTYPES[DTYPES.index(wishes.dtype) + 1 :]
        if stray * epsilon(dtype) / epsilon(wishes.dtype) < tol / 4
    ]
    ways = [f"dtype {dtype}" for dtype in wider[:1]]
    if wishes.topology != "auto":
        ways.append("topology auto")
    raise RelucError(
        f"a tolerance of {tol:g} is finer than {wishes.dtype} can deliver here, where rounding "
        f"takes {stray:.2g} on top of the fit's error; "
        f"use {' or '.join([*ways, 'a larger tolerance'])}"
    )


def _check_holds(candidate: Candidate, stray: float) -> None:
    """Refuse a network that overflows its format, or for which the format has no input."""
    dtype = candidate.wishes.dtype
    if not math.isfinite(stray):
        wider = DTYPES[DTYPES.index(dtype) + 1 :]
        size = float(max(abs(candidate.fit.values).max(), abs(candidate.fit.knots).max()))
        enough = [name for name in wider if size < largest(name)][:1]
        raise RelucError(
            f"{dtype} cannot hold the {candidate.topology} network on {candidate.fit.domain}: its "
            f"inputs, weights or values are beyond that format's range or resolution; "
            + "".join(f"use dtype {name}, or " for name in enough)
            + "rescale the function"
        )


def _finish(winner: Candidate, tried: list[Candidate]) -> Compiled:
    _check_holds(winner, winner.error)
    latest = {option.topology: option for option in tried}
    wishes = replace(winner.wishes, width=None, optimize=True, passes=None)
    alternatives = []
    for topology in TOPOLOGIES if winner.wishes.topology == "auto" else ():
        other = latest.get(topology) or Candidate(winner.fit, topology, wishes)
        if topology != winner.topology and (cost := _cost(other, winner)):
            alternatives.append((topology, cost))
    return winner.compiled(tuple(alternatives))


def _cost(other: Candidate, winner: Candidate) -> str | None:
    """What a topology that was passed over would cost, or None if it cannot hold the function."""
    try:
        cost = f"{other.neurons:,} neurons"
    except RelucError:
        return None
    if other.topology == "shallow":
        return f"{cost} (unstable)"
    if other.wishes is winner.wishes and (other.neurons < winner.neurons or other.wishes.neurons):
        return f"{cost} (error {other.error:.2e})"
    return cost
