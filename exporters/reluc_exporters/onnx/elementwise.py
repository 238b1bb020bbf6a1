"""The elementwise form: the layers on `[units, N]`, so that every kernel runs along the data."""

import numpy as np
from onnx import GraphProto, helper

from reluc_core.ir.graph import Graph
from reluc_exporters.onnx.layers import dense_layers
from reluc_exporters.onnx.nodes import Nodes, element_type

# Two layers' values for one chunk should stay in a second-level cache.
_CHUNK_BYTES = 2**19
# Longer chunks gain nothing; shorter ones spend their time in the runtime's loop.
_CHUNK_LIMITS = (64, 8192)
# Matrix kernels work on this many columns at a time, and are slow on what is left over.
_COLUMNS = 16


def elementwise(nodes: Nodes, graph: Graph, dtype: str, x: str, control_flow: bool) -> str:
    """The network applied to each element of x; with control flow, a chunk at a time."""
    if not control_flow:
        y = dense_layers(nodes, graph, dtype, nodes.reshape(x, 1, -1), transposed=True)
        return nodes.reshape_like(y, x)
    inner = Nodes(f"{nodes.prefix}chunk_", nodes.opset)
    first = f"{inner.prefix}x"
    last = dense_layers(inner, graph, dtype, first, transposed=True)
    ends = [
        [helper.make_tensor_value_info(n, element_type(dtype), [1, None])] for n in (first, last)
    ]
    body = helper.make_graph(inner.fragment.nodes, "layers", *ends, inner.fragment.initializers)
    length = np.clip(_CHUNK_BYTES // (max(graph.sizes) * np.dtype(dtype).itemsize), *_CHUNK_LIMITS)
    return _in_chunks(nodes, body, x, int(length) // _COLUMNS * _COLUMNS)


def _in_chunks(nodes: Nodes, body: GraphProto, x: str, longest: int) -> str:
    """Scan x in equal chunks. There is always one, and a short x is barely padded."""
    flat = nodes.reshape(x, -1)
    size = nodes.add("Shape", flat)
    zero, one = nodes.constant("zero", [0]), nodes.constant("one", [1])
    chunks = nodes.add("Add", nodes.add("Div", size, nodes.constant("longest", [longest])), one)
    length = nodes.add("Add", nodes.add("Div", size, chunks), one)
    padding = nodes.add("Sub", nodes.add("Mul", chunks, length), size)
    padded = nodes.add("Pad", flat, nodes.add("Concat", zero, padding, axis=0))
    rows = nodes.add("Reshape", padded, nodes.add("Concat", chunks, one, length, axis=0))
    results = nodes.reshape(nodes.add("Scan", rows, body=body, num_scan_inputs=1), -1)
    return nodes.reshape_like(nodes.add("Slice", results, zero, size), x)
