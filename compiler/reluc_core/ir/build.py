"""Writing a graph as arithmetic on vectors of affine functions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from reluc_core.arrays import Floats, Indices
from reluc_core.ir.graph import Activation, Graph


@dataclass(frozen=True, eq=False)
class Affine:
    """The vector `weight @ values[columns] + bias`, over the values of a graph being built.

    Arithmetic on it folds constants in float64. Where that rounding matters, hold the
    intermediate result in a linear layer.
    """

    columns: Indices  # rising
    weight: sparse.csr_array
    bias: Floats

    # Makes `array * affine` and `array + affine` come here, not to NumPy.
    __array_ufunc__ = None

    def __len__(self) -> int:
        return len(self.bias)

    def map(self, matrix: ArrayLike | sparse.csr_array, bias: ArrayLike = 0.0) -> "Affine":
        """`matrix @ self + bias`."""
        matrix = sparse.csr_array(matrix, dtype=np.float64)
        return Affine(self.columns, matrix @ self.weight, matrix @ self.bias + bias)

    def __getitem__(self, rows: int | slice | ArrayLike) -> "Affine":
        picked = np.atleast_1d(np.arange(len(self))[rows])  # type: ignore[index]
        return Affine(self.columns, self.weight[picked], self.bias[picked])

    def __add__(self, other: "Affine | ArrayLike") -> "Affine":
        if not isinstance(other, Affine):
            bias = self.bias + np.asarray(other, dtype=np.float64)
            return Affine(self.columns, self._repeated(len(bias)).weight, bias)
        size = max(len(self), len(other))
        left, right = self._repeated(size), other._repeated(size)
        columns = _all_columns([self, other])
        return Affine(columns, left._over(columns) + right._over(columns), left.bias + right.bias)

    def __mul__(self, factor: ArrayLike) -> "Affine":
        factors = np.ones(len(self)) * np.asarray(factor, dtype=np.float64)
        return self._repeated(len(factors)).map(sparse.diags_array(factors))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Affine":
        return Affine(self.columns, -self.weight, -self.bias)

    def __sub__(self, other: "Affine | ArrayLike") -> "Affine":
        return -(-self + other)

    def __rsub__(self, other: ArrayLike) -> "Affine":
        return -self + other

    def _repeated(self, size: int) -> "Affine":
        return self[np.zeros(size, dtype=np.intp)] if len(self) == 1 != size else self

    def _over(self, columns: Indices) -> sparse.csr_array:
        """The weights, renumbered for a superset of this vector's columns."""
        places = np.searchsorted(columns, self.columns)[self.weight.indices]
        parts = (self.weight.data, places, self.weight.indptr)
        return sparse.csr_array(parts, shape=(len(self), len(columns)))


def _all_columns(parts: Sequence[Affine]) -> Indices:
    # A stable sort merges rising runs in linear time, many times faster than `np.unique` hashes.
    columns = np.sort(np.concatenate([part.columns for part in parts]), kind="stable")
    return columns[np.diff(columns, prepend=-1) > 0]


def stack(parts: Sequence[Affine]) -> Affine:
    """The vectors, one after another."""
    columns = _all_columns(parts)
    weight = sparse.vstack([part._over(columns) for part in parts], format="csr")
    return Affine(columns, weight, np.concatenate([part.bias for part in parts]))


class Builder:
    """Collects layers: start from `input`, add each with `layer`, and end with `finish`."""

    def __init__(self, inputs: int) -> None:
        self._layers: list[tuple[Affine, Activation]] = []
        self._values = 0
        self.input = self._new_values(inputs)

    def _new_values(self, count: int) -> Affine:
        columns = np.arange(self._values, self._values + count)
        self._values += count
        return Affine(columns, sparse.eye_array(count, format="csr"), np.zeros(count))

    def layer(self, argument: Affine, activation: Activation = "relu") -> Affine:
        """Add `activation(argument)` as a layer, and return its units."""
        if len(argument):
            self._layers.append((argument, activation))
        return self._new_values(len(argument))

    def finish(self, output: Affine) -> Graph:
        layers: list[tuple[Affine, Activation]] = [*self._layers, (output, "linear")]
        units = stack([argument for argument, _ in layers])
        return Graph(
            len(self.input),
            units._over(np.arange(self._values + len(output))),
            units.bias,
            tuple(len(argument) for argument, _ in layers),
            tuple(activation for _, activation in layers),
        )
