"""The look-up: exact however the knots lie, bounded in size, and readable from its weights."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from reluc.saving import save
from reluc_core.compiled import Claim, Compiled
from reluc_core.domain import Domain
from reluc_core.fit.result import Fit
from reluc_core.ir.graph import Graph
from reluc_exporters.lookup import lookup_of
from reluc_exporters.onnx.table import read_table
from reluc_exporters.onnx.write import build_model
from support.exports import EVERY_FILE, compiled, gelu, run_file

RANDOM = np.random.default_rng(0)
KNOTS = {
    "even": np.linspace(-3, 5, 40),
    "square root": np.linspace(0, 1, 2000) ** 4,
    "sixty decades": np.geomspace(1e-30, 1e30, 300),
    "far tails": np.sinh(np.linspace(-14, 14, 101)),
    "far from zero": -1e6 + np.cumsum(RANDOM.uniform(0.1, 2, 50)),
    "closer than float32": np.array([0, 1, 1 + 1e-9, 1 + 2e-9, 1 + 2e-7, 2]),
}


def zigzag(knots, dtype):
    """Only the fit matters to a table. Values in [-1, 1] round by a few ulps of 1."""
    values = np.random.default_rng(1).uniform(-1, 1, len(knots))
    fit = Fit(knots, values, Domain(knots[0], knots[-1]), 0.0, 0.0, True)
    bound = 4 * float(np.finfo(dtype).eps)
    claim = Claim("zigzag", "table", bound, bound, True)
    graph = Graph.chain([([[0.0]], [0.0])])
    return Compiled(graph, dtype, (fit.domain,), claim=claim, fit=fit, stable=True)


def near_knots(knots, dtype):
    at = knots.astype(dtype)
    beside = [np.nextafter(at, np.array(end, dtype)) for end in (-np.inf, np.inf)]
    between = knots[:-1] + np.diff(knots) * np.random.default_rng(2).random((5, len(knots) - 1))
    return np.concatenate([at, *beside, between.ravel().astype(dtype)])


@pytest.mark.parametrize(("suffix", "form"), [EVERY_FILE[k] for k in (3, 5, 7)])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("case", KNOTS)
def test_exact_for_uneven_knots_and_safe_for_any_input(tmp_path, suffix, form, dtype, case):
    net, path = zigzag(KNOTS[case], dtype), tmp_path / f"f{suffix}"
    save(net, [path], form=form)
    top = np.finfo(dtype).max
    x = np.append(near_knots(KNOTS[case], dtype), [-np.inf, -top, top, np.inf, np.nan]).astype(
        dtype
    )
    expected = np.interp(x, net.fit.knots, net.fit.values)
    np.testing.assert_allclose(run_file(path, x), expected, rtol=0, atol=net.claim.error)


@pytest.mark.parametrize("case", KNOTS)
def test_size_is_bounded_and_the_pieces_read_back(case):
    net = zigzag(KNOTS[case], "float32")
    assert len(lookup_of(net).owners) <= 8 * len(KNOTS[case]) + 2**14 + 2
    table = read_table(build_model(net, "table"))
    x = near_knots(KNOTS[case], "float32")
    assert np.abs(table.shape(x) - net.fit(x)).max() <= table.slack + net.claim.error < 1e-5


@pytest.mark.parametrize("name", ["gelu", "tanh", "silu"])
def test_the_usual_activations_need_no_search(name):
    assert lookup_of(compiled(name, pieces=256)).steps == 0


@pytest.mark.parametrize("name", ["knots1", "values1", "slopes1", "owners1", "scale1", "span2"])
def test_an_altered_weight_shows_in_the_slack(name):
    model = build_model(compiled("gelu", tol=1e-3, dtype="float32"), "table")
    assert read_table(model).slack < 1e-6
    tensor = next(tensor for tensor in model.graph.initializer if tensor.name == name)
    array = numpy_helper.to_array(tensor).copy()
    array.flat[array.size // 2] += 2
    tensor.CopyFrom(numpy_helper.from_array(array, name))
    assert read_table(model).slack > 1e-2


def test_other_models_are_no_tables():
    net = compiled("gelu", tol=1e-3, dtype="float32")
    assert read_table(build_model(net)) is None
    model = build_model(net, "table")
    knots = next(tensor for tensor in model.graph.initializer if tensor.name == "knots1")
    knots.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(knots) + 1j, knots.name))
    assert read_table(model) is None
    model = build_model(net, "table")
    next(node for node in model.graph.node if node.op_type == "Sub").op_type = "Add"
    assert read_table(model) is None


def test_a_stored_table_still_reads():
    table = read_table(onnx.load(Path(__file__).with_name("gelu_table_version_1.onnx")))
    x = np.linspace(-9, 9, 1001)
    assert np.abs(table.shape(x) - gelu(x)).max() + table.slack <= 1e-2


def test_a_straight_line_keeps_its_digits_near_its_root(tmp_path):
    compiled("x - 1000", (-np.inf, np.inf), pieces=1).save(tmp_path / "f.onnx", "table")
    x = np.linspace(999, 1001, 101, dtype=np.float32)
    assert np.array_equal(run_file(tmp_path / "f.onnx", x), x - 1000)
