"""Sums of hinges that cancel far from their knots."""

import numpy as np

from reluc_core.arrays import read_dtype
from reluc_core.domain import WHOLE_LINE, Box, Domain
from reluc_core.errors import RelucError
from reluc_core.ir.graph import Graph
from reluc_core.ir.pieces import intended_shape
from reluc_core.ir.stages import stages
from reluc_core.ir.tails import Tails, tails
from reluc_core.passes.dying import choose_centre, dying_hinges
from reluc_core.passes.edit import admit


def stabilize(
    graph: Graph,
    box: Box | None = None,
    *,
    dtype: str = "float64",
    relative: bool = False,
    narrow: bool = False,
) -> Graph:
    """Rewrite a sum of hinges so that no unit adds up terms that grow with |x|; see `dying`.

    relu(x - t) = relu(t - x) + x - t. Exact on the whole line, up to rounding; the keywords are
    those of `choose_centre`. Left alone are graphs that are stable already, that have more knots
    than neurons, or that have several inputs or outputs or a smooth activation.
    """
    admit(graph, box)
    dtype = read_dtype(dtype)
    if not (far := _tails(graph, WHOLE_LINE)) or far.terms.max() <= 1:
        return graph
    try:
        shape = intended_shape(graph, WHOLE_LINE, 2 * graph.neurons)
    except RelucError:
        return graph
    if len(shape.knots) > graph.neurons:
        return graph
    return dying_hinges(shape, choose_centre(shape, dtype, relative, narrow), dtype).graph()


def cancels_far_out(graph: Graph, domain: Domain) -> bool:
    """Whether a tail is level only because growing terms cancel, which rounding would undo."""
    far = _tails(graph, domain)
    return far is not None and bool(((far.terms[-1] > 1) & (far.rates[-1] == 0)).any())


def _tails(graph: Graph, domain: Domain) -> Tails | None:
    if (graph.inputs, graph.outputs) != (1, 1) or not graph.is_relu:
        return None
    output = np.arange(graph.starts[-1]) == graph.starts[-2]
    with np.errstate(all="ignore"):
        return tails(stages(graph, output), domain, forgiving=True)
