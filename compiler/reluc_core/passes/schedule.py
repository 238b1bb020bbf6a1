"""Laying a graph out as a plain chain."""

from dataclasses import replace
from itertools import pairwise
from numbers import Integral

import numpy as np

from reluc_core.arrays import Indices
from reluc_core.domain import Box
from reluc_core.errors import RelucError
from reluc_core.ir.graph import Graph, relu_chain
from reluc_core.ir.stages import depths
from reluc_core.passes.carry import carry
from reluc_core.passes.edit import Draft, admit
from reluc_core.passes.fold import fuse
from reluc_core.passes.lift import value_ranges
from reluc_core.passes.pack import pack


def schedule(graph: Graph, box: Box | None = None, width: int | None = None) -> Graph:
    """Make a plain chain, no wider than `width`, in which neurons carry what skip edges did.

    A value of unknown sign is carried as relu(z - low) + low where the box bounds it, and else as
    relu(z) - relu(-z); both are exact. A graph with a smooth activation is left alone.
    """
    if width is not None and (not isinstance(width, Integral) or width < 1):
        raise RelucError(f"width is {width!r}, but it must be a whole number of at least 1")
    box = admit(graph, box)
    if not graph.is_relu:
        return graph
    graph = fuse(graph)
    if graph.is_chain and graph.width <= (width or graph.width):
        return graph
    ranges = value_ranges(graph, box)
    chains = []
    for layer_of in _layerings(graph):
        if width is None or np.bincount(layer_of)[:-1].max() <= width:
            order = np.append(
                np.arange(graph.inputs), graph.inputs + layer_of.argsort(kind="stable")
            )
            chains.append(carry(_layered(graph, layer_of), box, ranges[:, order]))
    chains = [chain for chain in chains if chain.width <= (width or chain.width)]
    if width is not None and not chains:
        return pack(graph, ranges, width)
    return min(chains, key=lambda chain: (chain.neurons, chain.depth))


def _layerings(graph: Graph) -> list[Indices]:
    """Each unit's layer: as early as it can be, as late as it can be, and as it is."""
    early = depths(graph)[graph.inputs :] - 1
    last = early[: -graph.outputs].max() + 1
    early[-graph.outputs :] = last
    late = np.full(graph.starts[-1], last - 1)
    late[-graph.outputs :] = last
    starts, columns = graph.weight.indptr, graph.weight.indices
    for end, first in pairwise((graph.starts[:0:-1] - graph.inputs).tolist()):
        readers = late[graph.inputs :][first:end].repeat(np.diff(starts[first : end + 1]))
        np.minimum.at(late, columns[starts[first] : starts[end]], readers - 1)
    options = (early, late[graph.inputs :], graph.block_of[graph.inputs :] - 1)
    return list({option.tobytes(): option for option in options}.values())


def _layered(graph: Graph, layer_of: Indices) -> Graph:
    return replace(Draft.of(graph), layer_of=layer_of, activations=relu_chain(layer_of[-1])).graph()
