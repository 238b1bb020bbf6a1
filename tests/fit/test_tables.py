import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from reluc_core.domain import WHOLE_LINE
from reluc_core.errors import RelucError
from reluc_core.polyline import Polyline
from reluc_core.targets.table import Table
from support.fitting import LINE, fit_of

ZIGZAG = ([0, 1, 2, 3], [0, 2, 1, 3])
REPEATED = ([2, 0, 1, 1], [0, 0, 0, 1])


def test_a_table_comes_back_as_its_own_bends():
    x = np.arange(-5.0, 6)
    fit = fit_of((x, abs(x)), tol=1e-9)
    assert (fit.knots.tolist(), fit.error, fit.proved) == ([-5, 0, 5], 0, True)
    inside = fit_of((x, abs(x)), (-2.5, 0.25), pieces=7)
    assert (inside.knots.tolist(), inside.error) == ([-2.5, 0, 0.25], 0)
    assert fit_of(ZIGZAG, pieces=3).error == 0


def test_many_rows_come_back_exactly():
    y = np.random.default_rng(0).normal(size=2000)
    fit = fit_of((np.linspace(0, 1, 2000), y), pieces=5000)
    assert_array_equal(fit.values, y)
    assert fit.error == 0


def test_rows_that_are_straight_but_for_rounding_make_one_piece():
    x = np.linspace(0, 1, 1001)
    fit = fit_of((x, 0.3 * x - 0.1), pieces=5)
    assert (fit.pieces, fit.error < 1e-15) == (1, True)


def test_monotone_table():
    assert fit_of(ZIGZAG, pieces=3, monotone=True).error == pytest.approx(0.5, rel=1e-12)


def test_repeated_x_sets_a_floor():
    fit = fit_of(REPEATED, tol=0.5)
    assert (fit.pieces, fit.error) == (1, 0.5)
    with pytest.raises(RelucError, match=r"x = 1, so the error has a floor of 0\.5;"):
        fit_of(REPEATED, tol=0.1)


def test_a_million_rows():
    x = np.linspace(0, 1, 10**6)
    first, second = (fit_of((x, x * x), pieces=15) for _ in range(2))
    assert first.error == pytest.approx(1 / 1800, rel=2e-5)
    assert_array_equal(first.knots, second.knots)


def test_noise_is_bounded_at_every_row():
    random = np.random.default_rng(1)
    x = np.sort(random.uniform(0, 6, 20_000))
    y = np.sin(x) + random.normal(0, 0.01, len(x))
    for fit in (fit_of((x, y), pieces=12), fit_of((x, y), tol=0.02)):
        assert fit.lower_bound <= np.abs(fit(x) - y).max() <= fit.error <= 1.002 * fit.lower_bound


def test_tails_and_slack_of_a_network():
    shape = Polyline([-1, 0, 0.1, 2], [1, 0, 0.05, 0], -2, 0.5)
    table = Table(shape, shape, WHOLE_LINE, "net", "network", slack=1e-9)
    own = fit_of(table, LINE, tol=1e-6)
    assert_array_equal(own.knots[1:-1], shape.knots)
    assert 1e-9 <= own.error < 1.001e-9
    fewer = fit_of(table, LINE, pieces=3)
    x = np.concatenate([[-1e6, 1e6], shape.knots, fewer.knots])
    assert fewer.tail_slopes == (-2, 0.5)
    assert np.abs(fewer(x) - shape(x)).max() == pytest.approx(fewer.error, rel=1e-7)
    assert fit_of(table, (5, math.inf), pieces=3).pieces == 1
    with pytest.raises(RelucError, match="finer than float64"):
        fit_of(table, LINE, tol=1e-10)
