import math

import pytest

from reluc_core.domain import WHOLE_LINE, Domain
from reluc_core.errors import RelucError
from reluc_core.proof.curvature import curvature
from reluc_core.proof.examine import examine, refuse_jump
from support.formulas import formula


@pytest.mark.parametrize(
    ("text", "low", "high", "place"),
    [
        ("log(x)", -1, 1, "-1"),
        ("log(x)", 0, 1, "0"),
        ("1/x", -1, 1.1, "0"),
        ("1/(x - 0.3)^2", -1, 1, "0.3"),
        ("1/(x^2 - 2)", 0, 2, "1.414213562"),
        ("tan(x)", 0, 2, "1.570796327"),
        ("tan(x^2)", 18, 20, "18.03"),
        ("sin(x)/x^2", -1, 2, "0"),
        ("sin(1/x)", -1, 2, "0"),
        ("sqrt((x - 0.3)^2 - 1e-16)", -1, 2, "0.29999999|0.3"),
        ("((x - 0.3)^2 - 1e-16)^2.5", -1, 2, "0.29999999|0.3"),
        ("max(3, asin(x))", 0, 2, "1.0"),
        ("exp(x)", 0, 1000, "7"),
        ("9**9**9**9", 0, 1, "0"),
        ("1/(x - 1e6)", 0, math.inf, "1000000"),
    ],
)
def test_a_place_that_is_not_finite_is_named(text, low, high, place):
    with pytest.raises(RelucError, match=f"not finite .* x = ({place})"):
        examine(formula(text), Domain(low, high))


@pytest.mark.parametrize(
    ("text", "domain", "place", "size"),
    [
        ("sign(x)", Domain(-1, 2), 0, 2),
        ("floor(x)", Domain(0.5, 1.5), 1, 1),
        ("floor(x)", Domain(0, 1), 1, 1),
        ("abs(x)/x", Domain(-1, 2), 0, 2),
        ("atan(1/x)", Domain(-1, 2), 0, math.pi),
        ("x + 1e-9*sign(x - 0.3)", Domain(0, 1), 0.3, 2e-9),
        ("where(x > 20, x, softplus(x))", WHOLE_LINE, 20, math.exp(-20)),
        ("where(x > 5000, 1, 0)", WHOLE_LINE, 5000, 1),
    ],
)
def test_a_jump_is_measured_and_refused_unless_it_is_small(text, domain, place, size):
    f = formula(text)
    assert examine(f, domain) == pytest.approx((place, size), rel=1e-4)
    refuse_jump(f, domain, 100 * size)
    with pytest.raises(RelucError, match=f"at x = {place},.*cannot jump"):
        refuse_jump(f, domain, size)


@pytest.mark.parametrize(
    ("text", "low", "high"),
    [
        ("sqrt(1 - x^2)", -1, 1),
        ("cbrt(x - 1)", -1, 2),
        ("abs(x - 1)^0.1", -1, 2),
        ("x*sin(1/x)", -1, 1),
        ("exp(-1/x^2)", -1, 1),
        ("1/(x^2 - 2*x + 1.0001)", 0, 3),
        ("x^2 if abs(x) < 1 else 2*abs(x) - 1", -3, 3),
        ("1 if x == 0 else sin(x)/x", -3, 3),
        ("where(x > 0, x*log(x), 0)", -1, 1),
        ("sin(9*x)/sin(x)", -1, 10),
        ("log(cosh(x))", 0, 1e6),
        ("abs(x - round(x))", 0, 5),
        ("sqrt(0.01 - x^2)", -0.1, 0.1),
        ("sqrt(2 - x^2)", 0, math.sqrt(2)),
        ("exp(-log(x)^2/2)/x", 0, 5),
        ("asin(sin(x))", 1, 2),
        ("atanh(x)*(1 - x^2)", -1, 1),
        ("atan(1/x)", 0, 1),
        ("abs(x)/x", -1, 0),
        ("log(sinh(x)/x)", -1000, 1000),
        ("sin(pi*x)/(x*(x - 1)*(x - 2)*(x - 3)*(x - 4)*(x - 5)*(x - 6))", 0, 8),
    ],
)
def test_continuous_functions_pass(text, low, high):
    assert examine(formula(text), Domain(low, high)) is None


def test_too_many_holes_are_refused_as_such(monkeypatch):
    monkeypatch.setattr("reluc_core.targets.mending.MAX_SINGULARITIES", 3)
    with pytest.raises(RelucError, match="more than 3 removable"):
        examine(formula("sin(2*x)/sin(x)"), Domain(1, 20))


@pytest.mark.parametrize(
    ("text", "low", "high", "expected"),
    [
        ("exp(x)", 0, 1, (1, 1, math.e)),
        ("x^3", 0, 1, (1, 0, 6)),
        ("x*x*x", -1, 0, (-1, 0, 6)),
        ("sqrt(x)", 0, 1, (-1, 0.25, math.inf)),
        ("sin(x)", 1, 3, (-1, math.sin(3), 1)),
        ("abs(x)", -1, 1, (1, 0, math.inf)),
        ("x*exp(x)", 0, 1, (1, 2, 3 * math.e)),
        ("3*x - 1", 0, 1, (0, 0, 0)),
        ("1e200*log(x)", 1e200, 2e200, (-1, 0.25e-200, 1e-200)),
    ],
)
def test_curvature_bounds_are_sound_and_tight(text, low, high, expected):
    found = curvature(formula(text), Domain(low, high))
    assert found == pytest.approx(expected, rel=2e-4, abs=0)
    assert found.least <= expected[1] and found.most >= expected[2]


@pytest.mark.parametrize(
    "text",
    [
        "x^3",
        "x^2 - 1e-9*abs(x)",
        "x^2 + 1e-9*sign(x)",
        "sqrt(abs(x))",
        "1/x^2",
        "x^2 + 1e-6*exp(-1e12*(x - 0.3337)^2)",
    ],
)
def test_a_flaw_of_any_size_spoils_convexity(text):
    assert curvature(formula(text), Domain(-1, 1)) is None
