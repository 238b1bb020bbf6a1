"""Formulas that are not convex: awkward ones, infinite domains, symmetry and exact pieces."""

import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from reluc_core.errors import RelucError
from support.fitting import LINE, dense, fit_of, seen_error

TERMS = {
    "sin({})": mpmath.sin,
    "tanh({})": mpmath.tanh,
    "abs({})": abs,
    "exp(-({})^2)": lambda u: mpmath.exp(-(u**2)),
    "gelu({})": lambda u: u * mpmath.ncdf(u),
    "sqrt(abs({}))": lambda u: mpmath.sqrt(abs(u)),
    "({})^3": lambda u: u**3,
}


@pytest.mark.parametrize("seed", range(12))
def test_the_bound_holds_against_high_precision(seed):
    random = np.random.default_rng(seed)
    terms = [(random.choice(list(TERMS)), *random.uniform(-2, 2, 3).tolist()) for _ in range(3)]
    text = " + ".join(f"{a} * {term.format(f'{b}*x + {c}')}" for term, a, b, c in terms)
    fit = fit_of(text, (-2, 3), pieces=int(random.integers(1, 30)))
    x = dense(fit, each=1000)
    worst = x[np.argsort(np.abs(fit(x) - fit.target(x)))[-40:]]
    with mpmath.workdps(40):
        exact = [sum(a * TERMS[t](b * mpmath.mpf(p) + c) for t, a, b, c in terms) for p in worst]
        error = max(abs(value - float(fit(p))) for value, p in zip(exact, worst, strict=True))
    assert fit.lower_bound <= error <= fit.error <= 1.002 * fit.lower_bound


@pytest.mark.parametrize(
    ("formula", "domain", "scale"),
    [
        ("1e200*sin(x)", (0, 9), 1e200),
        ("1e-200*sin(x)", (0, 9), 1e-200),
        ("sin(1e200*x)", (0, 9e-200), 1),
        ("sin(1e-200*x)", (0, 9e200), 1),
        ("sin(x - 1e9)", (1e9, 1e9 + 9), 1),
        ("1e6 + sin(x)", (0, 9), 1),
    ],
)
def test_scale_and_place_change_nothing(formula, domain, scale):
    fit, plain = fit_of(formula, domain, pieces=9), fit_of("sin(x)", (0, 9), pieces=9)
    assert fit.error / scale == pytest.approx(plain.error, rel=3e-4)
    assert seen_error(fit) <= fit.error


@pytest.mark.parametrize(
    ("formula", "domain"),
    [
        ("sin(100*x)", (0, 10)),
        ("x*sin(1/x)", (1e-3, 1)),
        ("cbrt(x)", (-1, 1)),
        ("sin(x)/x", (-7, 9)),
        ("max(sin(x), 0.3)", (0, 20)),
        ("tanh(1e12*x)", (-1, 1)),
        ("sin(x) + 1e-9*sign(x)", (-3, 4)),
        ("softsign", LINE),
        ("atan(x)", LINE),
        ("sin(x)/x", LINE),
        ("sqrt(1 + x^2)", LINE),
        ("exp(-(x - 300)^2)", LINE),
        ("exp(x)", (-math.inf, 2)),
        ("1/x", (0.1, math.inf)),
    ],
)
def test_awkward_functions_are_fitted_optimally(formula, domain):
    fit = fit_of(formula, domain, tol=0.01)
    assert fit.error / 1.002 <= fit.lower_bound
    assert seen_error(fit) <= fit.error + 1e-11
    assert fit.error <= 0.01
    assert fit_of(formula, domain, pieces=fit.pieces - 1).error > 0.01


def test_end_pieces_follow_the_asymptotes():
    fit = fit_of("0.25*x + silu(x)", LINE, pieces=9)
    assert fit.tail_slopes == (fit.slopes[0], fit.slopes[-1]) == (0.25, 1.25)
    assert_allclose((np.diff(fit.values) / np.diff(fit.knots))[[0, -1]], fit.tail_slopes)
    assert abs(fit.knots).max() < 30


@pytest.mark.parametrize(
    ("formula", "domain", "centre", "tilt"),
    [
        ("gelu", LINE, 0, 1),
        ("softplus(x - 2)", LINE, 2, 1),
        ("exp(-(x + 0.5)^2)", LINE, -0.5, 0),
        ("silu", (-4, 4), 0, 1),
        ("cos(x)", (0, 2 * math.pi), math.pi, 0),
        ("cosh(x)", (-2, 2), 0, 0),
    ],
)
@pytest.mark.parametrize("pieces", [16, 31])
def test_even_functions_get_even_fits(formula, domain, centre, tilt, pieces):
    fit, t = fit_of(formula, domain, pieces=pieces), np.linspace(0, 9, 1001)
    t = t[centre + t <= domain[1]]
    assert_allclose(fit(centre + t) - fit(centre - t), tilt * t, rtol=0, atol=1e-13)


@pytest.mark.parametrize(
    ("formula", "domain"), [("sigmoid", LINE), ("erf", (-3, 3)), ("x^3 + 1", (-1, 1))]
)
def test_odd_functions_get_odd_fits(formula, domain):
    fit = fit_of(formula, domain, pieces=21)
    assert_array_equal(fit.knots, -fit.knots[::-1])
    assert np.ptp(fit.values + fit.values[::-1]) < 1e-15


