"""A quick estimate of how few neurons the exact passes could leave of a one-input network."""

import numpy as np

from reluc_core.ir.evaluate import walk
from reluc_core.ir.graph import Graph
from reluc_core.polyline import Polyline

_MOST_KNOTS = 512
# So close beside a knot, as a share of the piece, that only the neurons that make it switch there.
_BESIDE = 1e-6


def neurons_needed(graph: Graph, shape: Polyline) -> int:
    """How many different neurons are the first to switch at some knot of the graph's pieces."""
    inner = np.arange(1, len(shape.knots) - 1)[:: 1 + len(shape.knots) // _MOST_KNOTS]
    steps = shape.knots[np.column_stack([inner - 1, inner + 1])] - shape.knots[inner, None]
    x = (shape.knots[inner, None] + _BESIDE * steps).reshape(-1, 1)
    on = np.zeros((len(graph.bias), len(x)), dtype=bool)
    for rows, k, sums, _ in walk(graph, x):
        if graph.activations[k] == "relu":
            on[slice(*(graph.starts[k + 1 : k + 3] - graph.inputs)), rows] = sums > 0
    return len(np.unique(np.argmax(on[:, ::2] != on[:, 1::2], axis=0)))
