"""Bounds on whole dense networks, and the chain form."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

import reluc
from support.onnx_text import assert_all_relu, operators, parse, run

RANDOM = np.random.default_rng(0)
WEIGHTS = {
    name: RANDOM.normal(0, 0.6, shape).astype(np.float32)
    for name, shape in {"w": (3, 5), "b": 5, "v": (5, 2), "u": (5, 4)}.items()
}
X = RANDOM.uniform(-2, 2, (20_000, 3)).astype(np.float32)
MLP = "mlp_tanh_4-32-32-2_legacy.onnx"


def moved(report, original, **feeds):
    """The largest difference in each column of each output."""
    pairs = zip(run(report.path, **feeds), run(original, **feeds), strict=True)
    return [np.abs(a - b).reshape(-1, a.shape[-1]).max(axis=0) for a, b in pairs]


def test_the_bound_is_the_sum_of_the_weights_times_the_error(rewritten):
    model = parse(
        "t = Tanh(x) y = MatMul(t, w)", "(float[N,3] x) => (float[N,5] y)", w=WEIGHTS["w"]
    )
    report = rewritten(model)
    exact = np.abs(WEIGHTS["w"]).sum(axis=0) * report.replaced[0].error
    assert_allclose(report.bounds[0].proved, exact, rtol=1e-6)
    assert_allclose(moved(report, rewritten.original, x=X)[0], exact, rtol=0.1)


@pytest.mark.parametrize("form", ["elementwise", "chain"])
def test_output_tol_is_met_without_waste(models, tmp_path, form):
    path = models / MLP
    report = reluc.rewrite(path, tmp_path / MLP, output_tol=0.05, domain=(-2, 2), form=form)
    assert 0.035 < report.bound <= 0.05
    x = RANDOM.uniform(-2, 2, (5000, 4)).astype(np.float32)
    assert np.all(moved(report, path, x=x)[0] <= report.bounds[0].proved)
    if form == "chain":
        assert operators(report.path).keys() == {"Gemm", "Relu"}


@pytest.mark.parametrize("activation", ["Tanh(h)", "Softplus(h)", "LeakyRelu(h)", "Clip(h, low)"])
@pytest.mark.parametrize("domain", [None, (-2, 2)])
def test_a_chain_is_only_gemm_and_relu(rewritten, activation, domain):
    body = f"h = Gemm(x, w, b) a = {activation} y = MatMul(a, v)"
    model = parse(body, "(float[N,3] x) => (float[N,2] y)", low=-1, **WEIGHTS)
    report = rewritten(model, form="chain", domain=domain, tol=1e-2)
    assert_all_relu(report.path)
    assert operators(report.path).keys() == {"Gemm", "Relu"}
    assert onnx.load(report.path).graph.output == model.graph.output
    assert moved(report, rewritten.original, x=X)[0].max() <= report.bound < 0.04


def test_a_chain_keeps_the_shapes_of_several_inputs_and_outputs(rewritten):
    body = "c = Concat<axis=2>(p, q) h = MatMul(c, w) a = Tanh(h) y = MatMul(a, v) z = MatMul(a, u)"
    signature = "(float[N,T,1] p, float[N,T,2] q) => (float[N,T,2] y, float[N,T,4] z)"
    report = rewritten(parse(body, signature, **WEIGHTS), form="chain", tol=1e-2)
    assert_all_relu(report.path)
    x = X.reshape(100, -1, 3)
    seen = moved(report, rewritten.original, p=x[..., :1].copy(), q=x[..., 1:].copy())
    for columns, bound in zip(seen, report.bounds, strict=True):
        assert np.all(columns <= np.add(bound.proved, bound.rounding))


@pytest.mark.parametrize("form", ["elementwise", "chain"])
def test_a_classifier_is_bounded_before_its_softmax(rewritten, form):
    body = "h = Gemm(x, w, b) a = Sigmoid(h) scores = MatMul(a, u) y = Softmax(scores)"
    model = parse(body, "(float[N,3] x) => (float[N,4] y)", **WEIGHTS)
    report = rewritten(model, form=form, output_tol=0.02)
    assert [bound.tensor for bound in report.bounds] == ["scores"]
    assert operators(report.path)["Softmax"] == 1
    assert moved(report, rewritten.original, x=X)[0].max() <= report.bound <= 0.02


@pytest.mark.parametrize("form", ["elementwise", "chain"])
def test_a_domain_gives_a_square_its_range(rewritten, form):
    body = "h = Gemm(x, w, b) a = Mul(h, h) y = MatMul(a, v)"
    model = parse(body, "(float[N,3] x) => (float[N,2] y)", **WEIGHTS)
    report = rewritten(model, form=form, domain=(-2, 2), tol=1e-2)
    assert not report.left
    assert moved(report, rewritten.original, x=X)[0].max() <= report.bound < 0.04


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("act_glu_dynamo_op20.onnx", {"form": "chain"}, "give the domain a finite end"),
        ("act_glu_dynamo_op20.onnx", {"output_tol": 0.1}, "needs a proved bound.*use tol"),
        ("misc_if_subgraph_silu_tanh_dynamo.onnx", {"form": "chain"}, "branches"),
        (MLP, {"output_tol": 1e-8}, "finer than"),
        (MLP, {"domain": [(0, 1)] * 3}, "3 ranges, but there are 4"),
    ],
)
def test_refusals(models, tmp_path, name, options, message):
    with pytest.raises(reluc.RelucError, match=message):
        reluc.rewrite(models / name, tmp_path / "out.onnx", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("options", [{}, {"output_tol": 0.01}])
def test_a_step_in_a_hidden_layer_does_not_void_the_bound(rewritten, options):
    body = "t = Tanh(x) h = Gemm(t, w, b) s = Softplus(h) c = Greater(h, limit) a = Where(c, h, s)"
    signature = "(float[N,3] x) => (float[N,2] y)"
    model = parse(f"{body} y = MatMul(a, v)", signature, limit=20, **WEIGHTS)
    report = rewritten(model, **options)
    assert moved(report, rewritten.original, x=X)[0].max() <= report.bound <= 0.01


@pytest.mark.parametrize("domain", [None, (-30, 30)])
def test_a_deep_silu_network_is_bounded_by_its_slopes(rewritten, domain):
    layers = [f"s{k} = Sigmoid(h{k}) a{k} = Mul(h{k}, s{k}) h{k + 1} = Neg(a{k})" for k in range(3)]
    body = " ".join(layers).replace("Neg(", "MatMul(w, ")
    model = parse(body, "(float[1] h0) => (float[1] h3)", w=[[2]])
    report = rewritten(model, domain=domain)
    # SiLU's slope is at most 1.1, so each layer multiplies an error by 2.2.
    assert report.difference <= report.bound <= 2e-3 * (1 + 2.2 + 2.2**2) + 1e-4


def test_wide_layers_are_bounded_by_their_spectral_norms(rewritten):
    turn = np.linalg.qr(np.random.default_rng(1).normal(size=(64, 64)))[0].astype(np.float32)
    body = " ".join(f"a{k} = Tanh(h{k}) h{k + 1} = MatMul(a{k}, w)" for k in range(5))
    report = rewritten(parse(body, "(float[N,64] h0) => (float[N,64] h5)", w=turn))
    # A rotation keeps the length of each layer's 64 errors. Sums of weights would give over 10.
    assert report.difference <= report.bound <= 5 * 8e-3


@pytest.mark.parametrize("form", ["elementwise", "chain"])
def test_output_tol_holds_after_a_log_softmax(rewritten, form):
    body = "h = Gemm(x, w, b) a = Tanh(h) scores = MatMul(a, u) y = LogSoftmax(scores)"
    model = parse(body, "(float[N,3] x) => (float[N,4] y)", **WEIGHTS)
    report = rewritten(model, form=form, output_tol=0.02)
    assert moved(report, rewritten.original, x=X)[0].max() <= 2 * report.bound <= 0.02


def test_a_chain_passes_on_an_input_that_is_an_output(rewritten):
    model = parse("y = Tanh(x)", "(float[N,3] x) => (float[N,3] y, float[N,3] x)")
    y, x = moved(rewritten(model, form="chain"), rewritten.original, x=X)
    assert y.max() <= 1e-3
    assert not x.any()


def test_a_chain_names_the_inputs_that_it_folds_in(rewritten):
    signature = "(float[N,3] x, float[3,5] w) => (float[N,5] y)"
    report = rewritten(parse("h = MatMul(x, w) y = Tanh(h)", signature, **WEIGHTS), form="chain")
    assert report.frozen == ("w",)
    assert "an input no more" in str(report)


def test_rows_of_free_length_get_no_bound(rewritten):
    body = "t = Tanh(x) y = ReduceSum(t, axes)"
    model = parse(body, "(float[N,M] x) => (float[N,1] y)", axes=np.array([1]))
    assert rewritten(model).bound is None
    with pytest.raises(reluc.RelucError, match="last axis"):
        rewritten(model, form="chain")


def test_a_probability_stays_one_in_a_chain(rewritten):
    body = "h = Gemm(x, w, b) a = Tanh(h) g = MatMul(a, far) y = Sigmoid(g)"
    model = parse(body, "(float[N,3] x) => (float[N,2] y)", far=20 * WEIGHTS["v"], **WEIGHTS)
    [y] = run(rewritten(model, form="chain", tol=1e-2).path, x=10 * X)
    assert 0 <= y.min() < 0.02
    assert 0.98 < y.max() <= 1
