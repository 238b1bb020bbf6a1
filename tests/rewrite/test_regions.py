"""Regions are found by what they compute."""

import numpy as np
import onnx
import onnx.reference
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import erf, expit

from support.onnx_text import assert_all_relu, operators, parse, run

X = np.concatenate([np.linspace(-12, 12, 4001), [-300, 300]]).astype(np.float32)
WIDE = X.astype(np.float64)
ROOT = np.sqrt(2)


def assert_within(report, expected, tol=1e-3, **feeds):
    assert all(region.error <= tol for region in report.replaced)
    for y, right in zip(run(report.path, **(feeds or {"x": X})), expected, strict=True):
        assert y.shape == np.shape(right)
        assert_allclose(y, right, rtol=5e-7, atol=max(region.error for region in report.replaced))


@pytest.mark.parametrize(
    ("body", "name", "expected"),
    [
        ("a = Mul(x, shrink) e = Erf(a) s = Add(e, one)", "gelu", 1),
        ("a = Mul(shrink, x) e = Erf(a) s = Add(one, e)", "gelu", 1),
        ("a = Div(x, root) e = Erf(a) s = Add(e, two)", None, 2),
    ],
)
def test_erf_patterns_are_fitted_as_what_they_compute(rewritten, body, name, expected):
    constants = {"shrink": 1 / ROOT, "root": ROOT, "one": 1, "two": 2, "half": 0.5}
    report = rewritten(parse(f"{body} p = Mul(s, x) y = Mul(half, p)", **constants))
    [region] = report.replaced
    assert (region.function == "gelu") == (name == "gelu")
    assert (region.source, region.tensor) == ("x", "y")
    assert_all_relu(report.path)
    assert_within(report, [WIDE * (erf(WIDE / ROOT) + expected) / 2])


def test_an_activation_nobody_listed(rewritten):
    report = rewritten(parse("e = Exp(x) t = Tanh(e) y = Mul(x, t)"))
    assert len(report.replaced) == 1
    assert_within(report, [WIDE * np.tanh(np.exp(WIDE))])


def test_an_inner_tensor_that_is_an_output_survives(rewritten):
    model = parse("s = Sigmoid(x) y = Mul(x, s)", "(float[N] x) => (float[N] s, float[N] y)")
    report = rewritten(model)
    assert_all_relu(report.path)
    assert_within(report, [expit(WIDE), WIDE * expit(WIDE)])


def test_one_minus_a_gate_reuses_the_gate(rewritten):
    model = parse(
        "z = Sigmoid(x) y = Sub(one, z)", "(float[N] x) => (float[N] z, float[N] y)", one=1
    )
    report = rewritten(model)
    assert [region.tensor for region in report.replaced] == ["z"]
    assert_within(report, [expit(WIDE), expit(-WIDE)])


def test_a_gate_loses_only_its_one_variable_part(rewritten):
    report = rewritten(
        parse("s = Sigmoid(x) y = Mul(a, s)", "(float[N] x, float[N] a) => (float[N] y)")
    )
    assert [region.tensor for region in report.replaced] == ["s"]
    assert not report.left
    assert_within(report, [expit(WIDE)], x=X, a=np.ones_like(X))


def test_parts_are_tried_when_the_whole_cannot_be_fitted(rewritten):
    report = rewritten(parse("r = Sqrt(x) y = Tanh(r)"))
    assert [(r.function, r.source) for r in report.replaced] == [("tanh", "r")]
    assert [left.operators for left in report.left] == [("Sqrt",)]
    assert_within(report, [np.tanh(np.sqrt(np.abs(WIDE)))], x=np.abs(X))


def test_a_small_scale_does_not_swallow_the_function(rewritten):
    report = rewritten(parse("t = Tanh(x) y = Mul(t, small)", small=1e-4))
    assert_allclose(run(report.path, x=X)[0], 1e-4 * np.tanh(WIDE), rtol=0, atol=1.01e-7)


def test_each_function_is_stored_once(rewritten):
    signature = "(float[N] x, float[N] a) => (float[N] y, float[N] b)"
    twice = len(
        onnx.load(rewritten(parse("y = Tanh(x) b = Tanh(a)", signature)).path).graph.initializer
    )
    assert twice == len(onnx.load(rewritten(parse("y = Tanh(x)")).path).graph.initializer)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = LeakyRelu<alpha=0.25>(x)", np.where(X > 0, X, X / 4)),
        ("y = HardSigmoid<alpha=0.25, beta=0.5>(x)", np.clip(X / 4 + 0.5, 0, 1)),
        ("y = Abs(x)", np.abs(X)),
        ("c = Less(x, zero) n = Neg(x) y = Where(c, n, x)", np.abs(X)),
        ("y = Max(x, zero)", np.maximum(X, 0)),
    ],
)
def test_piecewise_linear_functions_are_exact(rewritten, body, expected):
    report = rewritten(parse(body, zero=0))
    assert_all_relu(report.path)
    assert report.replaced[0].neurons <= 3
    assert_allclose(run(report.path, x=X)[0], expected, rtol=2e-7, atol=2e-6)


