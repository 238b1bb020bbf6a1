"""The promise of `compile`, judged in onnxruntime against functions written here."""

import math
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import reluc
from support.exports import run_file

TABLE_1 = [("exp(x)", (0, 1)), ("x^2", (-1, 1)), ("x^3", (0, 1))]
ACTIVATIONS = {
    "gelu": lambda x: x * special.ndtr(x),
    "silu": lambda x: x * special.expit(x),
    "tanh": np.tanh,
    "sigmoid": special.expit,
    "softplus": lambda x: np.logaddexp(0, x),
    "softsign": lambda x: x / (1 + np.abs(x)),
    "selu": lambda x: (
        1.0507009873554805 * np.where(x > 0, x, 1.6732632423543772 * np.expm1(np.minimum(x, 0)))
    ),
}
FAR = np.geomspace(1e-3, 3e38, 2000)
WHOLE_LINE = np.concatenate([-FAR, np.linspace(-12, 12, 100_001), FAR])


def exported(net, x, tmp_path):
    """The inputs as the file sees them, and its outputs."""
    net.save(tmp_path / "net.onnx")
    x = np.asarray(x).astype(net.dtype)
    return x.astype(float), run_file(tmp_path / "net.onnx", x).astype(float)


@pytest.mark.parametrize(("dtype", "limit"), [("float64", 1e-12), ("float32", 1e-5)])
@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("topology", ["fixed-depth", "fixed-width"])
@pytest.mark.parametrize(("formula", "domain"), TABLE_1)
def test_the_papers_topologies_equal_the_fit_in_every_format(
    tmp_path, formula, domain, topology, optimize, dtype, limit
):
    net = reluc.compile(
        formula, domain, pieces=10, topology=topology, optimize=optimize, dtype=dtype
    )
    x, y = exported(net, np.linspace(-2, 2, 801), tmp_path)
    net.save(tmp_path / "net.json")
    net.save(tmp_path / "net.py")
    module = {}
    exec((tmp_path / "net.py").read_text(), module)
    expected = np.interp(x, net.fit.knots, net.fit.values)
    for values in (y, module["forward"](x), reluc.load(tmp_path / "net.json")(x)):
        assert_allclose(values, expected, rtol=0, atol=limit)
    if optimize:
        assert net.neurons <= {"fixed-depth": 12, "fixed-width": 28}[topology]
    else:
        assert (net.neurons, net.depth) == {"fixed-depth": (30, 2), "fixed-width": (200, 40)}[
            topology
        ]


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_the_bound_holds_at_every_finite_input(tmp_path, name):
    net = reluc.compile(name, tol=1e-3)
    x, y = exported(net, WHOLE_LINE, tmp_path)
    exact = ACTIVATIONS[name](x)
    assert net.proved and net.error <= 1e-3
    assert np.all(np.abs(y - exact) <= net.error + 4 * 2.0**-23 * np.abs(exact) * (x > 1))


def test_a_steep_logarithm_keeps_its_fewest_pieces_in_float32(tmp_path):
    net = reluc.compile("ln(x)", (0.001, 2981), tol=0.01)
    x, y = exported(net, np.geomspace(0.001, 2981, 200_001), tmp_path)
    assert net.fit.pieces == 38
    assert np.abs(y - np.log(x)).max() <= net.error <= 0.01


def test_one_hidden_layer_may_drift_outside_a_steep_domain(tmp_path):
    net = reluc.compile("ln(x)", (0.001, 2981), pieces=7, topology="shallow")
    x, y = exported(net, np.geomspace(0.001, 2981, 10_001), tmp_path)
    assert np.abs(y - np.log(x)).max() <= net.error


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("side", ["above", "below"])
def test_a_relu_is_on_both_sides_of_itself(side, dtype):
    net = reluc.compile("relu", tol=1e-3, side=side, keep_range=True, dtype=dtype)
    assert net.neurons == 1 and np.array_equal(net(WHOLE_LINE), np.maximum(WHOLE_LINE, 0))


def test_a_relative_bound_reports_a_relative_deviation(tmp_path):
    net = reluc.compile("exp(x)", (0, 30), tol=1e-2, relative=True)
    assert 0 < net.save(tmp_path / "net.onnx").deviation <= net.error - net.fit.error


def test_the_end_values_hold_far_outside(tmp_path):
    net = reluc.compile("sigmoid", (-8, 8), pieces=7)
    _, y = exported(net, [-1e30, 100, 1e30], tmp_path)
    assert_allclose(y, net.fit.values[[0, -1, -1]], rtol=0, atol=1e-6)


def test_extended_end_pieces_run_on():
    net = reluc.compile("x^2", (0, 1), pieces=2, outside="extend", dtype="float64")
    assert_allclose(net([-2, 3]), [-1 - 1 / 32, 4 - 1 / 32], rtol=0, atol=1e-12)


