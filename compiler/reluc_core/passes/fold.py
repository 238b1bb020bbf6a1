"""Units that are only affine functions of others."""

import numpy as np

from reluc_core.arrays import Mask
from reluc_core.domain import Box
from reluc_core.ir.graph import Graph
from reluc_core.ir.ranges import neuron_states
from reluc_core.passes.edit import Draft, admit


def fuse(graph: Graph, box: Box | None = None) -> Graph:
    """Multiply hidden linear layers into the layers that read them.

    B @ (A @ v + a) + b = (B @ A) @ v + (B @ a + b), for every input, up to rounding.
    """
    admit(graph, box)
    linear = graph.has("linear")[graph.inputs :]
    linear[-graph.outputs :] = False
    return _substituted(graph, linear)


def fold(graph: Graph, box: Box | None = None) -> Graph:
    """Replace each neuron that is active all over the box by its sum, which makes skip edges.

    relu(z) = z wherever z >= 0. A neuron that is off anywhere, however briefly, is left alone.
    """
    box = admit(graph, box)
    # Signs alone find most carrying neurons, which leaves far fewer to work out ranges for.
    graph = _substituted(graph, _plainly_on(graph))
    return _substituted(graph, neuron_states(graph, box).always_on)


def _plainly_on(graph: Graph) -> Mask:
    """The neurons that add up only positive multiples of other neurons, and a positive bias."""
    relu, weight = graph.has("relu"), graph.weight
    on: Mask = relu[graph.inputs :] & (graph.bias >= 0)
    on[graph.readers[(weight.data < 0) | ~relu[weight.indices]]] = False
    return on


def _substituted(graph: Graph, linear: Mask) -> Graph:
    return Draft.of(graph).substituted(linear).graph() if np.any(linear) else graph
