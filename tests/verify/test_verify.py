import dataclasses
import math

import numpy as np
import pytest

import reluc
from reluc import RelucError
from support.foreign import (
    SINEXP,
    TRAINED,
    alter_weight,
    in_onnxruntime,
    random_layers,
    write_chain,
    write_model,
)

ABS = [([[1.0], [-1.0]], [0.0, 0.0]), ([[1.0, 1.0]], [0.0])]
TENT = ([[2.0, -4.0], [2.0, -4.0]], [0.0, -0.5])


def sinexp(x):
    return np.sin(3 * x) * np.exp(-(x**2) / 4)


@pytest.mark.parametrize(
    "name",
    [
        TRAINED,
        "scalar_leakyrelu_residual_1-32x3-1_sinexp_legacy.onnx",
        "scalar_relu_scaler_1-32-32-1_sinexp_skl2onnx.onnx",
        "scalar_tanh_1-16-16-1_sinexp_skl2onnx.onnx",
    ],
)
def test_the_bound_is_the_error_that_onnxruntime_shows(models, name):
    verdict = reluc.verify(models / name, SINEXP, (-3, 3))
    x = np.append(np.linspace(-3, 3, 20001), verdict.worst_x)
    errors = np.abs(in_onnxruntime(models / name, x)[:, 0] - sinexp(x))
    assert verdict.ok and verdict.tol is None
    assert errors.max() - 1e-5 <= verdict.error <= 1.002 * errors[-1] + 1e-5
    assert 0 < verdict.deviation < 1e-5 and verdict.runner == "onnxruntime"


def test_a_spike_that_sampling_misses(tmp_path):
    centre, half = 0.3337, 5e-7
    first = [[1.0]] * 4, [0, half - centre, -centre, -half - centre]
    layers = [first, ([[1, 1 / half, -2 / half, 1 / half]], [0.0])]
    path = write_chain(tmp_path / "spike.onnx", layers, kind="double")
    x = np.random.default_rng(1).random((10**5, 1))
    assert np.abs(in_onnxruntime(path, x) - x).max() < 1e-6

    verdict = reluc.verify(path, "x", (0, 1), 1e-3)
    assert not verdict and verdict.status == "violated"
    assert verdict.error == pytest.approx(1, abs=1e-3)
    assert verdict.worst_x == pytest.approx(centre, abs=1e-9)
    assert in_onnxruntime(path, [verdict.counterexample]) - verdict.counterexample > 0.99


def test_a_tolerance_on_each_side_of_the_error():
    net = reluc.from_layers(ABS, (-1, 1))  # |x| - x^2 peaks at 1/4, where |x| = 1/2
    assert reluc.verify(net, "x^2", tol=0.2500001).status == "proved"
    verdict = reluc.verify(net, "x^2", tol=0.2499999)
    assert verdict.status == "violated"
    assert abs(verdict.counterexample) - verdict.counterexample**2 > 0.2499999
    with pytest.raises(dataclasses.FrozenInstanceError):
        verdict.status = "proved"


def test_tables_as_arrays_and_files(tmp_path):
    net = reluc.from_layers(ABS)
    (tmp_path / "t.csv").write_text("x,y\n-1,1\n0,0.25\n0,-0.125\n2,2\n")
    for table in (([-1, 0, 2], [1, 0.25, 2]), tmp_path / "t.csv"):
        verdict = reluc.verify(net, table)
        assert (verdict.error, verdict.worst_x) == (pytest.approx(0.25), 0)
        assert verdict.box == ((-1, 2),)
    with pytest.raises(RelucError, match=r"covers only \[-1, 2\]"):
        reluc.verify(net, tmp_path / "t.csv", (-2, 2))


def test_a_callable_is_never_proved():
    net = reluc.from_layers(ABS, (-1, 1))
    verdict = reluc.verify(net, lambda x: x * x, tol=0.3)
    assert (verdict.status, verdict.bounded) == ("unknown", False)
    assert verdict.error == pytest.approx(0.25, abs=1e-12)
    assert reluc.verify(net, math.cos, tol=0.3).status == "violated"


def test_two_exports_of_one_model(models):
    verdict = reluc.verify(
        models / TRAINED, models / TRAINED.replace("legacy", "dynamo"), (-3, 3), 1e-9
    )
    assert verdict.ok and verdict.error < 1e-12


