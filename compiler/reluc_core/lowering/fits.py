"""The fits of one target that a search over topologies asks for, each made once."""

from dataclasses import dataclass, field
from functools import cached_property

from reluc_core.domain import Domain
from reluc_core.fit.optimal import fit_target
from reluc_core.fit.result import Fit
from reluc_core.lowering.candidate import Wishes
from reluc_core.targets.base import Target
from reluc_core.topologies.sawtooth import is_parabola

# Enough pieces that only a quadratic has them all of one length and one bend.
_TELLING_PIECES = 8


@dataclass(eq=False)
class Fits:
    target: Target
    domain: Domain
    wishes: Wishes
    _made: dict[tuple[int | None, float | None], Fit] = field(default_factory=dict)

    def get(self, *, pieces: int | None = None, tol: float | None = None) -> Fit:
        if (pieces, tol) not in self._made:
            self._made[pieces, tol] = fit_target(
                self.target,
                self.domain,
                pieces=pieces,
                tol=tol,
                constraints=self.wishes.constraints,
                method=self.wishes.method,
            )
        return self._made[pieces, tol]

    @cached_property
    def is_quadratic(self) -> bool:
        if not self.domain.finite or self.wishes.constraints.through:
            return False
        fit = self.get(pieces=_TELLING_PIECES)
        return fit.pieces == _TELLING_PIECES and is_parabola(fit.polyline())
