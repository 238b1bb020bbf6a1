from dataclasses import replace

import numpy as np
import pytest

import reluc
from reluc_core.compose.propagate import output_bounds, storage_moves
from reluc_core.compose.share import share
from reluc_core.compose.substitute import substitute
from reluc_core.ir.evaluate import evaluate
from reluc_core.ir.graph import Graph, Layer
from reluc_core.targets.syntax import parse_formula
from support.boxes import cube, points, smooth_mlp

BOX = cube(4, 2.0)
X = points(BOX, 4000)


def moved(before, after, x=X):
    return np.abs(after(x) - before(x)).max(axis=0)


def test_a_trained_mlp_meets_its_output_tolerance_tightly(models):
    graph = reluc.load(models / "mlp_tanh_4-32-32-2_legacy.onnx").graph
    made = substitute(graph, BOX, output_tol=5e-2, dtype="float32")
    bounds = made.bounds + made.stored
    assert made.graph.is_chain
    assert np.all(moved(graph, made.graph) <= bounds)
    assert bounds.max() <= min(5e-2, 8 * moved(graph, made.graph).max())


@pytest.mark.parametrize(("box", "scale"), [(BOX, 1), (None, 30)])
def test_each_activation_takes_the_tolerance_given(box, scale):
    graph = smooth_mlp([4, 6, 6, 6, 2], ["gelu(x)", "relu", "tanh(x)"])
    made = substitute(graph, box, tol=1e-2)
    assert [part.layer for part in made.parts] == [0, 2]
    assert max(part.error for part in made.parts) <= 1e-2
    assert np.all(moved(graph, made.graph, scale * X) <= made.bounds)


def test_storing_a_deep_network_costs_little_of_the_bound():
    graph = smooth_mlp([4, 5, 5, 5, 5, 1], ["tanh(x)"] * 4)
    made = substitute(graph, BOX, tol=1e-3, dtype="float32")
    assert moved(made.unrounded, made.graph) <= made.stored <= 0.01 * made.bounds


def test_an_output_probability_stays_in_its_range_when_run():
    inner = smooth_mlp([4, 3, 2], ["tanh(x)"]).layers
    last = replace(inner[1], weight=40 * inner[1].weight, activation=parse_formula("sigmoid(x)"))
    graph = Graph.from_layers(4, [inner[0], last, Layer(np.eye(2), np.zeros(2), "linear", (2,))])
    y = evaluate(substitute(graph, None, tol=1e-3, dtype="float32").graph, 10 * X, "float32")
    assert 0 <= y.min() < 1e-2
    assert 0.99 < y.max() <= 1


def test_an_output_tolerance_beyond_the_format_is_refused():
    with pytest.raises(reluc.RelucError, match="finer than can be proved"):
        substitute(smooth_mlp([4, 3, 1], ["tanh(x)"]), BOX, output_tol=1e-9, dtype="float32")


@pytest.mark.parametrize("box", [BOX, None])
def test_output_bounds_hold_against_a_wobble_of_that_size(box):
    graph = smooth_mlp([4, 8, 8, 2], ["tanh(x)", "silu(x)"])
    tolerances = [1e-3, 2e-3, 0]
    wobbling = [
        kind + tol * parse_formula("sin(1000*x)")
        for kind, tol in zip(graph.activations[:2], tolerances, strict=False)
    ]
    seen = moved(graph, replace(graph, activations=(*wobbling, "linear")))
    bounds = output_bounds(graph, box, tolerances)
    assert np.all(seen <= bounds)
    assert box is None or np.all(bounds <= 10 * seen)


def test_errors_that_reach_the_output_with_opposite_signs_cancel():
    # y = relu(h + 5) - relu(h + 6) does not depend on h = tanh(x).
    first = Layer(np.ones((1, 1)), np.zeros(1), parse_formula("tanh(x)"), (0,))
    second = Layer(np.ones((2, 1)), np.array([5, 6]), "relu", (1,))
    graph = Graph.from_layers(1, [first, second, Layer([[1, -1]], np.zeros(1), "linear", (2,))])
    assert output_bounds(graph, cube(1), [0.1, 0, 0]) <= 1e-12


def test_storage_moves_bounds_what_rounding_does():
    graph = smooth_mlp([4, 8, 8, 2], ["relu", "relu"])
    seen, bound = moved(graph, graph.stored_as("float16")), storage_moves(graph, BOX, "float16")
    assert np.all((seen <= bound) & (bound <= 20 * seen))


def test_shares_follow_the_closed_form():
    # The least Σ c/sqrt(e) with Σ g·e = 1 has e proportional to (c/g)^(2/3).
    errors, _ = share(np.array([[1.0, 8.0]]), np.array([1.0, 1.0]), 1.0, power=0.5)
    np.testing.assert_allclose(errors, [1 / 3, 1 / 12], rtol=1e-12)
