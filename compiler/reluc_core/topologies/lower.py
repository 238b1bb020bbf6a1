"""The one way from a polyline to a network."""

import numpy as np

from reluc_core.errors import RelucError
from reluc_core.ir.check import check_well_formed
from reluc_core.ir.graph import Graph
from reluc_core.polyline import Polyline
from reluc_core.topologies.compact import plan_compact
from reluc_core.topologies.request import Lowered, Request
from reluc_core.topologies.shallow import shallow, shallow_neurons

__all__ = ["TOPOLOGIES", "Lowered", "Request", "lower", "neuron_count"]

TOPOLOGIES = ("fixed-depth", "fixed-width", "shallow", "compact", "sawtooth")


def lower(shape: Polyline, topology: str, request: Request) -> Lowered:
    shape = _bent(shape)
    if not shape.bends.any():
        graph = Graph.chain([([[shape.left_slope]], [shape(0.0)])])
    elif topology == "shallow":
        graph = shallow(shape, request)
    else:
        graph = plan_compact(shape, request).build()
    check_well_formed(graph, after=topology)
    return Lowered(graph, topology != "shallow", (("lower", graph.neurons),))


def neuron_count(shape: Polyline, topology: str, request: Request) -> int:
    shape = _bent(shape)
    if topology == "sawtooth":
        raise RelucError("sawtooth is not built yet")
    if not shape.bends.any():
        return 0
    return shallow_neurons(shape) if topology == "shallow" else plan_compact(shape, request).neurons


def _bent(shape: Polyline) -> Polyline:
    """The same polyline without the knots at which it runs straight on; one has to stay."""
    kept = np.flatnonzero(shape.bends) if shape.bends.any() else np.zeros(1, dtype=np.intp)
    if len(kept) == len(shape.knots):
        return shape
    return Polyline(shape.knots[kept], shape.values[kept], shape.left_slope, shape.right_slope)
