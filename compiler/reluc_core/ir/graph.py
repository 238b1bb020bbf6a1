"""The one immutable graph that holds every network."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, issparse

from reluc_core.arrays import AnyArray, Floats, Indices, Mask, frozen, rounded
from reluc_core.ir.runs import run_of_each
from reluc_core.targets.expr import Expr

Activation = Literal["relu", "linear"] | Expr
"""An expression is in `x`, and applies to each unit of its layer."""


@dataclass(frozen=True, eq=False)
class Layer:
    """`activation(weight @ values + bias)`, where `values` joins the blocks named in `sources`.

    Block 0 is the graph's input and block k is the output of its k-th layer, counting from 1.
    """

    weight: csr_array  # (units, total size of the sources); a dense array will do in `from_layers`
    bias: Floats
    activation: Activation
    sources: tuple[int, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """Layers in order, each free to read the inputs and any earlier layer. The last is the output.

    Values are numbered: first the inputs, then the units of each layer. All weights sit in one
    sparse matrix, a row for each unit and a column for each value, so that a pass is a few array
    operations however deep the graph is. `layers` shows the same weights a layer at a time.
    """

    inputs: int
    weight: csr_array  # (units, inputs + units)
    bias: Floats  # (units,)
    sizes: tuple[int, ...]  # units in each layer
    activations: tuple[Activation, ...]  # one for each layer; the last is "linear"

    def __post_init__(self) -> None:
        weight = csr_array(self.weight, dtype=np.float64, copy=True)
        weight.sum_duplicates()
        weight.eliminate_zeros()
        for part in (weight.data, weight.indices, weight.indptr):
            part.flags.writeable = False
        object.__setattr__(self, "weight", weight)
        object.__setattr__(self, "bias", frozen(self.bias))
        object.__setattr__(self, "sizes", tuple(int(size) for size in self.sizes))
        object.__setattr__(self, "activations", tuple(self.activations))

    @classmethod
    def from_layers(cls, inputs: int, layers: Iterable[Layer]) -> "Graph":
        """The graph whose `layers` these are."""
        starts, rows, columns, data, biases, activations = [0, inputs], [], [], [], [], []
        for layer in layers:
            read = np.concatenate(
                [np.arange(0), *(np.arange(starts[k], starts[k + 1]) for k in layer.sources)]
            )
            row, column, entries = _entries(layer.weight)
            rows.append(row + (starts[-1] - inputs))
            columns.append(read[column])
            data.append(entries)
            biases.append(np.ravel(layer.bias))
            activations.append(layer.activation)
            starts.append(starts[-1] + len(biases[-1]))
        weight = csr_array(
            (np.concatenate(data), (np.concatenate(rows), np.concatenate(columns))),
            shape=(starts[-1] - inputs, starts[-1]),
        )
        sizes = tuple(len(bias) for bias in biases)
        return cls(inputs, weight, np.concatenate(biases), sizes, tuple(activations))

    @classmethod
    def chain(cls, pairs: Sequence[tuple[ArrayLike | csr_array, ArrayLike]]) -> "Graph":
        """A plain chain from (weight, bias) pairs, with a ReLU after each but the last."""
        layers = (
            Layer(weight, np.asarray(bias), "linear" if k == len(pairs) - 1 else "relu", (k,))
            for k, (weight, bias) in enumerate(pairs)
        )
        return cls.from_layers(np.shape(pairs[0][0])[1], layers)

    @cached_property
    def starts(self) -> Indices:
        """Block k holds the values numbered from `starts[k]` up to `starts[k + 1]`."""
        return np.cumsum([0, self.inputs, *self.sizes])

    @cached_property
    def block_of(self) -> Indices:
        """The block that each value lies in."""
        return run_of_each(self.starts)

    @cached_property
    def readers(self) -> Indices:
        """The unit that each stored weight belongs to."""
        return run_of_each(self.weight.indptr)

    def has(self, activation: Activation) -> Mask:
        """Which values are units with this activation."""
        return np.array([False, *(kind == activation for kind in self.activations)])[self.block_of]

    @cached_property
    def layers(self) -> tuple[Layer, ...]:
        return tuple(self._layer(k) for k in range(len(self.sizes)))

    def _layer(self, k: int) -> Layer:
        first, last = self.starts[k + 1 : k + 3] - self.inputs
        pointers = self.weight.indptr[first : last + 1]
        entries = slice(pointers[0], pointers[-1])
        columns = self.weight.indices[entries]
        blocks = self.block_of[columns]
        # A constant layer reads the one before it, so that a chain stays a chain.
        sources = np.unique(blocks) if len(blocks) else np.array([k])
        offsets = np.cumsum([0, *(self.starts[sources + 1] - self.starts[sources])])
        local = columns - self.starts[blocks] + offsets[np.searchsorted(sources, blocks)]
        weight = csr_array(
            (self.weight.data[entries], local, pointers - pointers[0]),
            shape=(last - first, offsets[-1]),
        )
        return Layer(weight, self.bias[first:last], self.activations[k], tuple(sources.tolist()))

    @property
    def outputs(self) -> int:
        return self.sizes[-1]

    @property
    def widths(self) -> list[int]:
        """The size of each hidden layer. Linear layers hold no neurons and are left out."""
        return [n for n, kind in zip(self.sizes, self.activations, strict=True) if kind != "linear"]

    @property
    def neurons(self) -> int:
        return sum(self.widths)

    @property
    def depth(self) -> int:
        return len(self.widths)

    @property
    def width(self) -> int:
        return max(self.widths, default=0)

    @property
    def parameters(self) -> int:
        """The weights and biases that are not zero."""
        return int(self.weight.nnz + np.count_nonzero(self.bias))

    @property
    def is_relu(self) -> bool:
        """Whether every activation is a ReLU or linear."""
        return not any(isinstance(kind, Expr) for kind in self.activations)

    @property
    def is_chain(self) -> bool:
        """Whether every hidden layer is a ReLU and each layer reads only the one before it."""
        readers = self.block_of[self.inputs + self.readers]
        return all(kind == "relu" for kind in self.activations[:-1]) and bool(
            np.all(self.block_of[self.weight.indices] == readers - 1)
        )

    def stored_as(self, dtype: str) -> "Graph":
        """The graph with each weight rounded to the format; infinite where it overflows."""
        weight = self.weight.copy()
        weight.data = rounded(weight.data, dtype)
        return replace(self, weight=weight, bias=rounded(self.bias, dtype))

    def to_networkx(self) -> Any:
        """A `networkx.DiGraph` over the values, for questions of order and reachability.

        Each node has its `block`, each unit its `bias` too, and each edge its `weight`.
        """
        import networkx

        digraph = networkx.DiGraph()
        digraph.add_nodes_from((k, {"block": int(block)}) for k, block in enumerate(self.block_of))
        networkx.set_node_attributes(digraph, dict(enumerate(self.bias, self.inputs)), "bias")
        rows, columns, entries = _entries(self.weight)
        edges = zip(columns.tolist(), (rows + self.inputs).tolist(), entries.tolist(), strict=True)
        digraph.add_weighted_edges_from(edges)
        return digraph

    def __call__(self, x: ArrayLike) -> Floats:
        """Evaluate in float64: elementwise with one input and one output, else on `[..., d]`."""
        from reluc_core.ir.evaluate import apply

        return apply(self, x)

    def __str__(self) -> str:
        from reluc_core.ir.text import graph_text

        return graph_text(self)

    def __repr__(self) -> str:
        from reluc_core.ir.text import sizes_text

        return f"<Graph {sizes_text(self)}>"


def relu_chain(depth: int) -> tuple[Activation, ...]:
    """The activations of this many hidden ReLU layers and an output."""
    hidden: list[Activation] = ["relu"]
    return (*hidden * depth, "linear")


def _entries(weight: ArrayLike | csr_array) -> tuple[AnyArray, AnyArray, AnyArray]:
    """The rows, columns and values of a dense or sparse matrix's entries."""
    if issparse(weight):
        sparse = csr_array(weight).tocoo()
        return sparse.row, sparse.col, sparse.data
    dense = np.asarray(weight, dtype=np.float64)
    row, column = np.nonzero(dense)
    return row, column, dense[row, column]
