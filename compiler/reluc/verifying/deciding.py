"""`verify`: prove how far a network is from a function, and see what a runtime adds."""

import math
from typing import Any

import numpy as np

from reluc.arguments import read_tol
from reluc.report import bound_text
from reluc.verifying.comparing import Comparison, compare
from reluc.verifying.gaps import Gap
from reluc.verifying.question import Question, pose
from reluc.verifying.running import Run, Trial
from reluc.verifying.verdict import Point, Status, Verdict
from reluc_core.errors import RelucError
from reluc_core.progress import task

# The runtime is tried again near the worst error, where it may round a little more.
_HEADROOM = 1.25


def verify(
    path_or_net: Any,
    against: Any = None,
    domain: Any = None,
    tol: float | None = None,
    *,
    relative: bool | None = None,
    exhaustive: bool = False,
    seconds: float = 30,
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
    tol, seconds = None if tol is None else read_tol(tol), read_tol(seconds, "seconds")
    question = pose(path_or_net, against, domain, tol, relative)
    if exhaustive:
        _check_exhaustible(question)
    with task("verifying"):
        comparison = compare(question, seconds)
        trial = Trial(question, comparison)
        run = trial.on(comparison.probes, math.inf)
        gap = _bound(comparison, question.goal, run.deviation)
        room = _room(question, gap)
        if exhaustive:
            run = trial.on_everything(room)
        else:
            run = trial.on(comparison.probes, room) if run.deviation > room else run
            run |= trial.near(gap.worst_x, room) if question.norm == "max" else Run()
    return _verdict(question, comparison, gap, trial, run, exhaustive)


def _check_exhaustible(question: Question) -> None:
    net = question.subject.net
    if net.graph.inputs > 1 or net.dtype == "float64" or question.norm != "max":
        raise RelucError(
            "exhaustive checks the largest error over one float16 or float32 input, not the "
            f"{question.norm} error over {net.graph.inputs} of {net.dtype}; drop it"
        )


def _bound(comparison: Comparison, goal: float | None, deviation: float) -> Gap:
    """A search stops once it is inside its goal, so first aim to leave room for the runtime."""
    if goal is not None and (inner := goal - _HEADROOM * deviation) > 0:
        gap = comparison.bound(inner)
        if not inner < gap.attained <= goal < gap.upper or comparison.sampled:
            return gap
    return comparison.bound(goal)


def _room(question: Question, gap: Gap) -> float:
    """How far the runtime may stray from the exact network and surely stay within tolerance."""
    if question.goal is None:
        return math.inf
    if question.power == 2:
        return math.sqrt(max(question.goal, 0)) - math.sqrt(gap.upper)
    return question.goal - gap.upper


def _verdict(
    question: Question, comparison: Comparison, gap: Gap, trial: Trial, run: Run, exhaustive: bool
) -> Verdict:
    missed, missed_at = run.worst
    beyond = gap.attained - float(np.max(trial.allowance(np.array([gap.worst_x]))))
    in_weights, in_runtime = beyond > question.refuting, missed > question.refuting
    sampled_fit = bool(question.fit and not question.fit.proved)
    status: Status
    if in_weights or in_runtime:
        where = "" if in_weights else f" in {trial.runner}"
        reached = question.total(gap.attained if in_weights else missed)
        status = "violated"
        reason = f"the error reaches {reached:.5g}{where}, over {_tol(question)}"
    elif comparison.sampled:
        status, reason = "unknown", "no violation was found, but this error can only be sampled"
    else:
        settled = exhaustive and missed <= (question.goal or 0)
        status, reason = _unrefuted(question, gap, run.doubtful and not settled)
    if status == "proved" and sampled_fit:
        status = "unknown"
        reason = (
            "the weights are intact, but their fit was only sampled from a callable; "
            "for a proof, give its formula with --against"
        )
    return Verdict(
        status=status,
        reason=reason,
        error=question.total(gap.upper),
        bounded=not (comparison.sampled or sampled_fit),
        worst_x=_point(missed_at if in_runtime and not in_weights else gap.worst_x),
        counterexample=(
            _point(missed_at if in_runtime else gap.worst_x) if status == "violated" else None
        ),
        tol=question.tol,
        deviation=run.deviation,
        runner=trial.runner,
        inputs_run=run.count,
        exhaustive=exhaustive,
        target=question.label,
        box=question.box,
        norm=question.norm,
        relative=question.relative,
    )


def _unrefuted(question: Question, gap: Gap, doubtful: bool) -> tuple[Status, str]:
    goal, reached = question.goal, question.total(gap.attained)
    if gap.late and (goal is None or gap.upper > goal):
        return "unknown", f"time ran out with an error of {reached:.5g} found; allow more seconds"
    if math.isinf(gap.upper):
        return "unknown", "no finite bound could be proved; narrow the domain"
    if goal is None:
        return "proved", "no tolerance applies, so the error was only measured"
    if gap.upper > goal:
        return "unknown", f"the error reaches {reached:.5g}, and may pass {_tol(question)}"
    if doubtful:
        return "unknown", f"the runtime's rounding may take the error over {_tol(question)}"
    return "proved", f"within {_tol(question)}"


def _tol(question: Question) -> str:
    if question.claimed:
        return f"the claimed bound {bound_text(question.tol or 0)}"
    return f"the tolerance {question.tol:.5g}"


def _point(x: tuple[float, ...]) -> Point:
    return float(x[0]) if len(x) == 1 else tuple(map(float, x))
