import math
import pickle
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from reluc_core.errors import RelucError
from reluc_core.targets.catalogue import FUNCTIONS
from reluc_core.targets.expr import X, variables
from reluc_core.targets.syntax import formula_text, parse_formula, parse_number
from reluc_core.targets.values import evaluate_expr
from support.formulas import formula, random_expr

XS = np.array([-2.5, -1.0, 0.0, 0.5, 1.0, 3.0])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2*x^2 + 1", 2 * XS**2 + 1),
        ("-x^2", -(XS**2)),
        ("2^-x", 2**-XS),
        ("2^3^2 + 0*x", 512 + 0 * XS),
        ("pi", np.full(6, math.pi)),
        ("e^x", np.exp(XS)),
        (" tanh\n", np.tanh(XS)),
        ("arctan(x) + ln(4)", np.arctan(XS) + math.log(4)),
        ("swish", XS / (1 + np.exp(-XS))),
        ("log(8, 2) * x", 3 * XS),
        ("max(x, -x, 1)", [2.5, 1, 1, 1, 1, 3]),
        ("clip(x, -1, 2)", [-1, -1, 0, 0.5, 1, 2]),
        ("leaky_relu(x, 0.5)", [-1.25, -0.5, 0, 0.5, 1, 3]),
        ("where(x > 0, 1, 2)", [2, 2, 2, 1, 1, 1]),
        ("where(x >= 0, 1, 2)", [2, 2, 1, 1, 1, 1]),
        ("x if x < 0.5 else 7", [-2.5, -1, 0, 7, 7, 7]),
        ("-1 <= x < 1", [0, 1, 1, 1, 0, 0]),
        ("x < -1 or x > 0 and x != 1", [1, 0, 0, 1, 0, 1]),
        ("5 if x == 0 else x", [-2.5, -1, 5, 0.5, 1, 3]),
        ("x*(relu(0.5) - (1 + 2)*relu(-0.5))", XS / 2),
    ],
)
def test_formulas_mean_what_they_say(text, expected):
    assert_allclose(evaluate_expr(parse_formula(text), {"x": XS}), expected, rtol=1e-15)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("2x + 1", r"as in 2\*x"),
        ("1e-3x", r"as in 1e-3\*x"),
        ("2(x + 1)", r"product needs \*"),
        ("x(x + 1)", r"product needs \*"),
        ("(x + 1)(x - 1)", r"product needs \*"),
        ("sin(x)(x - 1)", r"product needs \*"),
        ("sigmod(x)", "did you mean sigmoid"),
        ("GELU", "did you mean gelu"),
        ("t + 1", "the variables are: x"),
        ("sin + 1", r"as in sin\(x\)"),
        ("np.sin(x)", "write sin without a module"),
        ("math.pi*x", "write pi without a module"),
        ("\N{MINUS SIGN}x", "write -"),
        ("|x|", r"write abs"),
        ("y = x^2", "only the right-hand side"),
        ("sin(x", "never closed"),
        ("sin(x, 2)", "takes 1 argument, not 2"),
        ("max(x)", "2 or more"),
        ("clip(x, 1)", "takes 3 arguments"),
        ("where(x, 1, 2)", "a comparison"),
        ("1e999*x", "too large"),
        ("9" * 400, "too large"),
        ("nan*x", "not a finite number"),
        ("x # comment", "#"),
        ("x\0", "cannot read"),
        ("__import__('os').getcwd()", "never code"),
        ("open('file')", "unknown name"),
        ("x.real", "never code"),
        ("[x for x in (1,)]", "never code"),
        ("lambda x: x", "never code"),
        ("x % 2", "never code"),
        ("True", "never code"),
        ("2j", "never code"),
        ("x+" * 5000 + "x", "10,001 characters"),
        ("(" * 101 + "x" + ")" * 101, "nested more than 100"),
        ("-" * 9000 + "x", "nested more than 100"),
        ("x^" * 4000 + "x", "nested more than 100"),
        ("1 if x>0 else " * 600 + "x", "nested more than 100"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_bad_text_gets_one_helpful_line(text, message):
    with pytest.raises(RelucError, match=message) as refusal:
        parse_formula(text)
    assert "\n" not in str(refusal.value)


def test_formulas_at_the_limits_work():
    flat = formula("+".join(["x"] * 5000))
    assert_array_equal(pickle.loads(pickle.dumps(flat))(XS), 5000 * XS)
    assert_array_equal(formula("abs(" * 100 + "x" + ")" * 100)(XS), np.abs(XS))
    horner = "1+x*(" * 100 + "1" + ")" * 100
    assert formula(horner)(np.array([0.5])) == pytest.approx(2)


def test_a_tower_of_powers_overflows_at_once():
    assert parse_number("9**9**9**9") == math.inf


def test_variables_can_be_given_or_found():
    assert variables(parse_formula("b*sin(a) + pi", None)) == ["b", "a"]
    assert evaluate_expr(parse_formula("e*u", ("e", "u")), {"e": 2.0, "u": 3.0}) == 6


def test_numbers():
    assert [parse_number(t) for t in ("-inf", "2*pi", "-1e-3")] == [-math.inf, math.tau, -1e-3]
    for text in ("nan", "x", "sqrt(-1)", ""):
        with pytest.raises(RelucError):
            parse_number(text)


def test_text_parses_back_to_the_same_tree():
    for seed in range(300):
        expr = random_expr(random.Random(seed), FUNCTIONS, 4)
        assert parse_formula(formula_text(expr)) is expr
    assert formula_text(parse_formula("(-2)**x - (x-1)/(2*x)")) == "(-2)^x - (x - 1)/(2*x)"


def test_the_text_of_a_much_shared_tree_stays_short():
    expr = X
    for _ in range(80):
        expr = expr * expr + 1
    assert len(formula_text(expr)) < 10**6
