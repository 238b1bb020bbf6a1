"""Targets that can be bounded on intervals, so that errors against them can be proved."""

import math
from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from reluc_core.arrays import Floats
from reluc_core.domain import Domain
from reluc_core.proof.enclose import Jet
from reluc_core.proof.interval import Interval
from reluc_core.targets.base import Target
from reluc_core.targets.expr import Expr


class Tail(NamedTuple):
    """Far enough out, `f(x)` lies in `s*x + gap`, for one constant s in `slope`."""

    slope: Interval
    gap: Interval
    line: tuple[float, float] | None  # the nearest slope and intercept, if f tends to a line


class Patch(NamedTuple):
    """On this stretch, f is within `blur` of a tree that float64 evaluates well."""

    stretch: Domain
    expr: Expr
    blur: float


class Enclosed(Target):
    """Arguments are one-dimensional and finite."""

    @abstractmethod
    def enclose_points(self, x: Floats, within: float = math.inf) -> Interval:
        """An enclosure of each value; where it is wider than `within`, narrowed at more cost."""

    @abstractmethod
    def jet(self, cells: Interval, unit: float = 1.0) -> Jet:
        """Enclosures of f, `unit * f'` and `unit**2 * f''`; a fitting unit prevents underflow."""

    @abstractmethod
    def tail(self, direction: int, start: float) -> Tail | None:
        """A bound on f wherever `direction * x >= start`, if one can be had; `start > 0`."""

    def derivatives(self, x: Floats) -> tuple[Floats, Floats, Floats]:
        """f, f' and f'' to about rounding error; a derivative is not finite where there is none."""
        jet = self.jet(Interval.of(x))
        return jet.value.middle, jet.first.middle, jet.second.middle

    @property
    def seams(self) -> Floats:
        """Rising places where the means of enclosure changes; cells do best to end at them."""
        return np.empty(0)

    def mend(self, stretch: Domain) -> bool:
        """Try to enclose f by other means where `jet` fails; return whether anything changed."""
        return False

    def mend_ends(self, domain: Domain) -> None:
        """Where f has no value at an end of a finite domain, take its limit from inside."""
