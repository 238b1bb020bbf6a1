"""Shortening a deep chain without any rounding, by bypassing the neurons that only carry."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from reluc_core.arrays import Indices
from reluc_core.domain import Box
from reluc_core.ir.graph import Graph
from reluc_core.ir.relax import relaxed_ranges


def bypass_lanes(graph: Graph, box: Box) -> Graph:
    """A graph with exactly the same outputs on the box, in which the lanes are left unread.

    A running sum gains a few knots at every layer, so following it costs the square of the depth.
    Its terms can go straight to its last reader, if intervals show that it is never clipped.
    """
    unknown = np.full(len(graph.bias), np.inf)
    low, _ = relaxed_ranges(graph, box, (-unknown, unknown))
    carries = np.pad((low >= 0) & (graph.bias == 0), (graph.inputs, 0))
    carries[-graph.outputs :] = False
    weights, values = graph.weight.data, np.arange(len(carries))
    reader, source = graph.readers + graph.inputs, graph.weight.indices

    # Whoever reads a copy can read the original.
    copies = carries[reader] & (weights == 1) & (np.bincount(reader)[reader] == 1)
    original = values.copy()
    original[reader[copies]] = source[copies]
    weights, reader, source = weights[~copies], reader[~copies], _roots(original)[source[~copies]]

    # A sum that is read once, with weight 1, can hand its terms on.
    handed = carries[source] & (weights == 1) & (np.bincount(source, minlength=1)[source] == 1)
    heir = values.copy()
    heir[source[handed]] = reader[handed]
    places = (_roots(heir)[reader[~handed]] - graph.inputs, source[~handed])
    weight = csr_array((weights[~handed], places), shape=graph.weight.shape)
    # Two terms that met in one place were added, which may have rounded.
    return replace(graph, weight=weight) if weight.nnz == len(places[0]) else graph


def _roots(parent: Indices) -> Indices:
    while not np.array_equal(grandparent := parent[parent], parent):
        parent = grandparent
    return parent
