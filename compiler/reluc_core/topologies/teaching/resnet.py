"""A residual network whose blocks have one neuron each (Lin and Jegelka 2018).

A block is s -> s + v·relu(s - t): it multiplies the slope past the level t by 1 + v. Such blocks
draw any strictly monotone fit exactly. Any other fit is first drawn with all its slopes made
positive, high above its own values; then each monotone run, from the top, is folded down into
place. The fold needs a narrow gap before the run, where the network is wrong.
"""

import math
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from reluc_core.arrays import Floats, epsilon, rounded
from reluc_core.compiled import Compiled
from reluc_core.domain import Domain
from reluc_core.errors import RelucError
from reluc_core.fit.optimal import fit_target
from reluc_core.fit.result import Fit
from reluc_core.ir.graph import Graph, Layer
from reluc_core.ir.pieces import extract, gap
from reluc_core.limits import MAX_RESNET_BLOCKS
from reluc_core.proof.probes import line_probes
from reluc_core.proof.rounding import SAFETY, measure_rounding
from reluc_core.targets.base import Target
from reluc_core.targets.expr import Expr, X, substitute, variable
from reluc_core.targets.formula import Formula
from reluc_core.targets.sampled import Sampled
from reluc_core.topologies.teaching.lesson import Lesson

# Of a tolerance, the fit gets each of these shares in turn, until gaps and rounding fit beside it.
_FIT_SHARES = (0.98, 0.85, 0.6, 0.3)
# The gaps add this share of the fit's own error, where the format can resolve them.
_GAP_SHARE = 0.1
_NARROWEST_GAP_ULPS = 96
# Undoing a steep block multiplies rounding by its slope, so a gap is widened this much at a time.
_STRETCH = 64.0
# A piece this much flatter than the mean would squeeze the state too far, and is its own run.
_FLAT = 1 / 256
# The values are placed this many spreads below the rising drawing, so that no fold meets them.
_DEPTH = 3
# Each run is traced through every block, so past this many the stored weights are only sampled.
_MOST_TRACED_RUNS = 8

_Block = tuple[float, float, float]  # s -> s + v·relu(u·s + b), as (u, b, v)


class _Drawn(NamedTuple):
    fit: Fit
    graph: Graph  # stored in the format
    gaps: list[Domain]  # where it does not follow the fit


def resnet(lesson: Lesson) -> Compiled:
    """The claim is a maximum for a strictly monotone fit, and a mean for any other."""
    low, _ = lesson.ends
    if len(low) > 1:
        raise RelucError("resnet takes one input; for several, use topology auto or bumps")
    target = lesson.target
    if isinstance(target, Fit):
        return _checked(lesson, _drawn(target, lesson.dtype))
    if isinstance(target, Expr):
        target = Formula(substitute(target, {variable(lesson.variables[0]): X}))
    elif not isinstance(target, Target):
        target = Sampled(target)
    if lesson.tol is None:
        return _checked(lesson, _largest(lesson, target))
    for share in _FIT_SHARES:
        drawn = _drawn(fit_target(target, lesson.box[0], tol=share * lesson.tol), lesson.dtype)
        if drawn.fit.error * (1 + _GAP_SHARE * bool(drawn.gaps)) <= lesson.tol:
            net = _checked(replace(lesson, tol=None), drawn)
            if net.claim and net.claim.error <= lesson.tol:
                return net
    raise lesson.too_coarse()


def _largest(lesson: Lesson, target: Target) -> _Drawn:
    """The network of the pieces asked for, or of the most that the neurons allow."""
    pieces = lesson.pieces or min(lesson.neurons or 0, MAX_RESNET_BLOCKS) - 1
    while pieces >= 1:
        drawn = _drawn(fit_target(target, lesson.box[0], pieces=pieces), lesson.dtype)
        excess = drawn.graph.neurons - (lesson.neurons or drawn.graph.neurons)
        if excess <= 0:
            return drawn
        pieces = drawn.fit.pieces - min(excess, math.ceil(drawn.fit.pieces / 8))
    raise RelucError("resnet needs at least 2 neurons; allow that many")


def _bend(level: float, factor: float) -> _Block:
    return 1.0, -level, factor - 1


def _clamp(low: float, high: float) -> list[_Block]:
    return [(-1.0, low, 1.0), _bend(high, 0)]


def _rising(knots: Floats, slopes: Floats) -> list[_Block]:
    """Blocks that take `slopes[0] * (x - knots[0])` to the polyline with these positive slopes.

    Bending from the last knot back to the first, no block magnifies another's rounding.
    """
    levels = slopes[0] * (knots - knots[0])
    return [*_clamp(0, levels[-1]), *map(_bend, levels[-2:0:-1], (slopes[1:] / slopes[:-1])[::-1])]