@pytest.mark.parametrize("formula", ["mish", "selu", "x*exp(-x^2) + tanh(x - 3)"])
def test_there_are_no_slivers(formula):
    for pieces in range(4, 30):
        widths = np.diff(fit_of(formula, LINE, pieces=pieces).knots)
        assert widths.min() > 0.4 / pieces


@pytest.mark.parametrize(
    ("formula", "bends"),
    [
        ("3*x", []),
        ("x - x", []),
        ("abs(x)", [0]),
        ("relu(2*x - 1)", [0.5]),
        ("hardsigmoid", [-3, 3]),
        ("max(x, 0.125*x)", [0]),
        ("abs(abs(x) - 1) + min(x, 2)/4", [-1, 0, 1, 2]),
    ],
)
@pytest.mark.parametrize("domain", [LINE, (-4, 8)])
@pytest.mark.parametrize("asked", [{"pieces": 5}, {"tol": 1e-20}])
def test_piecewise_linear_formulas_come_back_exact(formula, bends, domain, asked):
    fit = fit_of(formula, domain, **asked)
    assert (fit.knots[1:-1].tolist(), fit.error, fit.proved) == (bends, 0, True)


def test_rounding_in_exact_pieces_is_owned_up_to():
    fit = fit_of("abs(3*x - 1)", (0, 1), pieces=5)
    assert 3 * (Fraction(1, 3) - Fraction(fit.knots[1])) <= fit.error < 1e-15
    fit = fit_of("abs(x - pi)", LINE, pieces=5)
    assert fit.knots[1:-1].tolist() == [math.pi]
    assert 1.2e-16 < fit.error < 1e-14


def test_piecewise_linear_formulas_can_be_simplified():
    assert fit_of("abs(x)", (-1, 1), pieces=1).error == pytest.approx(0.5, rel=1e-12)
    assert fit_of("abs(x)", (-1, 1), tol=0.6).pieces == 1


@pytest.mark.parametrize(
    ("formula", "domain", "asked", "reason"),
    [
        ("sign(x)", (-1, 1), {"pieces": 3}, "jumps.* x = 0"),
        ("sin(x) + 1e-3*sign(x)", (-1, 9), {"pieces": 10**6}, "jumps.* x = 0"),
        ("floor(x)", (0.5, 1.5), {"tol": 0.1}, "jumps.* x = 1"),
        ("exp(x)", LINE, {"tol": 0.1}, "asymptote"),
        ("gelu", LINE, {"pieces": 1}, "no fit of 1 piece can follow f's asymptotes"),
        ("tanh", LINE, {"tol": 1e-13}, r"needs about 2,\d{3},000 pieces"),
        ("sin(1e9*x)", (0, 1), {"tol": 0.1}, r"needs about \d{3},000,000 pieces"),
        ("1 + 1e-12*sin(x)", (0, 9), {"tol": 1e-17}, "finer than float64"),
        ("1e308*sin(x)", (0, 9), {"pieces": 9}, "overflow"),
        ("1/log(2 + abs(x))", LINE, {"tol": 1e-3}, "too slowly"),
        ("sin(x)", (-1e308, 1e308), {"pieces": 2}, "wider than float64"),
    ],
)
def test_refusals(formula, domain, asked, reason):
    with pytest.raises(RelucError, match=reason):
        fit_of(formula, domain, **asked)


@pytest.mark.parametrize(
    ("text", "domain", "exact"),
    [
        ("log(erfc(-x/sqrt(2))/2)", (-100, 5), special.log_ndtr),
        ("log(erfc(x))", (0, 27), lambda x: np.log(special.erfcx(x)) - x**2),
        ("exp(x^2)*erfc(x)", (0, math.inf), special.erfcx),
        ("atan(1/x)", (0, 1), lambda x: np.arctan2(1, x)),
    ],
)
def test_parts_that_underflow_or_have_two_limits_do_not_stop_a_fit(text, domain, exact):
    fit = fit_of(text, domain, pieces=16)
    assert seen_error(fit, exact) <= fit.error <= 1.002 * fit.lower_bound


def test_a_limit_too_slow_for_float64_counts_in_the_bound():
    # From 0 to the least float64, 1/log(x) falls by 0.00134.
    assert fit_of("1/log(x)", (0, 0.5), tol=0.02).pieces == 5


@pytest.mark.parametrize(("name", "pieces"), [("silu", 23), ("mish", 22)])
def test_room_to_spare_does_not_send_an_end_knot_far_out(name, pieces):
    widths = np.diff(fit_of(name, pieces=pieces).polyline().knots)
    assert 0.5 < widths[-1] / widths[-2] < 3


def test_waves_too_many_to_follow_cost_only_their_height(monkeypatch):
    monkeypatch.setattr("reluc_core.fit.grid._SMALL_GRID", 500)
    monkeypatch.setattr("reluc_core.fit.grid._SPARE_CELLS", 1000)
    fit = fit_of("sin(x)", (0, 1e7), pieces=5)
    assert seen_error(fit, np.sin, each=100_000) <= fit.error < 1.001
