import itertools
import operator
from fractions import Fraction

import numpy as np
import pytest

from reluc_core.proof.cells import divisible, least_power, split
from reluc_core.proof.enclose import Jet, enclose, enclose_jet
from reluc_core.proof.interval import LARGEST, Interval
from reluc_core.targets.syntax import parse_formula

SIZES = [5e-324, 1e-200, 0.1, 3.0, 1e200, LARGEST]
NUMBERS = sorted([0.0, *SIZES, *(-size for size in SIZES)])
ENDS = [(a, b) for a, b in itertools.combinations_with_replacement(NUMBERS, 2)]
ENDS += [(-np.inf, x) for x in (-3.0, 0.0, np.inf)] + [(x, np.inf) for x in (-3.0, 0.0, 3.0)]


def members(low, high):
    return {Fraction(x) for x in (low, high, 0.0, 3.0) if low <= x <= high and abs(x) < np.inf}


@pytest.mark.parametrize("op", [operator.add, operator.sub, operator.mul, operator.truediv])
def test_arithmetic_holds_the_exact_result_at_every_scale(op):
    left = Interval(*np.array(ENDS).T)
    for ends in ENDS[::3]:
        # A constant operand takes a shorter road than an array does.
        for right in Interval(*ends), Interval(*ends).broadcast(left.low.shape):
            result = op(left, right)
            assert np.all((result.low < np.inf) & (result.high > -np.inf))
            for own, low, high in zip(ENDS, result.low.tolist(), result.high.tolist(), strict=True):
                for a, b in itertools.product(members(*own), members(*ends)):
                    assert (op is operator.truediv and b == 0) or low <= op(a, b) <= high


@pytest.mark.parametrize(
    ("text", "low", "high", "expected"),
    [
        ("x*x", -1, 2, (0, 4)),
        ("6*x^3", 0, 1, (0, 6)),
        ("x^-2", -1, 2, (0.25, np.inf)),
        ("1/x", 0, 2, (0.5, np.inf)),
        ("sin(x)", 0.5, 3.1, (np.sin(3.1), 1)),
        ("cos(x)", 3, 7, (-1, 1)),
        ("tan(x)", 1, 2, (-np.inf, np.inf)),
        ("sqrt(x)", -1, 4, (0, 2)),
        ("sqrt(x)", -2, -1, (-np.inf, np.inf)),
        ("2^x", -1, 3, (0.5, 8)),
        ("sigmoid(x)", -np.inf, np.inf, (0, 1)),
        ("silu(x)", -np.inf, 0, (-0.278464543, 0)),
        ("where(x > 0, x, 5)", -1, 1, (-1, 5)),
    ],
)
def test_enclosures_are_tight_and_keep_exact_zeros(text, low, high, expected):
    found = enclose(parse_formula(text), {"x": Interval([low], [high])})
    assert found.low[0] <= expected[0] and expected[1] <= found.high[0]
    assert (found.low[0], found.high[0]) == pytest.approx(expected, rel=1e-13, abs=0)


def test_a_jet_follows_one_direction_through_several_variables():
    # Along x = 1 + t + t^2, y = 2 - t, the product is 2 + t + t^2 - t^3.
    x, y = (Jet(*map(Interval.of, parts)) for parts in ((1.0, 1.0, 2.0), (2.0, -1.0, 0.0)))
    jet = enclose_jet(parse_formula("x*y", None), {"x": x, "y": y})
    assert [float(part.middle) for part in jet[:3]] == pytest.approx([2, 1, 2])


@pytest.mark.parametrize("count", [4, 5, 32])
@pytest.mark.parametrize("toward_zero", [False, True])
def test_splitting_covers_a_cell_and_shrinks_it(count, toward_zero):
    steps = [(k * 5e-324, (k + 2) * 5e-324) for k in range(-3, 99)]
    left, right = np.array([*itertools.combinations(NUMBERS, 2), *steps]).T
    edges = split(left, right, count, toward_zero)
    assert np.all(edges[:, 1:] >= edges[:, :-1])
    assert np.all((edges[:, 0] == left) & (edges[:, -1] == right))
    inside = (edges > left[:, None]) & (edges < right[:, None])
    assert np.array_equal(inside.any(axis=1), divisible(left, right))


@pytest.mark.parametrize("binade", [-1000, -7, 5, 6, 999, 1000])
def test_the_least_power_is_found_from_any_guess(binade):
    assert least_power(lambda x: x >= 2.0**binade, guess=5) == 2.0**binade
    assert least_power(lambda x: False, guess=binade) is None