def _drawn(fit: Fit, dtype: str) -> _Drawn:
    if fit.pieces >= MAX_RESNET_BLOCKS:
        raise RelucError(
            f"resnet would need over {fit.pieces:,} blocks, past the limit of "
            f"{MAX_RESNET_BLOCKS:,}; ask for less, or use topology auto"
        )
    sign, slope, start = np.sign(fit.slopes).mean(), abs(fit.slopes[0]), fit.values[0]
    blocks: list[_Block] = []
    gaps: list[Domain] = []
    if abs(sign) == 1:
        blocks = _rising(fit.knots, np.abs(fit.slopes))
    elif fit.slopes.any():
        slope, blocks, gaps = _folded(fit, dtype)
        sign, start = 1, fit.values.min() + _DEPTH * np.ptp(fit.values)
    graph = _graph(slope, -slope * fit.knots[0], blocks, sign, start)
    return _Drawn(fit, graph.stored_as(dtype), gaps)


def _folded(fit: Fit, dtype: str) -> tuple[float, list[_Block], list[Domain]]:
    """The slope to start from, the blocks, and the gaps, for a fit that is not monotone."""
    x, slopes, spread = fit.knots, fit.slopes, float(np.ptp(fit.values))
    y, length = fit.values - fit.values.min() - _DEPTH * spread, x[-1] - x[0]
    mean_slope = np.abs(np.diff(y)).sum() / length
    flat = np.abs(slopes) < _FLAT * mean_slope
    turns = 1 + np.flatnonzero((np.diff(np.sign(slopes)) != 0) | flat[1:] | flat[:-1])
    width = max(
        _GAP_SHARE * fit.error / spread * length / len(turns),
        _NARROWEST_GAP_ULPS * epsilon(dtype) * max(length, -x[0], x[-1]),
    )
    widths = np.minimum(width, np.diff(x)[turns - 1] / 2)
    # Each gap is drawn as a piece of its own, since the fit is often nearly flat where it turns.
    drawn = np.where(flat, spread / length, np.abs(slopes))
    knots, rates = np.insert(x, turns, x[turns] - widths), np.insert(drawn, turns, mean_slope)
    levels = np.interp(x, knots, np.append(0, np.cumsum(rates * np.diff(knots))))
    blocks = _rising(knots, rates)
    for k, rise in zip(turns[::-1], mean_slope * widths[::-1], strict=True):
        # The fold takes the middle half of the gap, so that rounding carries no run into it.
        gain = slopes[k] / drawn[k]
        blocks += _fold(levels[k] - 0.75 * rise, rise / 2, y[k] - gain * rise / 4, gain)
    blocks += [*_fold(-spread, spread, y[0], slopes[0] / drawn[0]), *_clamp(y.min(), y.max())]
    return drawn[0], blocks, list(map(Domain, x[turns] - widths, x[turns]))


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


def _checked(lesson: Lesson, drawn: _Drawn) -> Compiled:
    """Bound the stored network: by its exact pieces between the gaps, and by its clamp in them."""
    fit, graph, gaps = drawn
    if fit.constraints.relative:
        raise RelucError("resnet bounds an absolute error; give it a fit that is not relative")
    if not (np.isfinite(graph.weight.data).all() and np.isfinite(graph.bias).all()):
        raise lesson.too_coarse()
    shape, (low, high) = fit.polyline(), fit.domain
    ends = [low, *(end for pair in gaps for end in pair), high]
    runs = [Domain(a, b) for a, b in list(pairwise(ends))[::2] if a < b]
    x = line_probes(shape, fit.domain, lesson.dtype)
    x = x[np.any([(run.low <= x) & (x <= run.high) for run in runs], axis=0)]
    x = np.append(x, rounded(np.ravel(runs), lesson.dtype))
    if traced := len(runs) <= _MOST_TRACED_RUNS:
        found = [(extract(graph, run), run) for run in runs]
        stored = max(gap(exact.shape, shape, run)[0] + exact.slack for exact, run in found)
    else:
        stored = SAFETY[lesson.dtype] * float(np.abs(graph(x) - shape(x)).max())
    rounding = float(measure_rounding(graph, x[:, None], lesson.dtype).max(initial=0))
    spread = np.ptp(fit.values) + 2 * epsilon(lesson.dtype) * np.abs(fit.values).max()
    lost = float(sum(b - a for a, b in gaps) / (high - low) * spread)
    error = fit.error + stored + lost + rounding
    net = lesson.compiled(graph, "mean" if gaps else "max", error, rounding, fit.proved and traced)
    return net if gaps else replace(net, fit=fit)
