"""Each function's values, derivatives, enclosures and definition, against mpmath."""

import mpmath as mp
import numpy as np
import pytest

from reluc_core.proof.balls import sharp_points
from reluc_core.proof.enclose import POWER_ULPS
from reluc_core.proof.interval import EPSILON, TINY, Interval
from reluc_core.targets.catalogue import COMPOSITES, FUNCTIONS, PRIMITIVES
from support.formulas import REFERENCE, exact, formula


@pytest.fixture(autouse=True)
def _precision():
    with mp.workprec(120):
        yield


def samples(name, count):
    random = np.random.default_rng(1)
    sizes = [random.uniform(0, 1, count), random.uniform(0, 30, count)]
    sizes += [10 ** random.uniform(-20, 2.8, count), 1 + 10 ** random.uniform(-15, 0, count)]
    x = np.concatenate(sizes) * random.choice([-1, 1], 4 * count)
    low, high = PRIMITIVES[name].domain if name in PRIMITIVES else (-np.inf, np.inf)
    return x[(x > low) & (x < high)]


def worst_ulps(values, truths):
    pairs = zip(values.tolist(), truths, strict=True)
    return max(abs(y - t) / (EPSILON * abs(t) + TINY) for y, t in pairs)


@pytest.mark.parametrize("name", PRIMITIVES)
def test_the_libraries_err_by_at_most_half_of_what_proofs_allow(name):
    x = samples(name, 100)
    if name in ("sin", "cos", "tan"):
        x = np.concatenate([x, np.pi / 2 * np.arange(1, 50), np.geomspace(1e3, 1e300, 50)])
    truths = [REFERENCE[name](mp.mpf(point)) for point in x.tolist()]
    assert worst_ulps(PRIMITIVES[name].value(x), truths) <= PRIMITIVES[name].ulps / 2


def test_powers_err_by_at_most_half_of_what_proofs_allow():
    x, a = np.random.default_rng(2).uniform([0, -20], [30, 20], (500, 2)).T
    truths = [mp.mpf(base) ** power for base, power in zip(x.tolist(), a.tolist(), strict=True)]
    assert worst_ulps(x**a, truths) <= POWER_ULPS / 2


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_lie_in_tight_enclosures(name):
    f, x = formula(name), np.append(samples(name, 8), [0.5, -0.5, 1.5, 2.5])
    for bounds, spread in (f.enclose_points(x), 1e-10), (sharp_points(f.expr, x, 0.0), 1e-13):
        for point, value, low, high in zip(x.tolist(), f(x), bounds.low, bounds.high, strict=True):
            if (truth := exact(f.expr, point)) is not None:
                assert low - 1e-30 * abs(truth) <= truth <= high + 1e-30 * abs(truth)
                assert max(high - low, abs(value - truth)) <= spread * abs(truth) + 1e-290


@pytest.mark.parametrize("name", FUNCTIONS)
def test_jets_hold_the_derivatives_and_shrink_to_them(name):
    f = formula(name)
    x = np.array([p for p in (-3.3, -0.7, 0.3, 0.8, 1.7, 4.1) if exact(f.expr, p) is not None])
    wide, narrow = f.jet(Interval(x - 0.15, x + 0.04)), f.jet(Interval(x - 1e-9, x + 1e-9))
    for order, values in enumerate(f.derivatives(x)):
        truth = np.array([float(mp.diff(lambda t: exact(f.expr, t), p, order)) for p in x])
        assert values == pytest.approx(truth, rel=1e-10, abs=1e-14)
        assert np.all((wide[order].low - 1e-25 <= truth) & (truth <= wide[order].high + 1e-25))
        assert np.all(narrow[order].width < 1e-6 * (1 + np.abs(truth)))


@pytest.mark.parametrize("name", [name for name in COMPOSITES if COMPOSITES[name].least])
def test_stated_minima_are_just_below_the_true_ones(name):
    lowest = REFERENCE[name](mp.findroot(lambda x: mp.diff(REFERENCE[name], x), (-1.0, -0.9)))
    assert 0 <= lowest - COMPOSITES[name].least < 1e-8
