import json
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import reluc
from reluc import RelucError
from support.foreign import forward, in_onnxruntime, random_layers, strip_metadata

X = np.linspace(-6, 6, 241)


@pytest.fixture(scope="module")
def gelu():
    return reluc.compile("gelu", tol=1e-2)


@pytest.mark.parametrize("name", ["m.json", "m.onnx"])
def test_own_files_come_back_whole(gelu, tmp_path, name):
    gelu.save(tmp_path / name)
    net = reluc.load(tmp_path / name)
    assert (net.claim, net.domain, net.neurons) == (gelu.claim, gelu.domain, gelu.neurons)
    assert_array_equal(net.fit.knots, gelu.fit.knots)
    assert_array_equal(net(X), gelu(X))


@pytest.mark.parametrize("form", ["chain", "elementwise", "pointwise", "table"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_every_form_is_read_from_its_weights(tmp_path, form, dtype):
    path, original = tmp_path / "m.onnx", reluc.compile("sin(x)", (-4, 4), pieces=30, dtype=dtype)
    original.save(path, form)
    strip_metadata(path)
    net = reluc.load(path)
    assert (net.error, net.fit, net.domain, net.dtype) == (None, None, None, dtype)
    assert form == "table" or net.neurons == original.neurons
    x = X.astype(dtype)
    assert_allclose(net(x), in_onnxruntime(path, x)[:, 0], rtol=0, atol=original.rounding)


def test_a_claim_survives_only_on_a_domain_that_it_covers(tmp_path):
    net = reluc.compile("exp(x)", (0, 1), pieces=4)
    net.save(tmp_path / "m.json")
    assert reluc.load(tmp_path / "m.json", (0.5, 1)).error == net.error
    wider = reluc.load(tmp_path / "m.json", (0, 2))
    assert (wider.error, wider.fit, wider.proved, wider.domain) == (None, None, False, (0, 2))


def test_cutting_a_sloped_tail_keeps_its_allowance(gelu, tmp_path):
    gelu.save(tmp_path / "m.json")
    assert reluc.load(tmp_path / "m.json", (0, 1e9)).error > np.spacing(np.float32(1e9))
    assert reluc.load(tmp_path / "m.json", (0, math.inf)).error == gelu.error


def test_json_of_a_newer_version(gelu, tmp_path):
    gelu.save(tmp_path / "m.json")
    record = json.loads((tmp_path / "m.json").read_text())
    (tmp_path / "m.json").write_text(json.dumps(record | {"version": 99}))
    with pytest.raises(RelucError, match="version 99 is newer"):
        reluc.load(tmp_path / "m.json")


def test_layers_go_in_as_they_come_out(gelu):
    assert_array_equal(reluc.from_layers(gelu.layers)(X), gelu(X))
    layers, x = random_layers((3, 5, 2)), np.eye(3)
    net = reluc.from_layers(layers, (0, 1))
    assert_allclose(net(x), forward(layers, x), rtol=0, atol=1e-15)
    assert net.domain == {"x0": (0, 1), "x1": (0, 1), "x2": (0, 1)} and net.dtype == "float64"
    assert reluc.from_layers([(np.ones((1, 1), "f4"), np.ones(1, "f4"))]).dtype == "float32"


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([], "empty"),
        (3, "list of"),
        ([([[1.0]],)], "layer 1 is"),
        ([([[1.0], [1.0, 2]], [0, 0])], "layer 1 is"),
        ([([1.0, 2], [0, 0])], r"shape \(2,\)"),
        ([([[1.0, 2]], [0, 0])], r"bias of shape \(2,\)"),
        ([([[1.0], [2]], [0, 0]), ([[1.0], [2]], [0, 0])], "layer 2 .* follows a layer of 2"),
        ([([[math.nan]], [0])], "NaN"),
        ([([["1"]], [0])], "not a real number"),
    ],
)
def test_bad_layers(layers, message):
    with pytest.raises(RelucError, match=message):
        reluc.from_layers(layers)
