"""A network together with what is claimed of it: everything that a file records."""

from dataclasses import dataclass
from typing import Literal

from reluc_core.domain import Box
from reluc_core.fit.result import Fit
from reluc_core.ir.graph import Graph
from reluc_core.targets.base import Kind

Norm = Literal["max", "mean", "mean-square"]


@dataclass(frozen=True)
class Claim:
    """On the network's box, run in its dtype, the network is within `error` of the target."""

    target: str  # the formula itself, or a name for a target of another kind
    kind: Kind
    error: float  # the bound in exact arithmetic, plus `rounding`
    rounding: float  # what a runtime's arithmetic adds; measured, with a safety factor
    proved: bool  # whether the part of `error` in exact arithmetic is proved
    norm: Norm = "max"
    relative: bool = False


@dataclass(frozen=True, eq=False)
class Compiled:
    graph: Graph  # its weights are numbers of `dtype`: storing them rounds nothing
    dtype: str
    box: Box | None = None  # None for someone else's network with no domain given
    variables: tuple[str, ...] = ("x",)  # one name for each input
    claim: Claim | None = None  # None for someone else's network
    fit: Fit | None = None  # with one input, the pieces that the graph was built from
    topology: str | None = None
    outside: str = "clamp"
    stable: bool = False  # whether rounding stays small however far outside the box x lies
    steps: tuple[tuple[str, int], ...] = ()  # the neurons after lowering, then after each pass
    alternatives: tuple[tuple[str, str], ...] = ()  # what each topology not chosen would cost
