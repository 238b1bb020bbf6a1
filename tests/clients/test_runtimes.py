"""Exports of every topology, loaded and run by the runtimes that people use."""

import cv2
import numpy as np
import onnx
import onnxruntime
import openvino
import pytest
import tract
from numpy.testing import assert_allclose
from onnx.reference import ReferenceEvaluator

import reluc
from support.exports import compiled
from support.topologies import TOPOLOGIES, expected, inputs_of, network_of

FORMS = ["chain", "elementwise", "pointwise", "table"]


def in_onnxruntime(path, x):
    return onnxruntime.InferenceSession(path).run(None, {"x": x})[0]


def in_reference(path, x):
    with np.errstate(invalid="ignore"):
        return ReferenceEvaluator(onnx.load(path)).run(None, {"x": x})[0]


def in_openvino(path, x):
    core = openvino.Core()
    model = core.read_model(path)
    # Its CPU plugin needs the rank, and on recent processors it would compute in bfloat16.
    model.reshape([-1] * x.ndim)
    return core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(x)[0]


def in_opencv(path, x):
    network = cv2.dnn.readNetFromONNX(str(path))
    network.setInput(x)
    return network.forward()


def in_tract(path, x):
    model = tract.onnx().load(str(path)).into_model().into_runnable()
    return model.run([x])[0].to_numpy()


CASES = [
    *((run, form) for run in (in_onnxruntime, in_reference, in_openvino) for form in FORMS),
    (in_opencv, "chain"),
    (in_tract, "chain"),
]


@pytest.mark.parametrize(("run", "form"), CASES)
@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_an_export_agrees_with_its_fit(tmp_path, run, form, topology):
    net = network_of(topology)
    net.save(tmp_path / "f.onnx", form)
    x = inputs_of(net, 1001)
    values, tolerance = expected(net, x)
    assert_allclose(run(tmp_path / "f.onnx", x), values, rtol=0, atol=tolerance)


@pytest.mark.parametrize(("run", "form"), [case for case in CASES if case[1] != "chain"])
def test_any_shape(tmp_path, run, form):
    compiled("tanh", tol=1e-3).save(tmp_path / "f.onnx", form)
    for shape in [(), (2, 0, 3), (2, 3, 5000)]:
        x = np.asarray(np.random.default_rng(0).normal(size=shape), np.float32)
        y = run(tmp_path / "f.onnx", x)
        assert y.shape == shape
        assert_allclose(y, np.tanh(x), rtol=0, atol=1e-3)


@pytest.mark.parametrize(("run", "form"), CASES)
def test_nan_gives_nan_and_spoils_nothing_else(tmp_path, run, form):
    compiled("tanh", tol=1e-3).save(tmp_path / "f.onnx", form)
    x = np.tile(np.float32([[0.5], [np.nan], [-1e30], [1e30]]), (20, 1))
    # OpenVINO's own Relu and Clip turn NaN into a number, in any model.
    judged = ~np.isnan(x) | (run is not in_openvino)
    assert_allclose(run(tmp_path / "f.onnx", x)[judged], np.tanh(x[judged]), rtol=0, atol=1e-3)


@pytest.mark.parametrize("run", [in_onnxruntime, in_reference, in_openvino, in_opencv, in_tract])
def test_several_inputs(tmp_path, run):
    reluc.compile("x*y", {"x": (-1, 1), "y": (-1, 1)}, tol=1e-2).save(tmp_path / "f.onnx")
    x = np.random.default_rng(0).uniform(-1, 1, (500, 2)).astype(np.float32)
    assert_allclose(run(tmp_path / "f.onnx", x), x[:, :1] * x[:, 1:], rtol=0, atol=1e-2)


@pytest.mark.parametrize("run", [in_onnxruntime, in_reference, in_tract])
@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_the_other_dtypes(tmp_path, run, dtype):
    net = compiled("tanh", pieces=15, dtype=dtype)
    net.save(tmp_path / "f.onnx")
    x = np.linspace(-5, 5, 1001).astype(dtype)[:, None]
    assert_allclose(run(tmp_path / "f.onnx", x), np.tanh(x.astype(float)), rtol=0, atol=net.error)


def test_openvino_has_only_its_silent_telemetry():
    from openvino.tools.ovc import telemetry_utils

    assert telemetry_utils.tm.__name__ == "openvino.tools.ovc.telemetry_stub"
