"""Files from real exporters, and ONNX's own node tests."""

import warnings
from pathlib import Path

import numpy as np
import onnx
import onnx.reference
import pytest
from numpy.testing import assert_allclose

import reluc
from support.onnx_text import assert_all_relu, run

MODELS = Path(__file__).parent.parent / "models"
SMOOTH_MODELS = sorted(path.name for path in MODELS.glob("*.onnx") if "_relu_" not in path.name)
ACTIVATIONS = "celu elu gelu hardsigmoid hardswish leakyrelu mish selu sigmoid softplus softsign"


def outputs(path, feeds):
    try:
        return run(path, **feeds)
    except Exception:  # onnxruntime has no Erf in float64
        return onnx.reference.ReferenceEvaluator(str(path)).run(None, feeds)


@pytest.mark.parametrize("name", SMOOTH_MODELS)
def test_exported_models_lose_every_smooth_activation(name, tmp_path):
    report = reluc.rewrite(MODELS / name, tmp_path / name)
    before, after = onnx.load(MODELS / name), onnx.load(report.path)
    assert_all_relu(report.path, allowed={"Div"} if "swiglu" in name else ())
    assert not report.left
    for field in ("input", "output", "name"):
        assert getattr(before.graph, field) == getattr(after.graph, field)
    for field in ("opset_import", "ir_version", "metadata_props", "producer_name"):
        assert getattr(before, field) == getattr(after, field)

    [port] = before.graph.input
    kind = port.type.tensor_type
    x = np.random.default_rng(1).uniform(-3, 3, (500, kind.shape.dim[1].dim_value))
    feeds = {port.name: x.astype(onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type))}
    # Gates and branches are no dense networks; these have eight weights under 0.4 a row.
    unbounded = "glu" in name or "if_subgraph" in name
    assert (report.bound is None) == unbounded
    atol = 4e-3 if unbounded else report.bound
    assert_allclose(outputs(report.path, feeds), outputs(MODELS / name, feeds), rtol=0, atol=atol)
    assert report.difference <= atol


def node_cases():
    from onnx.backend.test.case import node

    for name in [*ACTIVATIONS.split(), "swish", "tanh", "erf", "prelu", "shrink"]:
        with warnings.catch_warnings(action="ignore"):
            __import__(f"{node.__name__}.{name}")
    return [case for case in node._NodeTestCases if "shrink_hard" not in case.name]  # it jumps


@pytest.mark.parametrize("case", node_cases(), ids=lambda case: case.name)
def test_onnxs_own_activation_cases(case, rewritten):
    [(inputs, [expected])] = case.data_sets
    feeds = {value.name: x for value, x in zip(case.model.graph.input, inputs, strict=True)}
    report = rewritten(case.model, inputs=feeds)
    assert_all_relu(report.path)
    [region], [y] = report.replaced, outputs(report.path, feeds)
    assert y.dtype == expected.dtype
    rounding = 4 * float(np.spacing(np.ones((), y.dtype)))
    assert_allclose(y.astype(float), expected.astype(float), rtol=rounding, atol=region.error)