def test_smooth_networks_against_each_kind_of_network(tmp_path):
    smooth = write_model(tmp_path / "tanh.onnx", "y = Tanh(x)")
    clipped = write_model(tmp_path / "clip.onnx", "y = Clip(x, a, b)", a=-1.0, b=1.0)
    other = write_model(tmp_path / "softsign.onnx", "y = Softsign(x)")
    for first, second in ((smooth, clipped), (clipped, smooth)):
        assert reluc.verify(first, second).error == pytest.approx(1 - math.tanh(1), rel=1e-3)
    assert reluc.verify(smooth, other, (0, 1)).error == pytest.approx(math.tanh(1) - 0.5, rel=2e-3)


def test_the_whole_line():
    net = reluc.from_layers([([[1.0]], [0.0]), ([[1.0]], [0.0])])
    assert reluc.verify(net, "softplus").error == pytest.approx(math.log(2), rel=1e-3)
    tilted = reluc.from_layers([([[1.0]], [0.0]), ([[1.000001]], [0.0])])
    verdict = reluc.verify(tilted, "softplus", tol=1)
    assert verdict.status == "violated"
    assert 1e6 < verdict.counterexample < math.inf


def test_exact_weights_do_not_excuse_a_runtime_that_cancels(tmp_path):
    path = write_chain(tmp_path / "m.onnx", [([[1.0]], [2.0**20]), ([[1.0]], [-(2.0**20)])])
    verdict = reluc.verify(path, "x", (0, 1), 1e-3)
    assert verdict.status == "violated" and verdict.error < 1e-6
    assert abs(in_onnxruntime(path, [verdict.counterexample]) - verdict.counterexample) > 1e-3


def test_a_relative_error():
    net = reluc.from_layers([([[1.0]], [0.5])])
    for target in ("x", ([1, 4], [1, 4])):
        verdict = reluc.verify(net, target, (1, 4), relative=True)
        assert verdict.error == pytest.approx(0.5, rel=1e-3) and verdict.worst_x == 1
    assert not reluc.verify(net, ([-1, 1], [-1, 1]), tol=10, relative=True)


@pytest.mark.parametrize("form", ["chain", "elementwise", "pointwise", "table"])
@pytest.mark.parametrize(("target", "domain"), [("gelu", None), ("exp(x)", (0, 1))])
def test_own_files_pass_until_one_weight_is_altered(tmp_path, form, target, domain):
    net, path = reluc.compile(target, domain, tol=1e-3), tmp_path / "m.onnx"
    net.save(path, form)
    verdict = reluc.verify(path)
    assert verdict.ok and verdict.tol == net.error
    assert net.fit.lower_bound <= verdict.error <= net.error
    alter_weight(path)
    assert reluc.verify(path).status == "violated"


@pytest.mark.parametrize(
    "options",
    [
        {"dtype": "float64", "topology": "fixed-width", "optimize": False},
        {"dtype": "float16"},
        {"relative": True},
    ],
)
def test_own_json(tmp_path, options):
    reluc.compile("sqrt(x)", (1, 9), pieces=5, **options).save(tmp_path / "m.json")
    verdict = reluc.verify(tmp_path / "m.json")
    assert verdict.ok and verdict.relative == options.get("relative", False)


@pytest.mark.parametrize(
    ("target", "status"), [(([0, 1, 2, 3, 4], [0, 2, 1, 3, 3.5]), "proved"), (math.exp, "unknown")]
)
def test_a_target_that_is_no_formula_is_recorded_as_its_fit(tmp_path, target, status):
    reluc.compile(target, (0, 4), pieces=3).save(tmp_path / "m.onnx")
    verdict = reluc.verify(tmp_path / "m.onnx")
    assert verdict.status == status and "the recorded fit" in str(verdict)
    alter_weight(tmp_path / "m.onnx")
    assert reluc.verify(tmp_path / "m.onnx").status == "violated"


def test_a_table_of_relative_error_over_many_decades(tmp_path):
    path = tmp_path / "m.onnx"
    reluc.compile("exp(x)", (0, 9), tol=1e-4, relative=True).save(path, "table")
    x = np.linspace(0, 9, 100001, dtype=np.float32).astype(float)
    seen = np.abs(in_onnxruntime(path, x)[:, 0] / np.exp(x) - 1).max()
    verdict = reluc.verify(path)
    assert verdict.ok and seen <= verdict.error + 2 * verdict.deviation <= 1e-4
    alter_weight(path, 1.1)
    assert reluc.verify(path).status == "violated"


def test_an_intact_file_of_a_callable_says_what_would_prove_it():
    net = reluc.compile(math.exp, (0, 1), tol=1e-3)
    assert "weights are intact" in reluc.verify(net).reason
    assert reluc.verify(net, "exp(x)", tol=1.01e-3).ok


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("formula", ["abs(x)", "x - x", "max(x, 0.1*x)"])
def test_an_exact_file_meets_its_own_claim(tmp_path, formula, dtype):
    net = reluc.compile(formula, (-math.inf, math.inf), tol=1e-3, dtype=dtype)
    for form in ("chain", "table"):
        net.save(tmp_path / "m.onnx", form)
        assert reluc.verify(tmp_path / "m.onnx").ok


