import cmath
import math

import mpmath
import numpy as np
import pytest

from reluc_core.errors import RelucError
from support.fitting import LINE, fit_of, seen_error


def doubling_in_place(x):
    x *= 2
    return np.exp(x / 2)


@pytest.mark.parametrize(
    "exp",
    [np.exp, math.exp, cmath.exp, mpmath.exp, doubling_in_place, lambda x: np.exp(x)[:, None]],
)
def test_any_way_of_calling_gives_the_same_fit(exp):
    fit = fit_of(exp, (0, 1), pieces=10)
    assert not fit.proved
    assert fit.error == pytest.approx(1.052174e-3, rel=1e-3)
    assert seen_error(fit, np.exp) <= fit.error


@pytest.mark.parametrize(
    ("function", "formula", "domain"),
    [
        (lambda x: 1 / (1 + math.exp(-x)), "sigmoid", LINE),  # overflows far to the left
        (lambda x: np.log(1 + np.exp(x)), "softplus", LINE),
        (lambda x: x if x > 0 else math.expm1(x), "elu", LINE),
        (lambda x: abs(x - 1.1) - abs(x + 0.3), "abs(x - 1.1) - abs(x + 0.3)", LINE),
        (np.arctan, "atan(x)", LINE),
        (lambda x: np.hypot(1, x) / 3, "sqrt(1 + x^2)/3", LINE),
        (lambda x: np.sin(x) / x, "sin(x)/x", (-9, 9)),
        (lambda x: np.exp(-1e4 * (x - 0.3337) ** 2), "exp(-1e4*(x - 0.3337)^2)", (0, 1)),
        (lambda x: np.sin(64 * np.pi * x), "sin(64*pi*x)", (0, 1)),
        (lambda x: np.tanh(x.astype(np.float32)), "tanh", (-4, 4)),
    ],
)
def test_a_callable_is_fitted_as_its_formula_is(function, formula, domain):
    sampled, proved = (fit_of(target, domain, tol=3e-3) for target in (function, formula))
    assert sampled.pieces == proved.pieces
    assert sampled.error == pytest.approx(proved.error, rel=1e-3, abs=1e-11)
    assert seen_error(sampled, proved.target) <= sampled.error + 1e-10


def test_straight_callables_take_no_more_pieces_than_they_have():
    assert fit_of(lambda x: 3.0, (0, 1), pieces=4).pieces == 1
    fit = fit_of(lambda x: max(x, 0.0), (-1, 2), pieces=9)
    assert (fit.pieces, fit.error < 1e-12) == (2, True)


@pytest.mark.parametrize(
    ("function", "domain", "reason"),
    [
        (math.log, (0, 1), r"f\(0\) is nan \(it raises ValueError"),
        (np.sqrt, (-1, 1), r"f\(-1\) is nan"),
        (lambda x: complex(x) ** 0.5, (-1, 1), "complex"),
        (lambda x: 1 / x, (-1, 1), r"f\(0\) is inf"),
        (np.tan, (0, 2), r"jumps or is unbounded at x = 1\.5707"),
        (np.floor, (0.5, 1.5), "jumps or is unbounded at x = 1,"),
        (lambda x: [x, x], (0, 1), "gives 2 numbers"),
        (lambda x: None, (0, 1), "must return one real number"),
        (lambda x: "1", (0, 1), "must return one real number"),
        (lambda x, y: x, (0, 1), "raises TypeError"),
        (np.exp, LINE, "no straight asymptote .* [+]inf"),
        (np.sin, LINE, "no straight asymptote"),
        (np.log, (1, math.inf), "no straight asymptote"),
        (lambda x: x + np.sqrt(x), (1, math.inf), "no straight asymptote"),
    ],
)
@pytest.mark.parametrize("asked", [{"pieces": 4}, {"tol": 0.01}])
def test_refusals(function, domain, reason, asked):
    with pytest.raises(RelucError, match=reason):
        fit_of(function, domain, **asked)


def test_a_jump_far_below_the_error_is_counted_in_it():
    fit = fit_of(lambda x: np.sin(x) + 1e-5 * (x > 1), (0, 3), tol=0.01)
    assert seen_error(fit) <= fit.error <= 0.01


def test_a_slow_tail_is_followed_to_its_limit():
    fit = fit_of(lambda x: 1.11 / (1 + (1.27 * x + 1.6) ** 2), LINE, pieces=11)
    assert abs(fit(-1e30)) <= fit.error
