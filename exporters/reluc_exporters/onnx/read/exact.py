"""Arithmetic on affine functions that never rounds: where folding would, a linear layer is kept."""

import numpy as np
from scipy import sparse

from reluc_core.arrays import Floats, Indices
from reluc_core.ir.build import Affine, Builder
from reluc_core.ir.graph import Graph


class ExactBuilder(Builder):
    """A builder whose `product` and `total` hold their results exactly."""

    rounded = False
    """Whether some weight had no exact float64 value, as the reciprocal of 3 has none."""

    @property
    def depth(self) -> int:
        """How many layers there are so far."""
        return len(self._layers)

    def held(self, affine: Affine) -> Affine:
        """The same vector, in a form that any matrix multiplies without rounding."""
        parts = (affine.weight.data, affine.bias)
        read_once = np.bincount(affine.weight.indices).max(initial=0) <= 1
        if read_once and np.count_nonzero(affine.bias) <= 1 and all(map(powers_of_two, parts)):
            return affine
        return self.layer(affine, "linear")

    def rough(self, affine: Affine) -> Affine:
        """A vector whose weights were rounded, in a linear layer, where that can be counted."""
        self.rounded = True
        return self.layer(affine, "linear")

    def product(self, matrix: sparse.csr_array, affine: Affine) -> Affine:
        """`matrix @ affine`."""
        if np.diff(matrix.indptr).max(initial=0) > 1 or not powers_of_two(matrix.data):
            affine = self.held(affine)
        return affine.map(matrix)

    def total(self, a: Affine, b: Affine) -> Affine:
        """`a + b`, for vectors of one length."""
        result = a + (b if b.weight.nnz else b.bias)
        # A sum is exact if, and only if, each term comes back when the other is taken away.
        exact = (result.bias - a.bias == b.bias) & (result.bias - b.bias == a.bias)
        if exact.all() and result.weight.nnz == a.weight.nnz + b.weight.nnz:
            return result
        return self.layer(a, "linear") + b


def powers_of_two(values: Floats) -> bool:
    """Whether multiplying by each value is exact: it is zero or, up to sign, a power of two."""
    return bool(np.all((np.abs(np.frexp(values)[0]) == 0.5) | (values == 0)))


def constants(values: Floats) -> Affine:
    return Affine(np.arange(0), sparse.csr_array((len(values), 0)), values)


def picked(affine: Affine, ids: Indices) -> Affine:
    """`affine[ids]`, at no cost in the usual case of all of them in order."""
    whole = len(ids) == len(affine) and np.array_equal(ids, np.arange(len(ids)))
    return affine if whole else affine[ids]


def block_diagonal(matrix: Floats, copies: int) -> sparse.csr_array:
    # SciPy's own conversion from a dense matrix would take most of the time of reading a layer.
    filled = matrix != 0
    starts = np.concatenate([[0], np.cumsum(filled.sum(axis=1))])
    single = sparse.csr_array((matrix[filled], np.nonzero(filled)[1], starts), shape=matrix.shape)
    return single if copies == 1 else sparse.kron(sparse.eye_array(copies), single, format="csr")


def without_unread(graph: Graph) -> Graph:
    """The graph without the units that no output depends on."""
    kept = np.zeros(graph.starts[-1], dtype=bool)
    kept[: graph.inputs] = kept[graph.starts[-2] :] = True
    for first, last in zip(graph.starts[-2:0:-1], graph.starts[:1:-1], strict=True):
        kept[graph.weight[first - graph.inputs + np.flatnonzero(kept[first:last])].indices] = True
    sizes = np.bincount(graph.block_of[kept])[1:]
    units = kept[graph.inputs :]
    kinds = tuple(kind for kind, size in zip(graph.activations, sizes, strict=True) if size)
    weight = graph.weight[units][:, kept]
    return Graph(graph.inputs, weight, graph.bias[units], tuple(sizes[sizes > 0]), kinds)
