"""Rounding in a chosen direction, to the numbers that a dtype has."""

import numpy as np

from reluc_core.arrays import AnyArray, Floats, rounded


def next_up(values: AnyArray) -> AnyArray:
    with np.errstate(over="ignore"):
        return np.asarray(np.nextafter(values, np.array(np.inf, values.dtype)))


def rounded_down(values: Floats | float, dtype: str) -> AnyArray:
    nearest = rounded(values, dtype).astype(dtype)
    return np.where(nearest.astype(np.float64) > values, -next_up(-nearest), nearest)


def rounded_inward(ends: tuple[float, float], dtype: str) -> tuple[float, float]:
    """The least and greatest numbers between the ends; if there is none, the two around them."""
    low, high = -float(rounded_down(-ends[0], dtype)), float(rounded_down(ends[1], dtype))
    return min(low, high), max(low, high)
