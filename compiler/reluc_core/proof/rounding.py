"""What floating point does to a network: storing its weights, and running it.

Running is measured, because the textbook worst case is 50 to 270 times too large to use.
"""

import numpy as np

from reluc_core.arrays import AnyArray, Floats, epsilon, rounded
from reluc_core.domain import Box
from reluc_core.ir.evaluate import evaluate
from reluc_core.ir.graph import Graph, Layer
from reluc_core.ir.ranges import sum_ranges

SAFETY = 2.0
"""The worst of a few thousand probes in three summation orders lies near four standard
deviations, and the worst of all 2^32 inputs near six."""

# A form that looks its piece up rounds a value, a difference, a product and a sum.
_FORM_ULPS = 2.0
# Adding term by term runs without BLAS, so large graphs get that only on some of the probes.
_MOST_TERMS = 3 * 10**7
_FEWEST_PROBES = 256


def measure_rounding(graph: Graph, x: Floats, dtype: str) -> Floats:
    """What any runtime's arithmetic may add near the probes `[N, inputs]`, as `[N, outputs]`.

    One probe's figure is a random draw; only the largest of many is a bound.
    """
    return with_safety(rounding_seen(graph, x, dtype), evaluate(graph, x), dtype)


def with_safety(seen: Floats, values: Floats, dtype: str) -> Floats:
    """Widen rounding seen at some values to cover other inputs, runtimes and forms."""
    with np.errstate(over="ignore"):
        return SAFETY * seen + _FORM_ULPS * epsilon(dtype) * np.abs(values)


def rounding_seen(graph: Graph, x: Floats, dtype: str) -> Floats:
    """The worst rounding at each probe among three summation orders; infinite on overflow."""
    count = max(_FEWEST_PROBES, _MOST_TERMS // max(graph.weight.nnz, 1))
    some = np.unique(np.linspace(0, len(x) - 1, min(count, len(x))).astype(np.intp))
    exact = evaluate(graph, x)
    if dtype == "float64":
        exact[some] = evaluate(graph, x[some], "longdouble")
    with np.errstate(over="ignore", invalid="ignore"):
        seen = np.abs(evaluate(graph, x, dtype) - exact)
        for backwards in (False, True):
            run = _term_by_term(graph, x[some], dtype, backwards)
            seen[some] = np.maximum(seen[some], np.abs(run - exact[some]))
    return np.where(np.isnan(seen), np.inf, seen)


def _term_by_term(graph: Graph, x: Floats, dtype: str, backwards: bool) -> AnyArray:
    """Run a ReLU graph as the plainest runtime would: round every product and every partial sum."""
    blocks = {0: x.T.astype(dtype)}
    last_reader = {source: k for k, layer in enumerate(graph.layers) for source in layer.sources}
    for k, layer in enumerate(graph.layers):
        read = [blocks.pop(s) if last_reader[s] == k else blocks[s] for s in layer.sources]
        sums = _running_sums(layer, np.concatenate(read), backwards)
        blocks[k + 1] = np.maximum(sums, 0, out=sums) if layer.activation == "relu" else sums
    return sums.T


def _running_sums(layer: Layer, values: AnyArray, backwards: bool) -> AnyArray:
    """Each unit's sum: its bias and then its terms, or its terms in reverse and then its bias."""
    weight, bias = layer.weight, layer.bias.astype(values.dtype)[:, None]
    entries = weight.data.astype(values.dtype)
    counts = np.diff(weight.indptr)
    sums = np.zeros((len(bias), values.shape[1]), values.dtype)
    if not backwards:
        sums += bias
    for step in range(counts.max()):
        units = np.flatnonzero(counts > step)
        terms = weight.indptr[units + 1] - 1 - step if backwards else weight.indptr[units] + step
        products = values[weight.indices[terms]]
        products *= entries[terms, None]
        sums[units if len(units) < len(bias) else slice(None)] += products
    return sums + bias if backwards else sums


def storage_bound(graph: Graph, box: Box, dtype: str) -> Floats:
    """For each output of a ReLU graph, a proved bound on how far rounding its weights moves it."""
    low, high = sum_ranges(graph, box)
    is_relu = np.repeat([kind == "relu" for kind in graph.activations], graph.sizes)
    size = np.where(is_relu, np.maximum(high, 0), np.maximum(-low, high))
    size = np.concatenate([np.abs(np.array(box)).max(axis=1), size])
    stored = graph.stored_as(dtype)
    own = abs(stored.weight - graph.weight) @ size + np.abs(rounded(graph.bias, dtype) - graph.bias)
    moved = np.concatenate([np.zeros(graph.inputs), own])
    gains = abs(stored.weight)
    for first, last in zip(graph.starts[1:-1], graph.starts[2:], strict=True):
        moved[first:last] += gains[first - graph.inputs : last - graph.inputs] @ moved
    # The sums above are of positive terms, each rounded once.
    return moved[-graph.outputs :] * (1 + epsilon("float64") * (graph.weight.nnz + len(own)))
