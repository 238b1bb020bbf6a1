"""Tensors that depend on a model's input, and arithmetic on them.

A model is traced on a small batch. Each element records which function of its row it is, and which
row that is, so the work is done once for all rows and any mixing of rows is seen.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, SupportsInt

import numpy as np
from scipy import sparse

from reluc_core.arrays import AnyArray, Floats, Indices
from reluc_core.ir.build import Affine, stack
from reluc_core.ir.graph import Graph
from reluc_core.limits import MAX_TRACED_VALUES
from reluc_core.targets.expr import Expr, X
from reluc_exporters.onnx.read.activations import Source
from reluc_exporters.onnx.read.exact import (
    ExactBuilder,
    block_diagonal,
    constants,
    picked,
    powers_of_two,
    without_unread,
)

NO_ROW = -1
"""The row of an element that is a constant."""


class Unreadable(Exception):
    """A node cannot be read. The message ends a sentence that begins with the node's name."""


@dataclass(frozen=True, eq=False)
class Traced:
    """Each element is `expr` of `source.affine[id]`, a function of one row of the batch."""

    source: Source
    ids: Indices
    rows: Indices
    expr: Expr = X  # kept pending, so that an activation spelled in many nodes stays one

    @property
    def shape(self) -> tuple[int, ...]:
        return self.ids.shape

    def settled(self) -> "Traced":
        return Traced(self.source.through(self.expr), self.ids, self.rows)

    def pending(self, expr: Expr) -> "Traced":
        return Traced(self.source, self.ids, self.rows, expr)

    def same_elements(self, other: "Traced") -> bool:
        """Whether the two differ at most in their pending expressions."""
        pairs = ((self.ids, other.ids), (self.rows, other.rows))
        return self.source is other.source and all(a is b or np.array_equal(a, b) for a, b in pairs)

    def broadcast(self, shape: tuple[int, ...]) -> "Traced":
        if shape == self.shape:
            return self
        ids, rows = (np.broadcast_to(part, shape) for part in (self.ids, self.rows))
        return replace(self, ids=ids, rows=rows)


Value = Traced | AnyArray


def check_size(*sizes: SupportsInt) -> None:
    if math.prod(map(int, sizes)) > MAX_TRACED_VALUES:
        raise Unreadable(f"makes more than the limit of {MAX_TRACED_VALUES:,} values")


def common_shape(values: Sequence[Value]) -> tuple[int, ...]:
    shape = np.broadcast_shapes(*(value.shape for value in values))
    check_size(*shape)
    return shape


def finite(array: Value) -> Floats:
    """A constant's numbers, fit to be weights."""
    if isinstance(array, Traced):
        raise Unreadable("takes its weights from the model's input, where they must be constants")
    if not np.isfinite(values := array.astype(np.float64)).all():
        raise Unreadable("has a weight that is NaN or infinite")
    return values


