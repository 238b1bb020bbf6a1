"""What `verify` found, for people and for programs."""

from dataclasses import dataclass
from typing import Literal

from reluc.report import aligned, bound_text, printable
from reluc_core.compiled import Norm
from reluc_core.domain import Box

Status = Literal["proved", "violated", "unknown"]
Point = float | tuple[float, ...]
"""An input: one number, or one for each of several inputs."""

_MOST_SHOWN = 8


@dataclass(frozen=True, repr=False)
class Verdict:
    """True only if its status is "proved"."""

    status: Status
    reason: str  # why, in one sentence
    error: float  # in exact arithmetic: an upper bound if `bounded`, else the most that was seen
    bounded: bool
    worst_x: Point
    counterexample: Point | None  # if violated; a number of the network's dtype where one will do
    tol: float | None  # None where the error was only measured
    deviation: float  # the most that the runtime was seen to add
    runner: str
    inputs_run: int
    exhaustive: bool  # whether those were all the numbers of the dtype in the domain
    target: str
    box: Box
    norm: Norm
    relative: bool

    @property
    def ok(self) -> bool:
        return self.status == "proved"

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        measure = "relative " * self.relative + f"{self.norm} " * (self.norm != "max")
        error = f"<= {bound_text(self.error)}" if self.bounded else f"{self.error:.4e} as sampled"
        inputs = f"{'all ' * self.exhaustive}{self.inputs_run:,} inputs"
        ranges = " x ".join(map(str, self.box)) if len(set(self.box)) > 1 else str(self.box[0])
        worst = str(self.worst_x)
        if isinstance(self.worst_x, tuple) and len(self.worst_x) > _MOST_SHOWN:
            worst = f"({', '.join(map(str, self.worst_x[:_MOST_SHOWN]))}, ...)"
        rows = [
            ("against", f"{printable(self.target)} on {ranges}"),
            (f"{measure}error", f"{error} in exact arithmetic, worst at x = {worst}"),
            ("runtime", f"{self.runner} adds up to {self.deviation:.2e} on {inputs}"),
            (self.status, self.reason),
        ]
        if self.counterexample is not None:
            rows.append(("counterexample", f"x = {self.counterexample}"))
        return aligned(rows)

    def __repr__(self) -> str:
        return f"<Verdict: {self.status}, error {self.error:.4e}>"
