"""A target that is itself piecewise linear: rows of a table, or the pieces of a ReLU network."""

from dataclasses import dataclass

from reluc_core.arrays import Floats
from reluc_core.domain import Domain
from reluc_core.polyline import Polyline
from reluc_core.targets.base import Kind, Target


@dataclass(eq=False)
class Table(Target):
    """Every function between two polylines on the same knots.

    They differ where rows repeat an x with different y; otherwise `low is high`. An error
    against a table is the larger of the errors against the two, plus `slack`.
    """

    low: Polyline
    high: Polyline
    extent: Domain
    label: str
    kind: Kind = "table"
    slack: float = 0.0  # a proved bound on the rounding in `low` and `high` themselves

    @property
    def own_domain(self) -> Domain:
        return self.extent

    def __call__(self, x: Floats) -> Floats:
        return self.low(x) if self.low is self.high else self.low(x) / 2 + self.high(x) / 2
