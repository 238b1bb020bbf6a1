"""Algorithm 1 of Liu and Liang, for reproducing their results. `convex` is quicker and exact."""

import numpy as np

from reluc_core.arrays import Floats
from reluc_core.errors import RelucError
from reluc_core.fit.convex import Chords, Convex
from reluc_core.fit.result import Fit
from reluc_core.limits import MAX_PAPER_PIECES
from reluc_core.progress import task

_STEP = 1e-5  # the paper's, taken here as a share of the domain
_BRANCHES = 64  # step counts tried at once


def fit_as_in_paper(convex: Convex, pieces: int | None, tol: float | None) -> Fit:
    if tol is None:
        return _algorithm_1(convex, pieces or 1)
    optimal = convex.fewest(tol)
    fit = _algorithm_1(convex, optimal.pieces if optimal else 1)
    while fit.error > tol:
        fit = _algorithm_1(convex, fit.pieces + 1)
    return fit


def _algorithm_1(convex: Convex, pieces: int) -> Fit:
    """From even knots, balance each inner knot in turn, for as long as that narrows the gap."""
    if pieces > MAX_PAPER_PIECES:
        raise RelucError(
            f"method 'paper' takes at most {MAX_PAPER_PIECES} pieces, not {pieces:,}, since its "
            "time grows with their cube; use the default method"
        )
    knots = np.linspace(*convex.domain, pieces + 1)
    step = _STEP * (knots[-1] - knots[0])
    chords = _chords(convex, knots[:-1], knots[1:])
    with task("running Algorithm 1"):
        while True:
            moved = knots.copy()
            for i in range(1, pieces):
                moved[i] = _balanced(convex, moved[i - 1], moved[i], moved[i + 1], step)
            after = _chords(convex, moved[:-1], moved[1:])
            if not np.ptp(after.depths) < np.ptp(chords.depths):
                return convex.certified(chords)
            knots, chords = moved, after


def _balanced(convex: Convex, left: float, knot: float, right: float, step: float) -> float:
    """Step the knot towards the piece with the larger error until the two errors cross.

    Each step brings them closer (Lemma 2), so the count of steps can be searched for.
    """

    def lean(places: Floats) -> Floats:
        lefts, rights = np.full_like(places, left), np.full_like(places, right)
        depths = _chords(convex, np.append(lefts, places), np.append(places, rights)).depths
        return np.sign(depths[len(places) :] - depths[: len(places)])

    direction = lean(np.array([knot]))[0]
    short, enough = 0, int(abs((right if direction > 0 else left) - knot) / step) - 1
    while direction and enough - short > 1:
        counts = np.unique(np.geomspace(1, enough - short, _BRANCHES).round().astype(int)) + short
        crossed = lean(knot + direction * step * counts) != direction
        enough = counts[crossed].min(initial=enough)
        short = counts[counts < enough].max(initial=short)
    return float(knot + direction * step * max(enough, 0))


def _chords(convex: Convex, left: Floats, right: Floats) -> Chords:
    middles = np.full_like(left, 0.5)
    return convex.chords(left, right, convex.values(left), convex.values(right), middles)
