"""A graph's layers as ONNX nodes: as matrix products, or one number at a time."""

import numpy as np

from reluc_core.errors import RelucError
from reluc_core.ir.graph import Graph
from reluc_core.limits import MAX_ONNX_BYTES, MAX_PIECES, MAX_POINTWISE_WEIGHTS
from reluc_exporters.forms import arithmetic_type, dense_size, relu_units, smaller_way, terms
from reluc_exporters.onnx.nodes import Nodes

# More than the nodes, names and tensor headers of a layer take.
_BYTES_A_LAYER = 400
# More than the metadata of a fit with the most pieces allowed.
_BYTES_OF_RECORD = 80 * MAX_PIECES


def require_room(graph: Graph, dtype: str) -> None:
    """Refuse a graph whose dense layers would not fit in an ONNX file."""
    size = dense_size(graph) * np.dtype(dtype).itemsize + _BYTES_A_LAYER * len(graph.sizes)
    if size + _BYTES_OF_RECORD > MAX_ONNX_BYTES:
        raise RelucError(
            f"the dense layers would take {size / 2**30:,.1f} GB, but an ONNX file holds "
            f"2 GB; {smaller_way(graph)}"
        )


class DenseLayers:
    """The layers on `[N, inputs]`, or on `[inputs, N]` if transposed. Calls share the weights."""

    def __init__(self, nodes: Nodes, graph: Graph, dtype: str, *, transposed: bool) -> None:
        require_room(graph, dtype)
        self._nodes, self._graph, self._dtype, self._transposed = nodes, graph, dtype, transposed
        self._constants = []
        for layer in graph.layers:
            weight = layer.weight.astype(arithmetic_type(dtype)).toarray()
            weight, bias = (weight, layer.bias[:, None]) if transposed else (weight.T, layer.bias)
            pair = nodes.constant("weight", weight, dtype), nodes.constant("bias", bias, dtype)
            self._constants.append(pair)

    def __call__(self, x: str) -> str:
        add, blocks = self._nodes.add, [x]
        for layer, (weight, bias) in zip(self._graph.layers, self._constants, strict=True):
            read = [blocks[source] for source in layer.sources]
            h = read[0] if len(read) == 1 else add("Concat", *read, axis=int(not self._transposed))
            factors = (weight, h) if self._transposed else (h, weight)
            if self._dtype == "float32" or self._transposed:
                # OMLT needs the attributes written out.
                h = add("Gemm", *factors, bias, alpha=1.0, beta=1.0, transB=0)
            else:
                # tract has Gemm for float32 alone.
                h = add("Add", add("MatMul", *factors), bias)
            blocks.append(add("Relu", h) if layer.activation == "relu" else h)
        return blocks[-1]


def pointwise_layers(nodes: Nodes, graph: Graph, dtype: str, x: str) -> str:
    """Each unit as a tensor of x's shape, from `Mul`, `Add` and `Relu` alone."""
    weight = terms(graph)
    if weight.nnz > MAX_POINTWISE_WEIGHTS:
        raise RelucError(
            f"the pointwise form takes two nodes a weight, and {weight.nnz:,} weights are more "
            f"than its limit of {MAX_POINTWISE_WEIGHTS:,}; use the elementwise or table form"
        )
    values = [x]
    for unit, (bias, is_relu) in enumerate(zip(graph.bias, relu_units(graph), strict=True)):
        row = slice(*weight.indptr[unit : unit + 2])
        products = [
            (values[j], w) for j, w in zip(weight.indices[row], weight.data[row], strict=True)
        ]
        h = _pairwise_sum(nodes, products, dtype)
        # The output needs a node of its own, whatever its weights.
        if bias or (unit == len(graph.bias) - 1 and h in values):
            h = nodes.add("Add", h, nodes.constant("bias", bias, dtype))
        values.append(nodes.add("Relu", h) if is_relu else h)
    return values[-1]


def _pairwise_sum(nodes: Nodes, products: list[tuple[str, float]], dtype: str) -> str:
    """Summing by halves keeps both the rounding and the live tensors logarithmic in the terms."""
    if len(products) > 1:
        middle = len(products) // 2
        halves = (products[:middle], products[middle:])
        return nodes.add("Add", *(_pairwise_sum(nodes, half, dtype) for half in halves))
    tensor, weight = products[0]
    if weight == 1:
        return tensor
    return nodes.add("Mul", tensor, nodes.constant("weight", weight, dtype))
