"""How far the outputs of a graph move when its units are changed a little.

A changed unit's value differs by its own error, plus a slope times the change in its sum. So the
outputs move by J·errors, where J is a product of weights and slopes. Enclosing the slopes on each
cell of the box, and multiplying them out from the outputs with their signs, bounds J.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from reluc_core.arrays import Floats, Mask, epsilon
from reluc_core.compose.cells import Cells, stacked
from reluc_core.compose.relax import Relaxation, Wiring, product, wirings
from reluc_core.domain import Box
from reluc_core.ir.graph import Activation, Graph
from reluc_core.ir.ranges import sum_ranges
from reluc_core.polyline import Polyline
from reluc_core.proof.interval import Interval
from reluc_core.targets.formula import Formula

Slopes = Callable[[Interval], Interval]
"""Bounds on the slope of each unit of a layer between any two sums in `[units, cells]`."""

# Cells are added while a sweep stays within about 10 ms; past the most, they gain under 5%.
_NUMBERS_A_SWEEP = 2**18
_WEIGHTS_A_SWEEP = 2**25
_MOST_CELLS = 1024


class Sensitivity(NamedTuple):
    """An output moves by at most the largest, over the cases, of `gains @ changes`."""

    to_values: Floats  # [outputs, cases, units]
    to_sums: Floats
    drift: Floats  # [units]: the most that each sum changes

    def moves(self, errors: ArrayLike = 0.0, nudges: ArrayLike = 0.0) -> Floats:
        """Each output's move, when values change by `errors` and sums by `nudges`."""
        total = _weighed(self.to_values, errors) + _weighed(self.to_sums, nudges)
        return np.asarray(total.max(axis=1))


def _weighed(gains: Floats, changes: ArrayLike) -> Floats:
    """`gains @ changes`, where no change has no effect even through an infinite gain."""
    changes = np.broadcast_to(changes, gains.shape[-1])
    with np.errstate(all="ignore"):
        return np.asarray(np.fmin(gains[..., changes != 0] @ changes[changes != 0], np.inf))


def output_bounds(graph: Graph, box: Box | None, errors: Sequence[ArrayLike]) -> Floats:
    """A proved bound on each output's move, when each layer's activation is replaced.

    `errors[k]`, for layer k or for each of its units, is how far the replacement is from the
    activation at any input that it receives.
    """
    by_unit = np.concatenate(
        [np.broadcast_to(e, n) for e, n in zip(errors, graph.sizes, strict=True)]
    )
    return sensitivity(graph, cell_ranges(graph, box), by_unit).moves(by_unit)


def storage_moves(graph: Graph, box: Box | None, dtype: str) -> Floats:
    """A proved bound on each output's move, when the weights of a ReLU graph are rounded."""
    return changed_moves(graph, graph.stored_as(dtype), box, cell_ranges(graph, box))[0]


def changed_moves(
    graph: Graph, changed: Graph, box: Box | None, ranges: Interval, entry: Floats | float = 0.0
) -> tuple[Floats, Floats]:
    """Bounds on each output's move, and on each unit's size, when a ReLU graph's weights change.

    `ranges` are its sums before the change. The first layer's may move by `entry` besides.
    """
    with np.errstate(all="ignore"):
        relu = graph.has("relu")[graph.inputs :, None]
        sizes = np.where(relu, np.maximum(ranges.high, 0), ranges.magnitude).max(axis=1)
        inputs = np.abs(box).max(axis=1) if box else np.full(graph.inputs, np.inf)
        nudges = abs(changed.weight - graph.weight) @ np.concatenate([inputs, sizes])
        nudges += np.abs(changed.bias - graph.bias)
        nudges[: graph.sizes[0]] += entry
    if not np.isfinite(nudges).all():
        return np.full(graph.outputs, np.inf), np.full(len(sizes), np.inf)
    found = sensitivity(changed, ranges, nudges=nudges)
    return found.moves(nudges=nudges), sizes + found.drift


def cell_ranges(graph: Graph, box: Box | None) -> Interval:
    """Each unit's sum on each cell of the box, as `[units, cells]`."""
    low, high = sum_ranges(graph, box)
    whole = Interval(low[:, None], high[:, None])
    if box is None or not all(domain.finite for domain in box):
        return whole
    cells = Cells.grid(box, min(_MOST_CELLS, _affordable(graph, graph.inputs + graph.outputs)))
    return stacked(Relaxation(graph).sums(cells)).meet(whole)


