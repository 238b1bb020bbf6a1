"""The least error that a topology reaches with a given number of neurons."""

import math

from reluc_core.errors import RelucError
from reluc_core.limits import MAX_PIECES
from reluc_core.lowering.candidate import Candidate
from reluc_core.lowering.fits import Fits

# The search stops with the count of pieces known to this share; the error goes as its square.
_BRACKET = 0.005
# A symmetric fit shares neurons, so a count just past one that is too dear may fit after all.
_LOOK_AHEAD = 3
# Pieces are dropped by this factor at a time while rounding outweighs what they gain.
_RETREAT = 0.75
# Pieces grow as about this power of the neurons, where that is not 1.
_GROWTH = {"compact": 2, "sawtooth": 8}


def within_budget(fits: Fits, topology: str, neurons: int) -> Candidate:
    def candidate(pieces: int) -> Candidate:
        return Candidate(fits.get(pieces=pieces), topology, fits.wishes)

    fewest = _fewest_pieces(fits)
    smallest = candidate(fewest)
    if smallest.neurons > neurons:
        raise RelucError(
            f"{neurons} is too few neurons: the smallest {topology} network for this function "
            f"has {smallest.neurons}; allow at least that many"
        )
    best = current = _most_pieces(fits, smallest, fewest, neurons)
    while current.fit.error < min(best.error, current.sealed.stray * 4):
        fewer = int(current.fit.pieces * _RETREAT)
        if fewer < fewest:
            break
        current = candidate(fewer)
        if current.fit.error < best.error and current.neurons <= neurons:
            best = min(current, best, key=lambda option: option.error)
    return best


def _fewest_pieces(fits: Fits) -> int:
    """The fewest pieces that can meet the tails and the constraints at any error."""
    enough = 3 + len(fits.wishes.constraints.through)
    for pieces in range(1, enough):
        try:
            fits.get(pieces=pieces)
        except RelucError:
            continue
        return pieces
    return enough


def _saturated(candidate: Candidate) -> bool:
    """Whether the format could not show what more pieces gain."""
    return candidate.fit.error <= candidate.resolution / 4


def _most_pieces(fits: Fits, best: Candidate, low: int, neurons: int) -> Candidate:
    """Search between `low` pieces, which are affordable, and a count that is not."""
    cost = {low: best.neurons}

    def affordable(pieces: int) -> bool:
        nonlocal best
        trial = Candidate(fits.get(pieces=pieces), best.topology, fits.wishes)
        cost[pieces] = trial.neurons
        if trial.neurons <= neurons and trial.fit.error < best.fit.error:
            best = trial
        return trial.neurons <= neurons

    high = MAX_PIECES + 1
    while high - low > max(1, _BRACKET * low) and not _saturated(best):
        if high > MAX_PIECES:
            # The error falls as the square of the pieces. A modest overshoot brackets well.
            room = (neurons / max(cost[low], 1)) ** _GROWTH.get(best.topology, 1)
            useful = 2 * math.sqrt(best.fit.error / best.resolution) if best.resolution else 8
            pieces = min(int(low * min(room, useful, 16) * 1.02) + 1, MAX_PIECES)
        else:
            # Interpolate the cost, keeping off the ends so that the bracket always shrinks.
            share = (neurons + 0.5 - cost[low]) / (cost[high] - cost[low])
            pieces = low + math.ceil((high - low - 1) * min(max(share, 0.1), 0.9))
        if affordable(pieces):
            low = pieces
        else:
            high = pieces
    if high - low == 1 and high + _LOOK_AHEAD <= MAX_PIECES:
        for pieces in range(high + 1, high + 1 + _LOOK_AHEAD):
            affordable(pieces)
    return best
