"""What it costs that a constant such as 1/3 was rounded when a model was read."""

import numpy as np

from reluc_core.arrays import epsilon
from reluc_core.compose.propagate import output_bounds
from reluc_core.domain import Box
from reluc_core.ir.graph import Graph
from reluc_core.ir.ranges import sum_ranges
from reluc_core.proof.enclose import enclose
from reluc_core.proof.interval import Interval
from reluc_core.targets.expr import Expr

# Batch normalisation rounds most, in a sum, a root and a quotient; doubled for this bound's own.
_ULPS = 4


def rounding_bound(graph: Graph, box: Box) -> float:
    """How far any output moves if each weight of each linear layer does by a few float64 ulps."""
    low, high = sum_ranges(graph, box)
    sizes = [np.abs(np.array(box)).max(axis=1)]
    errors = []
    for layer, first in zip(graph.layers, graph.starts[1:] - graph.inputs, strict=False):
        units = slice(first, first + len(layer.bias))
        values = Interval(low[units], high[units])
        if isinstance(layer.activation, Expr):
            values = enclose(layer.activation, {"x": values})
        sizes.append(values.high.clip(0) if layer.activation == "relu" else values.magnitude)
        terms = abs(layer.weight) @ np.concatenate([sizes[k] for k in layer.sources])
        rounded = layer.activation == "linear"
        errors.append(_ULPS * epsilon("float64") * (terms + np.abs(layer.bias)) if rounded else 0.0)
    if not all(np.isfinite(error).all() for error in errors):
        return np.inf
    return float(output_bounds(graph, box if np.isfinite(box).all() else None, errors).max())
