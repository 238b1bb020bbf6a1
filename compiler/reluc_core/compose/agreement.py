"""Proving that a chain computes what the graph that it was laid out from does.

Passes work in floating point, so their result is checked and not trusted. Every sum and value of
both graphs is written as a linear form, within a known error, in one basis: a constant, the inputs,
and the neurons that are neither always on nor a multiple of an earlier one. Graphs that differ
only in layout then have the same forms for their outputs, but for noise that can be added up.
Which neuron is a copy of which is guessed; a wrong guess loosens the bound and cannot break it.
"""

from bisect import bisect, insort
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from reluc_core.arrays import Floats, Indices, Mask
from reluc_core.domain import Box
from reluc_core.ir.graph import Graph
from reluc_core.ir.precision import LONG
from reluc_core.ir.stages import depths
from reluc_core.proof.interval import EVERYTHING, Interval

# Two sums are taken to be the same if they differ by less than this share of their terms.
_SAME = 2.0**-42
# Covers the rounding in the error bounds themselves, which are sums of positive terms.
_ROUND_UP = 1 + 2.0**-20


class Forms(NamedTuple):
    """Quantities that lie within `errors` of `rows @ basis`."""

    rows: csr_array
    errors: Floats

    def mapped(self, matrix: csr_array, sizes: Floats) -> "Forms":
        """`matrix @ self`, for a basis no larger than `sizes`."""
        terms = abs(matrix) @ abs(self.rows)
        if np.isinf(sizes).any():
            # On an unbounded value only exact sums will do: those that span few enough bits.
            terms = terms * (terms * (_fineness(matrix) @ _fineness(self.rows)) * LONG.eps > 1)
        rounding = LONG.eps * (1 + np.diff(matrix.indptr)) * (terms @ sizes)
        return Forms(matrix @ self.rows, (abs(matrix) @ self.errors + rounding) * _ROUND_UP)

    def reach(self, sizes: Floats) -> Floats:
        """The largest size of each quantity."""
        return np.asarray((abs(self.rows) @ sizes + self.errors) * _ROUND_UP, dtype=np.float64)


def _fineness(matrix: csr_array) -> csr_array:
    """One over the lowest bit of each entry."""
    digits, exponents = np.frexp(abs(matrix.data).astype(np.longdouble))
    whole = np.ldexp(digits, 64).astype(np.uint64)
    lowest = np.ldexp((whole & -whole).astype(np.longdouble), exponents - 64)
    return csr_array((1 / lowest, matrix.indices, matrix.indptr), shape=matrix.shape)


def disagreement(chain: Graph, source: Graph, box: Box, ranges: Interval) -> Floats:
    """A proved bound on each output's difference, given the `ranges` of the chain's sums."""
    basis = _Basis(box, len(chain.bias) + len(source.bias))
    with np.errstate(all="ignore"):
        ours = basis.add(chain, ranges)
        theirs = basis.add(source, EVERYTHING.broadcast(source.bias.shape))
        return np.fmin(basis.apart(ours, theirs, np.ones(chain.outputs)), np.inf)