def test_prelu_with_a_slope_for_each_channel_is_exact(rewritten):
    model = parse("y = PRelu(x, slope)", "(float[N,3] x) => (float[N,3] y)", slope=[0.1, -2, 0])
    report = rewritten(model)
    assert_all_relu(report.path)
    x = np.stack([X] * 3, axis=1)
    assert_array_equal(run(report.path, x=x), run(rewritten.original, x=x))


@pytest.mark.parametrize(
    "body",
    [
        "c = Less(x, zero) p = Mul(slope, x) y = Where(c, p, x)",
        "c = GreaterOrEqual(x, zero) p = Mul(x, slope) y = Where(c, x, p)",
        "c = Less(zero, x) p = Mul(x, slope) y = Where(c, x, p)",
    ],
)
def test_a_spelled_out_prelu_is_exact(rewritten, body):
    model = parse(body, "(float[N,3] x) => (float[N,3] y)", zero=0, slope=[0.1, -2, 0])
    report = rewritten(model, form="pointwise")
    assert operators(report.path).keys() == {"Add", "Mul", "Relu"}
    x = np.stack([X] * 3, axis=1)
    assert_array_equal(run(report.path, x=x), run(rewritten.original, x=x))


@pytest.mark.parametrize("test", ["Greater(x, zero)", "Less(x, one)"])
def test_other_choices_are_no_prelu(rewritten, test):
    body = f"c = {test} p = Mul(slope, x) y = Where(c, p, x)"
    model = parse(body, "(float[N,2] x) => (float[N,2] y)", zero=0, one=1, slope=[0.1, -2])
    assert not rewritten(model).replaced


@pytest.mark.parametrize("fill", ["ConstantOfShape<value = float[1] {1}>(s)", "Expand(one, s)"])
def test_ones_like_is_a_number(rewritten, fill):
    body = f"s = Shape(x) o = {fill} n = Neg(x) e = Exp(n) d = Add(e, one) y = Div(o, d)"
    report = rewritten(parse(body, one=1), form="pointwise")
    assert operators(report.path).keys() == {"Add", "Mul", "Relu"}
    assert_within(report, [expit(WIDE)])


def test_ones_like_another_tensor_still_broadcasts(rewritten):
    body = "s = Shape(a) o = Expand(one, s) m = Mul(x, o) y = Tanh(m)"
    report = rewritten(parse(body, "(float[N] x, float[2,N] a) => (float[2,N] y)", one=1))
    assert_within(report, [np.tanh([WIDE, WIDE])], x=X, a=np.stack([X, X]))


@pytest.mark.parametrize(
    ("body", "signature", "listed"),
    [
        ("a = Mul(x, two) y = Add(a, two)", None, None),
        ("a = Sub(x, two) r = Relu(a) y = Sub(x, r)", None, None),
        ("y = Clip(x, zero, two)", None, "Clip"),
        ("y = Exp(x)", None, "asymptotes"),
        ("y = Mul(x, x)", None, "asymptotes"),
        ("y = ThresholdedRelu(x)", None, "jump"),
        ("y = Sign(x)", None, "jump"),
        ("g = Greater(x, two) c = Cast<to=9>(g) y = Where(c, x, zero)", None, "jump"),
        ("y = Max(x, lowest)", None, "mask"),
        ("c = Equal(x, zero) y = Where(c, lowest, zero)", None, None),
        ("y = Softmax(x)", None, "one value"),
        ("y = Abs(x)", "(int64[N] x) => (int64[N] y)", None),
        (
            "d = DequantizeLinear(x, two) s = Sigmoid(d) y = QuantizeLinear(s, two)",
            "(uint8[N] x) => (uint8[N] y)",
            "quantised",
        ),
    ],
)
def test_what_is_never_touched(rewritten, body, signature, listed):
    model = parse(body, signature or "(float[N] x) => (float[N] y)", zero=0, two=2, lowest=-3e38)
    report = rewritten(model)
    assert onnx.load(report.path) == model
    assert "nothing" in str(report)
    assert [listed in left.reason for left in report.left] == [True] * bool(listed)


