"""The mean of a power of the error, for the constructions that promise no maximum."""

from collections.abc import Callable, Sequence

import numpy as np

from reluc.verifying.gaps import Gap, misses
from reluc_core.arrays import Floats, rounded
from reluc_core.domain import Box, Domain
from reluc_core.ir.pieces import Extracted
from reluc_core.proof.interval import Interval
from reluc_core.targets.enclosed import Enclosed

_CELLS, _SAMPLES = 2**17, 2**15
# Far more than interpolating the pieces and summing the cells can round, as a share of the values.
_ROUNDING = 1e-12
# A sampled mean is taken to be surely above itself less this many standard errors.
_STANDARD_ERRORS = 6


def enclosed_mean(pieces: Extracted, target: Enclosed, domain: Domain, power: int) -> Gap:
    """Bounds on the mean, from the least and greatest error on each of many short cells."""
    shape, slack = pieces
    edges = np.union1d(np.linspace(*domain, _CELLS + 1), shape.knots.clip(*domain))
    y, slack = shape(edges), slack + _ROUNDING * np.abs(shape.values).max()
    network = Interval(np.minimum(y[:-1], y[1:]) - slack, np.maximum(y[:-1], y[1:]) + slack)
    with np.errstate(all="ignore"):
        errors = abs(target.jet(Interval(edges[:-1], edges[1:])).value - network)
        shares = np.diff(edges) / (domain.high - domain.low)
        least, most = (float(shares @ end**power) for end in (errors.low, errors.high))
    worst_x = (float(edges[np.argmax(errors.low)]),)
    return Gap(most * (1 + _ROUNDING), least * (1 - _ROUNDING), worst_x)


def even_samples(box: Box, dtype: str) -> Floats:
    """`[N, inputs]` numbers of the dtype, drawn evenly from a finite box."""
    low, high = np.array(box).T
    return rounded(np.random.default_rng(0).uniform(low, high, (_SAMPLES, len(box))), dtype)


def sampled_mean(
    network: Callable[[Floats], Floats],
    walls: Sequence[Callable[[Floats], Floats]],
    x: Floats,
    power: int,
) -> Gap:
    y = network(x)
    with np.errstate(all="ignore"):
        errors = np.max([misses(y, wall(x), 0.0, False) for wall in walls], axis=(0, 2)) ** power
        least = errors.mean() - _STANDARD_ERRORS * errors.std() / np.sqrt(len(x))
    return Gap(float(errors.mean()), float(np.fmax(least, 0)), tuple(x[errors.argmax()].tolist()))
