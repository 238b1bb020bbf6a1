"""Topologies run in float32 and float16: near their knots, and out to the format's end."""

import numpy as np
import pytest

import reluc
from reluc_core.arrays import epsilon, largest, rounded
from reluc_core.domain import WHOLE_LINE, Domain
from reluc_core.ir.evaluate import evaluate
from reluc_core.polyline import Polyline
from reluc_core.proof.promise import tail_rate
from reluc_core.proof.rounding import rounding_seen
from reluc_core.topologies.lower import Request, lower
from support.polylines import chords, extended, gelu, inputs

STABLE = [("compact", None), *(("fixed-width", width) for width in (2, 3, 5, 12))]


def stored(shape, topology, width=None, dtype="float32", domain=None, relative=False):
    request = Request(domain or Domain(*shape.knots[[0, -1]]), dtype, width, relative=relative)
    return lower(shape, topology, request).graph.stored_as(dtype)


def run(graph, x, dtype="float32"):
    return evaluate(graph, np.asarray(x)[:, None], dtype)[:, 0]


def stray(graph, shape, dtype="float32"):
    x = rounded(inputs(shape), dtype)
    return np.abs(run(graph, x, dtype) - shape(x)), shape(x)


@pytest.mark.parametrize(("topology", "width"), [*STABLE, ("sawtooth", None)])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("ends", [(-40, 90), (-50, 50)])
def test_far_inputs_give_the_end_values(topology, width, dtype, ends):
    shape = chords(lambda x: (x / 50) ** 2, *ends, 40)
    graph = stored(shape, topology, width, dtype)
    for side, value in zip((-1, 1), shape.values[[0, -1]], strict=True):
        y = run(graph, side * np.geomspace(100, largest(dtype), 50), dtype)
        assert np.all(y == y[0])
        assert abs(y[0] - value) <= 16 * epsilon(dtype) * shape.values.max()


@pytest.mark.parametrize(("topology", "width"), [*STABLE, ("shallow", None)])
def test_a_logarithm_over_six_decades(topology, width):
    shape = chords(np.log, 1e-3, 2981, 38, spacing=np.geomspace)
    x = rounded(np.geomspace(1e-3, 2981, 500), "float32")
    assert np.abs(run(stored(shape, topology, width), x) - shape(x)).max() <= 2e-5


@pytest.mark.parametrize(
    "shape",
    [
        chords(gelu, -4.5, 4.5, 250, 0, 1),
        chords(np.tanh, -6, 6, 301),
        chords(np.sqrt, 1e-9, 1, 60, spacing=np.geomspace),
        chords(lambda x: np.sin(x - 1e5), 1e5 + 0.1, 1e5 + 4.1, 50),
        chords(
            lambda x: np.sqrt(1 - x * x),
            0,
            1,
            200,
            spacing=lambda _, __, n: -np.cos(np.linspace(0, np.pi, n)),
        ),
    ],
    ids=["gelu", "tanh", "steep at one end", "far from zero", "steep at both ends"],
)
def test_compact_rounds_by_a_few_ulps(shape):
    error, values = stray(stored(shape, "compact"), shape)
    assert error.max() <= 12 * epsilon("float32") * np.abs(values).max()


@pytest.mark.parametrize(("topology", "width"), STABLE)
@pytest.mark.parametrize("f", [np.exp, lambda x: np.exp(-x), lambda x: -np.exp(x)])
def test_relative_rounding_stays_small_beside_each_value(topology, width, f):
    shape = chords(f, 0, 20, 160)
    error, values = stray(stored(shape, topology, width, relative=True), shape)
    assert np.abs(error / values).max() <= 2e-5


@pytest.mark.parametrize(
    ("topology", "width", "left"),
    [("fixed-depth", None, 0), ("fixed-depth", None, -0.3)]
    + [(*form, 0) for form in STABLE]
    + [(*STABLE[k], -0.3) for k in (0, 2, 4)],
)
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_endless_slopes_keep_to_a_few_ulps_in_any_order_of_summation(topology, width, left, dtype):
    shape = chords(
        lambda x: gelu(x) + left * x + np.exp(-((x - 1) ** 2)), -3, 5, 150, left, 1 + left
    )
    graph = stored(shape, topology, width, dtype, WHOLE_LINE)
    far = np.geomspace(2000, largest(dtype), 300)
    x = rounded(np.append(far, -far) if left else far, dtype)
    assert np.all(
        rounding_seen(graph, x[:, None], dtype)[:, 0] <= tail_rate(dtype) * np.abs(shape(x))
    )


def test_a_steep_tail_overflows_only_at_the_output():
    shape = extended(chords(np.exp, 0, 5, 30))
    assert run(stored(shape, "compact"), [largest("float32")]).tolist() == [np.inf]


def test_float16_holds_gentle_slopes_over_a_long_domain():
    shape = chords(np.log, 2000, 60_000, 20, spacing=np.geomspace)
    error, _ = stray(stored(shape, "compact", dtype="float16"), shape, "float16")
    assert error.max() <= 2 * epsilon("float16") * shape.values.max()


def test_shallow_spends_a_neuron_on_a_function_that_is_steep_at_both_ends():
    y = np.linspace(-11, 11, 50)
    shape = Polyline(rounded(1 / (1 + np.exp(-y)), "float32"), y)
    graph = stored(shape, "shallow")
    assert graph.neurons == 51
    assert np.abs(run(graph, shape.knots) - y).max() <= 1e-5


@pytest.mark.parametrize("name", ["gelu", "tanh", "elu"])
def test_activations_reach_a_fine_tolerance_in_float32_from_few_neurons(name):
    net = reluc.compile(name, tol=1e-5)
    assert net.topology == "compact" and net.neurons <= 48


def test_a_layer_is_spent_on_the_tail_where_that_saves_more_in_pieces():
    assert reluc.compile("silu", tol=1e-5).neurons <= 48


def test_one_endless_slope_keeps_the_promised_counts():
    assert reluc.compile("elu", pieces=256, topology="compact").neurons <= 2.83 * 16 + 5
    assert reluc.compile("elu", pieces=64, topology="fixed-depth").neurons <= 64 + 2


def test_two_endless_slopes_keep_to_two_neurons_a_piece_in_width_5():
    target, line = "log(exp(-x) + 1 + exp(3*x))", (-np.inf, np.inf)
    assert reluc.compile(target, line, pieces=64, topology="fixed-width").neurons <= 2 * 64 + 8


def test_the_passes_alone_keep_hinges_off_a_sloped_tail():
    passes = reluc.passes.optimizing_passes(dtype="float32")
    net = reluc.compile("elu", pieces=64, topology="fixed-depth", passes=passes)
    assert net.error <= 1.5 * net.fit.error


def test_a_long_monotone_chain_of_width_2_is_still_bounded():
    net = reluc.compile("exp(x)", (0, 9), pieces=1100, topology="fixed-width", width=2)
    assert net.error <= 1e-4 * np.exp(9)
