"""The ONNX forms as whole files and as fragments of other models."""

import math

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

from reluc_core.errors import RelucError
from reluc_exporters.onnx import runtime
from reluc_exporters.onnx.emit import FORMS, emit
from reluc_exporters.onnx.metadata import read_record
from reluc_exporters.onnx.write import build_model
from support.exports import compiled, gelu

ANY_SHAPE = FORMS[1:]
SHAPES = [(), (0,), (3, 0, 2, 0), (1,), (2, 3, 4), (8192,), (3, 8193)]


@pytest.fixture
def net():
    return compiled("gelu", tol=1e-3, dtype="float32")


def operators(model):
    return {node.op_type for node in model.graph.node}


def test_a_chain_is_what_every_reader_takes(net):
    model = build_model(net)
    onnx.checker.check_model(model, full_check=True)
    assert (model.ir_version, model.opset_import[0].version) == (8, 13)
    assert operators(model) == {"Gemm", "Relu"}
    assert len({node.name for node in model.graph.node}) == len(model.graph.node)


def test_pointwise_has_three_operators(net):
    assert operators(build_model(net, "pointwise")) == {"Add", "Mul", "Relu"}


@pytest.mark.parametrize("form", ANY_SHAPE)
@pytest.mark.parametrize("opset", [11, 13, 21])
def test_any_shape(net, form, opset):
    session = runtime.session(build_model(net, form, opset))
    assert session.name == "onnxruntime"
    for shape in SHAPES:
        x = np.asarray(np.random.default_rng(0).normal(size=shape), np.float32)
        (y,) = session.run({"x": x})
        assert y.shape == shape
        assert_allclose(y, gelu(x), rtol=0, atol=1e-3)


@pytest.mark.parametrize("form", ANY_SHAPE)
@pytest.mark.parametrize("opset", [11, 12, 18])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_two_fragments_splice_into_one_model(form, opset, dtype):
    net = compiled("tanh", tol=2e-2, dtype=dtype)
    host = {"opset": opset, "control_flow": False}
    first, second = (
        emit(net.graph, dtype, form, input=a, output=b, prefix=a, parts=parts, **host)
        for a, b, parts in (("x", "h", 1), ("h", "y", 8))
    )
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    x, y = ([helper.make_tensor_value_info(name, kind, ["N", 2, 3])] for name in "xy")
    nodes, initializers = (a + b for a, b in zip(first, second, strict=True))
    model = helper.make_model(
        helper.make_graph(nodes, "host", x, y, initializers),
        opset_imports=[helper.make_opsetid("", opset)],
        ir_version=7,
    )
    onnx.checker.check_model(model, full_check=True)
    assert not operators(model) & {"Scan", "Loop", "If"}
    session = runtime.session(model)
    for rows in (0, 1, 50):
        x = np.linspace(-4, 4, 6 * rows).reshape(rows, 2, 3).astype(dtype)
        assert_allclose(session.run({"x": x})[0], np.tanh(np.tanh(x)), rtol=0, atol=4e-2)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("topology", ["auto", "fixed-width"])
def test_every_float16_is_inside_the_error_with_real_rounding(form, topology):
    net = compiled("tanh", pieces=15, dtype="float16", topology=topology)
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    x = x[np.isfinite(x), None]
    with np.errstate(over="ignore"):
        (y,) = ReferenceEvaluator(build_model(net, form)).run(None, {"x": x})
    assert y.dtype == np.float16
    assert np.abs(y - np.tanh(x.astype(float))).max() <= net.error


def test_metadata_holds_the_claim_and_the_fit(net):
    model = build_model(net)
    back = read_record(model, net.graph)
    assert (back.claim, back.box) == (net.claim, net.box)
    assert np.array_equal(back.fit.knots, net.fit.knots)
    readable = {entry.key: entry.value for entry in model.metadata_props}
    assert readable["reluc.domain"] == "x in [-inf, inf]"
    assert float(readable["reluc.error"]) == net.error
    del model.metadata_props[:]
    assert read_record(model, net.graph) is None


def one_node(operator, **options):
    x, y = ([helper.make_tensor_value_info(name, TensorProto.DOUBLE, [1])] for name in "xy")
    graph = helper.make_graph([helper.make_node(operator, ["x"], ["y"], **options)], "g", x, y)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)


def test_the_reference_runs_what_onnxruntime_has_no_kernel_for():
    assert_allclose(runtime.run(one_node("Elu"), {"x": np.array([-1.0])})[0], np.expm1(-1))


def test_a_model_that_cannot_run_is_refused():
    with pytest.raises(RelucError, match="onnxruntime cannot load"):
        runtime.session(one_node("Mystery"))
    with pytest.raises(RelucError, match="onnxruntime cannot run"):
        runtime.run(one_node("Neg"), {"x": np.zeros(2)})


def test_the_reference_runtime_keeps_erf_in_float64():
    text = '<ir_version: 8, opset_import: ["": 13]> g (double[N] x) => (double[N] y) {y = Erf(x)}'
    (y,) = runtime.reference_session(onnx.parser.parse_model(text)).run({"x": np.array([0.3])})
    assert abs(y[0] - math.erf(0.3)) <= 1e-15
