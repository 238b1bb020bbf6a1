"""What passes are made of: dropping units, and substituting them into their readers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from reluc_core.arrays import Indices, Mask
from reluc_core.domain import Box
from reluc_core.errors import RelucError
from reluc_core.ir.check import find_flaw
from reluc_core.ir.graph import Activation, Graph
from reluc_core.ir.ranges import whole_box
from reluc_core.ir.tails import NOISE


def admit(graph: Graph, box: Box | None) -> Box:
    """Refuse what no pass can work on, and return the box in full."""
    if not isinstance(graph, Graph):
        raise RelucError(f"a pass takes a Graph, not a {type(graph).__name__}; give it net.graph")
    if flaw := find_flaw(graph):
        raise RelucError(f"the graph has {flaw}; a pass needs a well-formed one")
    return whole_box(graph, box)


@dataclass(frozen=True, eq=False)
class Draft:
    """A graph being rewritten: its units may be in any order, and its layers may be empty.

    `rows[i] @ [units, inputs, 1]` is the sum of unit i. It is held in long double, so that a
    substitution through thousands of layers still rounds only once, in `graph`.
    """

    rows: csr_array
    layer_of: Indices  # a unit reads only units of earlier layers
    activations: Sequence[Activation]

    @classmethod
    def of(cls, graph: Graph) -> "Draft":
        weight, d = graph.weight, graph.inputs
        parts = [weight[:, d:], weight[:, :d], csr_array(graph.bias[:, None])]
        rows = sparse.hstack(parts, format="csr").astype(np.longdouble)
        return cls(rows, graph.block_of[d:] - 1, graph.activations)

    def graph(self) -> Graph:
        order = np.argsort(self.layer_of, kind="stable")
        with np.errstate(over="ignore"):
            rows = self.rows[order].astype(np.float64)
        if not np.isfinite(rows.data).all():
            raise RelucError("the network's weights overflow float64 when multiplied; rescale it")
        columns = np.append(np.arange(len(order), rows.shape[1] - 1), order)
        layers, sizes = np.unique(self.layer_of, return_counts=True)
        return Graph(
            len(columns) - len(order),
            rows[:, columns],
            rows[:, [rows.shape[1] - 1]].toarray().ravel(),
            tuple(sizes),
            tuple(self.activations[k] for k in layers),
        )

    def without(self, dropped: Mask) -> "Draft":
        """Take these units to be zero."""
        rows = self.rows[~dropped][:, self._columns(~dropped)]
        return Draft(rows, self.layer_of[~dropped], self.activations)

    def redefined(self, units: Indices, rows: csr_array) -> "Draft":
        """Give these units new sums."""
        place = np.arange(len(self.layer_of))
        place[units] = len(place) + np.arange(len(units))
        return replace(self, rows=sparse.vstack([self.rows, rows], format="csr")[place])

    def substituted(self, linear: Mask) -> "Draft":
        """Take these units to equal their sums, and put the sums wherever they are read.

        Each round takes units that do not read each other, from layers chosen at random. So a chain
        shrinks by a third each round, and its rows never grow long all at once.
        """
        draft, random = self, np.random.default_rng(0)
        while linear.any():
            rank = random.permutation(len(self.activations))[draft.layer_of]
            units = np.flatnonzero(linear)
            pairs = units[np.array(draft.rows[units][:, units].nonzero())]
            now = linear.copy()
            now[np.where(rank[pairs[0]] < rank[pairs[1]], *pairs)] = False
            draft, linear = draft._substituted_at_once(now), linear[~now]
        return draft

    def _substituted_at_once(self, linear: Mask) -> "Draft":
        readers, others = self.rows[~linear], self._columns(~linear)
        direct, through, sums = (
            readers[:, others],
            readers[:, ~others],
            self.rows[linear][:, others],
        )
        rows = without_noise(direct + through @ sums, abs(direct) + abs(through) @ abs(sums))
        return Draft(rows, self.layer_of[~linear], self.activations)

    def _columns(self, units: Mask) -> Mask:
        return np.pad(units, (0, self.rows.shape[1] - len(units)), constant_values=True)


def without_noise(sums: csr_array, magnitudes: csr_array) -> csr_array:
    """Zero wherever terms with these total magnitudes cancel up to their own rounding."""
    return csr_array(sums.multiply(abs(sums) > NOISE * magnitudes))
