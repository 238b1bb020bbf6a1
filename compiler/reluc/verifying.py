"""`verify`: prove how far a network is from a function, and see what a runtime adds."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from reluc.arguments import read_tol, shown
from reluc.comparing import Comparison, Question, Reference, compare
from reluc.loading import Opened, open_network
from reluc.report import bound_text
from reluc.running import Run, Trial
from reluc.targets import is_file_name, is_network_file, read_target
from reluc.verdict import Point, Verdict
from reluc_core.compiled import Claim, Compiled
from reluc_core.domain import WHOLE_LINE, Box
from reluc_core.errors import RelucError
from reluc_core.ir.graph import Graph
from reluc_core.progress import task
from reluc_core.targets.base import Target
from reluc_core.targets.expr import X, substitute, variable
from reluc_core.targets.formula import Formula
from reluc_core.targets.syntax import parse_formula
from reluc_core.targets.table import Table

DEFAULT_SECONDS = 30.0


@dataclass(frozen=True)
class _Stake:
    """What the error is measured from, and how large it may be.

    A file records a table, callable or network only as its fit, so then the error is measured from
    that fit, and the fit's own error is added.
    """

    label: str
    tol: float | None
    head_start: float = 0.0  # the recorded fit's own error
    gain: float = 1.0  # from an error relative to the fit, to one relative to the target
    claimed: bool = False  # whether `tol` is the file's own claim
    sampled: bool = False  # whether `head_start` was only sampled

    @property
    def goal(self) -> float | None:
        return None if self.tol is None else (self.tol - self.head_start) / self.gain

    @property
    def refuting(self) -> float:
        """A measured error above this is a violation."""
        if self.goal is None or self.tol is None:
            return math.inf
        return self.goal if self.claimed else self.tol + self.head_start

    def total(self, error: float) -> float:
        return (
            math.nextafter(self.head_start + self.gain * error, math.inf)
            if self.head_start
            else error
        )


def verify(
    path_or_net: Any,
    against: Any = None,
    domain: Any = None,
    tol: float | None = None,
    *,
    relative: bool | None = None,
    exhaustive: bool = False,
    seconds: float = DEFAULT_SECONDS,
) -> Verdict:
    """The largest error of a network, proved from its weights, and whether it is within `tol`.

    against: a formula, table, CSV file, callable, or another network or its file. Without it, one
        of reluc's own networks is checked against the target recorded in it.
    domain: (low, high), or for several inputs a dict of them in input order.
    tol: without it, the network's own bound is checked, or if it has none the error is measured.
    relative: measure |f - network| / |f|; by default, as the bound being checked does.
    exhaustive: run every float16 or float32 of the domain through the runtime.
    seconds: how long to search a box of several inputs before answering "unknown".
    """
    tol = None if tol is None else read_tol(tol)
    seconds = read_tol(seconds, "seconds")
    recorded = open_network(path_or_net)
    subject = recorded.on(domain)
    claim = recorded.net.claim if against is None or tol is None else None
    if against is None:
        reference, stake = _recorded_target(recorded, subject, tol)
    else:
        reference = _read_reference(against, subject.net)
        stake = _Stake(reference.label if isinstance(reference, Target | Opened) else against, tol)
    if tol is None and subject.net.claim:
        stake = replace(stake, tol=subject.net.claim.error, claimed=True)
    if (
        claim
        and relative is not None
        and relative != claim.relative
        and (stake.claimed or stake.head_start)
    ):
        raise RelucError("the network's bound is in another measure; give a target and a tolerance")
    relative = bool(claim and claim.relative if relative is None else relative)
    question = Question(subject, reference, _box(subject.net, reference), relative)
    if exhaustive:
        _check_countable(subject.net)
    if claim and claim.norm != "max":
        from reluc.averaging import verify_mean

        return verify_mean(question, claim.norm, stake.tol, stake.label)
    with task("verifying"):
        comparison = compare(question, stake.goal, seconds)
        room = math.inf if stake.goal is None else stake.goal - comparison.gap.upper
        trial = Trial(question, comparison, room)
        run = trial.on_everything() if exhaustive else trial.on_probes()
    return _verdict(question, stake, comparison, trial, run, exhaustive)


def _recorded_target(
    recorded: Opened, subject: Opened, tol: float | None
) -> tuple[Reference, _Stake]:
    claim, fit = recorded.net.claim, subject.net.fit
    if claim is None:
        raise RelucError(
            f"{recorded.label} records no target; name one to compare it with, as in --against "
            '"tanh(x)"'
        )
    if claim.kind == "formula":
        names = recorded.net.variables if recorded.net.graph.inputs > 1 else ("x",)
        expr = parse_formula(claim.target, names)
        renamed = {
            variable(a): variable(b) for a, b in zip(names, subject.net.variables, strict=True)
        }
        formula = substitute(expr, renamed) if len(names) > 1 else Formula(expr, claim.target)
        return formula, _Stake(claim.target, tol)
    if fit is None:
        raise RelucError(
            f"{recorded.label} records only the name of its target, {shown(claim.target)}, for "
            "this domain; give the target itself with --against"
        )
    shape = fit.polyline()
    label = f"the recorded fit of {claim.target}"
    stake = _Stake(label, tol, fit.error, 1 + fit.error * claim.relative, sampled=not fit.proved)
    return Table(shape, shape, fit.domain, label, "network"), stake


def _read_reference(against: Any, net: Compiled) -> Reference:
    graph = net.graph
    if is_network_file(against) or isinstance(against, Compiled | Graph):
        other = open_network(against)
        ours, theirs = ((g.inputs, g.outputs) for g in (graph, other.net.graph))
        if ours != theirs:
            raise RelucError(
                f"the network has {ours[0]} inputs and {ours[1]} outputs, but {other.label} has "
                f"{theirs[0]} and {theirs[1]}; compare networks of one shape"
            )
        return other
    if graph.outputs > 1:
        raise RelucError(
            f"the network has {graph.outputs} outputs, but {shown(against)} has one; "
            "compare it with another network"
        )
    if isinstance(against, str) and not is_file_name(against):
        expr = parse_formula(against, net.variables)
        if graph.inputs > 1:
            return expr
        return Formula(substitute(expr, {variable(net.variables[0]): X}), " ".join(against.split()))
    if graph.inputs > 1:
        raise RelucError(
            f"a network with {graph.inputs} inputs cannot be compared with {shown(against)}; "
            f"give a formula in {', '.join(net.variables[:8])}, or another network"
        )
    return read_target(against)


def _box(net: Compiled, reference: Reference) -> Box:
    """The network's domain, or else the target's."""
    own = reference.own_domain if isinstance(reference, Target) else None
    box = net.box or (own and (own,))
    if isinstance(reference, Opened):
        box = box or reference.net.box or ((WHOLE_LINE,) if net.graph.inputs == 1 else None)
    if not box:
        raise RelucError("there is no domain to check on; give one, as in --domain -1 1")
    if (
        isinstance(reference, Table)
        and own
        and not own.low <= box[0].low <= box[0].high <= own.high
    ):
        raise RelucError(f"{reference.label} covers only {own}, not {box[0]}; narrow the domain")
    return box


def _check_countable(net: Compiled) -> None:
    if net.graph.inputs > 1 or net.dtype == "float64":
        inputs = "several inputs" if net.graph.inputs > 1 else "a float64 input"
        raise RelucError(
            f"a network with {inputs} has too many values to try them all; drop --exhaustive"
        )


def _verdict(
    question: Question,
    stake: _Stake,
    comparison: Comparison,
    trial: Trial,
    run: Run,
    exhaustive: bool,
) -> Verdict:
    upper, attained, worst_x = comparison.gap
    beyond = attained - float(np.max(trial.allowance(np.array([worst_x]))))
    missed, missed_at = run.worst
    status, counterexample = "unknown", None
    tol = (
        stake.tol is not None
        and f"{'claimed bound' if stake.claimed else 'tolerance'} {stake.tol:.5g}"
    )
    if beyond > stake.refuting:
        status, counterexample = "violated", missed_at if missed > stake.refuting else worst_x
        reason = f"the error reaches {stake.total(attained):.5g}, over the {tol}"
    elif missed > stake.refuting:
        status, counterexample, worst_x = "violated", missed_at, missed_at
        reason = f"in {trial.runner} the error reaches {stake.total(missed):.5g}, over the {tol}"
    elif comparison.sampled or stake.sampled:
        reason = "no violation was found, but a callable can only be sampled; give a formula"
    elif comparison.timed_out and (stake.goal is None or upper > stake.goal):
        reason = f"time ran out with an error of {attained:.5g} found; allow more with --seconds"
    elif math.isinf(upper):
        reason = "no bound holds on this domain; narrow it"
    elif stake.goal is None:
        status, reason = "proved", "no tolerance applies, so the error was only measured"
    elif upper > stake.goal:
        reason = f"the error is too close to the {tol} to tell; it reaches {bound_text(attained, lower=True)}"
    elif missed > stake.goal if exhaustive else run.doubtful:
        reason = f"the runtime's rounding may take the error over the {tol}; try --exhaustive"
    else:
        status, reason = "proved", f"within the {tol}"
    return Verdict(
        status=status,
        reason=reason,
        error=stake.total(attained if comparison.sampled else upper),
        bounded=not (comparison.sampled or stake.sampled),
        worst_x=_point(worst_x),
        counterexample=counterexample and _point(counterexample),
        tol=stake.tol,
        deviation=run.deviation,
        runner=trial.runner,
        inputs_run=run.count,
        exhaustive=exhaustive,
        target=stake.label,
        box=question.box,
        norm="max",
        relative=question.relative,
    )


def _point(x: tuple[float, ...]) -> Point:
    return float(x[0]) if len(x) == 1 else tuple(map(float, x))
