"""What the writers ask of a graph, and the views of it that they share."""

import numpy as np
from scipy.sparse import csr_array

from reluc_core.arrays import Mask
from reluc_core.compiled import Compiled
from reluc_core.domain import WHOLE_LINE
from reluc_core.errors import RelucError
from reluc_core.ir.graph import Graph
from reluc_core.polyline import Polyline


def require_relu(graph: Graph) -> None:
    if not graph.is_relu:
        raise RelucError(
            "the network has activations other than ReLU, and only ReLU networks are exported; "
            "turn it into one first, with compress (one input) or rewrite and a tolerance"
        )


def is_scalar(graph: Graph) -> bool:
    """Whether the graph is a function of one number, which can be applied to any shape."""
    return graph.inputs == graph.outputs == 1


def require_scalar(graph: Graph, form: str) -> None:
    if not is_scalar(graph):
        raise RelucError(
            f"the {form} form needs one input and one output, but the network has {graph.inputs} "
            f"and {graph.outputs}; use the chain form"
        )


def smaller_way(graph: Graph) -> str:
    """The way out when a network is too large for a form."""
    scalar = "the compact topology, the table form or " if is_scalar(graph) else ""
    return f"use {scalar}a .json file, which keeps layers sparse"


def dense_size(graph: Graph) -> int:
    """The number of weights and biases with every layer's zeros written out."""
    return sum(layer.weight.shape[0] * (layer.weight.shape[1] + 1) for layer in graph.layers)


def arithmetic_type(dtype: str) -> str:
    """The format that code computes in: C99 has no float16, and NumPy only emulates it."""
    return np.promote_types(dtype, np.float32).name


def pieces_of(net: Compiled) -> Polyline:
    """A scalar network's pieces: its fit's if they agree, since rounded weights split a knot."""
    if net.fit and (net.claim is None or net.claim.norm == "max"):
        return net.fit.polyline(net.outside)
    from reluc_core.ir.pieces import extract

    return extract(net.graph, WHOLE_LINE).shape


def relu_units(graph: Graph) -> Mask:
    return graph.has("relu")[graph.inputs :]


def terms(graph: Graph) -> csr_array:
    """The weights, with a stored zero in each empty row, so that NaN reaches every unit."""
    weight = graph.weight
    counts = np.diff(weight.indptr)
    empty = np.flatnonzero(counts == 0)
    places = weight.indptr[empty]
    parts = (
        np.insert(weight.data, places, 0.0),
        np.insert(weight.indices, places, graph.starts[graph.block_of[graph.inputs + empty]] - 1),
        np.concatenate([[0], np.cumsum(np.maximum(counts, 1))]),
    )
    return csr_array(parts, shape=weight.shape)
