"""What running in floating point does to a network.

It is measured, because the textbook worst case is 50 to 270 times too large to use.
"""

import numpy as np

from reluc_core.arrays import Floats, Indices, epsilon
from reluc_core.ir.evaluate import evaluate
from reluc_core.ir.graph import Graph

SAFETY = {"float16": 1.5, "float32": 2.5, "float64": 2.5}
"""The worst of a few thousand probes in three summation orders lies near four standard
deviations, and the worst of all 2^32 inputs near six. float16 has few enough to try them all."""

# Adding term by term runs without BLAS, so large graphs get that only on some of the probes.
_MOST_TERMS = 3 * 10**7
_FEWEST_PROBES = 256
_BLAS_GAIN = 16  # times as many get the matrix product


def measure_rounding(graph: Graph, x: Floats, dtype: str) -> Floats:
    """What any runtime's arithmetic may add near the probes `[N, inputs]`, as `[N, outputs]`.

    One probe's figure is a random draw; only the largest of many is a bound.
    """
    # The last term stands for a final rounding that the probes happened to escape.
    return SAFETY[dtype] * rounding_seen(graph, x, dtype) + epsilon(dtype) * abs(evaluate(graph, x))


def rounding_seen(graph: Graph, x: Floats, dtype: str) -> Floats:
    """The worst rounding at each probe among three summation orders; infinite on overflow."""
    few = max(_FEWEST_PROBES, _MOST_TERMS // max(graph.weight.nnz, 1))
    # float64 is judged against long doubles, which have no BLAS either.
    judge, many = ("longdouble", few) if dtype == "float64" else ("float64", _BLAS_GAIN * few)
    rows = _spread(len(x), many)
    exact, seen = evaluate(graph, x[rows], judge), np.zeros((len(x), graph.outputs))
    with np.errstate(over="ignore", invalid="ignore"):
        seen[rows] = np.abs(evaluate(graph, x[rows], dtype) - exact)
        some = _spread(len(rows), few)
        rows, exact = rows[some], exact[some]
        for order in ("forwards", "backwards"):
            run = evaluate(graph, x[rows], dtype, order)
            seen[rows] = np.maximum(seen[rows], np.abs(run - exact))
    return np.where(np.isnan(seen), np.inf, seen)


def _spread(size: int, most: int) -> Indices:
    """At most that many indices, evenly from the first to the last."""
    return np.linspace(0, size - 1, min(most, size)).round().astype(np.intp)
