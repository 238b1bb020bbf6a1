"""Cutting stretches of the line into cells, and searching along it, at every scale of float64."""

from collections.abc import Callable

import numpy as np

from reluc_core.arrays import Floats, Mask

_TOP_BINADE = 1000
FARTHEST = 2.0**_TOP_BINADE
"""Stands for infinity in searches, with room to spare for arithmetic on it."""

_SMALLEST = float(np.finfo(np.float64).smallest_subnormal)
# A cell whose ends differ by more than this factor is cut evenly in the logarithm.
_WIDE_RATIO = 256


def split(left: Floats, right: Floats, count: int, toward_zero: bool = False) -> Floats:
    """`[cells, count + 1]` edges; neighbours may be equal. Zero is an edge of a cell that holds it.

    `toward_zero` cuts a cell that ends at zero in the logarithm too, to get there in few steps.
    """
    a, b = left[:, None], right[:, None]
    if count == 1:
        return np.concatenate([a, b], axis=1)
    shares = np.arange(count + 1) / count
    with np.errstate(all="ignore"):
        step = (b - a) * shares
        edges = np.where(np.isfinite(step), a + step, a * (1 - shares) + b * shares)
        near, far = np.maximum(left, -right), np.maximum(-left, right)
        wide = np.flatnonzero(
            (far > _WIDE_RATIO * near) & ((near >= 0) if toward_zero else near > 0)
        )
        if len(wide):
            first, last = (np.log2(np.maximum(np.abs(end[wide]), _SMALLEST)) for end in (a, b))
            edges[wide] = np.exp2(first + (last - first) * shares) * np.sign(a + b)[wide]
    across = np.flatnonzero(near < 0)
    if len(across):
        edges[across, 1 + np.argmin(np.abs(edges[across, 1:-1]), axis=1)] = 0.0
    edges[:, 0], edges[:, -1] = left, right
    return np.minimum(np.maximum.accumulate(edges, axis=1), b)


def divisible(left: Floats, right: Floats) -> Mask:
    """Whether a float lies strictly inside each cell."""
    return np.nextafter(left, right) < right


def joined(left: Floats, right: Floats) -> tuple[Floats, Floats]:
    """Rising cells, with each run of touching ones as one."""
    apart = left[1:] > right[:-1]
    return left[np.append(True, apart)[: len(left)]], right[np.append(apart, True)[: len(left)]]


def least_power(
    holds: Callable[[float], object], guess: int, lowest: int = -_TOP_BINADE
) -> float | None:
    """The least power of two, from `2**lowest` to `FARTHEST`, from which on a condition holds."""
    fails, passes = lowest - 1, _TOP_BINADE + 1
    binade, stride = guess, 1
    while passes - fails > 1:
        if holds(2.0**binade):
            passes, binade = binade, binade - stride
        else:
            fails, binade = binade, binade + stride
        stride *= 3
        if not fails < binade < passes:
            binade = min(binade, _TOP_BINADE) if passes > _TOP_BINADE else (fails + passes) // 2
    return 2.0**passes if passes <= _TOP_BINADE else None
