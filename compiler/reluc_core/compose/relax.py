"""Linear relaxations of a graph on many cells at once.

On a cell, each activation is a line plus a bounded residual. A forward sweep finds the lines; a
backward sweep adds up the residuals, each weighted by its net effect on an output.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from reluc_core.arrays import Floats, epsilon
from reluc_core.compose.cells import Cells
from reluc_core.ir.graph import Activation, Graph
from reluc_core.proof.enclose import enclose
from reluc_core.proof.interval import Interval
from reluc_core.targets.formula import Formula

# Roundings in one unit's relaxation, besides one for each term of its sum and each input.
_EXTRA_ROUNDINGS = 16


class Form(NamedTuple):
    """Quantities on cells: `terms[0] + Σ terms[1 + i]·t_i` within `slack`, for t in [-1, 1].

    t_i is input i, measured from the cell's middle in units of its radius.
    """

    terms: Floats  # [quantities, 1 + inputs, cells]
    slack: Floats  # [quantities, cells]

    @property
    def reach(self) -> Floats:
        """How far each quantity can be from `terms[0]`."""
        return np.asarray(np.abs(self.terms[:, 1:]).sum(axis=1) + self.slack)


class _Line(NamedTuple):
    """Each unit is `slope * z + shift` within `slack`, for its sum z."""

    slope: Floats
    shift: Floats
    slack: Floats


@dataclass(frozen=True, eq=False)
class Wiring:
    """One layer's weights over the values that it reads, dense where that is faster."""

    units: slice  # the layer's own place among the graph's values
    read: Any  # the values that it reads
    weight: Any
    size: Any  # the weights' absolute values
    bias: Floats
    activation: Activation


def wirings(graph: Graph) -> list[Wiring]:
    """The graph's layers, in a shape that suits sweeps in either direction."""
    found = []
    for k, activation in enumerate(graph.activations):
        first, last = graph.starts[k + 1 : k + 3]
        rows = slice(first - graph.inputs, last - graph.inputs)
        block = graph.weight[rows]
        read = np.unique(block.indices)
        weight = block[:, read]
        if weight.shape[0] * weight.shape[1] <= 16 * weight.nnz:
            weight = weight.toarray()
        found.append(
            Wiring(slice(first, last), read, weight, abs(weight), graph.bias[rows], activation)
        )
    return found


class Relaxation:
    """Bounds on one graph, for any cells."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._layers = graph, wirings(graph)
        terms = max(len(layer.read) + len(layer.bias) for layer in self._layers)
        self._rate = (terms + len(self._layers) + graph.inputs + _EXTRA_ROUNDINGS) * epsilon(
            "float64"
        )

    def sums(self, cells: Cells) -> list[Interval]:
        """For each layer, its sums `[units, cells]`."""
        with np.errstate(all="ignore"):
            return [sums for sums, _ in self._forward(cells)]

    def outputs(self, cells: Cells) -> Form:
        graph = self._graph
        shape = (graph.outputs, len(cells))
        effects = np.zeros((graph.starts[-1], *shape))
        effects[-graph.outputs :] = np.eye(graph.outputs)[..., None]
        centre, slack = np.zeros(shape), np.zeros(shape)
        with np.errstate(all="ignore"):
            lines = [line for _, line in self._forward(cells)]
            for layer, line in zip(self._layers[::-1], lines[::-1], strict=True):
                effect, offset = effects[layer.units], line.shift + line.slope * layer.bias[:, None]
                centre += np.einsum("uoc,uc->oc", effect, offset)
                slack += np.einsum("uoc,uc->oc", np.abs(effect), line.slack)
                effects[layer.read] += product(layer.weight.T, effect * line.slope[:, None])
            rates = effects[: graph.inputs].swapaxes(0, 1)
            centre += (rates * cells.sides.middle).sum(axis=1)
            terms = np.concatenate([centre[:, None], rates * cells.radius], axis=1)
            return Form(terms, slack * (1 + self._rate * graph.starts[-1]))

    def _forward(self, cells: Cells) -> Iterator[tuple[Interval, _Line]]:
        """Each value is kept both as a form and as an interval, since either may be tighter."""
        inputs, count, values = self._graph.inputs, len(cells), self._graph.starts[-1]
        terms, slack = np.zeros((values, 1 + inputs, count)), np.zeros((values, count))
        middle, radius, size = np.empty((3, values, count))
        middle[:inputs], radius[:inputs] = cells.sides.middle, cells.radius
        terms[:inputs, 0] = middle[:inputs]
        terms[np.arange(inputs), 1 + np.arange(inputs)] = radius[:inputs]
        size[:inputs] = np.abs(middle[:inputs]) + radius[:inputs]
        for layer in self._layers:
            read, units, bias = layer.read, layer.units, layer.bias[:, None]
            total = layer.size @ size[read] + np.abs(bias)
            # Twice the rounding of this sweep, which leaves as much for the backward one.
            fuzz = 2 * self._rate * total
            z = Form(product(layer.weight, terms[read]), layer.size @ slack[read] + fuzz)
            z.terms[:, 0] += bias
            centre, spread = layer.weight @ middle[read] + bias, layer.size @ radius[read] + fuzz
            reach = z.reach
            low = np.fmax(np.fmax(z.terms[:, 0] - reach, centre - spread), -np.inf)
            high = np.fmin(np.fmin(z.terms[:, 0] + reach, centre + spread), np.inf)
            sums = Interval(low, high)
            line, span = _line(layer.activation, sums)
            terms[units] = z.terms * line.slope[:, None]
            terms[units, 0] += line.shift
            slack[units] = np.abs(line.slope) * z.slack + line.slack
            middle[units], radius[units] = span.middle, span.width / 2
            size[units] = np.abs(line.slope) * (np.abs(z.terms[:, 0]) + reach) + span.magnitude
            size[units] += np.abs(line.shift) + line.slack
            yield (
                sums,
                line._replace(
                    slack=line.slack + np.abs(line.slope) * fuzz + self._rate * size[units]
                ),
            )


def product(matrix: Any, values: Floats) -> Floats:
    """`matrix @ values` along the first axis."""
    flat = matrix @ values.reshape(len(values), int(np.prod(values.shape[1:])))
    return np.asarray(flat.reshape(-1, *values.shape[1:]))


def _line(activation: Activation, sums: Interval) -> tuple[_Line, Interval]:
    """The activation's line on these sums, and its values."""
    if activation == "linear":
        zero = np.zeros_like(sums.low)
        return _Line(zero + 1, zero, zero), sums
    if activation == "relu":
        below, above = np.maximum(-sums.low, 0), np.maximum(sums.high, 0)
        slope = above / np.maximum(above + below, np.finfo(np.float64).tiny)
        half = np.minimum(slope * below, below) / 2
        return _Line(slope, half, half), Interval(np.maximum(sums.low, 0), above)
    assert not isinstance(activation, str)
    jet, middle = Formula(activation, "").jet(sums), sums.middle
    slope = np.where(jet.first.bounded & sums.bounded, jet.first.middle, 0.0)
    at_middle = enclose(activation, {"x": Interval.of(middle)}) - Interval.of(slope) * middle
    residual = (at_middle + (jet.first - slope) * (sums - middle)).meet(jet.value - sums * slope)
    return _Line(slope, residual.middle, residual.width / 2), jet.value
