"""How fast each sum of a one-input ReLU graph grows, far to the left and far to the right.

Far out, biases no longer count, so this follows from the weights alone.
"""

from typing import NamedTuple

import numpy as np

from reluc_core.arrays import AnyArray, Indices, epsilon
from reluc_core.domain import Domain
from reluc_core.ir.precision import EXACT, LONG, Precision
from reluc_core.ir.stages import Stage

NOISE = 16 * epsilon("float64")
"""Rescaling or folding rounds a weight a few times; a relative difference below this is noise."""


class Tails(NamedTuple):
    """Both are `[values, 2]`, for the left and the right, and zero at a finite end."""

    rates: AnyArray  # growth for each unit of distance
    terms: Indices  # how many growing terms the sum adds up


def tails(
    stages: list[Stage], domain: Domain, precision: Precision = LONG, forgiving: bool = False
) -> Tails:
    """The rates, worked out exactly and then rounded, since any error in them grows without bound.

    With `forgiving`, terms that cancel up to noise, and to the rounding of their sum, give zero.
    """
    values = 1 + max(int(stage.units.max()) for stage in stages)
    result = Tails(np.tile(precision.of([0.0]), (values, 2)), np.zeros((values, 2), np.intp))
    if domain.finite:
        return result
    numbers = precision if forgiving else EXACT
    rates, growing = np.tile(numbers.of([0.0]), (values, 2)), np.zeros((values, 2), dtype=bool)
    growing[0] = np.isinf(domain)
    rates[0] = numbers.of(growing[0] * [-1, 1])
    with numbers.context():
        result.rates[0] = precision.nearest(rates[0])
        for stage in stages:
            read = stage.sources[stage.columns]
            for side in np.flatnonzero(growing[stage.sources].any(axis=0)):
                live = np.flatnonzero(growing[read, side])
                terms = numbers.of(stage.weights[live]) * rates[read[live], side]
                rows, firsts, counts = np.unique(
                    stage.rows[live], return_index=True, return_counts=True
                )
                at, sums = (stage.units[rows], side), np.add.reduceat(terms, firsts)
                if forgiving:
                    share = NOISE + counts * epsilon("float64")
                    sums *= np.abs(sums) > share * np.add.reduceat(np.abs(terms), firsts)
                rates[at], growing[at] = sums, sums > 0 if stage.relu else sums != 0
                result.rates[at], result.terms[at] = precision.nearest(sums), counts
    return result
