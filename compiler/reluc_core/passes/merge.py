"""Neurons that compute the same thing."""

import numpy as np
from scipy.sparse import csr_array

from reluc_core.arrays import AnyArray, Indices
from reluc_core.domain import Box
from reluc_core.ir.graph import Graph
from reluc_core.passes.edit import Draft, admit, without_noise
from reluc_core.passes.parallel import parallel_rows


def merge(graph: Graph, box: Box | None = None) -> Graph:
    """Join neurons whose sums are positive multiples of each other, and cancel mirrored ones.

    a*relu(z) + b*relu(k*z) = (a + k*b)*relu(z) for k > 0, and relu(z) - relu(-z) = z. Both hold
    for every input, up to rounding. A mirrored pair that is read in any other way is left alone.
    """
    admit(graph, box)
    while (merged := _merge_once(graph)) is not graph:
        graph = merged
    return graph


def _merge_once(graph: Graph) -> Graph:
    draft = Draft.of(graph)
    neurons = np.flatnonzero(graph.has("relu")[graph.inputs :])
    first, factor = parallel_rows(draft.rows[neurons])
    # A neuron can only be a copy of the first one on its own side of the knot.
    _, heads, group = np.unique(2 * first + (factor < 0), return_index=True, return_inverse=True)
    head = heads[group]
    if len(copies := np.flatnonzero(head != np.arange(len(neurons)))):
        scales = (factor / factor[head])[copies]
        multiples = _single_entries(draft, neurons[head[copies]], scales)
        return _replaced(draft.redefined(neurons[copies], multiples), neurons[copies])
    mirrored = np.flatnonzero(factor < 0)
    return _cancel(graph, draft, neurons[first[mirrored]], neurons[mirrored], factor[mirrored])


def _cancel(graph: Graph, draft: Draft, plus: Indices, minus: Indices, factor: AnyArray) -> Graph:
    """Where each reader takes relu(z) and relu(factor*z) in the ratio factor : 1, give it z."""
    if not len(plus):
        return graph
    readers = csr_array(draft.rows.T)
    ours, theirs = readers[plus], csr_array(readers[minus].multiply(factor[:, None]))
    left_over = without_noise(ours - theirs, abs(ours) + abs(theirs))
    cancels = abs(left_over).sum(axis=1) == 0
    if not cancels.any():
        return graph
    nothing = csr_array((int(cancels.sum()), draft.rows.shape[1]), dtype=draft.rows.dtype)
    return _replaced(
        draft.redefined(minus[cancels], nothing), np.append(plus[cancels], minus[cancels])
    )


def _single_entries(draft: Draft, columns: Indices, weights: AnyArray) -> csr_array:
    shape = (len(columns), draft.rows.shape[1])
    return csr_array((weights, columns, np.arange(len(columns) + 1)), shape=shape)


def _replaced(draft: Draft, units: Indices) -> Graph:
    return draft.substituted(np.isin(np.arange(len(draft.layer_of)), units)).graph()
