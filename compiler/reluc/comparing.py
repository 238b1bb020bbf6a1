"""How far a network is from a target in exact arithmetic, for each kind of the two."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from reluc.loading import Opened, as_target
from reluc_core.arrays import Floats
from reluc_core.domain import Box, Domain
from reluc_core.errors import RelucError
from reluc_core.ir.evaluate import evaluate
from reluc_core.ir.pieces import gap
from reluc_core.polyline import Polyline
from reluc_core.proof.probes import box_probes, line_probes
from reluc_core.proof.promise import tail_allowance, tail_rate
from reluc_core.targets.base import Target
from reluc_core.targets.enclosed import Enclosed
from reluc_core.targets.expr import Expr
from reluc_core.targets.table import Table
from reluc_core.targets.values import evaluate_expr

Reference = Target | Expr | Opened
"""A function of one input, a formula in several, or another network."""

Rows = Callable[[Floats], Floats]
"""A function from `[N, inputs]` to `[N, outputs]`."""

# A sloped tail's allowance is shared: this much for the stored slope, the rest for the runtime.
STORED_SHARE = 0.25
_CALLABLE_SAMPLES = 2**15
# Each round samples closely around this many of the worst places so far.
_ZOOMS, _ZOOMED_PLACES = 6, 32


class Gap(NamedTuple):
    upper: float  # infinite where nothing could be proved
    attained: float  # surely reached at `worst_x`
    worst_x: tuple[float, ...]


@dataclass(frozen=True)
class Question:
    subject: Opened
    reference: Reference
    box: Box
    relative: bool


@dataclass(frozen=True)
class Comparison:
    gap: Gap
    exact: Rows  # the network
    walls: tuple[Rows, ...]  # the target: one function, or the two sides of a table
    probes: Floats  # `[N, inputs]`: where a runtime is worth trying
    shape: Polyline | None = None  # the network's pieces, if it is made of them
    sampled: bool = False  # whether the target could only be sampled
    timed_out: bool = False


def compare(question: Question, goal: float | None, seconds: float) -> Comparison:
    """Bound the largest error; closely enough to tell it from `goal`, if there is one."""
    graph, reference = question.subject.net.graph, question.reference
    if question.relative and not (graph.inputs == graph.outputs == 1 and graph.is_relu):
        raise RelucError("a relative error is checked only for one-input ReLU networks; drop it")
    if graph.inputs == graph.outputs == 1:
        if isinstance(reference, Opened):
            reference = as_target(reference, question.box[0], reference.label)
        assert isinstance(reference, Target)
        return _on_a_line(question, reference, goal)
    assert not isinstance(reference, Target)
    other = reference.net.graph if isinstance(reference, Opened) else None
    if other and graph.inputs == 1 and graph.is_relu and other.is_relu:
        return _output_by_output(question)
    return _on_a_box(question, reference, goal, seconds)


def misses(y: Floats, f: Floats, allowance: Floats | float, relative: bool) -> Floats:
    """The error of each value beyond its allowance; infinite where the value is NaN."""
    with np.errstate(all="ignore"):
        miss = np.abs(y - f) - allowance
        if relative:
            miss = np.where(miss <= 0, 0.0, miss / np.abs(f))
    return np.where(np.isnan(miss), np.inf, miss)


def _on_a_line(question: Question, target: Target, goal: float | None) -> Comparison:
    subject, (domain,) = question.subject, question.box
    walls = (target.low, target.high) if isinstance(target, Table) else (target,)
    walls = tuple(dict.fromkeys(walls))
    sampled = not isinstance(target, Table | Enclosed)
    if not subject.net.graph.is_relu:
        ends = np.unique(np.clip([-1.0, 1.0], *domain))
        probes = line_probes(Polyline(ends, ends), domain, subject.net.dtype)
        smooth = subject.net.graph
        found = (
            _sampled(smooth, target, probes, question)
            if sampled
            else _smooth(question, target, goal)
        )
        return Comparison(found, smooth, walls, probes[:, None], sampled=sampled)
    shape, slack = subject.pieces(domain)
    probes = line_probes(shape, domain, subject.net.dtype)
    if sampled:
        x = line_probes(shape, domain, "float64", _CALLABLE_SAMPLES)
        found = _sampled(shape, target, x, question)
    else:
        found = _from_pieces(shape, slack, target, question, goal)
    return Comparison(found, shape, walls, probes[:, None], shape, sampled)


def _from_pieces(
    shape: Polyline, slack: float, target: Target, question: Question, goal: float | None
) -> Gap:
    (domain,), relative = question.box, question.relative
    rate = STORED_SHARE * tail_rate(question.subject.net.dtype)
    if isinstance(target, Table):
        slack += target.slack
        measure = _relative_gap if relative else _gap
        return max(measure(shape, wall, domain, rate, slack) for wall in {target.low, target.high})
    from reluc_core.proof.distance import distance

    assert isinstance(target, Enclosed)
    if relative:
        from reluc_core.proof.range import value_range

        low, high = value_range(target, domain)
        slack = slack / max(low, -high) if low > 0 or high < 0 else math.inf
    goal = None if goal is None else goal - slack
    found = distance(target, shape, domain, relative=relative, tail_rate=rate, goal=goal)
    return _widened(Gap(found.upper, found.attained, (found.worst_x,)), slack)


def _widened(found: Gap, slack: float) -> Gap:
    upper = math.nextafter(found.upper + slack, math.inf) if slack else found.upper
    return Gap(upper, max(found.attained - slack, 0.0), found.worst_x)


def _gap(shape: Polyline, wall: Polyline, domain: Domain, rate: float, slack: float) -> Gap:
    upper, x = gap(shape, wall, domain, rate)
    attained = float(abs(shape(x) - wall(x))) if math.isfinite(upper) else 0.0
    return _widened(Gap(upper, attained, (x,)), slack)


def _relative_gap(shape: Polyline, wall: Polyline, domain: Domain, _: float, slack: float) -> Gap:
    """Between knots the ratio of two lines is monotone, so it is largest at a knot or far out."""
    x = np.unique(np.clip(np.concatenate([shape.knots, wall.knots, domain]), *domain))
    x = x[np.isfinite(x)]
    y, f = shape(x), wall(x)
    slack += 4 * np.spacing(np.abs(f) + np.abs(y))
    least = misses(y, f, slack, relative=True)
    upper = misses(y, f, -slack, relative=True).max()
    signs = [*np.sign(f)]
    for end, own, other in zip(domain, shape.slopes[[0, -1]], wall.slopes[[0, -1]], strict=True):
        if math.isinf(end) and (own or other):
            upper = max(upper, abs(own / other - 1) if other else math.inf)
            signs.append(np.sign(other * end) if other else signs[0])
    upper = float(upper) if len(set(signs)) == 1 else math.inf
    return Gap(upper, float(least.max()), (float(x[least.argmax()]),))


def _smooth(question: Question, target: Target, goal: float | None) -> Gap:
    """A smooth network is the target of a table's pieces; less a smooth target, of zero."""
    from reluc_core.proof.distance import distance
    from reluc_core.targets.network import SmoothNetwork

    subject, (domain,) = question.subject, question.box
    slack, graph = subject.slack(question.box), subject.net.graph
    if isinstance(target, Table):
        walls, slack = {target.low, target.high}, slack + target.slack
    else:
        walls, graph = {Polyline([0.0], [0.0])}, _less(graph, target)
        if isinstance(question.reference, Opened):
            slack += question.reference.slack(question.box)
    goal = None if goal is None else goal - slack
    rate = STORED_SHARE * tail_rate(subject.net.dtype)
    network = SmoothNetwork(graph, subject.label)
    found = [distance(network, wall, domain, tail_rate=rate, goal=goal) for wall in walls]
    return _widened(max(Gap(d.upper, d.attained, (d.worst_x,)) for d in found), slack)


