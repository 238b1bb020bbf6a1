"""Checking a formula against the ranges given for its variables."""

from collections.abc import Sequence

import numpy as np

from reluc_core.arrays import Floats, largest
from reluc_core.domain import Box
from reluc_core.errors import RelucError
from reluc_core.proof.probes import box_probes
from reluc_core.targets.expr import Expr, variables
from reluc_core.targets.values import evaluate_expr

_PROBES = 1024


def check_inputs(expr: Expr, names: Sequence[str]) -> None:
    """Refuse a variable without a range, and a range for no variable."""
    used = variables(expr)
    for name in used:
        if name not in names:
            raise RelucError(
                f"the variable {name} has no range (only {', '.join(names)} have one); "
                f"add one for it, such as {name}=-1:1"
            )
    for name in names:
        if name not in used and len(names) > 1:
            way_out = "rename it" if name in ("e", "pi") else f"drop it, or add 0*{name}"
            raise RelucError(f"{name} has a range but is no variable of the formula; {way_out}")


def check_ends(names: Sequence[str], box: Box, dtype: str) -> None:
    """Refuse a range whose ends, or whose width, the format cannot hold."""
    for name, domain in zip(names, box, strict=True):
        if any(largest(dtype) / 2 < abs(end) < np.inf for end in domain):
            raise RelucError(f"the range of {name}, {domain}, is too large for {dtype}; shrink it")


def check_defined(expr: Expr, names: Sequence[str], box: Box) -> None:
    """Refuse a formula that has no value on a whole region; a lone 0/0 may still have a limit."""
    points = box_probes(box, "float64", _PROBES)
    points = points[((points > np.array(box)[:, 0]) & (points < np.array(box)[:, 1])).all(axis=1)]
    missing = np.isnan(evaluate_expr(expr, dict(zip(names, points.T, strict=True))))
    if missing.any():
        raise no_value(names, points[missing][0])


def no_value(names: Sequence[str], point: Floats) -> RelucError:
    return RelucError(
        f"the formula has no value at {place_text(names, point)}; "
        "choose ranges that leave that place out"
    )


def place_text(names: Sequence[str], point: Floats) -> str:
    return ", ".join(f"{name} = {x:.6g}" for name, x in zip(names, point, strict=True))
