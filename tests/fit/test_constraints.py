import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from reluc_core.errors import RelucError
from support.fitting import LINE, dense, fit_of, seen_error


def wavy(x):
    return 3 + np.tanh(x) + 0.5 * np.exp(-9 * (x - 1) ** 2)


ROWS = np.linspace(-3, 3, 200)
TARGETS = {
    "formula": ("3 + tanh(x) + 0.5*exp(-9*(x - 1)^2)", LINE),
    "callable": (wavy, (-3, math.inf)),
    "table": ((ROWS, wavy(ROWS)), (-2.5, 3)),
}
COMBINATIONS = [
    dict(zip(("relative", "side", "keep_range", "monotone", "through"), choice, strict=True))
    for choice in itertools.product(
        (False, True), (None, "above", "below"), (False, True), (False, True), ((), (-1.0, 0.25))
    )
]


@pytest.mark.parametrize("kind", TARGETS)
def test_every_combination_holds_between_the_samples(kind):
    for rules in COMBINATIONS:
        fit = fit_of(*TARGETS[kind], pieces=12, **rules)
        x = np.union1d(dense(fit), ROWS.clip(*fit.domain))
        y, f = fit(x), fit.target(x)
        assert seen_error(fit) <= fit.error <= 1.002 * fit.lower_bound, rules
        if rules["side"]:
            # With keep_range the fit must meet f at its extreme, which it can only to rounding.
            crossing = (y - f) * (1 if rules["side"] == "below" else -1)
            assert crossing.max() <= 2e-13 * rules["keep_range"], rules
        if rules["keep_range"]:
            assert fit.kept_range[0] <= fit.values.min() <= fit.values.max() <= fit.kept_range[1]
            assert_allclose(fit.kept_range, (f.min(), f.max()), rtol=1e-4)
        if rules["monotone"]:
            assert fit.slopes.min() >= 0, rules
        forced = np.array(rules["through"])
        assert_allclose(fit(forced), fit.target(forced), rtol=3e-13 if rules["side"] else 2e-15)


def test_relative_error_of_the_exponential_takes_even_knots():
    fit = fit_of("exp(x)", (0, 100), pieces=100, relative=True)
    # The best line over one unit errs equally at both ends and where it is furthest above.
    peak = (math.e - 1) * math.exp(1 / (math.e - 1) - 1)
    assert fit.error == pytest.approx((peak - 1) / (peak + 1), rel=1e-3)


@pytest.mark.parametrize(("name", "kept"), [("sigmoid", (0, 1)), ("softplus", (0, math.inf))])
@pytest.mark.parametrize("side", [None, "above", "below"])
def test_the_range_on_the_whole_line_is_that_of_the_limits(name, kept, side):
    fit = fit_of(name, LINE, tol=1e-3, keep_range=True, side=side)
    assert fit.kept_range == kept
    assert kept[0] <= fit(-1e300) <= fit(1e300) <= kept[1]


def test_a_monotone_fit_errs_by_half_the_dip():
    dip = 0.16997120747990366  # GELU's least value, negated
    assert fit_of("gelu", LINE, pieces=30, monotone=True).error == pytest.approx(dip / 2, rel=1e-3)
    assert fit_of("gelu(-x)", LINE, pieces=30, monotone=True).slopes.max() <= 0


def test_pieces_that_cannot_lower_a_monotone_floor_are_not_used():
    fit = fit_of("sin(x) + x/2", (0, 9), pieces=10**6, monotone=True)
    assert fit.pieces < 6
    assert fit.error == pytest.approx(math.sqrt(3) / 2 - math.pi / 6, rel=1e-3)


def test_a_forced_point_may_be_passed_as_a_tangent():
    fit = fit_of("x^2", (-1, 2), pieces=1, side="below", through=(0.25,))
    assert_allclose([fit.slopes[0], fit.error], [0.5, 1.75**2], rtol=1e-5)
    # Here the tangent is f itself, all the way to infinity.
    assert fit_of("elu", LINE, pieces=2, side="below", through=(1.0,)).error < 0.368
    fit = fit_of("1.71*elu(x)", (-3, 3), tol=0.24, side="below", through=(1.0,))
    assert fit(1.0) == pytest.approx(1.71, abs=3e-13)


@pytest.mark.parametrize("centre", [0, 1.34, 1000.1])
def test_symmetry_does_not_move_a_forced_point(centre):
    fit = fit_of(f"atan(x - {centre})", LINE, tol=0.004, through=(0.3,))
    assert fit(0.3) == pytest.approx(math.atan(0.3 - centre), abs=1e-14)


def test_a_side_is_kept_where_knots_round_coarsely():
    fit = fit_of("sin(x - 1e9)", (1e9, 1e9 + 9), tol=1e-3, side="above")
    x = dense(fit)
    assert (fit(x) - np.sin(x - 1e9)).min() >= 0


@pytest.mark.parametrize(
    ("target", "domain", "options", "reason"),
    [
        ("sin(x)", (1, 4), {"relative": True}, r"zero at or near x = 3\.14"),
        ("(x - 0.3)^2", (0, 1), {"relative": True}, r"zero at or near x = 0\.3,"),
        ("sigmoid", LINE, {"relative": True}, "zero at or near x = -inf"),
        ("x - 2", (0, 5), {"relative": True}, "zero at or near x = 2,"),
        ("x + 100", (-math.inf, 0), {"relative": True}, "zero at or near x = -100,"),
        ("abs(x)", LINE, {"monotone": True}, "rises along one tail and falls"),
        ("gelu", LINE, {"monotone": True}, r"floor of 0\.08"),
        ("sin(x)", (0, 9), {"monotone": True, "through": (1.0, 3.0, 8.0)}, "no fit can pass"),
        ("sin(x)", (0, 9), {"through": (10.0,)}, r"x = 10, but the domain is \[0, 9\]"),
    ],
)
def test_impossible_demands_are_refused(target, domain, options, reason):
    with pytest.raises(RelucError, match=reason):
        fit_of(target, domain, tol=0.01, **options)


def test_too_few_pieces_for_the_forced_points():
    with pytest.raises(RelucError, match="no fit of 1 piece can pass through f at x = 0, 1, 2"):
        fit_of("x^2", (0, 2), pieces=1, through=(0.0, 1.0, 2.0))
    assert fit_of("x^3", (-1, 1), pieces=1, through=(-1.0, 0.0, 1.0)).slopes == pytest.approx([1])