def _sampled(network: Rows, target: Target, x: Floats, question: Question) -> Gap:
    """The worst error at the points, and at ever closer points around the worst of them."""
    for _ in range(_ZOOMS):
        f = target(x)
        if not np.isfinite(f).all():
            raise RelucError(
                f"{target.label} is not finite at x = {x[~np.isfinite(f)][0]}; narrow the domain"
            )
        errors = misses(network(x), f, 0.0, question.relative)
        worst = np.argsort(-errors, kind="stable")[:_ZOOMED_PLACES]
        found = Gap(math.inf, float(errors[worst[0]]), (float(x[worst[0]]),))
        left, right = x[np.maximum(worst - 1, 0)], x[np.minimum(worst + 1, len(x) - 1)]
        x = np.union1d(np.linspace(left, right, 16), x[worst])
    return found


def _output_by_output(question: Question) -> Comparison:
    """Two one-input ReLU networks with several outputs."""
    subject, other, (domain,) = question.subject, question.reference, question.box
    assert isinstance(other, Opened)
    rate = STORED_SHARE * tail_rate(subject.net.dtype)
    pairs = [
        (subject.pieces(domain, k), other.pieces(domain, k)) for k in range(other.net.graph.outputs)
    ]
    found = max(_gap(a.shape, b.shape, domain, rate, a.slack + b.slack) for a, b in pairs)
    return _of_graphs(question, found, other)


def _on_a_box(
    question: Question, reference: Expr | Opened, goal: float | None, seconds: float
) -> Comparison:
    from reluc_core.compose.search import box_distance

    subject, box = question.subject, question.box
    slack, other = subject.slack(box), reference
    if isinstance(reference, Opened):
        slack, other = slack + reference.slack(box), reference.net.graph
    tol = None if goal is None else goal - slack
    started = time.monotonic()
    found = box_distance(
        subject.net.graph, other, subject.net.variables, box, tol=tol, seconds=seconds
    )
    bounds = _widened(Gap(found.upper, found.attained, found.worst_x), slack)
    timed_out = time.monotonic() - started >= seconds
    return replace(_of_graphs(question, bounds, reference), timed_out=timed_out)


def _of_graphs(question: Question, found: Gap, reference: Expr | Opened) -> Comparison:
    net = question.subject.net
    probes = box_probes(question.box, net.dtype)
    return Comparison(
        found, rows_of(question.subject, ()), (rows_of(reference, net.variables),), probes
    )


def rows_of(function: Expr | Opened, variables: tuple[str, ...]) -> Rows:
    if isinstance(function, Opened):
        return lambda x: evaluate(function.net.graph, x)
    return lambda x: evaluate_expr(function, dict(zip(variables, x.T, strict=True)))[:, None]
