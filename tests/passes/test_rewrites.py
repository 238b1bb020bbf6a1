"""Each of merge, prune, fold and fuse: shape, values, a near miss and a second run."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from reluc.passes import Builder, Graph, fold, fuse, merge, prune, schedule, simplify, stack
from reluc_core.errors import RelucError
from reluc_core.targets.expr import X, call
from support.graphs import disguised, hinges, mlp

XS = np.r_[-1e6, np.linspace(-3, 3, 25), 1e6]


def assert_rewrites(run, before, neurons, x=XS, box=None):
    after = run(before, box)
    assert after.neurons == neurons
    assert_allclose(after(x), before(x), rtol=1e-12, atol=1e-12)
    assert run(after, box) is after
    return after


def test_scaled_copies_become_one_neuron():
    assert_rewrites(merge, hinges([1, 2, 0.1], [0.7, 0.7, 0.7], [1, 3, -2]), neurons=1)


def test_copies_in_different_layers_merge():
    net = Builder(1)
    first = net.layer(net.input - 1)
    second = net.layer(stack([3 * net.input - 3, 2 - first]))
    assert_rewrites(merge, net.finish(second.map([[1, 1]])), neurons=2)


def test_a_doubled_network_merges_layer_by_layer():
    (a, b), (c, d), (e, f) = ((k.weight.toarray(), k.bias) for k in mlp([3, 5, 4, 2]).layers)
    pairs = [(np.vstack([a, a]), np.r_[b, b]), (np.kron(np.eye(2), c), np.r_[d, d])]
    doubled = disguised(Graph.chain([*pairs, (np.hstack([e, -3 * e]), f)]))
    assert_rewrites(merge, doubled, neurons=9, x=XS.reshape(-1, 3))


@pytest.mark.parametrize(
    "graph",
    [
        hinges([1, -1], [0.5, 0.5], [1, 1]),
        hinges([1, -1], [0.5, 0.5], [1, -1 - 1e-12]),
        hinges([1, 1], [0.5, 0.5 + 1e-13], [1, -1]),
        Graph.chain([([[1, 1], [1, 1 + 1e-13]], [0, 0]), ([[1, -1]], [0])]),
    ],
    ids=["mirrored", "nearly cancelling", "nearly one knot", "nearly parallel"],
)
def test_near_misses_do_not_merge(graph):
    assert merge(graph) is graph


def test_a_mirrored_pair_cancels_to_a_line():
    assert_rewrites(merge, hinges([2, -4, 1], [0.5, 0.5, 1], [3, -1.5, 1]), neurons=1)


def test_unused_and_dead_neurons_are_pruned():
    # The second neuron of the second layer is relu(relu(x) - relu(x - 1) - 2).
    layers = [([[1], [1], [5]], [0, -1, 0]), ([[1, 0, 0], [1, -1, 0]], [-1, -2]), ([[1, 1]], [0])]
    assert_rewrites(prune, Graph.chain(layers), neurons=2)


def test_a_neuron_active_only_far_away_or_briefly_is_kept():
    far = hinges([1e-12], [1e12], [1])
    spike = Graph.chain([([[1], [-1]], [0, 0]), ([[-1, -1]], [1e-9]), ([[1]], [0])])
    assert prune(far) is far and prune(spike) is spike
    assert_rewrites(prune, far, neurons=0, x=XS[1:-1], box=[(-3, 3)])


def test_always_active_neurons_fold():
    ramp = Graph.chain([([[1], [1]], [0, -1]), ([[2, -2]], [0]), ([[3]], [1])])
    assert_rewrites(fold, ramp, neurons=2)


def test_a_neuron_that_turns_off_far_out_does_not_fold():
    graph = Graph.chain([([[1], [1]], [0, -1]), ([[1, -1 - 1e-12]], [0]), ([[1]], [0])])
    assert fold(graph) is graph


def test_folding_on_a_box_of_several_inputs():
    graph = Graph.chain([([[1, 1], [1, -1]], [0, 0]), ([[1, 2]], [0])])
    x = np.random.default_rng(0).random((9, 2))
    assert_rewrites(fold, graph, neurons=1, x=x, box=[(0, 1), (0, 1)])
    assert fold(graph) is graph


def test_linear_layers_fuse():
    net = Builder(1)
    scaled = net.layer(net.layer(2 * net.input + 1, "linear") * [1, -3], "linear")
    hidden = net.layer(net.layer(scaled + 1).map([[1, 2]]), "linear")
    assert assert_rewrites(fuse, net.finish(hidden - 4), neurons=2).is_chain


def test_a_fuse_that_overflows_is_refused():
    net = Builder(1)
    with pytest.raises(RelucError, match="overflow"):
        fuse(net.finish(1e300 * net.layer(1e300 * net.input, "linear")))


def test_smooth_layers_are_left_alone():
    net = Builder(1)
    smooth = net.layer(net.input * [1, 2], call("sigmoid", X))
    graph = net.finish(net.layer(smooth.map([[1, -1], [2, -2]])).map([[1, 1]]) + net.input)
    assert schedule(graph) is graph
    after, _ = simplify(graph)
    assert after.sizes == (2, 1, 1) and after.activations == graph.activations
    assert_allclose(after(XS), graph(XS), rtol=1e-14, atol=1e-14)


def test_a_chain_behind_a_scaler_simplifies_to_a_chain():
    net = Builder(1)
    hidden = net.layer(net.layer(2 * net.input + 1, "linear") + np.array([0, 9, 20, 30]))
    graph = net.finish(hidden.map([[1, 2, 3, 4]]))
    after, _ = simplify(graph, [(-3, 3)])
    assert after.is_chain and after.neurons == 2
    assert_allclose(after(XS[1:-1]), graph(XS[1:-1]), rtol=1e-14)
