import math

import numpy as np
import pytest
from scipy.special import expit, logsumexp

import reluc
from support.boxes import SQUARE, points
from support.exports import run_file

CUBE = {**SQUARE, "z": (-1, 1)}
POSITIVE = {"x": (0.5, 2), "y": (0.5, 2)}
UNIT = {"x": (0, 1), "y": (0, 1)}
PLANE = {"x": (-math.inf, math.inf), "y": (-math.inf, math.inf)}


def worst(net, f, box):
    x = points(box.values())
    return np.abs(net(x)[:, 0] - f(*x.T)).max()


@pytest.mark.parametrize(
    ("formula", "f", "most"),
    [
        ("x*y", np.multiply, 20),
        ("sqrt(x^2 + y^2)", np.hypot, 14),
        ("log(exp(x) + exp(y))", np.logaddexp, 12),
        ("sin(x)*cos(y)", lambda x, y: np.sin(x) * np.cos(y), 32),
        ("exp(-x^2 - y^2)", lambda x, y: np.exp(-(x**2) - y**2), 34),
    ],
)
def test_few_neurons_hold_the_bound_in_onnxruntime(formula, f, most, tmp_path):
    net = reluc.compile(formula, SQUARE, tol=1e-3)
    net.save(tmp_path / "f.onnx")
    x = points(SQUARE.values())
    seen = np.abs(run_file(tmp_path / "f.onnx", x.astype(np.float32)) - f(*x.T)).max()
    assert 0.8 * net.error <= seen <= net.error <= 1e-3
    assert net.neurons <= most
    assert (net.proved, net.norm, net.fit, net.graph.is_chain) == (True, "max", None, True)


def test_log_sum_exp_grows_with_the_formula_not_with_the_volume():
    box = {f"x{k}": (-1, 1) for k in range(8)}
    net = reluc.compile(f"log({'+'.join(f'exp({name})' for name in box)})", box, tol=1e-2)
    assert worst(net, lambda *x: logsumexp(x, axis=0), box) <= net.error <= 1e-2
    assert net.neurons <= 56


@pytest.mark.parametrize(
    ("formula", "f", "box", "most"),
    [
        ("x*y*z", lambda x, y, z: x * y * z, CUBE, 40),
        ("x/y", np.divide, POSITIVE, 36),
        ("x^y", np.power, POSITIVE, 48),
        ("x^2 + x*y + y^2", lambda x, y: x**2 + x * y + y**2, SQUARE, 18),
        ("sqrt(x^2 - 2*x + 1 + y*y)", lambda x, y: np.hypot(x - 1, y), SQUARE, 12),
        ("sqrt(x^2 + y^2 + z^2)", lambda *x: np.linalg.norm(x, axis=0), CUBE, 26),
        ("(abs(x)^3 + abs(y)^3)^(1/3)", lambda *x: np.linalg.norm(x, 3, axis=0), SQUARE, 14),
        ("(x^4 + y^4 + z^4)^0.25", lambda *x: np.linalg.norm(x, 4, axis=0), CUBE, 36),
        ("cbrt((2*abs(x))^3 + abs(y)^3)", lambda x, y: np.cbrt(8 * x**3 + y**3), UNIT, 14),
        ("sqrt(x*y)", lambda x, y: np.sqrt(x * y), UNIT, 34),
        ("sqrt(2 - x - y)", lambda x, y: np.sqrt(2 - x - y), UNIT, 8),
        ("exp(x)/(exp(x) + exp(y))", lambda x, y: expit(x - y), SQUARE, 14),
        ("(x + y)*sin(2*x + 2*y)", lambda x, y: (x + y) * np.sin(2 * (x + y)), SQUARE, 16),
        ("sin(x)*sin(y)*cos(z)", lambda x, y, z: np.sin(x) * np.sin(y) * np.cos(z), CUBE, 48),
        ("max(sin(x), y^2)", lambda x, y: np.maximum(np.sin(x), y**2), SQUARE, 14),
        ("(0.3 - x)*max(y, pi)", lambda x, y: (0.3 - x) * np.pi, UNIT, 2),
        ("sin(x)/x + y", lambda x, y: np.sinc(x / np.pi) + y, SQUARE, 6),
        ("tanh(x)*sigmoid(y)", lambda x, y: np.tanh(x) * expit(y), PLANE, 42),
    ],
)
def test_other_formulas_keep_their_bound(formula, f, box, most):
    net = reluc.compile(formula, box, tol=1e-2)
    assert worst(net, f, box) <= net.error <= 1e-2
    assert net.neurons <= most


