"""A graph's units in the fewest batches that can each be computed at once."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from reluc_core.arrays import AnyArray, Floats, Indices, Mask
from reluc_core.ir.graph import Graph
from reluc_core.ir.runs import run_of_each, spans, starts_of


@dataclass(frozen=True, eq=False)
class Stage:
    """Units that do not read each other, with their weights row by row. No row is empty."""

    units: Indices  # numbered as values
    relu: bool
    starts: Indices
    sources: Indices  # the values read, each once
    columns: Indices  # for each weight, its place in `sources`
    weights: Floats
    bias: Floats

    @cached_property
    def rows(self) -> Indices:
        """The row of each weight."""
        return run_of_each(self.starts)

    @cached_property
    def copies(self) -> Mask:
        """The rows that only repeat a value or its negative, which takes no rounding."""
        single = self.starts[1:] - self.starts[:-1] == 1
        copies: Mask = single & (np.abs(self.weights[self.starts[:-1]]) == 1) & (self.bias == 0)
        return copies

    def total(self, terms: AnyArray) -> AnyArray:
        """Add up, for each row, one term for each weight."""
        return np.add.reduceat(terms, self.starts[:-1])


def depths(graph: Graph) -> Indices:
    """For each value, the most units on any path that ends with it."""
    depth = np.zeros(graph.starts[-1], dtype=np.intp)
    depth[graph.inputs :] = 1
    starts, columns, _ = _entries(graph)
    for first, last in pairwise((graph.starts[1:] - graph.inputs).tolist()):
        read = depth[columns[starts[first] : starts[last]]]
        deepest = np.maximum.reduceat(read, starts[first:last] - starts[first])
        depth[graph.inputs + first : graph.inputs + last] += deepest
    return depth


def needed(graph: Graph, wanted: Mask) -> Mask:
    """The wanted values, and all that they depend on."""
    reached = wanted.copy()
    starts, columns = graph.weight.indptr, graph.weight.indices
    counts = np.diff(starts)
    for last, first in pairwise((graph.starts[:0:-1] - graph.inputs).tolist()):
        live = reached[graph.inputs + first : graph.inputs + last].repeat(counts[first:last])
        reached[columns[starts[first] : starts[last]][live]] = True
    return reached


def stages(graph: Graph, wanted: Mask) -> list[Stage]:
    """The stages that compute the wanted values of a ReLU graph."""
    units = np.flatnonzero(needed(graph, wanted)[graph.inputs :])
    relu = graph.has("relu")[graph.inputs :]
    turn = (2 * depths(graph)[graph.inputs :] + relu)[units]
    order = np.argsort(turn, kind="stable")
    starts, columns, weights = _entries(graph)
    result = []
    for rows in np.split(units[order], np.flatnonzero(np.diff(turn[order])) + 1):
        counts = starts[rows + 1] - starts[rows]
        entries = spans(starts[rows], counts)
        sources = np.unique(columns[entries])
        places = np.searchsorted(sources, columns[entries])
        parts = (starts_of(counts), sources, places, weights[entries], graph.bias[rows])
        result.append(Stage(rows + graph.inputs, bool(relu[rows[0]]), *parts))
    return result


def _entries(graph: Graph) -> tuple[Indices, Indices, Floats]:
    """The weights by rows, where a constant unit reads the first input with weight zero."""
    weight = graph.weight
    counts = np.diff(weight.indptr)
    empty = weight.indptr[:-1][counts == 0]
    columns = np.insert(weight.indices.astype(np.intp), empty, 0)
    return starts_of(np.maximum(counts, 1)), columns, np.insert(weight.data, empty, 0.0)
