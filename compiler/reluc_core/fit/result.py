"""A fit, what was asked of it, and its evidence."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from reluc_core.arrays import Floats, frozen
from reluc_core.domain import Domain
from reluc_core.polyline import Polyline
from reluc_core.targets.base import Target


@dataclass(frozen=True)
class Constraints:
    """How the error is measured, and what the fit must do besides being close."""

    relative: bool = False
    side: Literal["above", "below"] | None = None
    keep_range: bool = False
    monotone: bool = False
    through: tuple[float, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """The optimal continuous piecewise-linear approximation of a function."""

    knots: Floats  # pieces + 1; at an infinite end of the domain the end piece runs on
    values: Floats
    domain: Domain
    error: float  # an upper bound on |f - fit|, or on |f - fit| / |f| if relative
    lower_bound: float  # nothing with this many pieces (or as many as were asked for) does better
    proved: bool  # False where the target could only be sampled
    constraints: Constraints = field(default_factory=Constraints)
    tail_slopes: tuple[float, float] = (0.0, 0.0)  # the asymptotes' slopes; 0 at a finite end
    kept_range: tuple[float, float] | None = None  # with keep_range: values that f itself spans
    curvature: tuple[float, float] | None = None  # bounds on |f''|, if f is convex or concave
    piece_errors: Floats | None = None  # each piece's error, if f is convex or concave
    target: Target | None = None  # None when the fit was read from a file

    def __post_init__(self) -> None:
        for name in ("knots", "values", "piece_errors"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, frozen(getattr(self, name)))

    @property
    def pieces(self) -> int:
        return len(self.knots) - 1

    @cached_property
    def slopes(self) -> Floats:
        """Piece i is `slopes[i] * x + intercepts[i]`."""
        slopes = np.diff(self.values) / np.diff(self.knots)
        for end, limit, slope in zip((0, -1), self.domain, self.tail_slopes, strict=True):
            if math.isinf(limit):
                slopes[end] = slope
        return frozen(slopes)

    @property
    def intercepts(self) -> Floats:
        return self.values[:-1] - self.slopes * self.knots[:-1]

    def polyline(self, outside: str = "clamp") -> Polyline:
        """The fit on the whole line: past a finite end it holds its value or, extended, runs on."""
        left, right = (outside == "extend" or math.isinf(limit) for limit in self.domain)
        # An end knot that its piece runs through is no bend. One has to stay: where a tail starts.
        start = int(left and (self.pieces > 1 or math.isinf(self.domain.low)))
        kept = slice(start, max(len(self.knots) - right, start + 1))
        return Polyline(
            self.knots[kept],
            self.values[kept],
            float(self.slopes[0]) if left else 0.0,
            float(self.slopes[-1]) if right else 0.0,
        )

    @cached_property
    def _clamped(self) -> Polyline:
        return self.polyline()

    def __call__(self, x: ArrayLike) -> Floats:
        y = self._clamped(x)
        # Interpolating towards a knot on the edge of the range can round past it.
        return np.clip(y, *self.kept_range) if self.kept_range else y

    def __repr__(self) -> str:
        evidence = "proved" if self.proved else "sampled"
        return f"<Fit on {self.domain}: {self.pieces} pieces, error {self.error:.4e} ({evidence})>"
