"""Replacing skip edges by the fewest lanes: as many as the rank of what passes each layer."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from reluc_core.arrays import Floats, Mask
from reluc_core.domain import Box
from reluc_core.ir.graph import Graph, Layer
from reluc_core.ir.runs import run_of_each
from reluc_core.ir.tails import NOISE
from reluc_core.passes.edit import Draft
from reluc_core.passes.lift import lift, neurons_to_carry, term_ranges, value_ranges
from reluc_core.passes.parallel import parallel_rows

# Elimination is dense. Past this many multiplications for one layer, it is not tried.
_MOST_ELIMINATION = 3 * 10**8


class _Crossing(NamedTuple):
    """What later layers need from one layer, as `readers @ [neurons of the next, 1, lanes]`."""

    readers: csr_array
    lanes: csr_array  # over the values of the one layer


def carry(graph: Graph, box: Box, ranges: Floats) -> Graph:
    """The plain chain with the layers of this graph of ReLU layers, whose values have `ranges`."""
    laned, level = _with_lanes(graph, ranges)
    lanes = laned.has("linear")[graph.inputs :] & (np.array(level) < level[-1])
    draft = Draft(Draft.of(laned).rows, np.array(level), graph.activations)
    return lift(draft, lanes, value_ranges(laned, box)[:, graph.inputs :][:, lanes])


def _with_lanes(graph: Graph, ranges: Floats) -> tuple[Graph, list[int]]:
    """The graph with a linear layer of lanes beside each layer, and the layer of each unit."""
    columns, bias, blocks = graph.weight.tocsc(), graph.bias, graph.starts
    layers: list[Layer] = []
    level: list[int] = []
    sources: tuple[int, ...] = (0,)
    at_hand, pending = ranges[:, : graph.inputs], csr_array((len(bias), graph.inputs))
    for k, size in enumerate(graph.sizes):
        needs = csr_array(columns[:, blocks[k] : blocks[k + 1]])[-len(bias) :]
        needs.resize(pending.shape)
        needs += pending
        layer = Layer(needs[:size], bias[:size], graph.activations[k], sources)
        own = ranges[:, blocks[k + 1] : blocks[k + 2]]
        readers, lanes = _cheapest(needs[size:], at_hand, layer, own[0] > 0)
        bias = bias[size:] + readers[:, [size]].toarray().ravel()
        pending = readers[:, np.arange(readers.shape[1]) != size]
        at_hand = np.hstack([own, _ranges(lanes, at_hand)])
        added = [layer, Layer(lanes, np.zeros(lanes.shape[0]), "linear", sources)]
        before = len(layers)
        layers += [layer for layer in added if len(layer.bias)]
        sources = tuple(range(before + 1, len(layers) + 1))
        level += [k] * at_hand.shape[1]
    return Graph.from_layers(graph.inputs, layers), level


def _cheapest(needs: csr_array, ranges: Floats, layer: Layer, always_on: Mask) -> _Crossing:
    """Carry the values that are read, or each reader's partial sum, or a basis of those sums."""
    rows, read = np.flatnonzero(np.diff(needs.indptr)), np.unique(needs.indices)
    wanted, size = needs[rows], len(layer.bias)
    picked = sparse.eye_array(needs.shape[1], format="csr")[read]
    options = [(wanted[:, read], picked), (sparse.eye_array(len(rows), format="csr"), wanted)]
    nothing = csr_array((len(rows), size + 1))
    crossings = [_Crossing(sparse.hstack([nothing, readers]), lanes) for readers, lanes in options]
    if len(rows):
        known = _identities(layer, always_on) if np.isfinite(ranges).all() else None
        crossings += _by_elimination(wanted, ranges, known, size + 1)
    readers, lanes = min(crossings, key=lambda c: neurons_to_carry(_ranges(c.lanes, ranges)).sum())
    spread = sparse.eye_array(needs.shape[0], format="csc")[:, rows]
    return _Crossing(csr_array(spread @ readers), lanes)


