"""A residual network whose blocks have one neuron each (Lin and Jegelka 2018).

A block is s -> s + v·relu(s - t): it multiplies the slope past the level t by 1 + v. Such blocks
draw any strictly monotone fit exactly. Any other fit is first drawn with all its slopes made
positive, high above its own values; then each monotone run, from the top, is folded down into
place. The fold needs a narrow gap before the run, where the network is wrong.
"""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np

from reluc_core.arrays import Floats, epsilon
from reluc_core.compiled import Compiled
from reluc_core.domain import Domain
from reluc_core.errors import RelucError
from reluc_core.fit.optimal import fit_target
from reluc_core.fit.result import Fit
from reluc_core.ir.graph import Graph, Layer
from reluc_core.ir.pieces import extract, gap
from reluc_core.limits import MAX_RESNET_BLOCKS
from reluc_core.proof.probes import line_probes
from reluc_core.proof.rounding import measure_rounding
from reluc_core.targets.base import Target
from reluc_core.targets.expr import Expr, X, substitute, variable
from reluc_core.targets.formula import Formula
from reluc_core.targets.sampled import Sampled
from reluc_core.topologies.teaching.lesson import Lesson

# Of a tolerance, the fit gets each of these shares in turn, until gaps and rounding fit beside it.
_FIT_SHARES = (0.98, 0.85, 0.6, 0.3)
# The gaps add this share of the fit's own error, where the format can resolve them.
_GAP_SHARE = 0.1
_NARROWEST_GAP_ULPS = 64
# Undoing a steep block multiplies rounding by its slope, so a gap is widened this much at a time.
_STRETCH = 64.0
# A piece this much flatter than the mean would squeeze the state too far, and is its own run.
_FLAT = 1 / 256

_Block = tuple[float, float, float]  # s -> s + v·relu(u·s + b), as (u, b, v)


def resnet(lesson: Lesson) -> Compiled:
    lesson.ends  # noqa: B018
    target = lesson.target
    if len(lesson.box) > 1:
        raise RelucError("resnet takes one input; for several, use topology auto or bumps")
    if isinstance(target, Fit):
        return _checked(lesson, target, *_build(target, lesson.dtype))
    if isinstance(target, Expr):
        target = Formula(substitute(target, {variable(lesson.variables[0]): X}))
    elif not isinstance(target, Target):
        target = Sampled(target)
    if lesson.tol is not None:
        for share in _FIT_SHARES:
            fit = fit_target(target, lesson.box[0], tol=share * lesson.tol)
            graph, gaps = _build(fit, lesson.dtype)
            if (net := _checked(replace(lesson, tol=None), fit, graph, gaps)).claim and (
                net.claim.error <= lesson.tol
            ):
                return net
        raise lesson.too_coarse()
    pieces = lesson.pieces or min(lesson.neurons or 0, MAX_RESNET_BLOCKS) - 1
    while pieces >= 1:
        fit = fit_target(target, lesson.box[0], pieces=pieces)
        graph, gaps = _build(fit, lesson.dtype)
        excess = graph.neurons - (lesson.neurons or graph.neurons)
        if excess <= 0:
            return _checked(lesson, fit, graph, gaps)
        pieces = fit.pieces - min(excess, math.ceil(fit.pieces / 8))
    raise RelucError("resnet needs at least 2 neurons; allow that many")


def _bend(level: float, factor: float) -> _Block:
    return 1.0, -level, factor - 1


def _clamp(low: float, high: float) -> list[_Block]:
    return [(-1.0, low, 1.0), _bend(high, 0)]


def _rising(levels: Floats, slopes: Floats) -> list[_Block]:
    """Blocks that take a line of the first slope to the polyline through the levels."""
    end = levels[0] + slopes[0] * np.sum(np.diff(levels) / slopes)
    return [*_clamp(levels[0], end), *map(_bend, levels[1:-1], slopes[1:] / slopes[:-1])]


