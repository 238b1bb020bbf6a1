"""The number types, finer than float64, in which pieces are worked out."""

import decimal
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from reluc_core.arrays import AnyArray, Floats


@dataclass(frozen=True)
class Precision:
    """NumPy's long double or, given `digits`, decimals in arrays of objects.

    Bounds are written in terms of `eps`, so they also hold where long double is only float64.
    """

    digits: int | None = None

    @property
    def eps(self) -> float:
        """Twice the largest relative error of one operation."""
        if self.digits is None:
            return float(np.finfo(np.longdouble).eps)
        return 10.0 ** (1 - self.digits)

    def context(self) -> AbstractContextManager[decimal.Context]:
        """Arithmetic on these numbers belongs inside this block."""
        digits = self.digits or decimal.DefaultContext.prec
        return decimal.localcontext(decimal.Context(digits, decimal.ROUND_HALF_EVEN))

    def of(self, values: ArrayLike) -> AnyArray:
        """These float64 numbers, exactly."""
        floats = np.asarray(values, dtype=np.float64)
        if self.digits is None:
            return floats.astype(np.longdouble)
        distinct, places = np.unique(floats, return_inverse=True)
        return np.array(list(map(decimal.Decimal, distinct.tolist())), dtype=object)[places]

    def nearest(self, numbers: AnyArray) -> AnyArray:
        """Numbers of any precision in this one, within `eps` of each."""
        if self.digits is not None or numbers.dtype != object:
            return numbers
        head = numbers.astype(np.float64)
        rest = numbers - EXACT.of(np.nan_to_num(head))
        return self.of(head) + self.of(rest.astype(np.float64))


TINY = float(np.finfo(np.float64).smallest_normal)
"""More than a float64 operation loses when it underflows."""

LONG = Precision()
EXACT = Precision(decimal.MAX_PREC)
"""Sums and products never round. Not for division."""


def size(numbers: AnyArray) -> Floats:
    """Magnitudes as float64, which is precise enough for an error bound."""
    return np.abs(numbers.astype(np.float64))
