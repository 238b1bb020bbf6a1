"""Array types and the floating-point formats that a network can be stored in."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reluc_core.errors import RelucError

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]
AnyArray = NDArray[Any]

DTYPES = ("float16", "float32", "float64")


def frozen(values: ArrayLike) -> Floats:
    """A read-only float64 copy, for the fields of immutable objects."""
    copy = np.array(values, dtype=np.float64)
    copy.flags.writeable = False
    return copy


def read_dtype(dtype: Any) -> str:
    """The name of a supported format, from its name or its NumPy type."""
    try:
        name = np.dtype(dtype).name
    except (TypeError, ValueError, SyntaxError):
        name = None
    if dtype is None or name not in DTYPES:
        raise RelucError(f"dtype {dtype!r} is not supported; use one of {', '.join(DTYPES)}")
    return str(name)


def epsilon(dtype: str) -> float:
    """The gap between 1 and the next number of the format."""
    return float(np.finfo(dtype).eps)


def largest(dtype: str) -> float:
    """The largest finite number of the format."""
    return float(np.finfo(dtype).max)


def rounded(values: ArrayLike, dtype: str) -> Floats:
    """The nearest numbers of the format, as float64; infinite where they overflow."""
    with np.errstate(over="ignore"):
        return np.asarray(values).astype(dtype).astype(np.float64)