def test_an_extended_line_is_checked_from_where_its_tail_starts(tmp_path):
    options = {"side": "above", "outside": "extend", "dtype": "float16"}
    net = reluc.compile("x + 0.5", (0, math.inf), pieces=1, **options)
    assert exported(net, [-1, 2], tmp_path)[1] == pytest.approx([-0.5, 2.5], abs=1e-2)


def test_rounding_in_the_last_bit_of_float64_is_seen():
    net = reluc.compile("x - 3", (-7, -0.5), pieces=1, side="below", dtype="float64")
    assert all(float(net(x)) <= Fraction(x) - 3 for x in -np.geomspace(0.5, 7, 200))


def test_a_formula_that_is_zero_in_disguise():
    assert reluc.approximate("elu(silu(x - x))", (-3, 3), tol=1e-4, side="above").error < 1e-300


def test_pieces_are_spent_to_make_room_for_rounding(tmp_path):
    net = reluc.compile("exp(x)", (0, 1), tol=1e-5)
    x, y = exported(net, np.linspace(0, 1, 300_001), tmp_path)
    assert net.fit.pieces > reluc.approximate("exp(x)", (0, 1), tol=1e-5).pieces
    assert np.abs(y - np.exp(x)).max() <= net.error <= 1e-5


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("side", [None, "above", "below"])
def test_a_range_and_a_side_hold_for_the_file(tmp_path, side, dtype):
    net = reluc.compile("sigmoid", tol=2e-2, keep_range=True, side=side, dtype=dtype)
    x, y = exported(net, WHOLE_LINE[np.abs(WHOLE_LINE) < np.finfo(dtype).max], tmp_path)
    excess = y - special.expit(x)
    assert y.min() >= 0 and y.max() <= 1
    assert np.abs(excess).max() <= net.error <= 2e-2
    assert side != "above" or excess.min() >= 0
    assert side != "below" or excess.max() <= 0


@pytest.mark.parametrize(
    ("formula", "top"), [("min(max(x, 0), 6)", 6), ("min(max(x/2 + 0.6, 0), 1)", 1)]
)
def test_a_clamp_keeps_its_range_at_the_cost_of_a_few_ulps(tmp_path, formula, top):
    net = reluc.compile(formula, (-math.inf, math.inf), tol=1e-3, keep_range=True)
    _, y = exported(net, WHOLE_LINE, tmp_path)
    assert y.min() >= 0 and y.max() <= top and net.error < 1e-6 * top


@pytest.mark.parametrize("side", [None, "below"])
def test_a_relative_bound_holds_over_nine_orders_of_magnitude(tmp_path, side):
    net = reluc.compile("exp(x)", (0, 20), tol=1e-2, relative=True, side=side)
    x, y = exported(net, np.linspace(0, 20, 100_001), tmp_path)
    assert np.abs(y / np.exp(x) - 1).max() <= net.error <= 1e-2
    assert side is None or np.all(y <= np.exp(x))


def test_auto_takes_the_fewest_neurons_and_prices_the_rest():
    net = reluc.compile("exp(x)", (0, 1), pieces=64)
    assert net.topology == "compact"
    for topology in ("fixed-depth", "fixed-width", "shallow"):
        other = reluc.compile(net.fit, topology=topology)
        assert net.neurons < other.neurons
        assert dict(net.alternatives)[topology].startswith(f"{other.neurons} neurons")


def test_auto_gives_a_quadratic_more_pieces_for_fewer_neurons():
    net = reluc.compile("x^2", (0, 1), tol=1e-9, dtype="float64")
    x = np.random.default_rng(0).random(100_000)
    assert net.topology == "sawtooth" and net.neurons <= 50
    assert np.abs(net(x) - x**2).max() <= net.error <= 1e-9


@pytest.mark.parametrize("topology", ["auto", "shallow", "fixed-depth", "fixed-width"])
def test_a_budget_is_spent_to_the_last_useful_piece(topology):
    options = {"topology": topology, "dtype": "float64"}
    net = reluc.compile("exp(x)", (0, 1), neurons=20, **options)
    larger = reluc.compile("exp(x)", (0, 1), pieces=net.fit.pieces + 1, **options)
    assert net.neurons <= 20 < larger.neurons


def test_a_budget_sees_past_counts_of_pieces_that_gain_nothing():
    # Until there is a piece for each half wave, no fit beats the constant 0.
    assert reluc.compile("sin(x)", (0, 100), neurons=60).error < 0.05


def test_a_domain_with_one_number_of_the_format_is_still_bounded(tmp_path):
    net = reluc.compile("sin(x)", (1e9, 1e9 + 6), tol=1e-3)
    x, y = exported(net, [1e9], tmp_path)
    assert abs(y - np.sin(x)) <= net.error


def test_a_budget_stops_where_the_format_does():
    small, large = (reluc.compile("exp(x)", (0, 1), neurons=n) for n in (40, 100_000))
    assert large.error <= small.error and large.neurons < 500


