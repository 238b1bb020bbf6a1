"""Weighted sums of polylines, with their rounding bounded."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from reluc_core.arrays import AnyArray, Floats, Indices, epsilon
from reluc_core.ir.bundle import INTERPOLATION_EPS, Bundle
from reluc_core.ir.precision import LONG, TINY, Precision, size
from reluc_core.ir.runs import spans, starts_of
from reluc_core.ir.stages import Stage

# Up to this many values, the calls that a round of pairing makes cost more than a whole table.
_SMALL_TABLE = 4096
# Past this many multiplications, three float64 products in BLAS beat one in long double.
_SMALL_PRODUCT = 100_000


@dataclass(frozen=True, eq=False)
class Sums:
    """The job of forming a stage's sums from the polylines of its sources.

    Dense layers are a matrix product on all the knots. Where each unit reads few sources, or the
    sources share few knots, that table would be quadratic, and terms are added in pairs.
    """

    stage: Stage
    sources: Bundle
    precision: Precision

    @cached_property
    def _ranked(self) -> tuple[AnyArray, Indices]:
        """All the knots in order, and the place among them of each source's knots."""
        # The stable sort merges runs, which each row already is.
        order = np.argsort(self.sources.x, kind="stable")
        x = self.sources.x[order]
        first = np.concatenate([[True], x[1:] != x[:-1]])
        ranks = np.empty(len(x), dtype=np.intp)
        ranks[order] = first.cumsum() - 1
        return x[first], ranks

    @property
    def knots(self) -> AnyArray:
        return self._ranked[0]

    @cached_property
    def _rounds(self) -> int:
        return int((self.stage.starts[1:] - self.stage.starts[:-1]).max() - 1).bit_length()

    @cached_property
    def _sizes(self) -> tuple[int, int]:
        """The values that the table, and a round of pairing, would hold."""
        table = (len(self.sources) + len(self.stage.units)) * len(self.knots)
        return table, int(self.sources.counts[self.stage.columns].sum())

    @property
    def _tabulated(self) -> bool:
        table, paired = self._sizes
        matrix = len(self.sources) * len(self.stage.units)
        return max(table, matrix // 8) <= 2 * paired * self._rounds + _SMALL_TABLE

    @property
    def held(self) -> int:
        """About how many values are in memory at once."""
        return self._sizes[0 if self._tabulated else 1]

    @property
    def operations(self) -> int:
        """About how many multiplications the job takes."""
        if self._tabulated:
            return (len(self.sources) * len(self.stage.units) * len(self.knots)) + 8 * self.held
        return 8 * self.held * (self._rounds + 1)

    def compute(self, rates: AnyArray) -> Bundle:
        """The sums, whose growth on the two tails is known to be `rates`."""
        stage, sources = self.stage, self.sources
        sums, roundings = self._by_table() if self._tabulated else self._by_pairs()
        starts, x = sums.starts, sums.x
        y = sums.y + self.precision.of(stage.bias).repeat(sums.counts)
        weights = np.abs(stage.weights)
        # No term is larger, at any knot of its sum, than its peak plus its growth across them all.
        magnitude = stage.total(weights * sources.peaks[stage.columns]) + np.abs(stage.bias)
        if sources.rates.any():
            growth = stage.total(weights * size(sources.rates).max(axis=1)[stage.columns])
            magnitude += growth * size(x[starts[1:] - 1] - x[starts[:-1]])
        # A decimal may have more digits than its precision, so even a copy of it can round.
        magnitude[stage.copies & (self.precision.digits is None)] = 0
        error = sums.error + roundings * self.precision.eps * magnitude
        error += stage.total(weights * (sources.error + TINY)[stage.columns]) + TINY
        # The bound is itself a float64 sum.
        error *= 1 + (len(sources) + 8) * epsilon("float64")
        return Bundle(starts, x, y, rates, error)

    def _by_table(self) -> tuple[Bundle, float]:
        """The sums without bias or tails, and how many eps of their magnitude may be lost."""
        stage, sources, (knots, ranks) = self.stage, self.sources, self._ranked
        count = len(sources)
        bends = np.zeros((count, len(knots)), dtype=bool)
        bends[sources.rows, ranks] = True
        rows = np.arange(count).repeat(len(knots))
        table = sources.values(rows, np.tile(knots, count), bends.cumsum()).reshape(count, -1)
        weight = np.zeros((len(stage.units), count))
        weight[stage.rows, stage.columns] = stage.weights
        reads = np.zeros(weight.shape, dtype=np.float32)
        reads[stage.rows, stage.columns] = 1
        own = reads @ bends.astype(np.float32) > 0
        if self.precision.digits or weight.size * len(knots) <= _SMALL_PRODUCT:
            sums, error = self.precision.of(weight).dot(table), np.zeros(len(weight))
            roundings = count / 2
        else:
            (sums, error), roundings = _split_product(weight, table), 0
        x, level = knots[own.nonzero()[1]], np.zeros((len(weight), 2))
        bundle = Bundle(starts_of(own.sum(axis=1)), x, sums[own], level, error)
        return bundle, roundings + INTERPOLATION_EPS + 1

    def _by_pairs(self) -> tuple[Bundle, float]:
        """The sums without bias, and how many eps of their magnitude may be lost."""
        stage, (knots, ranks) = self.stage, self._ranked
        read = self.sources.take(stage.columns)
        ranks = ranks[spans(self.sources.starts[stage.columns], read.counts)]
        weights = self.precision.of(stage.weights)
        y, rates = read.y * weights[read.rows], read.rates * weights[:, None]
        terms = Bundle(read.starts, read.x, y, rates, np.zeros(len(read)))
        counts = stage.starts[1:] - stage.starts[:-1]
        for _ in range(self._rounds):
            firsts = np.flatnonzero(spans(np.zeros_like(counts), counts) % 2 == 0)
            terms, ranks = _add_pairs(terms, firsts, knots, ranks)
            counts = (counts + 1) // 2
        # Each round interpolates and adds once, on tails whose rates have been through them all.
        return terms, 1 + self._rounds * (INTERPOLATION_EPS + 3 + self._rounds / 2)


def _add_pairs(
    terms: Bundle, firsts: Indices, knots: AnyArray, ranks: Indices
) -> tuple[Bundle, Indices]:
    """Add to each row in `firsts` the next row, unless that is in `firsts` too."""
    sizes = np.diff(firsts, append=len(terms))
    shift = len(knots).bit_length()
    keys = (np.arange(len(firsts)).repeat(sizes)[terms.rows] << shift) + ranks
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    last = np.flatnonzero(np.append(keys[1:] != keys[:-1], True))
    pairs, ranks = keys[last] >> shift, keys[last] & ((1 << shift) - 1)
    x, rows = knots[ranks], firsts[pairs]
    # How many knots of the pair's second row the merge has passed.
    second = np.ones(len(terms), dtype=bool)
    second[firsts] = False
    passed = second[terms.rows][order].cumsum()[last] - starts_of(terms.counts * second)[rows]
    y = terms.values(rows, x, last + 1 - passed)
    two = np.flatnonzero(sizes[pairs] == 2)
    rows = rows[two] + 1
    y[two] += terms.values(rows, x[two], terms.starts[rows] + passed[two])
    rates = np.add.reduceat(terms.rates, firsts)
    return Bundle(starts_of(np.bincount(pairs)), x, y, rates, terms.error[firsts]), ranks


def _split_product(weight: Floats, table: AnyArray) -> tuple[AnyArray, Floats]:
    """`weight @ table` through BLAS, and a bound on the error in each of its rows.

    As in Ozaki's scheme, the leading bits of both multiply and add without any rounding, and only
    the small remainder is subject to float64's.
    """
    count = len(table)
    bits = (53 - math.ceil(math.log2(count))) // 2
    peaks = np.abs(table).max(axis=1, keepdims=True)
    table_scale = _power_above(peaks)
    scaled = weight * (table_scale * (peaks > 0)).T
    weight_scale = _power_above(np.abs(scaled).max(axis=1, keepdims=True))
    (w_head, w_rest), (t_head, t_rest) = (
        _split(scaled / weight_scale, bits),
        _split(table / table_scale, bits),
    )
    rest = w_head @ t_rest + w_rest @ (t_head + t_rest)
    product = ((w_head @ t_head).astype(table.dtype) + rest) * weight_scale
    remainder = (np.abs(w_head) * 2.0 ** (-bits - 1) + np.abs(w_rest)).sum(axis=1)
    error = (count + 4) * epsilon("float64") / 2 * remainder * size(weight_scale[:, 0])
    return product, error + LONG.eps * size(product).max(axis=1)


def _power_above(magnitudes: AnyArray) -> AnyArray:
    power: AnyArray = np.ldexp(np.ones_like(magnitudes), np.frexp(magnitudes)[1])
    return power


def _split(numbers: AnyArray, bits: int) -> tuple[Floats, Floats]:
    """Numbers within ±1 as a multiple of 2**-bits and a remainder."""
    head = np.rint(numbers.astype(np.float64) * 2.0**bits) * 2.0**-bits
    return head, (numbers - head).astype(np.float64)
