"""The check before a file appears, and what is refused."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import reluc
from reluc.saving import save
from reluc_core.fit.result import Constraints
from reluc_core.ir.graph import Graph, Layer
from reluc_core.targets.expr import X, call
from reluc_exporters.check import judge, trial_of
from support.exports import EVERY_FILE, compiled, plain_network, skipping_network


@pytest.fixture
def net():
    return compiled("exp(x)", (0, 1), pieces=10)


def with_output_moved(net, distance):
    bias = net.graph.bias.copy()
    bias[-1] += distance
    return replace(net, graph=replace(net.graph, bias=bias).stored_as(net.dtype))


def test_each_file_reports_its_runner_and_deviation(tmp_path, net):
    saved = save(net, [tmp_path / name for name in ("f.onnx", "f.py", "f.JSON")])
    assert [file.runner for file in saved] == ["onnxruntime", "NumPy", "reluc"]
    assert all(0 < file.deviation <= net.error - net.fit.error for file in saved)
    assert sorted(os.listdir(tmp_path)) == ["f.JSON", "f.onnx", "f.py"]


def test_float16_is_also_run_with_real_rounding(tmp_path):
    saved = compiled("gelu", tol=2e-2, dtype="float16").save(tmp_path / "f.onnx")
    assert saved.runner == "onnxruntime and onnx.reference"


@pytest.mark.parametrize(
    ("suffix", "form"), [*EVERY_FILE[:3], EVERY_FILE[4], EVERY_FILE[6], (".json", None)]
)
def test_a_wrong_file_is_not_written_and_the_old_one_stays(tmp_path, net, suffix, form):
    path = tmp_path / f"f{suffix}"
    path.write_text("old")
    with pytest.raises(reluc.CheckFailed, match="nothing was written"):
        with_output_moved(net, 1e-4).save(path, form)
    assert os.listdir(tmp_path) == [path.name]
    assert path.read_text() == "old"


def test_one_refused_file_stops_them_all(tmp_path, net):
    with pytest.raises(reluc.RelucError, match="opset 7 is not supported"):
        save(net, [tmp_path / "f.py", tmp_path / "f.onnx"], opset=7)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x, y: np.nan_to_num(y), "turns NaN into"),
        (lambda x, y: np.where(x > 1e20, y + 0.01, y), "where the error bound needs"),
        (lambda x, y: np.where(np.isinf(x), 0, y), "at x = -inf"),
    ],
)
def test_the_check_looks_at_nan_infinity_and_far_outside(net, spoil, message):
    with pytest.raises(reluc.CheckFailed, match=message):
        judge(trial_of(net), lambda x: spoil(x, net(x)), net.dtype, "f")


@pytest.mark.parametrize(
    "promise", [{"constraints": Constraints(side="above")}, {"kept_range": (1.0, np.e)}]
)
def test_the_check_holds_a_file_to_its_side_and_range(tmp_path, net, promise):
    with pytest.raises(reluc.CheckFailed):
        replace(net, fit=replace(net.fit, **promise)).save(tmp_path / "f.py")


def test_a_header_says_when_nothing_ran_it(tmp_path, net, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    saved = net.save(tmp_path / "f.h")
    assert saved.deviation is None
    assert "not run" in saved.runner


@pytest.mark.parametrize(
    ("name", "form", "message"),
    [
        ("f.txt", None, "use one of .onnx, .py, .h, .json"),
        ("f", None, "names no format"),
        ("f.onnx", "lut", "no form 'lut'; use one of chain"),
        ("f.py", "pointwise", "no form 'pointwise'; use one of network"),
        ("f.json", "table", "no form 'table'"),
        ("missing/f.onnx", None, "there is no folder"),
        ("f\0.onnx", None, "not a path"),
    ],
)
def test_a_bad_name_or_form_is_refused(tmp_path, net, name, form, message):
    with pytest.raises(reluc.RelucError, match=message):
        net.save(tmp_path / name, form)
    assert not os.listdir(tmp_path)


def test_json_goes_along_with_any_form(tmp_path, net):
    save(net, [tmp_path / "f.onnx", tmp_path / "f.json"], form="table")
    assert reluc.load(tmp_path / "f.json").neurons == net.neurons


@pytest.mark.parametrize("form", ["elementwise", "pointwise", "table"])
def test_several_inputs_are_pointed_to_the_chain_form(tmp_path, form):
    with pytest.raises(reluc.RelucError, match="has 3 and 2; use the chain form"):
        skipping_network().save(tmp_path / "f.onnx", form)


def test_smooth_activations_are_refused_with_the_way_out(tmp_path):
    layers = [Layer([[1.0]], [0.0], call("tanh", X), (0,)), Layer([[1.0]], [0.0], "linear", (1,))]
    with pytest.raises(reluc.RelucError, match="compress"):
        reluc.Network(Graph.from_layers(1, layers), "float32").save(tmp_path / "f.json")


@pytest.mark.parametrize(
    ("name", "form", "message"),
    [("f.onnx", None, "holds 2 GB"), ("f.onnx", "pointwise", "limit"), ("f.py", None, "limit")],
)
def test_a_file_too_large_is_refused_before_it_is_built(tmp_path, name, form, message):
    from scipy.sparse import eye_array

    n = 300_000
    layers = [(np.ones((n, 1)), np.zeros(n)), (eye_array(n), np.zeros(n)), (np.ones((1, n)), [0])]
    with pytest.raises(reluc.RelucError, match=message):
        plain_network(layers).save(tmp_path / name, form)


def test_a_missing_torch_is_refused_with_its_extra(net, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(reluc.RelucError, match=r"reluc\[torch\]"):
        net.to_torch()


def test_telemetry_is_off_by_the_time_onnxruntime_loads():
    script = """
import os, sys
class Stop:
    def find_spec(self, name, *rest):
        if name == "onnxruntime":
            sys.exit(0 if os.environ.get("ORT_DISABLE_TELEMETRY") == "1" else 3)
sys.meta_path.insert(0, Stop())
del os.environ["ORT_DISABLE_TELEMETRY"]
from reluc_exporters.onnx.runtime import session
session("f.onnx")
sys.exit(4)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize("form", ["network", "table"])
@pytest.mark.parametrize(
    ("formula", "domain", "options"),
    [
        ("sqrt(x)", (0, 1), {"dtype": "float16", "outside": "extend", "topology": "fixed-width"}),
        ("1e-9*exp(x)", (0, 1), {"keep_range": True, "outside": "extend"}),
        ("exp(x)", (-10, 10), {"keep_range": True, "side": "below"}),
    ],
)
def test_a_right_file_passes_at_the_edges_of_its_promise(tmp_path, form, formula, domain, options):
    net = compiled(formula, domain, pieces=40, **options)
    assert net.save(tmp_path / "f.py", form).deviation <= net.error


def test_the_deviation_leaves_out_the_ulps_of_a_sloped_tail(tmp_path):
    assert compiled("gelu", tol=1e-3, dtype="float32").save(tmp_path / "f.py").deviation < 1e-5


def test_overflow_past_the_domain_does_not_stop_an_unstable_network(tmp_path):
    net = compiled("exp(x)", (-10, 10), pieces=16, dtype="float16", optimize=False)
    assert net.save(tmp_path / "f.onnx", "pointwise").deviation <= net.error


@pytest.mark.parametrize(
    "name", ["SIZE_MAX.h", "M_PI.h", *["\udcff.onnx"] * (sys.platform == "linux")]
)
def test_a_name_that_a_tool_would_trip_over_is_still_written(tmp_path, name):
    assert compiled("tanh", pieces=5).save(tmp_path / name).path.exists()