def sensitivity(
    graph: Graph,
    ranges: Interval,
    errors: ArrayLike = 0.0,
    nudges: ArrayLike = 0.0,
    slopes: Mapping[int, Slopes] | None = None,
) -> Sensitivity:
    """Gains that hold while no value changes by more than `errors` and no sum than `nudges`.

    `ranges` are the sums before any change. A layer in `slopes` is replaced by a function with
    those slopes, which need be within its error only on `ranges`.
    """
    layers = wirings(graph)
    drift = np.zeros((graph.starts[-1], ranges.low.shape[1]))
    own = np.array([np.broadcast_to(part, len(ranges.low)) for part in (errors, nudges)])[..., None]
    found, shifts = [], []
    disturbed, erring = np.zeros(len(ranges.low), bool), np.zeros(len(drift), bool)
    with np.errstate(all="ignore"):
        for k, layer in enumerate(layers):
            units = slice(layer.units.start - graph.inputs, layer.units.stop - graph.inputs)
            upstream = np.fmin(layer.size @ drift[layer.read], np.inf)
            # The factor covers the rounding in these sums many times over.
            shift = (upstream + own[1, units]) * (1 + 2**-20)
            rule = (slopes or {}).get(k) or partial(_slopes, layer.activation)
            found.append(rule(ranges[units] + Interval(-shift, shift)).broadcast(shift.shape))
            drift[layer.units] = np.where(shift > 0, found[-1].magnitude * shift, 0) + own[0, units]
            shifts.append(shift.max(axis=1))
            disturbed[units] = layer.size @ erring[layer.read] > 0
            erring[layer.units] = disturbed[units] | (own[0, units, 0] > 0)
        cases = _corners(stacked(found), disturbed, _affordable(graph, graph.outputs))
        return Sensitivity(*_backward(graph, layers, cases), np.concatenate(shifts))


def _affordable(graph: Graph, copies: int) -> int:
    """How many cells one sweep can take."""
    sweep = min(_NUMBERS_A_SWEEP // graph.starts[-1], _WEIGHTS_A_SWEEP // (graph.weight.nnz + 1))
    return max(1, int(sweep // copies))


def _slopes(activation: Activation, sums: Interval) -> Interval:
    if isinstance(activation, str):
        return Interval(sums.low > 0, sums.high > 0) if activation == "relu" else Interval.of(1.0)
    return Formula(activation, "").jet(sums).first


def polyline_slopes(shape: Polyline, sums: Interval) -> Interval:
    """Bounds on the slopes of the pieces that each interval meets."""
    first = np.searchsorted(shape.knots, sums.low, side="right")
    last = np.maximum(np.searchsorted(shape.knots, sums.high), first)
    # Every other stretch runs from one interval to the next, and sorting keeps those short.
    order = np.argsort(first, axis=None)
    cuts = np.ravel([first.flat[order], last.flat[order] + 1], "F")
    slopes, ends = np.append(shape.slopes, 0), np.empty((2, *first.shape))
    for end, extreme in zip(ends, (np.minimum, np.maximum), strict=True):
        end.flat[order] = extreme.reduceat(slopes, cuts)[::2]
    # A slope is a quotient of two differences, each rounded once.
    return Interval(*ends) * Interval(1 - 2**-40, 1 + 2**-40)


def _corners(slopes: Interval, disturbed: Mask, most: int) -> Interval:
    """Split the cases by the two ends of the last uncertain slopes that an error passes through.

    A move is convex in each slope, so its largest value is at an end. This finds that the slopes
    s and 1 - s of a maximum or a softplus cannot both be large.
    """
    widths = slopes.width.max(axis=1)
    for unit in np.flatnonzero(disturbed & (widths > 0) & np.isfinite(widths))[::-1]:
        cases = slopes.low.shape[1]
        if 2 * cases > most:
            break
        low, high = np.tile(slopes.low, 2), np.tile(slopes.high, 2)
        low[unit, cases:], high[unit, :cases] = slopes.high[unit], slopes.low[unit]
        slopes = Interval(low, high)
    return slopes


def _backward(graph: Graph, layers: list[Wiring], slopes: Interval) -> tuple[Floats, Floats]:
    """Multiply out the Jacobian, each entry held as a middle and a radius."""
    middle, radius = np.zeros((2, graph.starts[-1], graph.outputs, slopes.low.shape[1]))
    middle[-graph.outputs :] = np.eye(graph.outputs)[..., None]
    rate = (graph.starts[-1] + 8) * epsilon("float64")
    for layer in reversed(layers):
        slope = slopes[layer.units.start - graph.inputs : layer.units.stop - graph.inputs, None]
        ends = middle[layer.units] - radius[layer.units], middle[layer.units] + radius[layer.units]
        corners = np.array([end * side for end in ends for side in (slope.low, slope.high)])
        low, high = corners.min(axis=0), corners.max(axis=0)
        middle[layer.read] += product(layer.weight.T, low / 2 + high / 2)
        radius[layer.read] += product(
            layer.size.T, high / 2 - low / 2 + rate * np.maximum(-low, high)
        )
    to_values = np.fmin((np.abs(middle) + radius)[graph.inputs :] * (1 + 2 * rate), np.inf)
    to_sums = np.fmin(to_values * slopes.magnitude[:, None], np.inf)
    return to_values.transpose(1, 2, 0), to_sums.transpose(1, 2, 0)
