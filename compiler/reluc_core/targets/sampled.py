"""A Python callable as a target. Only its values can be had, so nothing about it is proved."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from reluc_core.arrays import Floats, epsilon
from reluc_core.errors import RelucError
from reluc_core.targets.base import Target


class Sampled(Target):
    """The function may take an array, like `np.exp`, or one number, like `math.exp`."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.kind = "callable"
        self.function = function
        self.label = getattr(function, "__name__", type(function).__name__)
        self.epsilon = epsilon("float64")
        """The relative spacing of the coarsest numbers that it has returned."""

    def __call__(self, x: Floats) -> Floats:
        points = np.array(x, dtype=np.float64).ravel()
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            values = self._all_at_once(points)
            if values is None:
                values = self._numbers([self._one(point) for point in points.tolist()])
                if values.size != points.size:
                    raise self._not_numbers(f"{values.size // points.size} numbers")
        return values.reshape(np.shape(x))

    def failure_at(self, place: float) -> str:
        """What the function raises there, as a remark for a message; else nothing."""
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return " (it is complex)" if np.iscomplexobj(self.function(place)) else ""
        except Exception as error:
            return f" (it raises {type(error).__name__}: {error})"

    def _all_at_once(self, points: Floats) -> Floats | None:
        try:
            values = self._numbers(self.function(points.copy()))
        except Exception:  # it takes one number at a time, or fails at some of them
            return None
        return values if values.shape in (points.shape, (len(points), 1)) else None

    def _one(self, point: float) -> Any:
        try:
            return self.function(point)
        except (ArithmeticError, ValueError):
            return math.nan
        except Exception as error:
            raise RelucError(
                f"{self.label}({point:.10g}) raises {type(error).__name__}: {error}; a callable "
                "target must take a float or an array of floats"
            ) from error

    def _numbers(self, returned: Any) -> Floats:
        try:
            values = np.asarray(returned)
            if values.dtype.kind not in "biufc":
                # Numbers of other libraries convert; None and text do not.
                values = np.array([complex(+value) for value in values.ravel().tolist()])
        except (TypeError, ValueError, OverflowError, RuntimeError):
            raise self._not_numbers("something else") from None
        if values.dtype.kind == "c":
            values = np.where(values.imag == 0, values.real, np.nan)
        if values.dtype.kind == "f":
            self.epsilon = max(self.epsilon, float(np.finfo(values.dtype).eps))
        return values.astype(np.float64)

    def _not_numbers(self, what: str) -> RelucError:
        return RelucError(f"{self.label} must return one real number for each x, but gives {what}")
