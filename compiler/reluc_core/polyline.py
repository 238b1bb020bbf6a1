"""A continuous piecewise-linear function on the whole line."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from reluc_core.arrays import Floats, frozen


@dataclass(frozen=True, eq=False)
class Polyline:
    """Straight between its knots, with a stated slope beyond each end knot."""

    knots: Floats  # at least one, finite and strictly rising
    values: Floats
    left_slope: float = 0.0
    right_slope: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "knots", frozen(self.knots))
        object.__setattr__(self, "values", frozen(self.values))

    @cached_property
    def slopes(self) -> Floats:
        """The slope left of each knot, then the slope right of the last."""
        inner = np.diff(self.values) / np.diff(self.knots)
        return frozen(np.concatenate([[self.left_slope], inner, [self.right_slope]]))

    @property
    def bends(self) -> Floats:
        """The change of slope at each knot."""
        return np.diff(self.slopes)

    def __call__(self, x: ArrayLike) -> Floats:
        points = np.asarray(x, dtype=np.float64)
        y = np.interp(points, self.knots, self.values)
        with np.errstate(over="ignore"):
            if self.left_slope:
                y = y + self.left_slope * np.minimum(points - self.knots[0], 0)
            if self.right_slope:
                y = y + self.right_slope * np.maximum(points - self.knots[-1], 0)
        # np.interp turns NaN into the value of a lone knot.
        return y if len(self.knots) > 1 else np.where(np.isnan(points), np.nan, y)[()]
