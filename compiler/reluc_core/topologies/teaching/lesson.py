"""What a teaching construction is asked for, and the claim that it hands back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from reluc_core.arrays import Floats
from reluc_core.compiled import Claim, Compiled, Norm
from reluc_core.compose.inputs import place_text
from reluc_core.domain import Box
from reluc_core.errors import RelucError
from reluc_core.fit.result import Fit
from reluc_core.ir.graph import Graph
from reluc_core.targets.base import Kind, Target
from reluc_core.targets.expr import Expr
from reluc_core.targets.values import evaluate_expr

Source = Expr | Target | Fit | Callable[..., Any]


@dataclass(frozen=True)
class Lesson:
    topology: str
    target: Source
    variables: tuple[str, ...]
    box: Box
    label: str
    dtype: str
    tol: float | None
    pieces: int | None
    neurons: int | None

    @property
    def ends(self) -> tuple[Floats, Floats]:
        """The box's lowest and highest corner, for a mean over it."""
        low, high = np.array(self.box).T
        if not all(domain.finite for domain in self.box):
            raise RelucError(
                f"{self.topology} bounds a mean error, which an infinite range does not have; "
                "give finite ends, or use topology auto"
            )
        return low, high

    def values(self, points: Floats) -> Floats:
        """The target at `[N, inputs]` points, all finite."""
        with np.errstate(all="ignore"):
            values = np.broadcast_to(self._values(points), len(points))
        if not np.isfinite(values).all():
            where = place_text(self.variables, points[np.argmin(np.isfinite(values))])
            raise RelucError(f"f is not finite at {where}; shrink the domain to leave that out")
        return values

    def _values(self, points: Floats) -> Floats:
        if isinstance(self.target, Expr):
            return evaluate_expr(self.target, dict(zip(self.variables, points.T, strict=True)))
        if isinstance(self.target, Target | Fit):
            return self.target(points[:, 0])
        try:
            return np.asarray(np.vectorize(self.target, otypes=[float])(*points.T))
        except Exception as error:
            raise RelucError(
                f"calling f({', '.join(self.variables)}) raised {error!r}; it must take one number "
                "for each variable and return a number everywhere on the domain"
            ) from error

    def compiled(
        self, graph: Graph, norm: Norm, error: float, rounding: float, proved: bool
    ) -> Compiled:
        """The stored graph with its claim, unless rounding has pushed it past the tolerance."""
        if not error <= (self.tol or np.finfo(float).max):
            raise self.too_coarse()
        claim = Claim(self.label, self._kind, error, rounding, proved, norm)
        steps = ((self.topology, graph.neurons),)
        return Compiled(
            graph, self.dtype, self.box, self.variables, claim, topology=self.topology, steps=steps
        )

    def too_coarse(self) -> RelucError:
        wider = "" if self.dtype == "float64" else "dtype float64, "
        return RelucError(
            f"{self.dtype} rounds too much for the steep ramps of this {self.topology} network; "
            f"use {wider}a looser tolerance or topology auto"
        )

    @property
    def _kind(self) -> Kind:
        target = self.target.target if isinstance(self.target, Fit) else self.target
        if isinstance(target, Target):
            return target.kind
        return "formula" if isinstance(target, Expr) else "callable" if target else "table"