def test_two_smooth_functions_on_the_whole_line(tmp_path):
    path = write_model(tmp_path / "m.onnx", "y = Softplus(x)")
    assert reluc.verify(path, "silu").error == pytest.approx(math.log(2), rel=1e-3)
    assert reluc.verify(path, "1.001*silu(x)", (0, math.inf), tol=1).status == "violated"


def test_a_sliver_of_nan_is_never_proved(tmp_path):
    body = "a = Sub(x, c) b = Abs(a) d = Sub(b, e) y = Sqrt(d)"
    path = write_model(tmp_path / "m.onnx", body, c=0.3337, e=1e-6)
    assert np.isnan(in_onnxruntime(path, [0.3337]))
    with pytest.raises(RelucError, match=r"m.onnx is not finite at \[0.333"):
        reluc.verify(path, "sin(x)", (0, 1), tol=5)
    net = reluc.from_layers(random_layers((2, 2, 1)), (0, 1))
    with pytest.raises(RelucError, match=r"not finite at \[0.333"):
        reluc.verify(net, "x1 + sqrt(abs(x0 - 0.3337) - 1e-5)", tol=50)
    assert reluc.verify(net, "sqrt(1 - x0^2) + x1^1.5", tol=50).ok
    guarded = write_model(path, "a = Greater(x, z) s = Sqrt(x) y = Where(a, s, z)", z=0.0)
    assert reluc.verify(guarded, "sqrt(relu(x))", (-1, 1), tol=0.01).ok


def test_a_claim_is_checked_only_where_it_was_made():
    net = reluc.compile("exp(x)", (0, 1), tol=1e-2)
    assert reluc.verify(net, domain=(0.25, 0.5)).tol == net.error
    wider = reluc.verify(net, domain=(0, 2))
    assert wider.tol is None
    assert wider.error == pytest.approx(math.exp(2) - net(2), rel=1e-3)


@pytest.mark.parametrize(
    ("dtype", "domain", "count"),
    [
        ("float16", None, 2**16 - 2**11),
        ("float16", (-1, 0), 15 * 2**10 + 2),
        ("float32", (1, 1.125), 2**20 + 1),
    ],
)
def test_exhaustive_runs_every_number(tmp_path, dtype, domain, count):
    path = tmp_path / "m.onnx"
    reluc.compile("tanh", domain, tol=0.02, dtype=dtype).save(path)
    verdict = reluc.verify(path, exhaustive=True)
    assert verdict.ok and verdict.inputs_run == count
    assert verdict.deviation >= reluc.verify(path).deviation


def test_exhaustive_settles_what_probes_leave_open(tmp_path):
    # Rounding is worst at x = 1, where the exact error is nil, and small at the worst error.
    path = write_chain(tmp_path / "m.onnx", [([[0.1]], [0.0])])
    slope = float(np.float32(0.1))
    table = [1 / 64, 1 / 32, 1], [slope / 64 + 1e-3, slope / 32, slope]
    assert reluc.verify(path, table, tol=1e-3 + 1e-9).status == "unknown"
    assert reluc.verify(path, table, (1 / 64, 1 / 63), 1e-3 + 1e-9, exhaustive=True).ok


def test_several_inputs():
    largest = [([[1.0, -1], [0, 1], [0, -1]], [0.0, 0, 0]), ([[1.0, 1, -1]], [0.0])]
    net = reluc.from_layers(largest, {"a": (-1, 1), "b": (-1, 1)})
    assert reluc.verify(net, "log(exp(a) + exp(b))", tol=0.7).ok
    verdict = reluc.verify(net, "log(exp(a) + exp(b))", tol=0.69)
    assert verdict.status == "violated"
    assert verdict.error == pytest.approx(math.log(2), rel=0.01)
    assert np.logaddexp(*verdict.counterexample) - max(verdict.counterexample) > 0.69


def test_a_network_is_no_distance_from_itself():
    net = reluc.from_layers(random_layers((30, 20, 20, 2)), (0, 1))
    verdict = reluc.verify(net, net)
    assert verdict.ok and verdict.error < 1e-9


