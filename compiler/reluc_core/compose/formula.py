"""Compiling a formula in several variables."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from reluc_core.arrays import largest
from reluc_core.compiled import Claim, Compiled
from reluc_core.compose.inputs import check_defined, check_ends, check_inputs
from reluc_core.compose.job import Job
from reluc_core.compose.linking import link
from reluc_core.compose.menu import TooFine
from reluc_core.compose.plan import plan
from reluc_core.compose.reserve import Attempt, within
from reluc_core.domain import Box
from reluc_core.errors import RelucError
from reluc_core.progress import task
from reluc_core.proof.probes import box_probes
from reluc_core.proof.rounding import measure_rounding
from reluc_core.targets.expr import Expr

# The fits' bound is stated higher than it is proved, by the second factor if the tolerance allows.
# Where it is tight, that is the room in which branch and bound confirms it from the weights alone.
_HEADROOM, _AMPLE_HEADROOM = 1.005, 1.02
# The search for a number of neurons steps the tolerance by this factor, then halves that step.
_STRIDE = 32.0
_HALVINGS = 6
_STEP = re.compile(r"compose (?:tol=(?P<tol>\d[\d.]*(?:e[-+]\d\d?)?)|neurons=(?P<neurons>\d+))")


def compile_formula(
    expr: Expr,
    variables: Sequence[str],
    box: Box,
    *,
    label: str,
    tol: float | None = None,
    neurons: int | None = None,
    dtype: str = "float32",
) -> Compiled:
    """The chain of fewest neurons within `tol` on the box, or of least error from `neurons`."""
    check_inputs(expr, variables)
    check_ends(variables, box, dtype)
    check_defined(expr, variables, box)
    with task("composing"):
        composer = _Composer(plan(expr, tuple(variables), box, dtype), variables, label, dtype)
        net = composer.within(tol) if tol else composer.from_neurons(neurons or 0)
    step = f"compose tol={float(tol)!r}" if tol else f"compose neurons={neurons}"
    return replace(net, steps=((step, net.graph.neurons),))


def reproved(net: Compiled, expr: Expr, box: Box) -> float:
    """A bound in exact arithmetic, if composing the formula anew gives these very weights.

    Otherwise it is infinite. Of the network's record, only the size asked for is used.
    """
    asked = _STEP.fullmatch(net.steps[0][0]) if net.steps else None
    if not asked or box != net.box:
        return math.inf
    try:
        tol, neurons = float(asked["tol"] or 0), int(asked["neurons"] or 0)
        again = compile_formula(
            expr, net.variables, box, label="", tol=tol, neurons=neurons, dtype=net.dtype
        )
    except (RelucError, ValueError):
        return math.inf
    ours, theirs = net.graph, again.graph
    same = (ours.inputs, ours.sizes, ours.activations) == (
        len(box),
        theirs.sizes,
        theirs.activations,
    )
    if not same or (ours.weight != theirs.weight).nnz or (ours.bias != theirs.bias).any():
        return math.inf
    assert again.claim is not None
    return math.nextafter(again.claim.error - again.claim.rounding, math.inf)


class _Composer:
    def __init__(self, job: Job, variables: Sequence[str], label: str, dtype: str) -> None:
        assert job.box is not None
        self._job, self._box, self._dtype = job, job.box, dtype
        self._variables, self._label = tuple(variables), label
        self._probes = box_probes(job.box, dtype)

    def _attempt(self, budget: float, tol: float = math.inf) -> Attempt[Compiled]:
        """The network whose fits stay within the budget, its error, and floating point's part."""
        choice = self._job.cheapest(budget)
        chain, stored = link(self._job, choice, self._dtype, budget)
        graph, floating = chain.stored_as(self._dtype), float(stored[0])
        rounding = math.inf
        if math.isfinite(floating):
            rounding = float(measure_rounding(graph, self._probes, self._dtype).max())
        error = float(choice.bounds[0]) * _HEADROOM + floating + rounding
        stated = min(float(choice.bounds[0]) * _AMPLE_HEADROOM + floating + rounding, tol)
        claim = Claim(self._label, "formula", stated, rounding, proved=True)
        net = Compiled(graph, self._dtype, self._box, self._variables, claim, topology="composed")
        return Attempt(net, error, floating + rounding)

    def within(self, tol: float) -> Compiled:
        if net := within(tol, lambda budget: self._attempt(budget / _HEADROOM, tol)):
            return net
        raise self._too_fine(f"within {tol:g}")

    def from_neurons(self, neurons: int) -> Compiled:
        # No fit at all is worse than the largest value, so this gives the smallest network.
        budget = 4 * min(float(self._job.ranges.magnitude[-1].max()) or 1.0, largest(self._dtype))
        try:
            best, least, _ = self._attempt(budget)
        except TooFine:
            least = math.inf
        if least == math.inf:
            raise self._too_fine("at all")
        if best.graph.neurons > neurons:
            raise RelucError(
                f"{neurons} is too few neurons: the smallest network for this formula has "
                f"{best.graph.neurons}; allow at least that many"
            )
        stride, halvings = _STRIDE, 0
        while halvings <= _HALVINGS and self._job.menus:
            try:
                net, error, _ = self._attempt(budget / stride)
                better = net.graph.neurons <= neurons and error <= least
            except RelucError:  # finer than the format or the limit on pieces allows
                better = False
            if better:
                best, least, budget = net, error, budget / stride
            if halvings or not better:
                stride, halvings = math.sqrt(stride), halvings + 1
        return best

    def _too_fine(self, how: str) -> RelucError:
        wider = {"float16": "dtype float32", "float32": "dtype float64"}.get(self._dtype)
        return RelucError(
            f"{self._dtype} cannot hold this formula {how} on this box; "
            f"{f'use {wider}, ' if wider else ''}loosen the tolerance or shrink the box"
        )