def test_a_callable_is_sampled_and_says_so():
    net = reluc.compile(math.exp, (0, 1), pieces=10)
    assert not net.proved and "sampled" in str(net)
    assert net.fit.error == pytest.approx(0.00105, abs=5e-6)


def test_layers_are_the_network():
    net = reluc.compile("sin(x)", (0, 6), pieces=20)
    x = np.linspace(-1, 7, 99)
    values = x[None]
    for weight, bias in net.layers[:-1]:
        values = np.maximum(weight @ values + bias[:, None], 0)
    weight, bias = net.layers[-1]
    assert_allclose((weight @ values + bias)[0], net(x), rtol=0, atol=1e-12)
    assert [len(bias) for _, bias in net.layers[:-1]] == net.graph.widths


def test_users_passes_stand_in_for_the_built_in_ones():
    def untouched(graph):
        return graph

    passes = [untouched, reluc.passes.merge]
    net = reluc.compile("exp(x)", (0, 1), pieces=10, topology="fixed-depth", passes=passes)
    assert net.steps[-2:] == (("untouched", 30), ("merge", 21))


def test_a_pass_that_changes_the_function_shows_in_the_bound():
    def lifted(graph):
        return reluc.Graph(
            graph.inputs, graph.weight, graph.bias + 0.5, graph.sizes, graph.activations
        )

    net = reluc.compile("exp(x)", (0, 1), pieces=4, passes=[lifted])
    x = np.linspace(0, 1, 1001)
    assert 0.1 < np.abs(net(x) - np.exp(x)).max() <= net.error


@pytest.mark.parametrize(
    "table",
    [
        np.array([[0, 0], [1, 2], [2, 1]], np.float32),
        np.array([[0, 1, 2], [0, 2, 1]]),
        [(0, 0), (1, 2), (2, 1)],
        {"y": [0, 2, 1], "note": "abc", "x": [0, 1, 2]},
        {"time": [0, 1, 2], "volts": [0, 2, 1]},
    ],
)
def test_a_table_may_be_rows_or_columns(table):
    fit = reluc.approximate(table, tol=1e-9)
    assert (fit.knots.tolist(), fit.values.tolist()) == ([0, 1, 2], [0, 2, 1])


def test_one_variable_may_have_any_name():
    assert reluc.compile("t^2", {"t": (0, 1)}, pieces=2).fit.error == pytest.approx(1 / 32)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"domain": (1, 1)}, "is empty"),
        ({"domain": (1, 0)}, "is reversed"),
        ({"domain": (0, math.nan)}, "must be a number"),
        ({"domain": (0, 1, 2)}, "two numbers"),
        ({"domain": None}, "no domain of its own"),
        ({"pieces": 0}, "at least 1"),
        ({"pieces": 2.5}, "whole number"),
        ({"pieces": 10**6 + 1}, "limit of 1,000,000"),
        ({"pieces": None}, "exactly one of"),
        ({"tol": 0.1}, "pieces and tol were given together"),
        ({"pieces": None, "tol": -1}, "above 0"),
        ({"pieces": None, "tol": 1e-9}, "finer than float32.*use dtype float64"),
        ({"pieces": None, "tol": 1e-4, "dtype": "float16"}, "finer than float16.*dtype float32"),
        ({"pieces": None, "tol": 1e-3, "domain": (0, 22)}, "finer than float32"),
        ({"pieces": None, "neurons": 1}, "too few neurons"),
        ({"domain": (0, 20), "dtype": "float16"}, "float16 cannot hold.*dtype float32"),
        ({"topology": "compct"}, "did you mean compact"),
        ({"topology": "sawtooth"}, "only a quadratic"),
        ({"width": 1}, "at least 2"),
        ({"dtype": "int8"}, "not supported"),
        ({"side": "left"}, "above, below"),
        ({"outside": "wrap"}, "clamp, extend"),
        ({"passes": ["merge"]}, "function from graph to graph"),
        ({"seed": 1}, "bumps and barron"),
        ({"target": 3}, "no known kind"),
        ({"target": dict.fromkeys("abc", (0, 1))}, "needs two"),
        ({"target": ([0, 1, 2], np.ma.masked_equal([0, 9, 1], 9))}, "masked in row 2"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(reluc.RelucError, match=message):
        reluc.compile(**{"target": "exp(x)", "domain": (0, 1), "pieces": 4, **options})


def test_a_finished_fit_takes_no_option_of_fitting():
    fit = reluc.approximate("exp(x)", (0, 1), pieces=4)
    with pytest.raises(reluc.RelucError, match="pieces=8 does not apply"):
        reluc.compile(fit, pieces=8)
    with pytest.raises(reluc.RelucError, match="fit's own error"):
        reluc.compile(fit, tol=1e-4)


def test_every_public_name_loads():
    assert all(getattr(reluc, name) for name in reluc.__all__)
