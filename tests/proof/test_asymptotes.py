import math
import random
from concurrent.futures import ThreadPoolExecutor

import mpmath as mp
import numpy as np
import pytest

from reluc_core.errors import RelucError
from reluc_core.proof.asymptotes import asymptote, require_asymptote, tail_gap
from reluc_core.targets.formula import Formula
from support.formulas import exact, formula, random_expr

RAMP, STEP, LEVEL = ((0, 0), (1, 0)), ((0, -1), (0, 1)), ((0, 0), (0, 0))
SELU = 1.0507009873554805
LINES = {
    **dict.fromkeys(["gelu", "gelu_tanh", "silu", "mish", "softplus", "hardswish"], RAMP),
    **dict.fromkeys(["tanh", "erf", "softsign", "x/(abs(x) + 1)", "x/sqrt(1 + x^2)"], STEP),
    "x*sigmoid(1.702*x)": RAMP,
    "0.5*x*(1 + erf(x/1.4142135))": RAMP,
    "0.5*x*(1 + tanh(sqrt(2/pi)*(x + 0.044715*x*x*x)))": RAMP,
    "x*tanh(log(1 + exp(x)))": RAMP,
    "log(1 + exp(x))": RAMP,
    "x/(1 + exp(-x))": RAMP,
    "x/(1 - exp(-x))": RAMP,
    "(x + sqrt(x^2 + 4))/2": RAMP,
    "where(2*x > 20, x, softplus(2*x)/2)": RAMP,
    "x*max(0, min(1, x/6 + 0.5))": RAMP,
    "(exp(x) - exp(-x))/(exp(x) + exp(-x))": STEP,
    "sinh(pi*x)/cosh(pi*x)": STEP,
    "log(sigmoid(x))": ((1, 0), (0, 0)),
    "sqrt(x^2 + 1)": ((-1, 0), (1, 0)),
    "cbrt(x^3 + 1)": ((1, 0), (1, 0)),
    "atan": ((0, -math.pi / 2), (0, math.pi / 2)),
    "exp(-x^2)": LEVEL,
    "exp(-x^4)": LEVEL,
    "exp(sqrt(abs(x)) - abs(x))": LEVEL,
    "exp(-abs(x))*sin(x)": LEVEL,
    "sin(x)/x": LEVEL,
    "1/(1 + x^2)": LEVEL,
    "x^2/(1 + x^2)": ((0, 1), (0, 1)),
    "x*sin(1/x)": ((0, 1), (0, 1)),
    "log(cosh(x))": ((-1, -math.log(2)), (1, -math.log(2))),
    "x - tanh(x)": ((1, 1), (1, -1)),
    "selu": ((0, -SELU * 1.6732632423543772), (SELU, 0)),
    "x/3": ((1 / 3, 0), (1 / 3, 0)),
}


@pytest.mark.parametrize("text", LINES)
@pytest.mark.parametrize("direction", [-1, 1])
def test_asymptotes_gaps_and_far_values(text, direction):
    f, (slope, intercept) = formula(text), LINES[text][direction > 0]
    assert asymptote(f, direction) == (slope, intercept)
    low, high = tail_gap(f, direction, 16, slope, intercept, rate=1e-15)
    assert high - low < 0.2
    with mp.workprec(200):
        for x in (direction * 16 * np.array([1, 1.1, 2, 50])).tolist():
            line = slope * mp.mpf(x) + intercept
            excused = 1e-15 * abs(slope * x) + 1e-50
            assert low - excused <= exact(f.expr, x) - line <= high + excused
    x = direction * np.array([1e19, 1e38, 1e200, 1e308])
    assert f(x) == pytest.approx(slope * x + intercept, rel=1e-15, abs=1e-18)


@pytest.mark.parametrize(
    "text", ["exp", "log", "sqrt", "x + sin(x)", "sin", "x^2", "floor", "asinh"]
)
def test_no_straight_asymptote(text):
    with pytest.raises(RelucError, match=r"no straight asymptote .* \+inf"):
        require_asymptote(formula(text), 1)


def test_one_end_may_have_an_asymptote_without_the_other():
    f = formula("x*exp(-x)")
    assert (asymptote(f, -1), asymptote(f, 1)) == (None, (0, 0))


def test_a_gap_keeps_its_sign_and_a_wrong_slope_runs_away():
    low, high = tail_gap(formula("sqrt(1 + x^2)"), 1, 64, 1, 0)
    assert (low, high) == (0, pytest.approx(1 / 128, rel=1e-3))
    assert tail_gap(formula("x/3"), 1, 64, 0.333, 0, rate=1e-6)[1] == math.inf


def test_tails_of_random_formulas_hold_their_values():
    names = "exp log sqrt cbrt abs sin atan tanh erf sigmoid softplus gelu asinh elu"
    checked = 0
    for seed in range(150):
        f = Formula(random_expr(random.Random(seed), names.split(), 2))
        for start in (-4, 4):
            if tail := f.tail(start // 4, 4):
                for x in (start * np.array([1, 1.3, 5])).tolist():
                    with mp.workprec(300):
                        gap = exact(f.expr, x) - float(tail.slope.low) * mp.mpf(x)
                    doubt = tail.slope.width * abs(x) + 1e-60
                    assert tail.gap.low - doubt <= gap <= tail.gap.high + doubt, f.label
                    checked += 1
    assert checked > 400


def test_threads_do_not_disturb_each_others_precision():
    def slope(k):
        return asymptote(formula(f"x*tanh(softplus(pi*x + {k}))"), 1)

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(slope, range(40))) == {(1, 0)}
