"""One way to compile a function: a fit in a topology, built and bounded only when asked."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from reluc_core.arrays import epsilon
from reluc_core.compiled import Claim, Compiled
from reluc_core.domain import Domain
from reluc_core.errors import RelucError
from reluc_core.fit.result import Constraints, Fit
from reluc_core.ir.graph import Graph
from reluc_core.lowering.seal import seal
from reluc_core.lowering.stray import Sealed
from reluc_core.passes.pipeline import run_passes
from reluc_core.progress import task
from reluc_core.topologies.lower import Lowered, Request, lower, neuron_count

# A stray of this share of the fit's error is worth about a tenth more pieces.
_SMALL_SHARE = 0.25
# No network's bound on its rounding is much below this many ulps of its largest value.
_UNAVOIDABLE_ULPS = 16
# Rounding of up to this share of the error is not worth a neuron to avoid.
_SLACK_SHARE = 0.02


@dataclass(frozen=True)
class Wishes:
    """The arguments of `reluc.compile`, checked. At most one of the first three is set."""

    pieces: int | None = None
    tol: float | None = None
    neurons: int | None = None
    constraints: Constraints = field(default_factory=Constraints)
    method: str = "auto"
    topology: str = "auto"
    width: int | None = None
    optimize: bool = True
    dtype: str = "float32"
    outside: str = "clamp"
    passes: tuple[Callable[[Graph], Graph], ...] | None = None


@dataclass(eq=False)
class Candidate:
    fit: Fit
    topology: str
    wishes: Wishes

    @cached_property
    def _request(self) -> Request:
        fit, wishes = self.fit, self.wishes
        slack = _SLACK_SHARE * max(fit.error, wishes.tol or 0)
        if fit.constraints.relative:
            slack *= float(np.abs(fit.values).min())
        request = Request(
            domain=fit.domain,
            dtype=wishes.dtype,
            width=wishes.width,
            optimize=wishes.optimize,
            relative=fit.constraints.relative,
            slack=slack,
        )
        if wishes.passes is None or self.topology not in ("fixed-depth", "fixed-width"):
            return request
        # The user's passes stand in for reluc's own; sealing finds out if they leave it stable.
        return replace(request, optimize=False, domain=Domain(*fit.knots[[0, -1]].tolist()))

    @cached_property
    def neurons(self) -> int:
        """What the network will cost at most, found without building it where possible."""
        if self.wishes.passes is not None:
            count = self.lowered.graph.neurons
        else:
            shape = self.fit.polyline(self.wishes.outside)
            count = neuron_count(shape, self.topology, self._request)
        # Holding both a side and a range can take one neuron more.
        return count + bool(self.fit.constraints.side and self.fit.kept_range)

    @cached_property
    def lowered(self) -> Lowered:
        lowered = lower(self.fit.polyline(self.wishes.outside), self.topology, self._request)
        if self.wishes.passes is None:
            return lowered
        graph, steps = run_passes(lowered.graph, self.wishes.passes)
        if not graph.is_relu or (graph.inputs, graph.outputs) != (1, 1):
            raise RelucError(
                f"the passes left {graph!r}, but they must leave a ReLU graph with one input and "
                "one output; fix or drop the pass that changes this"
            )
        ran = steps[len(steps) - len(self.wishes.passes) :]
        return Lowered(graph=graph, stable=False, steps=(*lowered.steps, *ran))

    @cached_property
    def sealed(self) -> Sealed:
        with task(f"building {self.topology}"):
            graph = self.lowered.graph
            sealed = seal(graph, self.fit, self.wishes.dtype)
        if self.topology == "shallow" and sealed.graph.depth > max(graph.depth, 1):
            raise RelucError(
                "one hidden layer cannot hold both a side and a range through rounding here; "
                "drop one of them, or use topology auto"
            )
        return sealed

    @property
    def error(self) -> float:
        total = self.fit.error + self.sealed.stray
        return math.nextafter(total, math.inf) if self.sealed.stray else total

    @property
    def resolution(self) -> float:
        """One ulp of the fit's largest value, in the measure of its error."""
        size = 1.0 if self.fit.constraints.relative else np.abs(self.fit.polyline().values).max()
        return epsilon(self.wishes.dtype) * float(size)

    @property
    def rounds_little(self) -> bool:
        """Whether the format adds little to the fit's error, or as little as it ever does."""
        small = max(_SMALL_SHARE * self.fit.error, _UNAVOIDABLE_ULPS * self.resolution)
        return self.sealed.stray <= small

    def compiled(self, alternatives: tuple[tuple[str, str], ...]) -> Compiled:
        fit, target = self.fit, self.fit.target
        claim = Claim(
            target=target.label if target else "a stored fit",
            kind=target.kind if target else "table",
            error=self.error,
            rounding=self.sealed.rounding,
            proved=fit.proved,
            relative=fit.constraints.relative,
        )
        return Compiled(
            graph=self.sealed.graph,
            dtype=self.wishes.dtype,
            box=(fit.domain,),
            claim=claim,
            fit=fit,
            topology=self.topology,
            outside=self.wishes.outside,
            stable=self.lowered.stable,
            steps=self.lowered.steps,
            alternatives=alternatives,
        )
