"""Index arithmetic for runs of any length that lie end to end, as a sparse matrix's rows do."""

import numpy as np

from reluc_core.arrays import Indices


def starts_of(counts: Indices) -> Indices:
    """Where each of a row of runs with these lengths starts, and where the last one ends."""
    starts = np.zeros(len(counts) + 1, dtype=np.intp)
    counts.cumsum(out=starts[1:])
    return starts


def spans(firsts: Indices, counts: Indices) -> Indices:
    """The ranges with these starts and lengths, one after another."""
    starts = starts_of(counts)
    ranges: Indices = np.arange(starts[-1]) + (firsts - starts[:-1]).repeat(counts)
    return ranges


def run_of_each(starts: Indices) -> Indices:
    """For each item, the run that it lies in."""
    return np.arange(len(starts) - 1).repeat(starts[1:] - starts[:-1])
