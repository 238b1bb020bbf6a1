"""Arrays of intervals, with arithmetic that rounds outward.

An interval holds every value that a quantity takes where it is defined, and is the whole line
where nothing is known. So no end is ever NaN, `low` is never +inf and `high` is never -inf.
Rounding never carries an end across zero, so signs that are certain stay certain.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from reluc_core.arrays import Floats, Mask

EPSILON = float(np.finfo(np.float64).eps)
LARGEST = float(np.finfo(np.float64).max)
TINY = float(np.finfo(np.float64).smallest_normal)
UNDERFLOWED = 1e-250
"""A width that underflow alone can explain, once later steps have multiplied it."""

# About what a short formula without cancellation loses, as a share of its value.
_ROUNDING = 64 * EPSILON
_quiet = np.errstate(all="ignore")


class Interval:
    """`[low, high]`, elementwise. Operands may also be numbers or arrays, which count as exact."""

    __slots__ = ("high", "low")
    # Makes `array * interval` come here, not to NumPy.
    __array_ufunc__ = None

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        self.low: Floats = np.asarray(low, dtype=np.float64)
        self.high: Floats = self.low if high is low else np.asarray(high, dtype=np.float64)

    @staticmethod
    def of(value: "Interval | ArrayLike") -> "Interval":
        """An interval as it is, or exact numbers as intervals."""
        return value if isinstance(value, Interval) else Interval(value, value)

    @staticmethod
    def around(value: ArrayLike) -> "Interval":
        """All that rounds to the value."""
        with np.errstate(all="ignore"):
            return Interval(np.nextafter(value, -np.inf), np.nextafter(value, np.inf))

    def __repr__(self) -> str:
        return f"Interval({self.low}, {self.high})"

    def __getitem__(self, index: Any) -> "Interval":
        return Interval(self.low[index], self.high[index])

    def replaced(self, index: Any, other: "Interval") -> "Interval":
        """A copy that holds the other's intervals at the index."""
        low, high = self.low.copy(), self.high.copy()
        low[index], high[index] = other.low, other.high
        return Interval(low, high)

    def broadcast(self, shape: tuple[int, ...]) -> "Interval":
        if self.low.shape == shape == self.high.shape:
            return self
        return Interval(np.full(shape, self.low), np.full(shape, self.high))

    @property
    @_quiet
    def width(self) -> Floats:
        """`high - low`, to the nearest."""
        return self.high - self.low

    @property
    @_quiet
    def middle(self) -> Floats:
        return self.low / 2 + self.high / 2

    @property
    def magnitude(self) -> Floats:
        """The largest absolute value."""
        return np.maximum(-self.low, self.high)

    @property
    def bounded(self) -> Mask:
        return self.magnitude < np.inf

    @_quiet
    def wider_than(self, within: float, share: float = _ROUNDING) -> Mask:
        """Where the width is over `within` plus a share of the value, short of sure overflow."""
        least = abs(self).low
        return (self.width > within + share * least) & (least < LARGEST * (1 - _ROUNDING))

    def hull(self, other: "Interval") -> "Interval":
        return Interval(np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    def meet(self, other: "Interval") -> "Interval":
        """What two enclosures of one quantity have in common."""
        return Interval(np.maximum(self.low, other.low), np.minimum(self.high, other.high))

    def where(self, kept: Mask, other: "Interval") -> "Interval":
        """This interval where `kept`, and the other elsewhere."""
        return Interval(np.where(kept, self.low, other.low), np.where(kept, self.high, other.high))

    def __neg__(self) -> "Interval":
        low = -self.high
        return Interval(low, low if self.low is self.high else -self.low)

    def __abs__(self) -> "Interval":
        return Interval(np.maximum(np.maximum(self.low, -self.high), 0.0), self.magnitude)

    @_quiet
    def __add__(self, other: "Interval | ArrayLike") -> "Interval":
        other = Interval.of(other)
        return _sum(self.low + other.low, self.high + other.high)

    @_quiet
    def __sub__(self, other: "Interval | ArrayLike") -> "Interval":
        other = Interval.of(other)
        return _sum(self.low - other.high, self.high - other.low)

    def __rsub__(self, other: ArrayLike) -> "Interval":
        return Interval.of(other) - self

    @_quiet
    def __mul__(self, other: "Interval | ArrayLike") -> "Interval":
        a, b = self, Interval.of(other)
        if b._is_signed_constant():
            return a._scaled(np.multiply, b)
        if a._is_signed_constant():
            return b._scaled(np.multiply, a)
        p, q, r, s = a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high
        a_minus, a_plus, b_minus, b_plus = a.low < 0, a.high > 0, b.low < 0, b.high > 0
        # fmin and fmax pass over the NaN of 0 * inf, which stands for 0.
        low, high = np.fmin(np.fmin(p, q), np.fmin(r, s)), np.fmax(np.fmax(p, q), np.fmax(r, s))
        floor = np.where(a_minus & b_plus | a_plus & b_minus, -np.inf, 0.0)
        ceiling = np.where(a_plus & b_plus | a_minus & b_minus, np.inf, 0.0)
        return Interval(np.fmax(_below(low), floor), np.fmin(_above(high), ceiling))

    __radd__ = __add__
    __rmul__ = __mul__

    @_quiet
    def __truediv__(self, other: "Interval | ArrayLike") -> "Interval":
        other = Interval.of(other)
        if other._is_signed_constant():
            return self._scaled(np.divide, other)
        return self * other.reciprocal()

    def __rtruediv__(self, other: ArrayLike) -> "Interval":
        return Interval.of(other) / self

    @_quiet
    def reciprocal(self) -> "Interval":
        positive, negative = (self.low >= 0) & (self.high > 0), (self.high <= 0) & (self.low < 0)
        near, far = _above(1 / np.abs(self.low)), _below(-1 / np.abs(self.high))
        low = np.where(positive, np.maximum(_below(1 / self.high), 0), far)
        high = np.where(negative, np.minimum(_above(1 / self.low), 0), near)
        return Interval(low, high).where(positive | negative, EVERYTHING)

    @_quiet
    def squared(self) -> "Interval":
        size = abs(self)
        high = np.where(size.high > 0, _above(size.high * size.high), 0.0)
        return Interval(np.maximum(_below(size.low * size.low), 0.0), high)

    def _is_signed_constant(self) -> bool:
        if self.low.ndim or self.high.ndim:
            return False
        low, high = float(self.low), float(self.high)
        return 0 < low <= high < np.inf or -np.inf < low <= high < 0

    def _scaled(self, operation: Callable[..., Floats], factor: "Interval") -> "Interval":
        if float(factor.low) < 0:
            self, factor = -self, -factor
        low, high = operation(self.low, factor.low), operation(self.high, factor.low)
        if factor.low is not factor.high:
            low = np.minimum(low, operation(self.low, factor.high))
            high = np.maximum(high, operation(self.high, factor.high))
        return Interval(
            np.nextafter(low, np.where(self.low < 0, -np.inf, 0.0)),
            np.nextafter(high, np.where(self.high > 0, np.inf, 0.0)),
        )


EVERYTHING = Interval(-np.inf, np.inf)


def _below(values: Floats) -> Floats:
    return np.nextafter(values, -np.inf)


def _above(values: Floats) -> Floats:
    return np.nextafter(values, np.inf)


def _sum(low: Floats, high: Floats) -> Interval:
    # A sum that comes out as zero is exact.
    return Interval(np.where(low, _below(low), 0.0), np.where(high, _above(high), 0.0))