def test_layer_norm_is_left_and_listed(rewritten):
    body = """m = ReduceMean<axes=[-1]>(x) d = Sub(x, m)
    p = Pow(d, two) v = ReduceMean<axes=[-1]>(p)
    w = Add(v, tiny) r = Sqrt(w) n = Div(d, r) y = Tanh(n)"""
    report = rewritten(parse(body, "(float[N,8] x) => (float[N,8] y)", two=2, tiny=1e-5))
    assert [left.operators for left in report.left] == [("Pow",), ("Sqrt",)]
    assert 0 < report.difference <= 1e-3


def test_the_step_in_pytorchs_softplus_is_counted(rewritten):
    body = "s = Softplus(x) c = Greater(x, limit) y = Where(c, x, s)"
    report = rewritten(parse(body, limit=20))
    assert_all_relu(report.path)
    assert_within(report, [np.logaddexp(0, WIDE)])
    assert run(report.path, x=X)[0].min() >= 0


def test_clip_stays_between_regions_and_gives_them_a_range(rewritten):
    report = rewritten(parse("c = Clip(x, zero, two) y = Exp(c)", zero=0, two=2))
    assert operators(report.path)["Clip"] == 1
    assert_within(report, [np.exp(np.clip(WIDE, 0, 2))])


def test_a_sigmoid_that_feeds_a_divisor_never_makes_it_smaller(rewritten):
    model = parse("s = Sigmoid(x) y = Div(a, s)", "(float[N] x, float[N] a) => (float[N] y)")
    [y] = run(rewritten(model).path, x=X, a=np.ones_like(X))
    assert np.all((y >= 1) & (y <= (1 + 1e-6) / expit(WIDE)))


@pytest.mark.parametrize("shape", ["[N]", "[]"])
def test_a_constant_of_higher_rank_still_broadcasts(rewritten, shape):
    model = parse(
        "a = Mul(x, one) y = Tanh(a)", f"(float{shape} x) => (float[1,1,N] y)", one=[[[1]]]
    )
    if shape == "[]":
        model = parse(
            "f = local.Opaque(x) a = Mul(f, one) y = Tanh(a)",
            "(float[N] x) => (float[1,1,N] y)",
            after='<domain: "local", opset_import: ["": 17]> Opaque(a) => (b) { b = Identity(a) }',
            one=[[[1]]],
        )
    assert_within(rewritten(model), [np.tanh(WIDE)[None, None]])


def test_an_initializer_that_is_an_input_stays_overridable(rewritten):
    model = parse("a = Mul(x, k) y = Tanh(a)", "(float[N] x, float k) => (float[N] y)", k=1)
    assert_within(rewritten(model), [np.tanh(3 * WIDE)], x=X, k=np.array(3, np.float32))


def test_branches_and_loop_bodies_with_captured_tensors(rewritten):
    body = """
    a = If(c) <then_branch = yes() => (float[N] t) { m = Mul(x, two) t = Tanh(m) },
               else_branch = no() => (float[N] t) { t = Sigmoid(x) }>
    y = Loop(trips, c, a) <body = step(int64 i, bool go, float[N] two) => (bool on, float[N] h) {
        on = Identity(go) s = Mul(two, two) h = Tanh(s) }>"""
    model = parse(
        body, "(float[N] x, bool c) => (float[N] a, float[N] y)", two=2, trips=np.int64(1)
    )
    report = rewritten(model)
    assert_all_relu(report.path)
    a, y = run(report.path, x=X, c=np.array(True))
    assert_allclose(a, np.tanh(2 * WIDE), rtol=0, atol=1e-3)
    assert_allclose(y, np.tanh(a * a), rtol=0, atol=1e-3)
    assert_allclose(run(report.path, x=X, c=np.array(False))[0], expit(WIDE), rtol=0, atol=1e-3)


def test_scan_bodies(rewritten):
    body = "y = Scan(x) <num_scan_inputs=1, body = step(float a) => (float b) { b = Tanh(a) }>"
    assert_within(rewritten(parse(body)), [np.tanh(WIDE[::100])], x=X[::100])


def test_local_functions_with_attribute_references(rewritten):
    functions = """
    <domain: "local", opset_import: ["": 16]>
    Act <k: float = 3.0> (a) => (b) { b = Elu<alpha: float = @k>(a) }
    <domain: "local", opset_import: ["": 17]> Twice(a) => (b) { b = Add(a, a) }"""
    body = "y = local.Act<k=2.0>(x) z = local.Act(x) w = local.Twice(x)"
    signature = "(float[N] x) => (float[N] y, float[N] z, float[N] w)"
    report = rewritten(parse(body, signature, after=functions))
    assert_all_relu(report.path)
    assert operators(report.path)["Twice"] == 1
    elus = [np.where(X > 0, X, k * np.expm1(np.minimum(WIDE, 0))) for k in (2, 3)]
    assert_within(report, [*elus, 2 * X])


