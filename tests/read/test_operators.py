"""Each operator is read as what onnxruntime computes, from the fewest neurons."""

from fractions import Fraction
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx.reference import ReferenceEvaluator

import reluc
from reluc.loading import open_network
from reluc_core.domain import Domain
from support.foreign import in_onnxruntime, write_model

MLPS = sorted(
    p.name for p in (Path(__file__).parents[1] / "models").glob("*") if "_if_" not in p.name
)
RANDOM = np.random.default_rng(0)
WEIGHTS = {
    "w": RANDOM.normal(size=(3, 4)),
    "v": RANDOM.normal(size=(4, 4)),
    "b": RANDOM.normal(size=4),
    "p": RANDOM.uniform(0.5, 2, size=4),
    "zero": 0.0,
    "one": 1.0,
    "three": 3.0,
    "tenth": 0.1,
    "huge": np.finfo(np.float32).max,
    "first": [0],
    "second": [1],
    "third": [2],
    "last": [-1],
    "square": [-1, 2, 2],
    "flat": [0, 4],
    "order": [3, 0, 0],
    "sides": [0, 1, 0, 2],
}


def rows(inputs):
    return np.random.default_rng(1).uniform(-3, 3, (200, inputs)).astype(np.float32)


@pytest.mark.parametrize("name", MLPS)
def test_exported_models_agree_with_a_runtime(models, name):
    net = reluc.load(models / name)
    x = rows(net.graph.inputs).astype(net.dtype)
    if net.dtype == "float64":  # onnxruntime has no float64 Erf
        evaluator = ReferenceEvaluator(str(models / name))
        (expected,) = evaluator.run(None, {evaluator.input_names[0]: x})
    else:
        expected = in_onnxruntime(models / name, x)
    assert_allclose(net(x), expected, rtol=0, atol=2e-3 if net.dtype == "float16" else 1e-5)


@pytest.mark.parametrize("name", [name for name in MLPS if "gelu" in name or "silu" in name])
def test_an_activation_is_one_layer_however_it_is_spelled(models, name):
    assert reluc.load(models / name).graph.sizes == (8, 2)


@pytest.mark.parametrize(
    ("body", "neurons"),
    [
        ("y = LeakyRelu <alpha = 0.2> (z)", 4),
        ("y = PRelu(z, b)", 4),
        ("y = PRelu(z, tenth)", 4),
        ("y = Abs(z)", 4),
        ("n = Neg(z) y = Relu(n)", 4),
        ("y = Max(zero, z)", 4),
        ("y = Min(z, b)", 4),
        ("y = Max(z, b, tenth)", 8),
        ("u = MatMul(z, v) y = Min(z, u)", 4),
        ("y = HardSigmoid(z)", 8),
        ("y = Clip(z, tenth, huge)", 4),
        ("g = Greater(z, zero) s = Mul(z, tenth) y = Where(g, z, s)", 4),
        ("h = Relu(z) u = MatMul(h, v) k = Relu(u) y = Sum(h, k, z)", 8),
        ("h = Relu(z) y = Mean(h, z, b)", 4),
        ("h = Relu(z) u = Sub(b, h) y = Div(u, p)", 4),
        ("u = BatchNormalization <epsilon = 0.25> (z, b, p, b, p) y = Relu(u)", 4),
        (
            "y = ai.onnx.ml.Scaler <offset=[1.0, 2.0, 3.0, 4.0], scale=[0.3, 1.0, 2.0, 3.0]> (z)",
            0,
        ),
        ("h = Relu(z) y = Concat <axis = -1> (h, x, h)", 4),
        ("l, r = Split <axis = 1> (z) h = Relu(l) y = Sub(h, r)", 2),
        ("s = Slice(z, third, first, second, last) y = Relu(s)", 2),
        ("h = Relu(z) y = Gather <axis = 1> (h, order)", 4),
        ("y = Pad(z, sides, three)", 0),
        ("s = Reshape(z, square) t = Transpose <perm = [0, 2, 1]> (s) y = Flatten(t)", 0),
        ("s = Unsqueeze(z, second) m = MatMul(s, v) y = Squeeze(m, second)", 0),
        ("h = Relu(z) y = ReduceSum(h, last)", 4),
        ("m = MatMul(z, b) y = Unsqueeze(m, last)", 0),
        ("t = Gemm <transA = 1, transB = 1, alpha = 0.3> (v, z) y = Transpose(t)", 0),
        ("y = Gemm <beta = 0.3> (z, v, z)", 0),
        ("d = Cast <to = 11> (z) h = Relu(d) y = Cast <to = 1> (h)", 4),
        ("s = Shape(z) k = ConstantOfShape(s) y = Max(z, k)", 4),
        ("d = Dropout(z) y = Identity(d)", 0),
        (
            'y = com.microsoft.FusedGemm <activation="LeakyRelu", activation_alpha=0.3> (z, v, b)',
            4,
        ),
    ],
)
def test_piecewise_linear_operators(tmp_path, body, neurons):
    signature = "(float[N,3] x) => (float[N,M] y)"
    path = write_model(tmp_path / "m.onnx", f"z = Gemm(x, w, b) {body}", signature, **WEIGHTS)
    net = reluc.load(path)
    assert net.graph.is_relu
    assert net.neurons == neurons
    assert_allclose(net(rows(3)), in_onnxruntime(path, rows(3)), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "body",
    [
        "y = com.microsoft.BiasGelu(z, b)",
        "s = Tanh(z) y = Mul(s, p)",
        "s = Sigmoid(z) u = MatMul(z, v) y = Mul(s, u)",
        "e = Exp(z) k = Add(e, p) y = Div(z, k)",
        "y = ThresholdedRelu(z)",
    ],
)
def test_other_operators_become_expressions(tmp_path, body):
    signature = "(float[N,3] x) => (float[N,4] y)"
    path = write_model(tmp_path / "m.onnx", f"z = Gemm(x, w, b) {body}", signature, **WEIGHTS)
    net = reluc.load(path)
    assert not net.graph.is_relu
    assert_allclose(net(rows(3)), in_onnxruntime(path, rows(3)), rtol=1e-5, atol=1e-5)


