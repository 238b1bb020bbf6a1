"""The rules that every graph keeps."""

import numpy as np

from reluc_core.errors import CompilerBug
from reluc_core.ir.graph import Graph
from reluc_core.targets.expr import Expr


def find_flaw(graph: Graph) -> str | None:
    """The first rule that the graph breaks, in words, or None."""
    units = sum(graph.sizes)
    if graph.inputs < 1 or not graph.sizes or min(graph.sizes) < 1:
        return f"{graph.inputs} inputs and layers of sizes {graph.sizes}, where none may be empty"
    if len(graph.activations) != len(graph.sizes):
        return f"{len(graph.activations)} activations for {len(graph.sizes)} layers"
    for kind in graph.activations:
        if not isinstance(kind, Expr) and kind not in ("relu", "linear"):
            return f"the unknown activation {kind!r}"
    if graph.activations[-1] != "linear":
        return "an output layer that is not linear"
    if graph.weight.shape != (units, graph.inputs + units) or graph.bias.shape != (units,):
        return (
            f"weights of shape {graph.weight.shape} and biases of shape {graph.bias.shape} "
            f"for {graph.inputs} inputs and {units} units"
        )
    if not (np.isfinite(graph.weight.data).all() and np.isfinite(graph.bias).all()):
        return "a weight or bias that is not finite"
    readers = graph.block_of[graph.inputs + graph.readers]
    early = readers[graph.block_of[graph.weight.indices] >= readers]
    return f"layer {early[0]} reading itself or a later layer" if len(early) else None


def check_well_formed(graph: Graph, after: str) -> Graph:
    """Return the graph, or blame the step named `after` for its flaw."""
    if flaw := find_flaw(graph):
        raise CompilerBug(f"{after} left {flaw}; this is a compiler bug")
    return graph
