"""Sound ranges for any graph: interval arithmetic, tightened by linear relaxation.

The relaxation is CROWN (Zhang et al. 2018): bound each activation between two lines, and substitute
those back through the layers until a sum is bounded by an affine function of the inputs.
"""

import numpy as np

from reluc_core.arrays import Floats, epsilon
from reluc_core.domain import Box
from reluc_core.ir.graph import Graph
from reluc_core.ir.precision import TINY
from reluc_core.targets.expr import Expr

_EPS = epsilon("float64")
# Substituting back costs, for one layer, its units times the weights before it, and each layer
# passed costs as much as `_LAYER_COST` more. All layers together get about a second.
_BUDGET, _LAYER_COST = 10**9, 200_000
# An activation's range is enclosed in this many cells, since wide intervals overestimate.
_CELLS = 64


def relaxed_ranges(
    graph: Graph, box: Box, known: tuple[Floats, Floats] | None
) -> tuple[Floats, Floats]:
    """Bounds on each unit's sum that are at least as tight as the `known` ones."""
    state = _Bounds(graph, box)
    budget = _BUDGET if known is None and np.isfinite(box).all() else 0
    with np.errstate(all="ignore"):
        for k, units in enumerate(state.layers):
            low, high = state.interval(k)
            if known is not None:
                low, high = np.fmax(low, known[0][units]), np.fmin(high, known[1][units])
            before = int(graph.weight.indptr[units.stop]) + 16 * units.stop
            budget -= k and 2 * graph.sizes[k] * before + k * _LAYER_COST
            if k and budget > 0:
                lower, upper = state.substituted(k)
                low, high = np.fmax(low, lower), np.fmin(high, upper)
            state.record(k, low, high, with_lines=budget > 0)
    return state.sums[0], state.sums[1]


class _Bounds:
    """What is known so far of a graph's sums and values, filled in a layer at a time."""

    def __init__(self, graph: Graph, box: Box) -> None:
        self.graph = graph
        edges = (graph.starts[1:] - graph.inputs).tolist()
        self.layers = list(map(slice, edges, edges[1:]))
        self.sums = np.zeros((2, edges[-1]))
        self.values = np.zeros((2, graph.starts[-1]))
        self.values[:, : graph.inputs] = np.transpose(box)
        # Each unit's value lies between the two lines `slopes * sum + offsets`.
        self._slopes, self._offsets = np.ones_like(self.sums), np.zeros_like(self.sums)
        # The sum of the magnitudes of each unit's terms, which its rounding is a share of.
        self._magnitudes = np.zeros(edges[-1])

    def interval(self, k: int) -> tuple[Floats, Floats]:
        """Layer k's sums by interval arithmetic. A bound whose terms are all zero is exact."""
        units, weight = self.layers[k], self.graph.weight
        entries = slice(weight.indptr[units.start], weight.indptr[units.stop])
        rows, bias = self.graph.readers[entries] - units.start, self.graph.bias[units]
        read = self.values[:, weight.indices[entries]]
        factors = np.where(weight.data[entries] > 0, read, read[::-1])
        terms = weight.data[entries] * factors
        sizes = np.abs(terms) + (factors != 0) * (TINY / _EPS)
        share = 2 * _EPS * np.bincount(rows, minlength=len(bias))
        low, high, below, above = (np.bincount(rows, t, len(bias)) for t in (*terms, *sizes))
        self._magnitudes[units] = below + above + np.abs(bias)
        lower = low + bias - share * (below + np.abs(bias))
        upper = high + bias + share * (above + np.abs(bias))
        return np.fmax(lower, -np.inf), np.fmin(upper, np.inf)

    def substituted(self, k: int) -> tuple[Floats, Floats]:
        """Layer k's sums by substituting back. Column j of `factors` bounds ±sum from above."""
        graph, size = self.graph, self.graph.sizes[k]
        factors = np.zeros((graph.starts[k + 1], 2 * size))
        constant, magnitude = np.zeros(2 * size), np.zeros(2 * size)
        for j in range(k, -1, -1):
            units, layer = self.layers[j], graph.layers[j]
            if j == k:
                on_sums = np.hstack([-np.eye(size), np.eye(size)])
            else:
                on_values = factors[graph.starts[j + 1] : graph.starts[j + 2]]
                parts = np.minimum(on_values, 0), np.maximum(on_values, 0)
                slopes, offsets = self._slopes[:, units, None], self._offsets[:, units]
                on_sums = parts[0] * slopes[0] + parts[1] * slopes[1]
                constant += offsets[0] @ parts[0] + offsets[1] @ parts[1]
                magnitude += np.abs(offsets).sum(axis=0) @ np.abs(on_values)
            constant += layer.bias @ on_sums
            magnitude += self._magnitudes[units] @ np.abs(on_sums)
            read = np.concatenate([np.arange(*graph.starts[s : s + 2]) for s in layer.sources])
            factors[read] += layer.weight.T @ on_sums
        inputs = factors[: graph.inputs]
        reach = np.maximum(*(inputs * self.values[:, : graph.inputs, None])).sum(axis=0)
        upper = constant + reach + (graph.starts[k + 2] + 2 * k + 8) * _EPS * magnitude
        upper[~np.isfinite(upper)] = np.inf
        return -upper[:size], upper[size:]

    def record(self, k: int, low: Floats, high: Floats, with_lines: bool) -> None:
        units, activation = self.layers[k], self.graph.activations[k]
        self.sums[:, units] = low, high
        values = slice(self.graph.starts[k + 1], self.graph.starts[k + 2])
        if isinstance(activation, Expr):
            self.values[:, values], self._slopes[:, units], self._offsets[:, units] = _enclosed(
                activation, low, high
            )
            return
        self.values[:, values] = np.maximum(
            self.sums[:, units], 0 if activation == "relu" else -np.inf
        )
        if activation == "relu" and with_lines:
            self._slopes[:, units], self._offsets[1, units] = _relu_lines(low, high)


