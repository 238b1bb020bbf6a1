"""First guesses at a fit's size and error, from samples alone."""

import numpy as np

from reluc_core.arrays import Floats
from reluc_core.fit.band import ROUNDING
from reluc_core.fit.result import Constraints
from reluc_core.targets.base import Target

_SITES = 1024
_ZOOMS = 4.0 ** np.arange(2, -16, -1)  # of a cell's width


def demand(x: Floats, y: Floats, relative: bool) -> Floats:
    """Each inner sample's share of ∫√|f''| / 4, which is about pieces * √error (Theorem 2)."""
    widths = x[1:] - x[:-1]
    rises = y[1:] - y[:-1]
    spans = (widths[1:] + widths[:-1]) / 2
    bulge = np.abs(rises[1:] * (spans / widths[1:]) - rises[:-1] * (spans / widths[:-1]))
    return np.sqrt(bulge / np.abs(y[1:-1]) if relative else bulge) / 4


def likely_error(x: Floats, y: Floats, rules: Constraints, pieces: int) -> float:
    """The least error of that many pieces, or thereabouts."""
    size = float(np.abs(y).max()) if rules.relative else 1.0
    of_a_constant = float(y.max() / 2 - y.min() / 2) / size
    error = min(float((demand(x, y, rules.relative).sum() / pieces) ** 2), of_a_constant)
    return max(error, min(swings(y)) / 2 / size) if rules.monotone else error


def swings(y: Floats) -> tuple[float, float]:
    """The largest rise and the largest fall from one sample to a later one."""
    return float((y - np.minimum.accumulate(y)).max()), float((np.maximum.accumulate(y) - y).max())


def likely_pieces(target: Target, x: Floats, tol: float, relative: bool) -> float:
    """About how many pieces the tolerance needs, even if the grid `x` is too coarse to show it.

    At some cells, look at every scale for the one at which f bends enough to matter.
    """
    cells = np.linspace(0, len(x) - 2, _SITES).astype(np.intp)
    widths = x[cells + 1] - x[cells]
    reach = np.minimum(np.outer(_ZOOMS, widths), (x[-1] - x[0]) / 2)
    sites = np.clip(x[cells] + widths / np.e, x[0] + reach, x[-1] - reach)
    reach = (sites + reach) - sites
    before, at, after = target(np.clip([sites - reach, sites, sites + reach], x[0], x[-1]))
    bulge = np.abs((before - at) + (after - at))
    rounding = 16 * ROUNDING * (np.abs(at) + np.abs((after - before) * (sites / reach)))
    allowed = tol * np.abs(at) if relative else tol
    matters = (bulge > allowed / 64) & (bulge > rounding)
    in_cell = np.where(matters, np.sqrt(bulge) / np.sqrt(allowed) / 4 * widths / reach, 0).max(
        axis=0
    )
    # A kink or a jump beside a site would pass for a great many pieces.
    in_cell = np.minimum(in_cell, np.quantile(in_cell, 0.97))
    return float(in_cell.mean() * len(x))