def test_gemm_with_every_attribute(tmp_path):
    body = "z = Gemm <alpha = 2.0, beta = 0.5> (x, a, c) h = Relu(z) y = Gemm <transB = 1> (h, b)"
    path = write_model(tmp_path / "m.onnx", body, a=[[1.0, -1]], c=[2.0, 2], b=[[1.0, 1]])
    shape, _ = open_network(path).pieces(Domain(-1, 1))
    assert_array_equal(shape.knots, [-1, -0.5, 0.5, 1])
    assert_array_equal(reluc.load(path)([-1, 0, 1]), [3, 2, 3])


@pytest.mark.parametrize(
    ("body", "opset", "bounds"),
    [
        ("y = Clip <min = 0.0, max = 1.0> (x)", 9, (0, 1)),
        ("y = Clip <max = 1.0> (x)", 9, (None, 1)),
        ("y = Clip(x, zero, one)", 13, (0, 1)),
        ("y = Clip(x, zero)", 13, (0, None)),
        ("y = Clip(x, , one)", 13, (None, 1)),
        ("y = Clip(x, zero, endless)", 13, (0, None)),
    ],
)
def test_clip_takes_one_relu_a_bound(tmp_path, body, opset, bounds):
    path = write_model(tmp_path / "m.onnx", body, opset=opset, zero=0.0, one=1.0, endless=np.inf)
    net, x = reluc.load(path), np.array([-1e30, -1, 0, 0.25, 1, 2, 1e30])
    assert net.neurons == 2 - bounds.count(None)
    assert_array_equal(net(x), np.clip(x, *bounds))


@pytest.mark.parametrize(
    "shape", ["", "[1]", "[1,1]", "[5,1]", "[N]", "[1,N]", "[B,T,1]", "[A,B]", "[]"]
)
def test_any_way_of_batching_one_input(tmp_path, shape):
    signature = f"(float{shape} x) => (float{shape} y)"
    path = write_model(tmp_path / "m.onnx", "z = Sub(x, c) y = Relu(z)", signature, c=0.5)
    assert_array_equal(reluc.load(path)([0, 2]), [0, 1.5])
    assert reluc.verify(path, "max(x - 0.5, 0)", (-1, 1), 1e-6).ok


def test_several_inputs_and_outputs_keep_their_order_and_names(tmp_path):
    signature = "(float[N,1] b, float[N,1] a) => (float[N,1] y, float[N,1] z)"
    path = write_model(tmp_path / "m.onnx", "z = Sub(b, a) y = Relu(z)", signature)
    net = reluc.load(path, {"a": (0, 1), "b": (2, 3)})
    assert net.domain == {"b": (2, 3), "a": (0, 1)}
    assert_array_equal(net([[1, 3]]), [[0, -2]])


def test_constants_are_never_folded_with_rounding(tmp_path):
    body = "a = Add(x, big) b = Add(a, w) c = Sub(b, big) d = MatMul(c, w) y = MatMul(d, w)"
    signature = "(double[N,1] x) => (double[N,1] y)"
    graph = reluc.load(
        write_model(tmp_path / "m.onnx", body, signature, big=[1e20], w=[[0.1]])
    ).graph
    values = [Fraction(1)]
    for weights, bias in zip(graph.weight.toarray(), graph.bias, strict=True):
        values.append(Fraction(bias) + sum(map(lambda w, v: Fraction(w) * v, weights, values)))
    assert float(values[-1]) == pytest.approx(1.1 * 0.1 * 0.1, rel=1e-15)


def test_a_rounded_reciprocal_is_counted(tmp_path):
    signature = "(double[N,1] x) => (double[N,1] y)"
    opened = open_network(write_model(tmp_path / "m.onnx", "y = Div(x, c)", signature, c=3.0))
    lost = abs(Fraction(1, 3) - Fraction(1 / 3)) * 10**6
    assert lost < opened.slack((Domain(0, 1e6),)) < 1e-8


def test_external_data_is_read(models, tmp_path):
    original = models / "mlp_tanh_4-32-32-2_legacy.onnx"
    onnx.save(
        onnx.load(original), tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0
    )
    assert_array_equal(reluc.load(tmp_path / "m.onnx")(rows(4)), reluc.load(original)(rows(4)))


@pytest.mark.parametrize(
    ("operator", "neurons"), [("ReduceMean", 0), ("ReduceMax", 6), ("ReduceMin", 6)]
)
def test_reductions_over_features(tmp_path, operator, neurons):
    body = f"v = Relu(w) z = Mul(x, v) y = {operator} <axes = [-1]> (z)"
    signature = "(float[N,5] x) => (float[N,1] y)"
    path = write_model(tmp_path / "m.onnx", body, signature, w=[1.0, 2, -3, 4, 5])
    net, x = reluc.load(path), np.random.default_rng(0).normal(size=(200, 5))
    assert net.neurons == neurons
    assert np.abs(net(x).reshape(-1, 1) - in_onnxruntime(path, x)).max() < 1e-5
