"""Finding the rows of a matrix that are multiples of each other."""

import numpy as np
from scipy.sparse import csr_array

from reluc_core.arrays import AnyArray, Indices, Mask
from reluc_core.ir.runs import run_of_each, spans
from reluc_core.ir.tails import NOISE


def parallel_rows(matrix: csr_array) -> tuple[Indices, AnyArray]:
    """For each row, the first row that it is a multiple of, of either sign, and the factor.

    Every entry must agree up to noise: rows that are only nearly parallel part far from zero.
    """
    matrix = matrix.sorted_indices()
    counts, rows = np.diff(matrix.indptr), run_of_each(matrix.indptr)
    first, factor = np.arange(len(counts)), np.ones(len(counts), dtype=matrix.dtype)
    filled = np.flatnonzero(counts)
    if len(filled) < 2:
        return first, factor
    starts = matrix.indptr[filled]
    lead = factor.copy()
    lead[filled] = matrix.data[starts]
    unit = matrix.data / lead[rows]
    # Rows with the same columns and signs, sorted by one random measure of their entries' sizes,
    # lie beside the rows that they are parallel to.
    random = np.random.default_rng(0)
    labels = random.integers(2**62, size=(matrix.shape[1], 2))
    pattern = np.add.reduceat(labels[matrix.indices, (unit > 0).astype(np.intp)], starts)
    measure = np.add.reduceat(np.log(abs(unit)) * (1 + labels[matrix.indices, 0] / 2**62), starts)
    order = np.lexsort((measure, pattern))
    pattern, ordered = pattern[order], filled[order]

    def agree(a: Indices, b: Indices) -> Mask:
        ours, theirs = (unit[spans(matrix.indptr[side], counts[a])] for side in (a, b))
        apart = abs(ours - theirs) > NOISE * abs(ours)
        return ~np.isin(np.arange(len(a)), np.arange(len(a)).repeat(counts[a])[apart])

    joined = np.flatnonzero(pattern[1:] == pattern[:-1])
    begins = np.ones(len(ordered), dtype=bool)
    begins[joined[agree(ordered[joined], ordered[joined + 1])] + 1] = False
    heads = np.minimum.reduceat(ordered, np.flatnonzero(begins))[begins.cumsum() - 1]
    # A long run of neighbours could drift, so each is checked against its head as well.
    close = np.flatnonzero(heads != ordered)
    close = close[agree(ordered[close], heads[close])]
    first[ordered[close]] = heads[close]
    return first, lead / lead[first]
