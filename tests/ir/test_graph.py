from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from reluc_core.errors import CompilerBug, RelucError
from reluc_core.ir.build import Builder, stack
from reluc_core.ir.check import check_well_formed, find_flaw
from reluc_core.ir.evaluate import evaluate
from reluc_core.ir.graph import Graph, Layer
from reluc_core.targets.expr import X, call
from support.graphs import exact_values, hinges, mlp, tangled

ABS = hinges([1, -1], [0, 0], [1, 1])


def test_a_graph_prints_as_short_text():
    assert str(ABS) == "h1 = relu(1*x + 0, -1*x + 0)\ny = 1*h1[0] + 1*h1[1] + 0"
    assert repr(ABS) == "<Graph 1-2-1>"
    deep = mlp([1] + [9] * 100 + [1])
    assert len(str(deep).splitlines()) == 24
    assert len(repr(deep)) < 80


def test_sizes_count_hidden_neurons_only():
    net = Builder(2)
    hidden = net.layer(net.layer(net.input.map(np.ones((5, 2))), "linear")[:3] - 1)
    graph = net.finish(hidden.map([[1, 0, 2]]))
    assert (graph.neurons, graph.depth, graph.width, graph.outputs) == (3, 1, 3, 1)
    assert graph.parameters == 10 + 3 + 3 + 2
    assert graph.is_relu and not graph.is_chain and ABS.is_chain


def test_a_graph_cannot_be_changed_through_its_arrays():
    bias = np.zeros(1)
    graph = Graph.chain([([[2.0]], bias)])
    bias[0] = 5
    assert graph(1.0) == 2
    for array in (graph.bias, graph.weight.data):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1


@pytest.mark.parametrize("seed", range(12))
def test_evaluation_and_layers_agree_with_exact_arithmetic(seed):
    graph = tangled(seed, inputs=2, outputs=2)
    x = np.random.default_rng(seed).normal(size=(4, 2))
    expected = [[float(v) for v in exact_values(graph, row)[0][-2:]] for row in x]
    assert_allclose(graph(x), expected, rtol=0, atol=1e-12)
    assert_array_equal(Graph.from_layers(2, graph.layers)(x), graph(x))


def test_one_input_is_evaluated_in_any_shape_and_several_need_rows():
    assert ABS(-2) == 2
    assert ABS(np.ones((2, 0, 3))).shape == (2, 0, 3)
    assert np.isnan(ABS(np.nan))
    with pytest.raises(RelucError, match=r"shape \[N, 3\]"):
        mlp([3, 2, 1])(np.ones(4))


def test_evaluation_rounds_to_the_format_at_each_layer():
    ramp = hinges([1, 1], [0, 1], [1, -1])
    assert evaluate(ramp, np.array([[4096.0]]), "float32") == 1
    assert evaluate(ramp, np.array([[4096.0]]), "float16") == 0
    assert Graph.chain([([[0.1]], [0])]).stored_as("float16")(1) == np.float16(0.1)


def test_the_builder_writes_skip_edges_and_smooth_layers():
    net = Builder(1)
    x = net.input
    smooth = net.layer(2 * x, call("tanh", X))
    graph = net.finish(stack([net.layer(1 - smooth) * 3 - x, x + np.array([1, 2])]))
    assert_allclose(graph(0.5), [3 * (1 - np.tanh(1)) - 0.5, 1.5, 2.5], rtol=1e-15)
    assert not graph.is_relu


@pytest.mark.parametrize(
    ("change", "flaw"),
    [
        ({"sizes": (3, 0)}, "none may be empty"),
        ({"activations": ("linear",)}, "1 activations for 2 layers"),
        ({"activations": ("step", "linear")}, "unknown activation 'step'"),
        ({"activations": ("relu", "relu")}, "output layer that is not linear"),
        ({"bias": np.zeros(2)}, "biases of shape"),
        ({"bias": [0, np.nan, 0]}, "not finite"),
        ({"weight": csr_array(np.ones((3, 4)))}, "layer 1 reading itself"),
    ],
)
def test_each_flaw_is_named(change, flaw):
    assert find_flaw(ABS) is None
    with pytest.raises(CompilerBug, match=f"tidy left .*{flaw}"):
        check_well_formed(replace(ABS, **change), after="tidy")


def test_a_constant_layer_keeps_a_chain_a_chain():
    layers = [Layer([[1.0]], [0], "relu", (0,)), Layer([[0.0]], [3], "linear", (1,))]
    graph = Graph.from_layers(1, layers)
    assert graph.is_chain and graph.layers[1].sources == (1,) and graph(7) == 3


def test_networkx_sees_the_units_and_their_weights():
    digraph = Graph.chain([([[1.0], [-2.0]], [0.5, 0.0]), ([[0.0, 3.0]], [1.0])]).to_networkx()
    assert sorted(digraph.edges(data="weight")) == [(0, 1, 1.0), (0, 2, -2.0), (2, 3, 3.0)]
    assert digraph.nodes[1] == {"block": 1, "bias": 0.5}