@pytest.mark.parametrize(
    "body",
    [
        "y = com.microsoft.BiasGelu(x, b)",
        "y = com.microsoft.FastGelu(x, b)",
        "y = com.microsoft.QuickGelu(x)",
        'y = com.microsoft.FusedConv<activation="Sigmoid">(x, w, b, x)',
        'y = com.microsoft.FusedConv<activation="HardSigmoid", activation_params=[0.3, 0.4]>(x, w)',
    ],
)
def test_onnxruntimes_fused_operators(rewritten, body):
    w = np.array([1, -2, 0.5, 1], np.float32).reshape(2, 2, 1, 1)
    report = rewritten(parse(body, "(float[N,2,5,2] x) => (float[N,2,5,2] y)", b=[1, -1], w=w))
    assert_all_relu(report.path)
    x = X[:4000].reshape(-1, 2, 5, 2)
    assert_allclose(run(report.path, x=x), run(rewritten.original, x=x), rtol=0, atol=1e-3)


def test_unknown_operators_pass_through_and_types_flow_back(rewritten):
    report = rewritten(parse("a = local.Mine<k=1>(x) y = Tanh(a)"))
    assert onnx.load(report.path).graph.node[0] == onnx.load(rewritten.original).graph.node[0]
    assert "Tanh" not in operators(report.path)
    assert report.difference is None
    assert "Mine" in report.difference_note


def test_a_region_of_unknown_dtype_is_listed(rewritten):
    report = rewritten(parse("a = local.Mine(x) t = Tanh(a) y = local.Mine(t)"))
    assert "dtype" in report.left[0].reason


@pytest.mark.parametrize(
    "body",
    [
        "w = Cast<to=1>(x) s = Sigmoid(w) p = Mul(w, s) y = Cast<to=10>(p)",
        "w = Cast<to=1>(x) s = Sigmoid(w) n = CastLike(s, x) y = Mul(x, n)",
    ],
)
def test_float16_models_that_upcast(rewritten, body):
    report = rewritten(parse(body, "(float16[N] x) => (float16[N] y)"))
    assert_all_relu(report.path)
    x = X.astype(np.float16)
    wide = x.astype(np.float64)
    [region], [y] = report.replaced, run(report.path, x=x)
    assert_allclose(y, wide * expit(wide), rtol=2e-3, atol=region.error)


def test_bfloat16(rewritten):
    report = rewritten(parse("y = Tanh(x)", "(bfloat16[N] x) => (bfloat16[N] y)"))
    assert_all_relu(report.path)
    x = X.astype(onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16))
    [y] = onnx.reference.ReferenceEvaluator(str(report.path)).run(None, {"x": x})
    assert y.dtype == x.dtype
    assert np.abs(y.astype(float) - np.tanh(x.astype(float))).max() <= report.replaced[0].error


def test_long_chains_and_diamonds_need_no_recursion(rewritten):
    steps = [
        f"s{k} = Sigmoid(t{k}) a{k} = Add(s{k}, t{k}) t{k + 1} = Mul(a{k}, half)" for k in range(64)
    ]
    model = parse(" ".join(steps), "(float[N] t0) => (float[N] t64)", half=0.5)
    report = rewritten(model, inputs=X)
    assert_all_relu(report.path)
    assert report.difference <= min(report.bound, 2e-3)
    assert len(str(report)) < 3000


def test_a_chain_deeper_than_pythons_stack(rewritten):
    body = " ".join(f"t{k + 1} = Neg(t{k})" for k in range(1200))
    report = rewritten(parse(f"t0 = Tanh(x) {body} y = Identity(t1200)"))
    assert_within(report, [np.tanh(WIDE)])


@pytest.mark.parametrize("form", ["elementwise", "pointwise", "table"])
def test_a_mask_of_infinities_still_gives_the_limit(rewritten, form):
    signature = "(float[N] x, bool[N] c) => (float[N] y, float[N] z)"
    body = "a = Where(c, x, never) y = Sigmoid(a) z = Softplus(a)"
    report = rewritten(parse(body, signature, never=-np.inf), form=form)
    masked = np.where(X > 1, WIDE, -np.inf)
    assert_within(report, [expit(masked), np.logaddexp(0, masked)], x=X, c=X > 1)


def test_the_graph_of_an_unknown_operator_is_left_alone(rewritten):
    inner = "inner(float a) => (float b) { m = Mul(a, two) b = Tanh(m) }"
    model = parse(f"t = Tanh(x) y = local.Mine<body = {inner}>(t)", two=2)
    graph = onnx.load(rewritten(model).path).graph
    assert graph.node[-1] == model.graph.node[-1]
    assert "two" in {tensor.name for tensor in graph.initializer}
