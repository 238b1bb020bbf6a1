"""Compiling each distinct function once, in the formats of the tensors around it."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from reluc_core.compiled import Compiled
from reluc_core.domain import WHOLE_LINE, Domain
from reluc_core.errors import RelucError
from reluc_core.fit.result import Constraints
from reluc_core.lowering.candidate import Wishes
from reluc_core.lowering.choose import compile_target
from reluc_core.polyline import Polyline
from reluc_core.progress import task
from reluc_core.proof.asymptotes import asymptote
from reluc_core.targets.expr import Expr, nodes
from reluc_core.targets.formula import Formula
from reluc_core.targets.syntax import formula_text
from reluc_exporters.onnx.rewrite.selection import activation_name

DEFAULT_TOLERANCES = {"float64": 1e-3, "float32": 1e-3, "float16": 1e-2, "bfloat16": 2e-2}
"""By the format of a region's output."""

NO_ASYMPTOTES = "no straight asymptotes; give a range, a domain or calibration data"

_HALF_ULP = {"bfloat16": 2.0**-8, "float16": 2.0**-11, "float32": 2.0**-24, "float64": 2.0**-53}
_LONGEST_LABEL_NODES = 40
# A network's few sums each round by half an ulp, so a finer tolerance is not worth trying.
_FINEST_IN_FLOAT16 = 8 * _HALF_ULP["float16"]
# In a 16-bit format, a default tolerance that rounding leaves no room for is doubled this often.
_DOUBLINGS = 4
# A refit gives up this share of the tolerance, and never goes below the least.
_STEP, _LEAST_SHARE = 0.03, 0.1
# A fit whose own error is this small beside its values is the function itself.
_EXACT = 1e-12


class Job(NamedTuple):
    expr: Expr
    source: str  # the format of the input
    result: str  # the format of the output
    domain: Domain = WHOLE_LINE
    above: bool = False  # whether the network may never be below the function


@dataclass(frozen=True, eq=False)
class Fitted:
    job: Job
    net: Compiled
    pieces: int
    error: float  # the bound on the region's output, `rounding` included
    rounding: float
    cast: float  # the part of `rounding` that is due to a narrower result
    exact: bool  # whether the function is itself piecewise linear, and only rounding is left
    shape: Polyline
    lowest: float

    @property
    def sloped(self) -> bool:
        return bool(self.shape.left_slope or self.shape.right_slope)

    @property
    def span(self) -> float:
        """The height between its knots or, if that is larger, the slope of a tail."""
        shape = self.shape
        return max(float(np.ptp(shape.values)), abs(shape.left_slope), abs(shape.right_slope))


class Fitter:
    """With `widen`, what float16 arithmetic cannot deliver is computed in float32."""

    def __init__(self, tol: float | None, widen: bool) -> None:
        self._tol, self._widen = tol, widen
        self._results: dict[Job, Fitted | str] = {}

    def fit(self, job: Job) -> Fitted | str:
        """The job's network, or the reason why it has none."""
        if job not in self._results:
            self._results[job] = self._fit(job)
        return self._results[job]

    def within(self, job: Job, tol: float) -> Fitted:
        """The smallest network whose output, in the result's format, is within `tol`."""
        # No runtime has bfloat16 kernels for a ReLU network.
        formats = (name.replace("bfloat16", "float32") for name in (job.source, job.result))
        dtype = min(formats, key=_HALF_ULP.__getitem__)
        if dtype == "float16" and self._widen:
            if tol >= _FINEST_IN_FLOAT16:
                with suppress(RelucError):
                    return _with_room(job, dtype, tol)
            dtype = "float32"
        return _with_room(job, dtype, tol)

    def _fit(self, job: Job) -> Fitted | str:
        target = Formula(job.expr, label_of(job.expr))
        ends = zip((-1, 1), job.domain, strict=True)
        if any(math.isinf(end) and asymptote(target, side) is None for side, end in ends):
            return NO_ASYMPTOTES
        count = 1 + _DOUBLINGS * job.result.endswith("16")
        defaults = [DEFAULT_TOLERANCES[job.result] * 2**k for k in range(count)]
        for tol in defaults if self._tol is None else [self._tol]:
            try:
                return self.within(job, tol)
            except RelucError as error:
                refusal = error
        if tol < defaults[-1]:
            try:
                self.within(job, defaults[-1])
            except RelucError:
                return cause_of(refusal)
            # The function is not at fault, so leaving it or fitting its parts would hide this.
            raise RelucError(f"for {target.label}, {cause_of(refusal)}; use a larger tolerance")
        return cause_of(refusal)


def cause_of(refusal: RelucError) -> str:
    """A refusal without its way out, which speaks of another command's options."""
    return str(refusal).rsplit("; ", 1)[0]


def _with_room(job: Job, dtype: str, tol: float) -> Fitted:
    """Compile, leaving room for the cast if the result's format is narrower."""
    # A coarse fit shows the size of the cast, without the work of a tolerance that it rules out.
    room = tol if job.result == dtype else max(tol, DEFAULT_TOLERANCES[job.result])
    while room > _LEAST_SHARE * tol:
        fitted = _compile(job, dtype, room)
        if fitted.error <= tol:
            return fitted
        room = min(room, tol - fitted.cast) - _STEP * tol
    raise RelucError(
        f"a tolerance of {tol:g} is finer than {job.result} can deliver here; use a larger one"
    )


def _compile(job: Job, dtype: str, tol: float) -> Fitted:
    target = Formula(job.expr, label_of(job.expr))
    constraints = Constraints(keep_range=True, side="above" if job.above else None)
    with task(f"fitting {target.label}"):
        net = compile_target(
            target, job.domain, Wishes(tol=tol, constraints=constraints, dtype=dtype)
        )
    assert net.fit and net.claim
    shape = net.fit.polyline()
    peak = float(np.abs(shape.values).max())
    cast = _HALF_ULP[job.result] * (peak + tol) if job.result != dtype else 0.0
    return Fitted(
        job=job,
        net=net,
        pieces=net.fit.pieces,
        error=net.claim.error + cast,
        rounding=net.claim.rounding + cast,
        cast=cast,
        exact=net.fit.error <= _EXACT * max(peak, 1),
        shape=shape,
        lowest=net.fit.kept_range[0] if net.fit.kept_range else -math.inf,
    )


@lru_cache(maxsize=4096)
def label_of(expr: Expr) -> str:
    """The function's usual name, else its formula if that is short, else its operations."""
    if name := activation_name(expr):
        return name
    # Written out, a formula repeats each part that it shares, which can make it exponentially long.
    length: dict[Expr, int] = {}
    for node in nodes(expr):
        length[node] = 1 + sum(length[arg] for arg in node.args)
    if length[expr] <= _LONGEST_LABEL_NODES:
        return formula_text(expr)
    operations = [node.op for node in length if node.args]
    return f"{len(operations)} operations ({', '.join(dict.fromkeys(operations))})"