@pytest.mark.parametrize(
    ("formula", "f", "neurons"),
    [
        ("x + 2*y - 3", lambda x, y: x + 2 * y - 3, 0),
        ("x - x + y", lambda x, y: y, 0),
        ("max(x, y)", np.maximum, 2),
        ("abs(x - y)", lambda x, y: np.abs(x - y), 2),
        ("min(x, relu(y))", lambda x, y: np.minimum(x, np.maximum(y, 0)), 4),
    ],
)
def test_piecewise_linear_formulas_are_exact(formula, f, neurons):
    net = reluc.compile(formula, SQUARE, tol=0.1, dtype="float64")
    assert worst(net, f, SQUARE) <= net.error <= 1e-11
    assert net.neurons <= neurons


def test_inputs_come_in_the_order_of_the_ranges():
    net = reluc.compile("t*x1 + t", {"x1": (0, 1), "t": (2, 3)}, tol=1e-2)
    assert net([[0.5, 3.0]])[0, 0] == pytest.approx(4.5, abs=1e-2)


def test_depth_makes_a_fine_product_cheap():
    net = reluc.compile("x*y", SQUARE, tol=1e-7, dtype="float64")
    assert worst(net, np.multiply, SQUARE) <= net.error <= 1e-7
    assert net.neurons <= 52


def test_a_box_far_from_zero_keeps_its_bound():
    box = {"x": (1000, 1001), "y": (-3, -2)}
    net = reluc.compile("x*y", box, tol=1e-4, dtype="float64")
    assert worst(net, np.multiply, box) <= net.error <= 1e-4


def test_nested_products_and_lengths_are_provable_in_float32():
    box = {"x": (1, 5), "y": (1, 5), "z": (-3, 2)}
    net = reluc.compile("(x*y - x)*(y - sqrt((z/y)^2 + z^2))", box, tol=3e-3)
    assert worst(net, lambda x, y, z: (x * y - x) * (y - np.hypot(z / y, z)), box) <= net.error


def test_a_budget_of_neurons_is_kept_and_used():
    net = reluc.compile("x*y", SQUARE, neurons=19)
    assert net.neurons <= 19
    assert worst(net, np.multiply, SQUARE) <= net.error <= 1.01e-3


@pytest.mark.parametrize(
    ("formula", "box", "options", "message"),
    [
        ("x*y*z", SQUARE, {}, "the variable z has no range"),
        ("x*y", CUBE, {}, "z has a range but is no variable"),
        ("x/y", SQUARE, {}, "the divisor y can be zero"),
        ("(x^2 + y^2)^-1", SQUARE, {}, r"the divisor x\^2 \+ y\^2 can be zero"),
        ("x/(0*y)", SQUARE, {}, "divisor"),
        ("sqrt(x + y)", SQUARE, {}, "has no value at x = "),
        ("sqrt((x - 0.3)^2 + y^2 - 1e-9)", SQUARE, {}, "has no value at x = 0.[23]"),
        ("log(x + y)", UNIT, {}, r"the part f\(x\) = log\(x\)"),
        ("sign(x)*y", SQUARE, {}, "cannot jump"),
        ("x + y", dict.fromkeys("xy", (0, 1e5)), {"dtype": "float16"}, "too large for float16"),
        ("x*y", dict.fromkeys("xy", (0, 1e300)), {"dtype": "float64"}, "overflows float64"),
        ("x*y", PLANE, {}, "infinite range"),
        ("x*y", SQUARE, {"tol": 1e-9}, "use dtype float64"),
        ("max(x, y)", SQUARE, {"tol": None, "neurons": 1}, "smallest network .* has 2"),
        (math.hypot, SQUARE, {}, "bumps"),
    ],
)
def test_bad_input_is_refused_with_its_cause(formula, box, options, message):
    with pytest.raises(reluc.RelucError, match=message):
        reluc.compile(formula, box, **{"tol": 1e-3, **options})


def test_a_length_reaches_the_limit_of_float32(tmp_path):
    net = reluc.compile("sqrt(x^2 + y^2)", SQUARE, tol=1e-5)
    net.save(tmp_path / "f.onnx")
    x = points(SQUARE.values()).astype(np.float32)
    seen = np.abs(run_file(tmp_path / "f.onnx", x) - np.hypot(*x.T.astype(float))).max()
    assert seen <= net.error <= 1e-5


def test_constants_keep_digits_that_float64_would_cancel():
    # sin(math.pi) is what the float64 number lacks of pi.
    net = reluc.compile("1e16*(pi*x - 3.141592653589793*x) + y", SQUARE, tol=1e-3)
    assert worst(net, lambda x, y: 1e16 * math.sin(math.pi) * x + y, SQUARE) <= net.error
