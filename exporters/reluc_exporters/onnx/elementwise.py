"""The elementwise form: the layers on `[units, N]`, so that every kernel runs along the data."""

from itertools import pairwise

import numpy as np
from onnx import GraphProto, helper

from reluc_core.ir.graph import Graph
from reluc_exporters.onnx.layers import DenseLayers
from reluc_exporters.onnx.nodes import Nodes, element_type

# Two layers' values for one chunk should stay in a second-level cache.
_CHUNK_BYTES = 2**19
# Longer chunks gain nothing; shorter ones spend their time in the runtime's loop.
_CHUNK_LIMITS = (64, 8192)


def in_parts(nodes: Nodes, graph: Graph, dtype: str, x: str, parts: int) -> str:
    """The network on each element of x, with no control flow: its nodes repeat for each part."""
    layers, row = DenseLayers(nodes, graph, dtype, transposed=True), nodes.reshape(x, 1, -1)
    if parts == 1:
        return nodes.reshape_like(layers(row), x)
    share = nodes.add("Div", nodes.add("Size", x), nodes.constant("parts", [parts]))
    length, axis = nodes.add("Add", share, nodes.constant("one", [1])), nodes.constant("axis", [1])
    cuts = [nodes.add("Mul", length, nodes.constant("part", [k])) for k in range(parts + 1)]
    results = [layers(nodes.add("Slice", row, *ends, axis)) for ends in pairwise(cuts)]
    return nodes.reshape_like(nodes.add("Concat", *results, axis=1), x)


def in_chunks(nodes: Nodes, graph: Graph, dtype: str, x: str) -> str:
    """The network on each element of x, in a `Scan` whose working memory is bounded."""
    inner = Nodes(f"{nodes.prefix}chunk_", nodes.opset)
    first = f"{inner.prefix}x"
    last = DenseLayers(inner, graph, dtype, transposed=True)(first)
    takes, gives = (
        [helper.make_tensor_value_info(name, element_type(dtype), [1, None])]
        for name in (first, last)
    )
    body = helper.make_graph(
        inner.fragment.nodes, "layers", takes, gives, inner.fragment.initializers
    )
    length = np.clip(_CHUNK_BYTES // (max(graph.sizes) * np.dtype(dtype).itemsize), *_CHUNK_LIMITS)
    return _scan(nodes, body, x, int(length))


def _scan(nodes: Nodes, body: GraphProto, x: str, longest: int) -> str:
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
