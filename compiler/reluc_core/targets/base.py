"""What every function of one variable offers to the fitter."""

from abc import ABC, abstractmethod
from typing import Literal

from reluc_core.arrays import Floats
from reluc_core.domain import Domain

Kind = Literal["formula", "callable", "table", "network"]


class Target(ABC):
    kind: Kind
    label: str
    """How reports and files name it. A formula's label parses back to the same formula."""

    @property
    def own_domain(self) -> Domain | None:
        """The domain to use when the user gives none."""
        return None

    @abstractmethod
    def __call__(self, x: Floats) -> Floats:
        """Values in float64, in the shape of `x`; NaN or infinite where there is none."""
