"""Counts and errors that an independent solver or a closed form gives."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from reluc_core.errors import RelucError
from support.fitting import LINE, fit_of, seen_error

FEWEST = [
    ("x^2", (-3.5, 3.5), (8, 12, 25, 35)),
    ("log(x)", (1, 32), (3, 4, 9, 13)),
    ("sin(x)", (0, 2 * math.pi), (5, 5, 13, 17)),
    ("tanh(x)", (-5, 5), (3, 5, 9, 13)),
    ("sin(x)/x", (1, 12), (3, 5, 9, 12)),
    ("2*x^2 + x^3", (-2.5, 2.5), (11, 15, 34, 47)),
    ("exp(-x)*sin(x)", (-4, 4), (14, 19, 43, 61)),
    ("exp(-100*(x-2)^2)", (0, 3), (4, 5, 11, 14)),
    ("1.03*exp(-100*(x-1.2)^2) + exp(-100*(x-2)^2)", (0, 3), (7, 9, 21, 27)),
]
ACTIVATIONS = {
    "gelu": (lambda x: x * special.ndtr(x), (8.520e-3, 2.1116e-3, 5.0605e-4), (7, 23, 73)),
    "silu": (lambda x: x * special.expit(x), (1.715e-2, 3.2946e-3, 9.2127e-4), (10, 30, 96)),
    "tanh": (np.tanh, (1.474e-2, 3.1953e-3, 7.4728e-4), (9, 27, 85)),
    "sigmoid": (special.expit, (7.370e-3, 1.5977e-3, 3.7364e-4), (7, 19, 61)),
    "softplus": (lambda x: np.logaddexp(0, x), (1.136e-2, 2.6100e-3, 6.2660e-4), (9, 26, 80)),
}


@pytest.mark.parametrize(("formula", "domain", "counts"), FEWEST)
def test_fewest_pieces(formula, domain, counts):
    for tol, count in zip((0.1, 0.05, 0.01, 0.005), counts, strict=True):
        fit = fit_of(formula, domain, tol=tol)
        tie = (formula, tol) == ("x^2", 0.005)  # 35 pieces err by exactly 0.005
        assert count <= fit.pieces <= count + tie
        assert seen_error(fit) <= fit.error <= tol
        assert fit.error <= 1.002 * fit.lower_bound


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_least_error_on_the_whole_line(name):
    f, errors, _ = ACTIVATIONS[name]
    for pieces, error in zip((8, 16, 32), errors, strict=True):
        fit = fit_of(name, LINE, pieces=pieces)
        assert fit.proved
        assert fit.error == pytest.approx(error, rel=6e-4)
        assert fit.error / 1.002 <= fit.lower_bound <= error * 1.0001
        assert seen_error(fit, f) <= fit.error + 1e-11  # a few ulps of f far out


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_fewest_pieces_on_the_whole_line(name):
    f, _, counts = ACTIVATIONS[name]
    for target in (name, f):
        assert tuple(fit_of(target, LINE, tol=t).pieces for t in (1e-2, 1e-3, 1e-4)) == counts


def test_a_piece_that_does_not_help_is_left_out():
    assert fit_of("tanh", LINE, pieces=16).pieces == 15


@pytest.mark.parametrize("pieces", [8, 16, 32])
def test_square_root(pieces):
    exact = 1 / (4 * pieces * (pieces + 1))
    assert fit_of("sqrt(x)", (0, 1), pieces=pieces).error == pytest.approx(exact, rel=1e-10)
    assert fit_of(np.sqrt, (0, 1), pieces=pieces).error == pytest.approx(exact, rel=1e-3)


def test_parabola():
    assert fit_of("x^2", (0, 1), tol=1e-6).pieces == 354
    assert_allclose([fit_of("x^2", (0, 1), pieces=n).error for n in (1, 2)], [1 / 8, 1 / 32])
    forced = fit_of("x^2", (0, 1), pieces=1, through=(0.0,))
    assert forced.error == pytest.approx(3 - 2 * math.sqrt(2), rel=1e-4)
    assert forced.lower_bound <= 3 - 2 * math.sqrt(2) <= forced.error


def test_relative_error_from_below():
    cubic = "3.0375e-7*x^3 - 1.6875e-3*x^2 + 3.09375*x + 3750"
    fit = fit_of(cubic, (0, 5000), tol=0.1, relative=True, side="below")
    x = np.linspace(0, 5000, 50_001)
    ratio = fit(x) / np.polyval([3.0375e-7, -1.6875e-3, 3.09375, 3750], x)
    assert fit.pieces == 4
    assert 0.9 <= ratio.min() <= ratio.max() <= 1


def test_logarithm_over_six_decades():
    fit = fit_of("log(x)", (0.001, 2981), tol=0.01)
    assert fit.pieces == 38
    assert seen_error(fit, np.log) <= 0.01


@pytest.mark.parametrize(
    ("formula", "domain", "place"),
    [("log(x)", (-1, 1), "-1|0"), ("1/x", (-1, 1), "0"), ("tan(x)", (0, 2), r"1\.570")],
)
def test_a_place_that_is_not_finite_is_named(formula, domain, place):
    with pytest.raises(RelucError, match=f"x = ({place})"):
        fit_of(formula, domain, pieces=4)


@pytest.mark.parametrize("asked", [{"tol": 0.01}, {"pieces": 11}])
def test_a_spike_between_samples_is_fitted(asked):
    fit = fit_of("exp(-1e8*(x-0.3337)^2)", (0, 1), **asked)
    assert abs(fit(0.3337) - 1) <= fit.error <= 0.01


def test_sigmoid_holds_its_end_value_and_its_range():
    plain = fit_of("sigmoid", (-8, 8), pieces=7)
    assert plain(100) == plain(8)
    kept = fit_of("sigmoid", (-8, 8), pieces=7, keep_range=True)
    assert 0 <= kept.values.min() <= kept.values.max() <= 1
