"""The one evaluator of graphs, in any floating-point format."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from reluc_core.arrays import AnyArray, Floats
from reluc_core.errors import RelucError
from reluc_core.ir.graph import Activation, Graph, Layer

# Inputs are taken in chunks, so that a layer's values stay near the size of a processor's cache.
_VALUES_A_CHUNK = 2**19
# BLAS does a dense product about this many times faster, per weight, than a sparse one runs.
_DENSE_ADVANTAGE = 16

Order = Literal["product", "forwards", "backwards"]
"""How a unit adds up: by a matrix product and then its bias, as most runtimes do; or, rounding
every step, from its bias to its last term, or from its last term to its bias."""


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


def evaluate(graph: Graph, x: AnyArray, dtype: str = "float64", order: Order = "product") -> Floats:
    """Map `[N, inputs]` to `[N, outputs]`, computing in `dtype`."""
    y = np.empty((len(x), graph.outputs))
    for rows, k, _, values in walk(graph, x, dtype, order):
        if k == len(graph.sizes) - 1:
            y[rows] = values.T
    return y


def walk(
    graph: Graph, x: AnyArray, dtype: str = "float64", order: Order = "product"
) -> Iterator[tuple[slice, int, AnyArray, AnyArray]]:
    """For each chunk of `x` and each layer: the rows, the layer's index, its sums and its values.

    Sums and values are `[units, rows]`.
    """
    adders = [_adder(layer, dtype, order) for layer in graph.layers]
    last_reader = {source: k for k, layer in enumerate(graph.layers) for source in layer.sources}
    step = max(16, _VALUES_A_CHUNK // max(graph.inputs, *graph.sizes))
    for start in range(0, len(x), step):
        rows = slice(start, start + step)
        with np.errstate(over="ignore"):
            blocks = {0: x[rows].T.astype(dtype)}
        for k, (layer, add_up) in enumerate(zip(graph.layers, adders, strict=True)):
            read = [blocks.pop(s) if last_reader[s] == k else blocks[s] for s in layer.sources]
            joined = read[0] if len(read) == 1 else np.concatenate(read)
            with np.errstate(over="ignore", invalid="ignore"):
                sums = add_up(joined)
                values = _activate(layer.activation, sums)
            if k + 1 in last_reader:
                blocks[k + 1] = values
            yield rows, k, sums, values


def _adder(layer: Layer, dtype: str, order: Order) -> Callable[[AnyArray], AnyArray]:
    """The function from the values that a layer reads to its sums."""
    bias = layer.bias.astype(dtype)[:, None]
    if order != "product":
        return partial(_term_by_term, layer, bias, order == "backwards")
    # Like every float16 runtime, accumulate a product in float32 and round its result.
    accumulator = np.promote_types(dtype, np.float32)
    weight = layer.weight.astype(accumulator)
    if weight.shape[0] * weight.shape[1] <= _DENSE_ADVANTAGE * weight.nnz + 64:
        weight = weight.toarray()

    def multiply(values: AnyArray) -> AnyArray:
        sums: AnyArray = (weight @ values.astype(accumulator, copy=False)).astype(dtype, copy=False)
        sums += bias
        return sums

    return multiply


def _term_by_term(layer: Layer, bias: AnyArray, backwards: bool, values: AnyArray) -> AnyArray:
    weight = layer.weight
    entries, counts = weight.data.astype(values.dtype)[:, None], np.diff(weight.indptr)
    sums = np.zeros((len(bias), values.shape[1]), values.dtype) + (0 if backwards else bias)
    if len(bias) < counts.max():
        # Few long sums: take a unit at a time, since `accumulate` adds strictly in order.
        for unit in np.flatnonzero(counts):
            own = slice(*weight.indptr[unit : unit + 2])
            terms = (entries[own] * values[weight.indices[own]])[:: -1 if backwards else 1]
            terms[0] += sums[unit]
            sums[unit] = np.add.accumulate(terms)[-1]
    else:
        for step in range(counts.max()):
            units = np.flatnonzero(counts > step)
            at = weight.indptr[units + 1] - 1 - step if backwards else weight.indptr[units] + step
            sums[units] += entries[at] * values[weight.indices[at]]
    return sums + bias if backwards else sums


def _activate(activation: Activation, sums: AnyArray) -> AnyArray:
    if isinstance(activation, str):
        return np.maximum(sums, 0) if activation == "relu" else sums
    from reluc_core.targets.values import evaluate_expr

    return evaluate_expr(activation, {"x": sums.astype(np.float64)}).astype(sums.dtype)