class Tracer:
    """Arithmetic on traced tensors, which adds the layers it needs to one graph."""

    def __init__(self, inputs: int) -> None:
        self.builder = ExactBuilder(inputs)
        self._padded = False

    def input(self, first: int, ids: Indices, rows: Indices) -> Traced:
        """A tensor of the graph's inputs, from number `first` on."""
        return self._trimmed(self._traced(self.builder.input, first + ids, rows))

    def finish(self, outputs: Sequence[Traced]) -> Graph:
        joined = self._joined(outputs)
        graph = self.builder.finish(picked(joined.source.affine, joined.ids))
        # Rows that only pad the batch went through the layers too, and are no neurons of ours.
        return without_unread(graph) if self._padded else graph

    def lift(self, value: Value) -> Traced:
        """Any value as a traced tensor with no expression pending."""
        if isinstance(value, Traced):
            return value.settled()
        numbers = finite(value)
        # A constant shaped like the batch must give every row the same functions.
        for axis in range(numbers.ndim):
            if numbers.size and np.all(numbers == (first := numbers.take([0], axis))):
                numbers = first
        ids = np.arange(numbers.size).reshape(numbers.shape)
        lifted = self._traced(constants(numbers.ravel()), ids, np.array(NO_ROW))
        return lifted.broadcast(value.shape)

    def add(self, a: Value, b: Value) -> Traced:
        first, second = sorted((a, b), key=lambda value: not isinstance(value, Traced))
        return self._pairwise(self.builder.total, first, second)

    def subtract(self, a: Value, b: Value) -> Traced:
        return self.add(a, self.apply(-X, b) if isinstance(b, Traced) else -finite(b))

    def multiply(self, a: Value, b: Value) -> Traced:
        if isinstance(a, Traced) and isinstance(b, Traced):
            squares = (self.apply(X**2, part) for part in (self.add(a, b), self.subtract(a, b)))
            return self.apply(X / 4, self.subtract(*squares))
        tensor, factor = sorted((a, b), key=lambda value: not isinstance(value, Traced))

        def scale(vector: Affine, by: Affine) -> Affine:
            return self.builder.product(sparse.diags_array(by.bias, format="csr"), vector)

        return self._pairwise(scale, tensor, factor)

    def divide(self, a: Value, b: Value) -> Traced:
        if isinstance(b, Traced):
            return self.multiply(a, self.apply(1 / X, b))
        divisors = finite(b)
        if not divisors.all():
            raise Unreadable("divides by zero")
        return (self.multiply if powers_of_two(divisors) else self.scale_roughly)(a, 1 / divisors)

    def scale_roughly(self, a: Value, factors: Floats) -> Traced:
        """`a * factors`, where the factors are a few ulps from the true ones."""
        tensor = self.multiply(a, factors)
        return self._traced(self.builder.rough(tensor.source.affine), tensor.ids, tensor.rows)

    def apply(self, expr: Expr, value: Value) -> Traced:
        return self.lift(value).pending(expr)

    def activation_layer(self, expr: Expr, value: Value) -> Traced:
        """The expression as one new layer, even if it is piecewise linear."""
        tensor = self.lift(value)
        return self._traced(self.builder.layer(tensor.source.affine, expr), tensor.ids, tensor.rows)

    def rearranged(self, value: Value, arrange: Callable[[AnyArray], AnyArray]) -> Value:
        return self.move(arrange, [value])[0] if isinstance(value, Traced) else arrange(value)

    def weigh(self, value: Value, matrix: Floats) -> Traced:
        """`value @ matrix`, along the last axis."""
        tensor = self.lift(value)
        *outer, inner = tensor.shape
        if matrix.ndim != 2 or len(matrix) != inner:
            raise Unreadable(f"multiplies {inner} values by weights of shape {list(matrix.shape)}")
        check_size(*outer, matrix.shape[1])
        rows = _one_row(np.moveaxis(tensor.rows, -1, 0))
        self._padded |= bool(np.any(rows == NO_ROW))
        lines = tensor.ids.reshape(-1, inner)
        firsts, line_of = _distinct(_line_keys(lines))
        check_size(len(firsts), np.count_nonzero(matrix))
        vector = picked(tensor.source.hold(), lines[firsts].ravel())
        result = self.builder.product(block_diagonal(matrix.T, len(firsts)), vector)
        ids = line_of.reshape(*outer, 1) * matrix.shape[1] + np.arange(matrix.shape[1])
        return self._traced(result, ids, rows[..., None])

    def move(self, arrange: Callable[..., Any], values: Sequence[Value]) -> list[Traced]:
        """Rearrange elements as `arrange` does those of arrays; it may give a list of arrays."""
        whole = values[0] if len(values) == 1 else None
        parts = [whole] if isinstance(whole, Traced) else [self.lift(value) for value in values]
        starts = np.cumsum([0, *(part.ids.size for part in parts)])
        places = arrange(
            *(
                start + np.arange(part.ids.size).reshape(part.shape)
                for start, part in zip(starts, parts, strict=False)
            )
        )
        flat = parts[0] if len(parts) == 1 else self._joined(parts)
        ids, rows = flat.ids.ravel(), flat.rows.ravel()
        moved = []
        for place in places if isinstance(places, list) else [places]:
            if not np.isin(rows[rows != NO_ROW], rows[place]).all():
                raise Unreadable("picks rows out of the batch")
            tensor = replace(flat, ids=np.asarray(ids[place]), rows=np.asarray(rows[place]))
            moved.append(self._trimmed(tensor))
        return moved

    def _joined(self, parts: Sequence[Traced]) -> Traced:
        """The elements of settled tensors in one flat tensor."""
        sources = list(dict.fromkeys(part.source for part in parts))
        sizes = np.cumsum([0, *(len(source.affine) for source in sources)])
        offsets = dict(zip(sources, sizes, strict=False))
        ids = np.concatenate([offsets[part.source] + part.ids.ravel() for part in parts])
        rows = np.concatenate([part.rows.ravel() for part in parts])
        return self._traced(stack([source.affine for source in sources]), ids, rows)

    def _trimmed(self, tensor: Traced) -> Traced:
        """The tensor on a source with only its own elements, so that no others become neurons."""
        used, ids = np.unique(tensor.ids, return_inverse=True)
        if len(used) == len(tensor.source.affine):
            return tensor
        affine = tensor.source.through(tensor.expr).affine[used]
        return self._traced(affine, ids.reshape(tensor.shape), tensor.rows)

    def _pairwise(self, combine: Callable[[Affine, Affine], Affine], a: Value, b: Value) -> Traced:
        shape = common_shape([a, b])
        left, right = (self.lift(value).broadcast(shape) for value in (a, b))
        rows = _one_row(np.stack([left.rows, right.rows]))
        firsts, ids = _distinct((left.ids * len(right.source.affine) + right.ids).ravel())
        vectors = (picked(side.source.affine, side.ids.ravel()[firsts]) for side in (left, right))
        return self._traced(combine(*vectors), ids.reshape(shape), rows)

    def _traced(self, affine: Affine, ids: Indices, rows: Indices) -> Traced:
        return Traced(Source(self.builder, affine), ids, np.broadcast_to(rows, ids.shape))


def _one_row(rows: Indices) -> Indices:
    """The row of each result that combines the elements along the first axis."""
    row: Indices = np.asarray(rows.max(axis=0))
    if np.any((rows != row) & (rows != NO_ROW)):
        raise Unreadable("mixes different rows of the batch")
    return row


def _line_keys(lines: Indices) -> AnyArray:
    """Each row of a matrix as one sortable item."""
    return np.ascontiguousarray(lines).view(f"V{lines.itemsize * lines.shape[1]}").ravel()


def _distinct(keys: AnyArray) -> tuple[Indices, Indices]:
    """Where each distinct key first appears, in that order, and which of them each key is."""
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    return firsts[order], np.argsort(order)[inverse]