def test_a_rounded_constant_has_no_bound_on_the_whole_line(tmp_path):
    path = write_model(tmp_path / "m.onnx", "z = Div(x, c) y = Relu(z)", c=3.0)
    assert reluc.verify(path, "relu(x)/3", (-5, 5), 1e-6).ok
    assert reluc.verify(path, "relu(x)/3", (-math.inf, math.inf), 1e-6).status == "unknown"


def test_time_running_out_is_unknown():
    first, second = (reluc.from_layers(random_layers((12, 30, 30, 1), seed)) for seed in (0, 1))
    seen = reluc.verify(first, second, (-1, 1), tol=1e-9)
    verdict = reluc.verify(first, second, (-1, 1), tol=seen.error / 2, seconds=1e-3)
    assert verdict.status == "unknown" and "time ran out" in verdict.reason


def test_one_input_and_several_outputs():
    layers = random_layers((1, 8, 3))
    moved = [layers[0], (layers[1][0], layers[1][1] + [0, 0.25, -0.125])]
    verdict = reluc.verify(reluc.from_layers(layers), reluc.from_layers(moved), (-2, 2))
    assert verdict.error == pytest.approx(0.25)


def test_a_mean_error_is_never_passed_off_as_a_maximum():
    net = reluc.compile("x^2", (0, 1), tol=0.05, topology="bumps", lipschitz=2)
    verdict = reluc.verify(net)
    x = np.linspace(0, 1, 100001)
    assert verdict.norm == "mean" and "mean error" in str(verdict)
    assert np.abs(net(x) - x**2).mean() <= verdict.error * 1.01 <= net.error


def test_a_mean_error_allows_for_the_mean_of_the_rounding(tmp_path):
    reluc.compile("sin(x)", (0, 6), tol=1e-2, topology="resnet").save(tmp_path / "m.onnx")
    assert reluc.verify(tmp_path / "m.onnx").ok
    alter_weight(tmp_path / "m.onnx")
    assert reluc.verify(tmp_path / "m.onnx").status == "violated"


def test_an_own_file_of_several_inputs(tmp_path):
    reluc.compile("x*y", {"x": (-1, 1), "y": (0, 2)}, tol=1e-2).save(tmp_path / "m.onnx")
    assert reluc.verify(tmp_path / "m.onnx", domain={"y": (0, 1), "x": (-1, 0)}).ok
    alter_weight(tmp_path / "m.onnx")
    assert reluc.verify(tmp_path / "m.onnx").status == "violated"


def test_an_own_file_of_too_many_inputs_to_divide(tmp_path):
    box = {f"x{k}": (-1, 1) for k in range(8)}
    formula = f"log({' + '.join(f'exp({name})' for name in box)})"
    reluc.compile(formula, box, tol=1e-2).save(tmp_path / "m.onnx")
    assert reluc.verify(tmp_path / "m.onnx", seconds=3).ok
    alter_weight(tmp_path / "m.onnx")
    assert reluc.verify(tmp_path / "m.onnx", seconds=3).status == "violated"


def test_a_tent_map_with_too_many_pieces(tmp_path):
    layers = [([[1.0], [1.0]], [0.0, -0.5]), *[TENT] * 39, ([[2.0, -4.0]], [0.0])]
    with pytest.raises(RelucError, match="pieces"):
        reluc.verify(write_chain(tmp_path / "m.onnx", layers), "x", (0, 1))


@pytest.mark.parametrize(
    ("sizes", "arguments", "message"),
    [
        ((1, 2, 1), {}, "records no target"),
        ((1, 2, 1), {"against": "x^2"}, "no domain"),
        ((1, 2, 1), {"against": "x", "domain": (0, 1), "tol": -1}, "tol is -1"),
        ((1, 2, 1), {"against": "x", "domain": (0, 1), "exhaustive": True}, "float64"),
        ((1, 2, 1), {"against": "log(x)", "domain": (-1, 1)}, "finite"),
        ((2, 2, 1), {"against": "log(x0)", "domain": (-1, 1)}, "not finite at"),
        ((1, 2, 2), {"against": "x", "domain": (0, 1)}, "2 outputs"),
        ((2, 2, 1), {"against": math.exp, "domain": (0, 1)}, "a formula in x0, x1"),
        ((2, 2, 1), {"against": "x*y", "domain": (0, 1)}, "are called 'x0, x1'"),
        ((2, 2, 1), {"against": "x0", "domain": (0, math.inf)}, "must be finite"),
        ((2, 2, 1), {"against": reluc.from_layers(ABS), "domain": (0, 1)}, "of one shape"),
    ],
)
def test_refusals(sizes, arguments, message):
    with pytest.raises(RelucError, match=message):
        reluc.verify(reluc.from_layers(random_layers(sizes)), **arguments)