def _relu_lines(low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """The slopes of the nearer of ReLU's two pieces and of its chord, and the chord's offset."""
    switches = (low < 0) & (high > 0)
    chord = np.where(switches, high / (high - low), high > 0)
    offset = np.where(switches, np.maximum(-chord * low, (1 - chord) * high) * (1 + 4 * _EPS), 0)
    return np.array([high > -low, chord]), offset


def _enclosed(activation: Expr, low: Floats, high: Floats) -> tuple[Floats, Floats, Floats]:
    """An activation's range, and the slope and two offsets of parallel lines that enclose it."""
    from reluc_core.proof.enclose import enclose
    from reluc_core.proof.interval import Interval

    inner = low + np.linspace(0, 1, _CELLS + 1)[1:-1, None] * (high - low)
    inner = np.clip(np.where(np.isfinite(inner), inner, 0.0), low, high)
    edges = np.vstack([low, inner, high])
    cells = enclose(activation, {"x": Interval(edges[:-1].ravel(), edges[1:].ravel())})
    below, above = (
        np.broadcast_to(ends, edges[1:].size).reshape(_CELLS, -1)
        for ends in (np.fmax(cells.low, -np.inf), np.fmin(cells.high, np.inf))
    )
    slope = (above[-1] + below[-1] - above[0] - below[0]) / (2 * (high - low))
    slope = np.where(np.isfinite(slope), slope, 0.0)
    line = np.sort([slope * edges[:-1], slope * edges[1:]], axis=0)
    offsets = np.array([(below - line[1]).min(axis=0), (above - line[0]).max(axis=0)])
    rounding = 2 * _EPS * (np.abs(offsets) + np.abs(line).max(axis=(0, 1)))
    values = np.array([below.min(axis=0), above.max(axis=0)])
    return values, slope, offsets + [[-1], [1]] * rounding