def _identities(layer: Layer, always_on: Mask) -> csr_array:
    """Rows that are zero on `[values read, the layer's neurons, 1]`, and so give lanes for free.

    z = relu(z) for a neuron that is always on, and z = relu(z) + relu(k*z) / k for k < 0.
    """
    bias = csr_array(layer.bias[:, None])
    first, factor = parallel_rows(sparse.hstack([layer.weight, bias], format="csr"))
    neurons = sparse.eye_array(len(layer.bias), format="csr")
    mirrored = np.flatnonzero(factor < 0)
    sums = sparse.hstack([layer.weight, -neurons, bias], format="csr")
    mirrors = neurons[mirrored].multiply(1 / factor[mirrored, None])
    before, after = (csr_array((len(mirrored), n)) for n in (layer.weight.shape[1], 1))
    pairs = sums[first[mirrored]] - sparse.hstack([before, mirrors, after])
    return sparse.vstack([sums[always_on], pairs], format="csr")


def _by_elimination(
    wanted: csr_array, ranges: Floats, known: csr_array | None, given: int
) -> list[_Crossing]:
    """A basis of the wanted rows, less what the `known` identities supply, if one can be had."""
    values, free = wanted.shape[1], 0 if known is None else known.shape[0]
    rows = sparse.hstack([wanted, csr_array((wanted.shape[0], given))], format="csr")
    rows = sparse.vstack([known, rows], format="csr") if free else rows
    columns = np.unique(rows.indices)
    read = columns[columns < values]
    if rows.shape[0] * len(columns) * min(rows.shape[0], len(read)) > _MOST_ELIMINATION:
        return []
    bounded = np.isfinite(ranges[:, read]).all(axis=0)
    scale = np.where(bounded, np.abs(ranges[:, read]).max(axis=0), 1.0)
    matrix = rows[:, columns].toarray()
    try:
        with np.errstate(all="raise"):
            readers, lanes, rest = _eliminate(matrix, free, scale)
            cancelled = np.abs(readers) @ np.abs(lanes) > 2 * np.abs(matrix[free:, : len(read)])
    except FloatingPointError:
        return []
    # Terms that grow without bound must not be made to cancel: rounding would tilt a tail.
    if np.any(cancelled & ~bounded):
        return []
    spread = sparse.eye_array(values + given, format="csr")
    supplied = csr_array(rest) @ spread[columns[len(read) :], values:]
    readers = sparse.hstack([supplied, csr_array(readers)])
    return [_Crossing(readers, csr_array(lanes) @ spread[read, :values])]


def _eliminate(matrix: Floats, free: int, scale: Floats) -> tuple[Floats, Floats, Floats]:
    """Clear the leading columns, whose values are about `scale`, by Gaussian elimination.

    The first `free` rows are zero in value and are used first. Returns, for the other rows, the
    multiple of each further pivot row, those pivot rows, and what is left in the later columns.
    """
    rest, magnitude, lead = matrix.copy(), np.abs(matrix), len(scale)
    readers, lanes = np.zeros((len(rest), 0)), np.zeros((0, lead))
    while (counts := np.count_nonzero(rest[:, :lead], axis=1)).any():
        paid = not counts[:free].any()
        # The shortest row leaves the others most as they are; its largest term keeps them small.
        row = np.argmin(np.where(counts > 0, counts, lead + 1)[: None if paid else free])
        pivot = rest[row].copy()
        sizes = np.abs(pivot[:lead]) * scale
        column = np.argmax(np.where(pivot[:lead] != 0, sizes, -1))
        multiples = rest[:, column] / pivot[column]
        if paid:
            pivot[lead:] = 0
            readers, lanes = np.column_stack([readers, multiples]), np.vstack([lanes, pivot[:lead]])
        change = np.outer(multiples, pivot)
        rest -= change
        magnitude += np.abs(change)
        rest[np.abs(rest) <= NOISE * magnitude] = 0
    return readers[free:], lanes, rest[free:, lead:]


def _ranges(lanes: csr_array, ranges: Floats) -> Floats:
    terms = term_ranges(lanes.data, ranges[:, lanes.indices])
    return np.array([np.bincount(run_of_each(lanes.indptr), t, lanes.shape[0]) for t in terms])
