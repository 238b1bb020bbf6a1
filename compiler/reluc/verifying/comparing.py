"""Choosing how to bound the error in exact arithmetic, by the kinds of network and target."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from reluc.loading import Opened, as_target
from reluc.verifying import gaps
from reluc.verifying.gaps import Gap
from reluc.verifying.question import Question
from reluc_core.arrays import Floats
from reluc_core.errors import RelucError
from reluc_core.ir.evaluate import evaluate
from reluc_core.ir.graph import Graph
from reluc_core.polyline import Polyline
from reluc_core.proof.probes import box_probes, line_probes
from reluc_core.proof.promise import tail_rate
from reluc_core.targets.base import Target
from reluc_core.targets.enclosed import Enclosed
from reluc_core.targets.expr import Expr
from reluc_core.targets.formula import Formula
from reluc_core.targets.table import Table
from reluc_core.targets.values import evaluate_expr

Rows = Callable[[Floats], Floats]
"""A function from `[N, inputs]` to `[N, outputs]`."""

STORED_SHARE = 0.25
"""The share of a sloped tail's allowance that is for the stored slope, and not for the runtime."""

_CALLABLE_SAMPLES = 2**15


@dataclass(frozen=True)
class Comparison:
    bound: Callable[[float | None], Gap]  # closely enough to tell the error from a goal, if any
    exact: Rows  # the network
    walls: tuple[Rows, ...]  # the target: one function, or the two sides of a table
    probes: Floats  # `[N, inputs]`: where a runtime is worth trying
    shape: Polyline | None = None  # pieces with the network's tails, if it has one input
    sampled: bool = False  # whether `bound` gives only what samples show


def compare(question: Question, seconds: float) -> Comparison:
    comparison = _largest(question, seconds)
    return comparison if question.norm == "max" else _averaged(question, comparison)


def _largest(question: Question, seconds: float) -> Comparison:
    graph, reference = question.subject.net.graph, question.reference
    scalar = graph.inputs == graph.outputs == 1
    if question.relative and not (scalar and graph.is_relu):
        raise RelucError("a relative error is checked only for one-input ReLU networks; drop it")
    if isinstance(reference, Opened) and graph.inputs == 1:
        in_pieces = graph.is_relu, reference.net.graph.is_relu
        if scalar and any(in_pieces):
            return _on_a_line(question, as_target(reference, question.box[0], reference.label))
        if all(in_pieces):
            return _output_by_output(question, reference)
    if isinstance(reference, Target) and (graph.is_relu or not isinstance(reference, Enclosed)):
        return _on_a_line(question, reference)
    return _on_a_box(question, seconds)


def _on_a_line(question: Question, target: Target) -> Comparison:
    """One input and output, where the network or the target is made of pieces, or is sampled."""
    subject, (domain,), relative = question.subject, question.box, question.relative
    graph, dtype = subject.net.graph, subject.net.dtype
    sides = tuple(dict.fromkeys((target.low, target.high))) if isinstance(target, Table) else ()
    if graph.is_relu:
        shape, slack = subject.pieces(domain)
    else:
        shape, slack = sides[0] if sides else Polyline(np.clip([0.0], *domain), np.zeros(1)), 0.0
    exact = shape if graph.is_relu else graph
    measure = gaps.Measure(domain, relative, STORED_SHARE * tail_rate(dtype))

    def bound(goal: float | None) -> Gap:
        if isinstance(target, Enclosed):
            return measure.from_enclosed(shape, slack, target, goal)
        if not isinstance(target, Table):
            x = line_probes(shape, domain, dtype, _CALLABLE_SAMPLES)
            return measure.from_callable(exact, target, np.union1d(x, shape.knots.clip(*domain)))
        if graph.is_relu:
            return max(measure.from_table(shape, slack + target.slack, side) for side in sides)
        smooth = as_target(subject, domain, subject.label)
        assert isinstance(smooth, Enclosed)
        return max(measure.from_enclosed(side, target.slack, smooth, goal) for side in sides)

    probes = line_probes(shape, domain, dtype)[:, None]
    sampled = not isinstance(target, Table | Enclosed)
    return Comparison(bound, exact, sides or (target,), probes, shape, sampled)


def _output_by_output(question: Question, other: Opened) -> Comparison:
    """Two one-input ReLU networks with several outputs."""
    subject, (domain,) = question.subject, question.box
    measure = gaps.Measure(domain, False, STORED_SHARE * tail_rate(subject.net.dtype))

    def of_output(output: int) -> Gap:
        ours, theirs = subject.pieces(domain, output), other.pieces(domain, output)
        return measure.from_table(ours.shape, ours.slack + theirs.slack, theirs.shape)

    found = max(map(of_output, range(other.net.graph.outputs)))
    probes = box_probes(question.box, subject.net.dtype)
    return Comparison(lambda _: found, _rows(subject.net.graph), (_rows(other.net.graph),), probes)


def _on_a_box(question: Question, seconds: float) -> Comparison:
    """By branch and bound, for several inputs or for two smooth functions."""
    subject, reference, box = question.subject, question.reference, question.box
    if not np.isfinite(box).all():
        raise RelucError(
            "with several inputs, or a smooth network and a smooth target, the domain is divided "
            "and so must be finite; give one, as in --domain -10 10"
        )
    graph, slack, names = subject.net.graph, subject.slack(box), subject.net.variables
    other: Expr | Graph
    if isinstance(reference, Opened):
        slack, other = slack + reference.slack(box), reference.net.graph
    elif isinstance(reference, Formula):
        other, names = reference.expr, ("x",)
    else:
        assert isinstance(reference, Expr)
        other = reference
    deadline = time.monotonic() + seconds

    def bound(goal: float | None) -> Gap:
        aim = None if goal is None else goal - slack
        return gaps.on_a_box(graph, other, names, box, aim, deadline).widened(slack)

    target, probes = _rows(other, names), box_probes(box, subject.net.dtype)
    if len(outside := probes[~np.isfinite(target(probes)).all(axis=1)]):
        raise RelucError(f"{question.label} is not finite at {outside[0].tolist()}; narrow the box")
    return Comparison(bound, _rows(graph), (target,), probes)


def _averaged(question: Question, largest: Comparison) -> Comparison:
    """The same comparison in a mean norm: proved for one input and a formula, else sampled."""
    from reluc.verifying.averages import enclosed_mean, even_samples, sampled_mean

    power, target = question.power, question.reference
    if not np.isfinite(question.box).all():
        raise RelucError("a mean error needs a finite domain; give one")
    x = even_samples(question.box, question.subject.net.dtype)
    if isinstance(target, Enclosed) and question.subject.net.graph.is_relu:
        (domain,) = question.box
        found = enclosed_mean(question.subject.pieces(domain), target, domain, power)
        return replace(largest, bound=lambda _: found, probes=x)
    found = sampled_mean(largest.exact, largest.walls, x, power)
    return replace(largest, bound=lambda _: found, probes=x, sampled=True)


def _rows(function: Expr | Graph, names: tuple[str, ...] = ()) -> Rows:
    if isinstance(function, Graph):
        return lambda x: evaluate(function, x)
    return lambda x: evaluate_expr(function, dict(zip(names, x.T, strict=True)))[:, None]
