"""What a topology is asked for, and what it gives back."""

from dataclasses import dataclass

from reluc_core.domain import Domain
from reluc_core.ir.graph import Graph


@dataclass(frozen=True)
class Request:
    domain: Domain
    dtype: str = "float64"  # the format that the weights will be rounded to
    width: int | None = None  # the most neurons in a layer
    optimize: bool = True
    relative: bool = False  # whether rounding is to be small beside |f| at each input
    slack: float = 0.0  # rounding that is not worth a neuron to avoid


@dataclass(frozen=True, eq=False)
class Lowered:
    graph: Graph  # a plain chain that equals the polyline on the whole line, in float64 weights
    stable: bool  # whether rounding stays small however far outside the knots x lies
    steps: tuple[tuple[str, int], ...]  # the neurons after lowering, then after each pass
