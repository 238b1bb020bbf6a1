"""Values where plain float64 evaluation fails."""

import math

import mpmath as mp
import numpy as np
import pytest

from reluc_core.domain import WHOLE_LINE, Domain
from reluc_core.proof.examine import examine
from support.formulas import exact, formula


@pytest.mark.parametrize(
    ("text", "place", "limit"),
    [
        ("sin(x)/x", 0, 1),
        ("(1 - cos(x))/x^2", 0, 0.5),
        ("(x - sin(x))/x^3", 0, 1 / 6),
        ("(exp(x) - 1)/x", 0, 1),
        ("x/(1 - exp(-x))", 0, 1),
        ("1/x - 1/tanh(x)", 0, 0),
        ("(1 + x)^(1/x)", 0, math.e),
        ("x*log(x)", 0, 0),
        ("x^x", 0, 1),
        ("x^1.5/selu(x)", 0, 0),
        ("exp(-1/x)/x", 0, 0),
        ("(1 - x)*log(1 - x)", 1, 0),
        ("(x^2 - 4)/(x - 2)", 2, 4),
        ("sin(pi*x)/(x - 1)", 1, -math.pi),
        ("sin(3*x)/sin(x)", math.pi, 3),
        ("(1 - cos(3*x - 1))/(3*x - 1)^2", 1 / 3, 0.5),
    ],
)
def test_values_at_and_beside_a_removable_singularity(text, place, limit):
    f, side = formula(text), -1 if "log(1 - x)" in text else 1
    assert examine(f, Domain(*sorted((place, place + side / 2)))) is None
    assert f(np.array([place]))[0] == pytest.approx(limit, abs=1e-14)
    x = place + side * np.geomspace(1e-14, 0.5, 30)
    bounds = f.enclose_points(x)
    with mp.workprec(400):
        truths = [exact(f.expr, point) for point in x.tolist()]
    assert all(a <= t <= b for a, t, b in zip(bounds.low, truths, bounds.high, strict=True))
    assert f(x) == pytest.approx(np.array(truths, float), abs=1e-11)


def test_a_limit_needs_no_domain():
    values = formula("(1 - cos(x))/x^2")(np.array([[0.0, 1e-9]]))
    assert values.tolist() == [[0.5, 0.5]]
    assert formula("x*sin(1/x)")(np.zeros(1)) == 0


@pytest.mark.parametrize(
    ("text", "x"),
    [("sin(1/x)", 0), ("log(x)", -1), ("0*sqrt(x)", -1), ("x/0", 0), ("gelu", np.nan)],
)
def test_where_there_is_no_value_there_is_nan(text, x):
    assert np.isnan(formula(text)(np.array([x], float))).all()


def test_enclosures_can_be_sharpened_through_cancellation():
    f, x = formula("(x + 1e10) - 1e10"), np.array([0.1, 0.7])
    assert np.all(f.enclose_points(x).width > 1e-7)
    assert f.enclose_points(x, within=1e-12).middle.tolist() == [0.1, 0.7]


def test_only_names_with_asymptotes_bring_a_domain():
    assert formula("gelu").own_domain == formula("tanh(x)").own_domain == WHOLE_LINE
    assert formula("exp").own_domain is formula("sin").own_domain is None
    assert formula("1/(1 + exp(-x))").own_domain == WHOLE_LINE
