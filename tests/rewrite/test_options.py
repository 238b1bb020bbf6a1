"""Forms, selection, ranges and inputs."""

import json

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import reluc
from reluc.cli import main
from support.onnx_text import assert_all_relu, operators, parse, run

X = np.linspace(-2, 2, 1001, dtype=np.float32)
GELU = "d = Div(t, root) e = Erf(d) s = Add(e, one) p = Mul(t, s) g = Mul(p, half)"


@pytest.mark.parametrize("form", ["elementwise", "pointwise", "table"])
@pytest.mark.parametrize("opset", [11, 13, 23])
def test_forms_take_any_shape_without_control_flow(rewritten, form, opset):
    signature = "(float[A,B,C] x, float s) => (float[A,B,C] y, float t)"
    report = rewritten(parse("y = Sigmoid(x) t = Sigmoid(s)", signature, opset=opset), form=form)
    assert_all_relu(report.path)
    assert not {"If", "Loop", "Scan"} & operators(report.path).keys()
    assert onnx.load(report.path).opset_import[0].version == opset
    for shape in [(7, 11, 13), (0, 3, 2), (2, 0, 5)]:
        x = np.resize(20 * X, shape)
        y, t = run(report.path, x=x, s=np.array(1e30, np.float32))
        assert (y.shape, t.shape) == (shape, ())
        assert_allclose(y, expit(x.astype(float)), rtol=0, atol=report.replaced[0].error)
        assert np.all((y >= 0) & (y <= 1))
        assert 0.999 <= t <= 1
    if form == "pointwise":
        assert operators(report.path).keys() == {"Add", "Mul", "Relu"}


def test_a_tensor_that_is_always_empty(rewritten):
    report = rewritten(parse("y = Tanh(x)", "(float[0,3] x) => (float[0,3] y)", opset=12))
    assert run(report.path, x=np.ones((0, 3), np.float32))[0].shape == (0, 3)
    assert report.difference == 0


@pytest.mark.parametrize("form", ["elementwise", "pointwise", "chain"])
def test_an_old_opset_stays(rewritten, form):
    signature = "(float[N,1] x) => (float[N,1] y, float[N,1] z)"
    report = rewritten(parse("y = Tanh(x) z = Softsign(x)", signature, opset=8), form=form)
    assert_all_relu(report.path)
    assert onnx.load(report.path).opset_import[0].version == 8
    assert_allclose(np.ravel(run(report.path, x=X[:, None])[0]), np.tanh(X), rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "remaining"),
    [
        ({"keep": "Tanh"}, {"Tanh", "Clip"}),
        ({"keep": ["gelu"]}, {"Erf", "Clip"}),
        ({"keep": "erf,Sigmoid"}, {"Erf", "Sigmoid", "Clip"}),
        ({"only": "Gelu"}, {"Tanh", "Sigmoid", "Clip"}),
        ({"only": ["Sigmoid"]}, {"Tanh", "Erf", "Clip"}),
        ({"only": "Clip"}, {"Tanh", "Erf", "Sigmoid"}),
        ({"clip": True}, set()),
    ],
)
def test_keep_and_only(rewritten, options, remaining):
    body = f"t = Tanh(x) {GELU} h = Sigmoid(g) y = Clip(h, half, one)"
    report = rewritten(parse(body, root=np.sqrt(2), one=1, half=0.5), **options)
    assert {"Tanh", "Erf", "Sigmoid", "Clip"} & operators(report.path).keys() == remaining
    assert len(report.left) == len(remaining)
    assert report.difference <= 2e-3


def test_a_kept_fused_operator_stays_fused(models, tmp_path):
    path = models / "ortopt_tanh_legacy_op17.onnx"
    report = reluc.rewrite(path, tmp_path / "same.onnx", keep="Tanh")
    assert onnx.load(report.path) == onnx.load(path)


@pytest.mark.parametrize(
    "options",
    [
        {"range": (-2, 2)},
        {"range": {"Exp": (-1, 1)}},
        {"range": {"x": (-2, 2)}},
        {"domain": (-2, 2)},
        {"calibration": X},
        {"calibration": [{"x": X[:500]}, X[500:]]},
    ],
)
def test_exp_is_replaced_once_its_range_is_known(rewritten, options):
    report = rewritten(parse("h = Mul(x, half) y = Exp(h)", half=0.5), **options)
    assert_all_relu(report.path)
    assert_allclose(run(report.path, x=X)[0], np.exp(X / 2), rtol=0, atol=1e-3)
    assert (report.bound is not None) == ("domain" in options)


def test_a_range_belongs_to_the_regions_input_not_to_its_parts(rewritten):
    model = parse("t = Tanh(x) m = Mul(t, three) y = Exp(m)", three=3)
    report = rewritten(model, range=(-2, 2), keep="Tanh")
    assert_allclose(run(report.path, x=X)[0], np.exp(3 * np.tanh(X)), rtol=0, atol=1e-3)


def test_calibration_keeps_a_square_root_above_zero(rewritten):
    report = rewritten(parse("y = Sqrt(x)"), calibration=X + 2.01)
    assert 0 < report.replaced[0].domain.low < 0.01
    assert report.difference <= 1e-3


def test_the_difference_is_measured_on_the_given_inputs(rewritten, tmp_path):
    np.savez(tmp_path / "inputs.npz", x=X.astype(np.float64))
    report = rewritten(parse("y = Tanh(x)"), inputs=tmp_path / "inputs.npz")
    [a], [b] = run(report.path, x=X), run(rewritten.original, x=X)
    assert report.differences["y"] == pytest.approx(np.abs(a - b).max(), abs=1e-6)


def test_the_command(models, tmp_path, capsys):
    words = [
        "rewrite",
        str(models / "mlp_tanh_4-32-32-2_legacy.onnx"),
        "-o",
        str(tmp_path / "a.onnx"),
    ]
    assert main([*words, "--tol", "1e-2", "--domain", "-2", "2"]) == 0
    text = capsys.readouterr().out
    assert "2 x Tanh on the whole line: 9 pieces" in text
    assert "proved" in text
    assert main([*words, "--only", "tanh", "--json"]) == 0
    data = json.loads(capsys.readouterr().out)
    assert data["difference"] <= data["bound"]
    assert [region["domain"] for region in data["replaced"]] == [["-inf", "inf"]] * 2
    assert main([*words, "--tol", "1e-9"]) == 2
    assert "finer than float32" in capsys.readouterr().err
