"""Choosing how to bound the error in exact arithmetic, by the kinds of network and target."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from reluc.loading import Opened, as_target
from reluc.verifying import gaps
from reluc.verifying.gaps import Gap
from reluc.verifying.question import Question
from reluc_core.arrays import Floats
from reluc_core.errors import RelucError
from reluc_core.fit.exact import as_table
from reluc_core.ir.evaluate import evaluate
from reluc_core.ir.graph import Graph, Layer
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
    if isinstance(reference, Formula) and graph.is_relu and not question.relative:
        return _on_a_line(question, as_table(reference, question.box[0]) or reference)
    if isinstance(reference, Target) and (graph.is_relu or not isinstance(reference, Enclosed)):
        return _on_a_line(question, reference)
    if np.isfinite(question.box).all():
        return _on_a_box(question, seconds)
    if not scalar:
        raise RelucError(
            "with several inputs or outputs the domain is divided, and so must be finite; "
            "give one, as in --domain -10 10"
        )
    return _along_tails(question)


def _on_a_line(question: Question, target: Target) -> Comparison:
    """One input and output, where the network or the target is made of pieces, or is sampled."""
    subject, (domain,), relative = question.subject, question.box, question.relative
    graph, dtype = subject.net.graph, subject.net.dtype
    sides = tuple(dict.fromkeys((target.low, target.high))) if isinstance(target, Table) else ()
    if graph.is_relu:
        shape, slack = subject.pieces(domain)
    else:
        shape, slack = sides[0] if sides else Polyline(np.clip([0.0], *domain), np.zeros(1)), 0.0
    share = subject.table.share(domain) if relative and subject.table else math.inf
    if share < 1:
        # A table rounds in proportion to each value; the largest one's slack would swamp the least.
        slack = 0.0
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
    whole = partial(_with_share, bound, share) if share < 1 else bound
    return Comparison(whole, exact, sides or (target,), probes, shape, sampled)


def _with_share(bound: Callable[[float | None], Gap], share: float, goal: float | None) -> Gap:
    """The relative error of a function that is within that share of the one that `bound` judges."""
    gap = bound(goal and (goal - share) / (1 + share))
    return gap.widened(share * (1 + gap.upper))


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
    from reluc.verifying.boxes import BoxSearch

    subject, box = question.subject, question.box
    graph, (other, names, slack) = subject.net.graph, _other(question)
    search = BoxSearch(names, box, time.monotonic() + seconds)
    target, probes = _rows(other, names), box_probes(box, subject.net.dtype)
    if len(outside := probes[~np.isfinite(target(probes)).all(axis=1)]):
        raise RelucError(f"{question.label} is not finite at {outside[0].tolist()}; narrow the box")
    if not (search.has_values(graph, subject.label) and search.has_values(other, question.label)):
        slack = math.inf

    known = search.recomposed(subject.net, other)

    def bound(goal: float | None) -> Gap:
        return search.gap(graph, other, None if goal is None else goal - slack, known).widened(
            slack
        )

    return Comparison(bound, _rows(graph), (target,), probes)


def _along_tails(question: Question) -> Comparison:
    """Two smooth functions of one input, on an infinite domain: their difference against zero."""
    from reluc_core.proof.asymptotes import asymptote
    from reluc_core.targets.network import SmoothNetwork

    graph, (domain,) = question.subject.net.graph, question.box
    other, names, slack = _other(question)
    apart = SmoothNetwork(_difference(graph, other), f"the distance from {question.label}")
    zero = Polyline(np.clip([0.0], *domain), np.zeros(1))
    bound = partial(gaps.Measure(domain, False, 0.0).from_enclosed, zero, slack, apart)
    lines = (asymptote(SmoothNetwork(graph, question.subject.label), way) for way in (-1, 1))
    tails = Polyline(zero.knots, zero.values, *(line.slope if line else 0.0 for line in lines))
    probes = line_probes(tails, domain, question.subject.net.dtype)[:, None]
    return Comparison(bound, _rows(graph), (_rows(other, names),), probes, tails)


def _other(question: Question) -> tuple[Expr | Graph, tuple[str, ...], float]:
    """The reference, the names of its inputs, and the rounding in reading it and the subject."""
    reference, names = question.reference, question.subject.net.variables
    slack = question.subject.slack(question.box)
    if isinstance(reference, Opened):
        return reference.net.graph, names, slack + reference.slack(question.box)
    if isinstance(reference, Formula):
        return reference.expr, ("x",), slack
    assert isinstance(reference, Expr)
    return reference, names, slack


def _difference(graph: Graph, other: Expr | Graph) -> Graph:
    """One scalar function less another, as a graph."""
    one, zero, shift = np.ones((1, 1)), np.zeros(1), len(graph.sizes)
    theirs = other.layers if isinstance(other, Graph) else [Layer(one, zero, other, (0,))]
    moved = [replace(k, sources=tuple(s and s + shift for s in k.sources)) for k in theirs]
    last = Layer(np.array([[1.0, -1.0]]), zero, "linear", (shift, shift + len(moved)))
    return Graph.from_layers(1, [*graph.layers, *moved, last])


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
