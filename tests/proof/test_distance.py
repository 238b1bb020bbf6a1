import math
import random

import mpmath as mp
import numpy as np
import pytest

from reluc_core.domain import WHOLE_LINE, Domain
from reluc_core.errors import RelucError
from reluc_core.polyline import Polyline
from reluc_core.proof.distance import distance
from reluc_core.proof.examine import examine
from reluc_core.proof.range import value_range
from reluc_core.proof.sag import sag
from reluc_core.targets.catalogue import FUNCTIONS
from reluc_core.targets.formula import Formula
from support.formulas import exact, exact_line, formula, random_expr

ZERO, RELU = Polyline([0.0], [0.0]), Polyline([0.0], [0.0], 0.0, 1.0)


def chords(f, low, high, pieces):
    knots = np.linspace(low, high, pieces + 1)
    return Polyline(knots, f(knots))


def assert_brackets(found, truth, precision=2e-4):
    assert found.attained <= truth * (1 + 1e-14) and truth <= found.upper * (1 + 1e-14)
    assert found.upper <= found.attained * (1 + precision)


@pytest.mark.parametrize(
    ("text", "low", "high", "truth", "worst_x"),
    [
        ("x^2", 0, 1, 1 / 4, 0.5),
        ("sqrt(x)", 0, 1, 1 / 4, 0.25),
        ("sqrt(1 - x^2)", -1, 1, 1, 0),
        ("x*log(x)", 0, 1, 1 / math.e, 1 / math.e),
        ("x^x", 0, 1, 1 - math.e ** (-1 / math.e), 1 / math.e),
        ("abs(x)^0.3", -1, 1, 1, 0),
        ("(1 - cos(x))/x^2", -3, 3, 0.5 - (1 - math.cos(3)) / 9, 0),
        ("exp(-1/x^2)", -1, 1, 1 / math.e, None),
        ("exp(-1e8*(x - 0.3337)^2)", 0, 1, 1, 0.3337),
        ("exp(-1e24*(x - 0.3337)^2)", 0, 1, 1, 0.3337),
        ("(x - 1e9)^2", 1e9, 1e9 + 1, 1 / 4, 1e9 + 0.5),
        ("1e-200*x^2", 0, 1, 0.25e-200, 0.5),
        ("(x/1e200)^2*1e200", 0, 1e200, 0.25e200, 0.5e200),
        ("(x*1e200)^2", 0, 1e-200, 1 / 4, 0.5e-200),
        ("(1e12 + x^2) - 1e12", 0, 1, 1 / 4, 0.5),
        ("log(cosh(x))", -1e4, 1e4, 1e4 - math.log(2), 0),
    ],
)
def test_the_distance_to_a_chord(text, low, high, truth, worst_x):
    f = formula(text)
    found = distance(f, chords(f, low, high, 1), Domain(low, high))
    assert_brackets(found, truth)
    assert worst_x is None or abs(found.worst_x - worst_x) <= 0.02 * (high - low)


def test_each_side_has_its_own_bound():
    f = formula("x^2")
    found = distance(f, Polyline([0, 1], [-0.05, 0.95]), Domain(0, 1))
    assert (found.above, found.below) == pytest.approx((0.2, 0.05), abs=3e-5)


def test_one_bad_piece_among_many_is_found():
    f = formula("exp(x)")
    knots = np.linspace(0, 1, 100_001)
    values = np.exp(knots)
    assert_brackets(distance(f, Polyline(knots, values), Domain(0, 1)), 3.3978e-11, 1e-3)
    values[31_337] += 1e-9
    found = distance(f, Polyline(knots, values), Domain(0, 1))
    assert (found.upper, found.worst_x) == pytest.approx((1e-9, 0.31337), rel=1e-3)


def test_a_small_jump_is_counted():
    shape = Polyline([0.0], [0.0], 1.0, 1.0)
    assert_brackets(distance(formula("x + 1e-6*floor(x)"), shape, Domain(0.5, 3)), 3e-6 + 1e-16)


