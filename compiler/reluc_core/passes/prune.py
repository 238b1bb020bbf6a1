"""Units that make no difference."""

import numpy as np

from reluc_core.domain import Box
from reluc_core.ir.graph import Graph
from reluc_core.ir.ranges import neuron_states
from reluc_core.ir.stages import needed
from reluc_core.passes.edit import Draft, admit


def prune(graph: Graph, box: Box | None = None) -> Graph:
    """Drop neurons that are never active on the box, and units that no output depends on.

    relu(z) = 0 wherever z <= 0. A neuron that is active anywhere, however briefly, is left alone.
    """
    box = admit(graph, box)
    graph = _without_unused(graph)
    dead = neuron_states(graph, box).dead
    return _without_unused(Draft.of(graph).without(dead).graph()) if dead.any() else graph


def _without_unused(graph: Graph) -> Graph:
    outputs = np.arange(graph.starts[-1]) >= graph.starts[-2]
    unused = ~needed(graph, outputs)[graph.inputs :]
    return Draft.of(graph).without(unused).graph() if unused.any() else graph