def _build(fit: Fit, dtype: str) -> tuple[Graph, list[Domain]]:
    """The stored network, and the gaps in which it does not follow the fit."""
    if fit.pieces >= MAX_RESNET_BLOCKS:
        raise RelucError(
            f"resnet would need over {fit.pieces:,} blocks, past the limit of "
            f"{MAX_RESNET_BLOCKS:,}; ask for less, or use topology auto"
        )
    x, y, slopes = fit.knots, fit.values, fit.slopes
    if fit.pieces == 1 and not slopes[0]:
        return _graph(0.0, y[0], [], 1.0, 0.0).stored_as(dtype), []
    if abs(sign := np.sign(slopes).mean()) == 1:
        blocks = _rising(sign * y, sign * slopes)
        return _graph(sign * slopes[0], sign * fit.intercepts[0], blocks, sign, 0).stored_as(
            dtype
        ), []

    spread, length = float(np.ptp(y)), x[-1] - x[0]
    typical = np.abs(np.diff(y)).sum() / length
    flat = np.abs(slopes) < _FLAT * typical
    drawn = np.where(flat, spread / length, np.abs(slopes))
    levels = 3 * spread + np.append(0, np.cumsum(drawn * np.diff(x)))
    turns = 1 + np.flatnonzero((np.diff(np.sign(slopes)) != 0) | flat[1:] | flat[:-1])
    blocks, gaps = _rising(levels, drawn), []
    for k in turns[::-1]:
        allowed = _GAP_SHARE * fit.error / spread * length / (2 * len(turns))
        finest = _NARROWEST_GAP_ULPS * epsilon(dtype) * max(levels[-1] / drawn[k - 1], abs(x[k]))
        width = min(max(allowed, finest), (x[k] - x[k - 1]) / 2)
        # Half a gap more on each side covers the rounding of its ends.
        gaps.insert(0, Domain(x[k] - 1.5 * width, x[k] + min(width, x[k + 1] - x[k]) / 2))
        rise = width * drawn[k - 1]
        blocks += _fold(levels[k] - rise, rise, y[k] - y.min(), slopes[k] / drawn[k])
    blocks += [*_fold(2 * spread, spread, y[0] - y.min(), slopes[0] / drawn[0]), *_clamp(0, spread)]
    return _graph(drawn[0], levels[0] - drawn[0] * x[0], blocks, 1, y.min()).stored_as(dtype), gaps


def _fold(foot: float, rise: float, start: float, gain: float) -> list[_Block]:
    """Send the states past `foot + rise` to the line from `start` with slope `gain`."""
    blocks = []
    while foot - start > _STRETCH * rise:
        rise *= _STRETCH
        blocks += [_bend(foot, _STRETCH), _bend(foot + rise, 1 / _STRETCH)]
    drop = (start - foot) / rise
    return [*blocks, _bend(foot + rise, gain / drop), _bend(foot, drop)]


def _graph(slope: float, bias: float, blocks: list[_Block], sign: float, shift: float) -> Graph:
    layers = [Layer(np.array([[slope]]), np.array([bias]), "linear", (0,))]
    for u, b, v in blocks:
        state = len(layers)
        layers.append(Layer(np.array([[u]]), np.array([b]), "relu", (state,)))
        layers.append(Layer(np.array([[1, v]]), np.zeros(1), "linear", (state, state + 1)))
    layers.append(Layer(np.array([[sign]]), np.array([shift]), "linear", (len(layers),)))
    return Graph.from_layers(1, layers)


def _checked(lesson: Lesson, fit: Fit, graph: Graph, gaps: list[Domain]) -> Compiled:
    """Bound the stored network: by its exact pieces between the gaps, and by its clamp in them."""
    if fit.constraints.relative:
        raise RelucError("resnet bounds an absolute error; give it a fit that is not relative")
    if not (np.isfinite(graph.weight.data).all() and np.isfinite(graph.bias).all()):
        raise lesson.too_coarse()
    shape, (low, high) = fit.polyline(), fit.domain
    ends = [low, *(end for pair in gaps for end in pair), high]
    runs = [Domain(a, b) for a, b in list(pairwise(ends))[::2] if a < b]
    pieces = [extract(graph, run) for run in runs]
    stored = max(gap(p.shape, shape, run)[0] + p.slack for p, run in zip(pieces, runs, strict=True))
    x = line_probes(shape, fit.domain, lesson.dtype)
    x = x[np.searchsorted(ends, x, side="right").clip(1, len(ends) - 1) % 2 == 1]
    rounding = float(measure_rounding(graph, x[:, None], lesson.dtype).max(initial=0))
    spread = np.ptp(fit.values) + 2 * epsilon(lesson.dtype) * np.abs(fit.values).max()
    lost = float(sum(b - a for a, b in gaps) / (high - low) * spread)
    error = fit.error + stored + lost + rounding
    net = lesson.compiled(graph, "mean" if gaps else "max", error, rounding, fit.proved)
    return net if gaps else replace(net, fit=fit)
