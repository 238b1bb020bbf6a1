"""The one evaluator of graphs, in any floating-point format."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from reluc_core.arrays import AnyArray, Floats
from reluc_core.errors import RelucError
from reluc_core.ir.graph import Activation, Graph

# Inputs are taken in chunks, so that a layer's values stay near the size of a processor's cache.
_VALUES_A_CHUNK = 2**19
# BLAS does a dense product about this many times faster, per weight, than a sparse one runs.
_DENSE_ADVANTAGE = 16


def apply(graph: Graph, x: ArrayLike) -> Floats:
    """`evaluate` on the shapes that users pass."""
    points = np.asarray(x, dtype=np.float64)
    if graph.inputs == graph.outputs == 1:
        return evaluate(graph, points.reshape(-1, 1)).reshape(points.shape)[()]
    if graph.inputs == 1 and points.shape[-1:] != (1,):
        points = points[..., None]
    if points.shape[-1:] != (graph.inputs,):
        raise RelucError(
            f"the input has shape {points.shape}, but the network takes {graph.inputs} values a "
            f"row; pass an array of shape [N, {graph.inputs}]"
        )
    rows = evaluate(graph, points.reshape(-1, graph.inputs))
    return rows.reshape(*points.shape[:-1], graph.outputs)


def evaluate(graph: Graph, x: AnyArray, dtype: str = "float64") -> Floats:
    """Map `[N, inputs]` to `[N, outputs]`, rounding to `dtype` after each product and each sum."""
    y = np.empty((len(x), graph.outputs))
    for rows, k, _, values in walk(graph, x, dtype):
        if k == len(graph.sizes) - 1:
            y[rows] = values.T
    return y


def walk(
    graph: Graph, x: AnyArray, dtype: str = "float64"
) -> Iterator[tuple[slice, int, AnyArray, AnyArray]]:
    """For each chunk of `x` and each layer: the rows, the layer's index, its sums and its values.

    Sums and values are `[units, rows]`.
    """
    # Like every float16 runtime, accumulate a product in float32 and round its result.
    accumulator = np.promote_types(dtype, np.float32)
    weights = [_multiplier(layer.weight.astype(accumulator)) for layer in graph.layers]
    last_reader = {source: k for k, layer in enumerate(graph.layers) for source in layer.sources}
    step = max(16, _VALUES_A_CHUNK // max(graph.inputs, *graph.sizes))
    for start in range(0, len(x), step):
        rows = slice(start, start + step)
        with np.errstate(over="ignore"):
            blocks = {0: x[rows].T.astype(dtype)}
        for k, (layer, weight) in enumerate(zip(graph.layers, weights, strict=True)):
            read = [blocks.pop(s) if last_reader[s] == k else blocks[s] for s in layer.sources]
            joined = read[0] if len(read) == 1 else np.concatenate(read)
            with np.errstate(over="ignore", invalid="ignore"):
                sums = (weight @ joined.astype(accumulator, copy=False)).astype(dtype, copy=False)
                sums += layer.bias.astype(dtype)[:, None]
                values = _activate(layer.activation, sums)
            if k + 1 in last_reader:
                blocks[k + 1] = values
            yield rows, k, sums, values


def _multiplier(weight: Any) -> Any:
    rows, columns = weight.shape
    return weight.toarray() if rows * columns <= _DENSE_ADVANTAGE * weight.nnz + 64 else weight


def _activate(activation: Activation, sums: AnyArray) -> AnyArray:
    if isinstance(activation, str):
        return np.maximum(sums, 0) if activation == "relu" else sums
    from reluc_core.targets.values import evaluate_expr

    return evaluate_expr(activation, {"x": sums.astype(np.float64)}).astype(sums.dtype)
