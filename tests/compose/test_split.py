import numpy as np
import pytest

from reluc_core.compose.split import Splitter
from reluc_core.targets.syntax import parse_formula
from reluc_core.targets.values import evaluate_expr

NAMES = ("x", "y", "z")
POINTS = np.random.default_rng(0).uniform(0.2, 1.5, (3, 50))
PAIRS = {"product": np.multiply, "max": np.maximum, "hypot": np.hypot, "logaddexp": np.logaddexp}


def run(splitter, total, used):
    """The sum's values; each nonlinear term that it needs goes into `used`."""
    total = splitter.condensed(total)
    values = float(total.offset)
    for index, weight in total.weights:
        term = splitter.terms[index]
        arguments = [run(splitter, argument, used) for argument in term.arguments]
        if term.kind == "input":
            values += float(weight) * POINTS[index]
            continue
        used[index] = term.kind
        step = PAIRS.get(term.kind) or (lambda x, body=term.body: evaluate_expr(body, {"x": x}))
        values += float(weight) * step(*arguments)
    return values


@pytest.mark.parametrize(
    ("formula", "kinds"),
    [
        ("2*(x - y)/3 + z", ""),
        ("exp(sin(x) + x)*x + y + z", "part"),
        ("sin(x + y) + cos(2*x + 2*y + 1)", "part"),
        ("tanh(sin(x) + y) * (sin(x) + y)^2", "part part"),
        ("x*y*sin(x)", "part product"),
        ("x*y + 3*y*x", "product"),
        ("x*y + x*z", "product"),
        ("x^2 + 3*x*y + y^2 - x", "part part"),
        ("0.001*x^2 + x*y", "product"),
        ("exp(x)*exp(2*y)/exp(z)", "part"),
        ("cos(x)*sin(y)", "part part"),
        ("sin(x)*sin(y)*cos(z)", "part part part part"),
        ("log(2*exp(x) + exp(y - z) + 3)", "logaddexp part"),
        ("exp(x)/(exp(x) + exp(y))", "part"),
        ("sqrt(x^2 + x*y + 4*y^2)", "hypot"),
        ("(x^2 + y^4 + 1)^0.25", "hypot part part"),
        ("min(x, y + 1, 2*z)", "max max"),
        ("x^y", "part part product"),
    ],
)
def test_a_formula_keeps_its_values_in_the_fewest_steps(formula, kinds):
    expr, splitter, used = parse_formula(formula, NAMES), Splitter(NAMES), {}
    values = run(splitter, splitter.split(expr), used)
    exact = evaluate_expr(expr, dict(zip(NAMES, POINTS, strict=True)))
    np.testing.assert_allclose(values, exact, rtol=0, atol=1e-12)
    assert sorted(used.values()) == kinds.split()