class _Basis:
    """Forms are numbered as they are made. The first are the basis itself, used or not."""

    def __init__(self, box: Box, units: int) -> None:
        self._sizes = np.concatenate([np.abs(box).max(axis=1), [1.0], np.zeros(units)])
        count, self._used = len(self._sizes), len(box) + 1
        self._forms = Forms(sparse.eye_array(count, dtype=np.longdouble).tocsr(), np.zeros(count))
        self._draws = np.random.default_rng(0).standard_normal((count, 3))
        self._known: list[tuple[float, int]] = []  # the direction and number of each distinct sum
        self._prints: dict[int, Floats] = {}
        self._value_of: dict[int, int] = {}

    def add(self, graph: Graph, ranges: Interval) -> Indices:
        """The numbers of the outputs' forms."""
        affine = sparse.hstack([graph.weight, graph.bias[:, None]], format="csr")
        numbers = np.append(np.arange(graph.starts[-1]), graph.inputs)
        values, relu = numbers[graph.inputs : -1], graph.has("relu")[graph.inputs :]
        level = depths(graph)[graph.inputs :]
        for depth in np.unique(level):
            units = np.flatnonzero(level == depth)
            rows = affine[units]
            matrix = self._matrix(rows.data, numbers[rows.indices], rows.indptr)
            terms = abs(matrix) @ (abs(self._forms.rows) @ self._scales)
            values[units] = self._kept(self._forms.mapped(matrix, self._sizes))
            if len(neurons := units[relu[units]]):
                values[neurons] = self._relu(values[neurons], ranges[neurons], terms[relu[units]])
        return values[-graph.outputs :]

    def apart(self, ours: Indices, theirs: Indices, factors: Floats) -> Floats:
        """The most that each of our quantities differs from a multiple of theirs."""
        return self._pairs(ours, np.ones(len(ours)), theirs, -factors).reach(self._sizes)

    def _relu(self, sums: Indices, ranges: Interval, terms: Floats) -> Indices:
        noise = _SAME * terms
        on = ranges.low >= -noise
        heads, factors = self._matched(sums, noise, on)
        own = self._used + np.arange(len(sums))
        reach = Forms(self._forms.rows[sums], self._forms.errors[sums]).reach(self._sizes)
        self._sizes[own], self._used = np.fmin(reach, np.maximum(ranges.high, 0)), own[-1] + 1
        # Taken to be always on, a neuron is its sum, but for the little that this dips below zero.
        self._forms.errors[sums[on]] += np.maximum(-ranges.low[on], 0)
        values = np.where(on, sums, own)
        self._value_of.update(zip(sums.tolist(), values.tolist(), strict=True))
        if (copies := heads != sums).any():
            heads, factors = heads[copies], factors[copies]
            originals = np.array([self._value_of[head] for head in heads.tolist()])
            # relu(kz) is k·relu(z) for k > 0, and else |k|·relu(z) + kz.
            rows, errors = self._pairs(originals, abs(factors), heads, np.minimum(factors, 0))
            values[copies] = self._kept(
                Forms(rows, errors + self.apart(sums[copies], heads, factors))
            )
        return values

    def _matched(self, sums: Indices, noise: Floats, on: Mask) -> tuple[Indices, Floats]:
        """The first sum that each is a multiple of, and the factor, by three random projections."""
        prints = (self._forms.rows[sums] @ (self._draws * self._scales[:, None])).astype(np.float64)
        heads, factors = sums.copy(), np.ones(len(sums))
        for k, (number, mark) in enumerate(zip(sums.tolist(), prints, strict=True)):
            entry = float(np.nan_to_num(mark[0] / mark[1])), number
            place, least = bisect(self._known, entry), 0 if on[k] else noise[k]
            for _, head in self._known[max(place - 1, 0) : place + 1]:
                other = self._prints[head]
                factor = mark @ other / (other @ other)
                if (miss := abs(mark - factor * other).max()) < least:
                    heads[k], factors[k], least = head, factor, miss
            if heads[k] == number:
                insort(self._known, entry)
                self._prints[number] = mark
        # A factor such as 1 has to be exact, to leave nothing of an unbounded value.
        short = factors.astype(np.float32)
        return heads, np.where(abs(short - factors) < _SAME * abs(factors), short, factors)

    @property
    def _scales(self) -> Floats:
        return np.nan_to_num(self._sizes, posinf=1)

    def _pairs(self, first: Indices, a: Floats, second: Indices, b: Floats) -> Forms:
        weights, numbers = np.ravel([a, b], "F"), np.ravel([first, second], "F")
        matrix = self._matrix(weights, numbers, 2 * np.arange(len(a) + 1))
        matrix.eliminate_zeros()
        return self._forms.mapped(matrix, self._sizes)

    def _matrix(self, weights: Floats, numbers: Indices, starts: Indices) -> csr_array:
        shape = len(starts) - 1, len(self._forms.errors)
        return csr_array((weights.astype(np.longdouble), numbers, starts), shape=shape)

    def _kept(self, new: Forms) -> Indices:
        rows, errors = self._forms
        self._forms = Forms(sparse.vstack([rows, new.rows], "csr"), np.append(errors, new.errors))
        return len(errors) + np.arange(len(new.errors))
