"""Pictures. matplotlib is optional, and loads only here."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from reluc.files import PathLike, check_writable, staged
from reluc_core.arrays import Floats
from reluc_core.errors import RelucError
from reluc_core.fit.result import Fit

_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
_POINTS = 4000
_MOST_MARKED_KNOTS = 200


def check_plot(path: PathLike) -> None:
    """Refuse a picture that could not be drawn, before any work is spent on it."""
    if check_writable(path).suffix.lower() not in _SUFFIXES:
        raise RelucError(f"cannot draw {path}: end its name in one of {', '.join(_SUFFIXES)}")
    if find_spec("matplotlib") is None:
        raise RelucError('plots need matplotlib; install it with pip install ".[plot]"')


@contextmanager
def figure(path: PathLike, rows: int = 1, columns: int = 1, **options: Any) -> Iterator[Any]:
    """Yield the axes of a new figure, as `subplots` gives them, and then save it to the path."""
    check_plot(path)
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context({"axes.grid": True, "grid.alpha": 0.3}), staged(path) as [draft]:
        size = options.pop("figsize", (2 + 4.5 * columns, 1.5 + 2.5 * rows))
        canvas = Figure(figsize=size, layout="constrained")
        yield canvas.subplots(rows, columns, **options)
        canvas.savefig(draft, dpi=130, format=Path(path).suffix[1:].lower())


def plot_fit(fit: Fit, path: PathLike) -> None:
    """The target and its fit above, and the error curve below."""
    assert fit.target is not None
    x = _abscissae(fit)
    with np.errstate(all="ignore"):
        exact = fit.target(x)
        error = (exact - fit(x)) / (np.abs(exact) if fit.constraints.relative else 1)
    with figure(path, rows=2, sharex=True) as (above, below):
        above.plot(x, exact, linewidth=3, alpha=0.4, label="f")
        above.plot(x, fit(x), linewidth=1, color="C3", label=f"fit, {fit.pieces} pieces")
        if fit.pieces <= _MOST_MARKED_KNOTS:
            knots = fit.polyline().knots
            above.plot(knots, fit(knots), ".", color="C3")
        above.set_title(f"{fit.target.label[:80]} on {fit.domain}", parse_math=False)
        above.legend()
        below.plot(x, error, linewidth=1)
        for bound in (-fit.error, fit.error):
            below.axhline(bound, color="C3", linestyle="--", linewidth=1)
        below.set(xlabel="x", ylabel="(f - fit) / |f|" if fit.constraints.relative else "f - fit")


def _abscissae(fit: Fit) -> Floats:
    """The knots and points between them, with a stretch of each infinite tail."""
    bends = fit.polyline().knots
    reach = max(np.ptp(bends), 1.0) / 3
    ends = np.where(np.isfinite(fit.domain), fit.domain, [bends[0] - reach, bends[-1] + reach])
    knots = np.union1d(bends, ends)
    steps = max(2, _POINTS // len(knots))
    places = np.arange((len(knots) - 1) * steps + 1) / steps
    return np.interp(places, np.arange(len(knots)), knots)
