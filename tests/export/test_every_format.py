"""What holds for each format in each form, judged against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import reluc
from support.exports import EVERY_FILE, compiled, gelu, plain_network, run_file, skipping_network

every_file = pytest.mark.parametrize(("suffix", "form"), EVERY_FILE)
NETWORK_FILES = [(".onnx", "chain"), (".py", None), EVERY_FILE[6]]


def exported(net, folder, suffix, form):
    path = folder / f"f{suffix}"
    net.save(path, form)
    return path


@every_file
@pytest.mark.parametrize(
    ("dtype", "tol"), [("float16", 2e-2), ("float32", 1e-3), ("float64", 1e-5)]
)
def test_gelu_stays_inside_its_error_and_passes_nan(tmp_path, suffix, form, dtype, tol):
    net = compiled("gelu", tol=tol, dtype=dtype)
    x = np.append(np.linspace(-8, 8, 20_001), [np.nan, -np.inf, np.inf]).astype(dtype)
    *y, of_nan, far_left, far_right = run_file(exported(net, tmp_path, suffix, form), x)
    on_tail = 4 * np.finfo(dtype).eps * gelu(x[:-3]) * (x[:-3] > net.fit.knots[-2])
    assert np.all(np.abs(y - gelu(x[:-3])) <= net.error + on_tail)
    assert np.isnan(of_nan)
    assert np.isnan(far_left) or abs(far_left) <= net.error
    assert np.isnan(far_right) or far_right == np.inf


@pytest.mark.parametrize("suffix", [".onnx", ".py", ".json"])
@pytest.mark.parametrize("topology", ["fixed-depth", "fixed-width"])
@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-12)])
def test_the_papers_networks_equal_the_fit(tmp_path, suffix, topology, optimize, dtype, tolerance):
    for formula, domain in (("exp(x)", (0, 1)), ("x^2", (-1, 1)), ("x^3", (0, 1))):
        net = compiled(
            formula, domain, pieces=10, topology=topology, optimize=optimize, dtype=dtype
        )
        x = np.linspace(*domain, 1001).astype(dtype)
        path = exported(net, tmp_path, suffix, None)
        y = reluc.load(path)(x) if suffix == ".json" else run_file(path, x)
        assert_allclose(y, np.interp(x, net.fit.knots, net.fit.values), rtol=0, atol=tolerance)


@every_file
def test_logarithm_meets_its_tolerance_and_holds_its_end_values(tmp_path, suffix, form):
    net = compiled("log(x)", (0.001, 2981), tol=0.01)
    x = np.append(np.geomspace(0.0010001, 2981, 50_000), [-1e30, 1e30]).astype(np.float32)
    y = run_file(exported(net, tmp_path, suffix, form), x)
    assert_allclose(y, np.log(np.clip(x.astype(float), 0.001, 2981)), rtol=0, atol=0.01)


@every_file
def test_a_kept_range_and_a_side_hold_for_the_file(tmp_path, suffix, form):
    net = compiled("sigmoid", tol=1e-3, keep_range=True, side="above")
    x = np.append(np.linspace(-30, 30, 50_001), [-3e38, 3e38]).astype(np.float32)
    y = run_file(exported(net, tmp_path, suffix, form), x)
    assert np.all(y >= (1 + np.tanh(x.astype(float) / 2)) / 2 - 1e-15)
    assert y.min() >= 0
    assert y.max() <= 1


@every_file
@pytest.mark.parametrize(("slope", "intercept"), [(0, 2.5), (1, 0), (-3, 1)])
def test_a_network_with_no_hidden_layer(tmp_path, suffix, form, slope, intercept):
    net = plain_network([([[slope]], [intercept])])
    x = np.array([-7, 0, 0.5, np.nan], np.float32)
    assert_allclose(run_file(exported(net, tmp_path, suffix, form), x), slope * x + intercept)


@every_file
def test_skip_edges_and_linear_layers(tmp_path, suffix, form):
    net = skipping_network(inputs=1, outputs=1)
    x = np.linspace(-5, 5, 1001, dtype=np.float32)
    assert_allclose(run_file(exported(net, tmp_path, suffix, form), x), net(x), rtol=0, atol=1e-5)


@pytest.mark.parametrize(("suffix", "form"), NETWORK_FILES)
@pytest.mark.parametrize("width", [4, 70])
def test_several_inputs_and_outputs(tmp_path, suffix, form, width):
    net = skipping_network(width=width)
    x = np.random.default_rng(1).normal(size=(101, 3)).astype(np.float32)
    y = run_file(exported(net, tmp_path, suffix, form), x, outputs=2)
    assert_allclose(y, net(x), rtol=0, atol=1e-5)


@pytest.mark.parametrize(("suffix", "form"), NETWORK_FILES)
def test_a_thousand_layers(tmp_path, suffix, form):
    steps = [([[1.0]], [-0.25])] * 1000
    x = np.arange(0, 500, 0.5, dtype=np.float32)
    y = run_file(exported(plain_network([*steps, ([[1.0]], [0.0])]), tmp_path, suffix, form), x)
    assert_allclose(y, np.maximum(x - 250, 0), rtol=0, atol=0)


@pytest.mark.parametrize(("suffix", "form"), [*EVERY_FILE, (".json", None)])
def test_the_same_input_gives_the_same_bytes_and_they_state_the_claim(tmp_path, suffix, form):
    nets = [reluc.compile("exp(x)", (0, 1), pieces=5) for _ in range(2)]
    first, second = (exported(net, tmp_path, suffix, form).read_bytes() for net in nets)
    assert first == second
    for fact in ("exp(x)", "[0.0, 1.0]", repr(nets[0].error)):
        assert fact.encode() in first