def test_relative_distance():
    # The chord of x^2 on [1, 4] is 5x - 4, and the ratio peaks at x = 8/5.
    f = formula("-x^2")
    assert_brackets(distance(f, chords(f, 1, 4, 1), Domain(1, 4), relative=True), 9 / 16)
    assert distance(f, Polyline([0.0], [1.0]), Domain(-1, 1), relative=True).upper == math.inf
    ray = Polyline([0.0], [1.0], -1.0, 1.0)
    found = distance(formula("sqrt(1 + x^2)"), ray, WHOLE_LINE, relative=True)
    assert_brackets(found, math.sqrt(2) - 1)


@pytest.mark.parametrize(
    ("text", "shape", "truth"),
    [
        ("softplus", RELU, math.log(2)),
        ("gelu", RELU, 0.16997120747990369),
        ("softsign", ZERO, 1),
        ("sin(x)/x", Polyline([0.0], [1.0]), 1.2172336282112217),
        ("sin(x)", ZERO, 1),
        ("exp(-(x - 3000)^2)", ZERO, 1),
        ("x*exp(-abs(x)/1e6)", ZERO, 1e6 / math.e),
    ],
)
def test_the_distance_on_the_whole_line(text, shape, truth):
    assert_brackets(distance(formula(text), shape, WHOLE_LINE), truth)


def test_only_a_rounded_slope_is_excused_on_a_tail():
    f, third = formula("x/3"), float(np.float32(1 / 3))
    shape = Polyline([0.0], [0.0], third, third)
    assert distance(f, shape, WHOLE_LINE, tail_rate=5e-7).upper < 1e-12
    found = distance(f, shape, WHOLE_LINE)
    assert found.upper == math.inf
    assert abs(found.worst_x) <= 1e38 and found.attained > 1e20


@pytest.mark.parametrize(
    ("text", "low", "high", "expected"),
    [
        ("x*(1 - x)", 0, 1, (0, 0.25)),
        ("1e6 + sin(x)", 0, 7, (1e6 - 1, 1e6 + 1)),
        ("gelu", -math.inf, math.inf, (-0.16997120747990369, math.inf)),
        ("exp", -math.inf, math.inf, (0, math.inf)),
        ("x/(1 + x^2)", -math.inf, math.inf, (-0.5, 0.5)),
    ],
)
def test_ranges_are_sound_and_tight(text, low, high, expected):
    found = value_range(formula(text), Domain(low, high))
    assert found[0] <= expected[0] and expected[1] <= found[1]
    assert found == pytest.approx(expected, abs=1e-8, rel=0)


def test_a_sigmoid_stays_within_its_limits():
    assert value_range(formula("sigmoid"), WHOLE_LINE) == (0, 1)


def test_no_bound_on_a_random_formula_is_below_the_truth():
    proved = 0
    for seed in range(120):
        chance = random.Random(seed)
        f = Formula(random_expr(chance, FUNCTIONS, 3))
        low = chance.choice([0.0, -1.0, chance.uniform(-4, 4)])
        domain = Domain(low, low + chance.choice([1, 2, chance.uniform(0, 5)]))
        try:
            jump = examine(f, domain)
        except RelucError:
            continue
        shape = chords(f, *domain, chance.choice([1, 3, 16]))
        found, (below, above) = (
            distance(f, shape, domain),
            sag(f, shape.knots[:-1], shape.knots[1:]),
        )
        noise = 1e-12 * (1 + np.abs(shape.values).max())
        assert jump or found.upper <= 1.002 * found.attained + noise, f.label
        for x in [found.worst_x, *(chance.uniform(*domain) for _ in range(20))]:
            with mp.workprec(200):
                value = exact(f.expr, x)
                error = 0 if value is None else value - exact_line(shape, x)
            piece = max(shape.knots.searchsorted(x) - 1, 0)
            assert -found.above - 1e-50 <= error <= found.below + 1e-50, f.label
            assert -below[piece] - noise <= error <= above[piece] + noise, f.label
            assert x != found.worst_x or value is None or abs(error) >= found.attained - noise
        proved += 1
    assert proved > 70
