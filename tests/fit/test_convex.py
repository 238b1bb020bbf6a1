import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from reluc_core.errors import RelucError
from support.fitting import fit_of, seen_error

# Table 1 of Liu and Liang: the error with 2, 3, 5 and 10 pieces.
TABLE_1 = [
    ("exp(x)", (0, 1), (0.02635, 0.01170, 0.00421, 0.00105)),
    ("x^2", (-1, 1), (0.125, 0.05556, 0.02000, 0.00500)),
    ("x^3", (0, 1), (0.04486, 0.01946, 0.00687, 0.00169)),
]


@pytest.mark.parametrize(("formula", "domain", "errors"), TABLE_1)
def test_table_1(formula, domain, errors):
    for pieces, printed in zip((2, 3, 5, 10), errors, strict=True):
        fit = fit_of(formula, domain, pieces=pieces)
        assert round(fit.piece_errors.mean(), 5) == printed
        assert np.ptp(fit.piece_errors) <= 1e-12
        assert fit.lower_bound <= fit.piece_errors.mean() <= fit.error <= fit.lower_bound + 1e-12
        least, most = np.array(fit.curvature) * (domain[1] - domain[0]) ** 2 / (16 * pieces**2)
        assert least - 1e-12 <= fit.error <= most + 1e-12
        assert seen_error(fit) <= fit.error


@pytest.mark.parametrize(("formula", "domain", "errors"), TABLE_1)
def test_the_papers_algorithm_reaches_its_table(formula, domain, errors):
    fit = fit_of(formula, domain, pieces=5, method="paper")
    assert round(fit.piece_errors.mean(), 5) == errors[2]
    assert np.ptp(fit.piece_errors) < 1e-5
    assert seen_error(fit) <= fit.error


def test_the_papers_algorithm_meets_a_tolerance():
    fit = fit_of("log(x)", (1, 32), tol=0.05, method="paper")
    assert (fit.pieces, fit.error <= 0.05) == (4, True)


@pytest.mark.parametrize(
    ("target", "options", "reason"),
    [
        ("sin(x)", {"pieces": 4}, "convex or concave"),
        (np.exp, {"pieces": 4}, "needs a formula"),
        ("exp(x)", {"pieces": 4, "relative": True}, "no constraint"),
        ("exp(x)", {"pieces": 1000}, "at most 64 pieces"),
    ],
)
def test_the_papers_algorithm_refuses_what_it_cannot_do(target, options, reason):
    with pytest.raises(RelucError, match=reason):
        fit_of(target, (0, 5), method="paper", **options)


def test_a_parabola_has_exactly_even_knots():
    assert_array_equal(fit_of("x^2", (0, 1), pieces=1024).knots, np.arange(1025) / 1024)
    assert_allclose(
        fit_of("3 - 2*(x-1)^2", (-2, 5), pieces=64).knots, np.linspace(-2, 5, 65), 1e-14
    )


@pytest.mark.parametrize(
    ("formula", "domain"),
    [("sqrt(1 - x^2)", (-1, 1)), ("x^0.1", (0, 1)), ("relu(x)^2", (-1, 1)), ("-cosh(x)", (-1, 3))],
)
def test_errors_are_equal_where_curvature_is_infinite_or_zero(formula, domain):
    fit = fit_of(formula, domain, pieces=12)
    assert np.ptp(fit.piece_errors) <= 1e-12
    assert fit.error / 1.001 <= seen_error(fit, each=2000) <= fit.error


def test_a_kink_does_not_stop_a_convex_fit():
    fit = fit_of("abs(x) + x^2", (-1, 2), pieces=10)
    assert seen_error(fit) <= fit.error <= 1.002 * fit.lower_bound


def test_many_pieces_approach_the_asymptotic_error():
    fit = fit_of("exp(x)", (0, 1), pieces=100_000)
    assert fit.error == pytest.approx((2 * (np.exp(0.5) - 1) / 4e5) ** 2, rel=1e-3)


@pytest.mark.parametrize("formula", ["exp(x)", "log(x + 1)"])
@pytest.mark.parametrize(("side", "sign"), [("above", 1), ("below", -1)])
def test_one_side_doubles_the_error(formula, side, sign):
    fit = fit_of(formula, (0, 1), pieces=6, side=side)
    x = np.union1d(np.linspace(0, 1, 10_001), fit.knots)
    assert (sign * (fit(x) - fit.target(x))).min() >= 0
    assert fit.error == pytest.approx(2 * fit_of(formula, (0, 1), pieces=6).error)


def test_pieces_that_float64_cannot_use_are_left_out():
    fit = fit_of("exp(x)", (0, 1e-5), pieces=100_000)
    assert fit.pieces < 100
    assert seen_error(fit) <= fit.error < 1e-13


def test_a_tolerance_out_of_reach_is_refused():
    with pytest.raises(RelucError, match="needs about 3,240,000 pieces"):
        fit_of("exp(x)", (0, 1), tol=1e-14)
    with pytest.raises(RelucError, match="finer than float64"):
        fit_of("exp(x)", (0, 1e-3), tol=1e-17)
