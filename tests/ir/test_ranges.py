import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from reluc_core.errors import RelucError
from reluc_core.ir.build import Builder
from reluc_core.ir.evaluate import walk
from reluc_core.ir.graph import Graph, Layer
from reluc_core.ir.ranges import neuron_states, sum_ranges
from reluc_core.targets.expr import X, call
from support.graphs import exact_values, hinges, mlp, tangled, tent


def sampled_ranges(graph, box):
    low, high = np.transpose(box)
    x = np.random.default_rng(0).uniform(low, high, (4000, len(box)))
    sums = np.vstack([sums for _, _, sums, _ in walk(graph, x)])
    return sums.min(axis=1), sums.max(axis=1)


def interval_width(graph, box):
    centre, radius = np.mean(box, axis=1), np.ptp(box, axis=1) / 2
    for layer in graph.layers:
        centre, radius = layer.weight @ centre + layer.bias, abs(layer.weight) @ radius
        width, ends = 2 * radius, np.maximum([centre - radius, centre + radius], 0)
        centre, radius = ends.mean(axis=0), np.ptp(ends, axis=0) / 2
    return width


def test_one_input_ranges_are_exact_where_intervals_are_not():
    ramp = hinges([1, 1], [0, 2], [1, -1], bias=1)
    low, high = sum_ranges(ramp)
    assert_allclose(low, [-math.inf, -math.inf, 1], rtol=1e-14)
    assert_allclose(high, [math.inf, math.inf, 3], rtol=1e-14)
    assert_allclose(np.array(sum_ranges(tent(8), [(0, 1)]))[:, -1], [0, 1], atol=1e-10)


@pytest.mark.parametrize("inputs", [1, 3])
def test_exact_sums_lie_in_their_ranges(inputs):
    for seed in range(30):
        graph, random = tangled(seed, inputs), np.random.default_rng(seed)
        for box, scale in (([(-1, 1)] * inputs, 1), (None, 1e6)):
            low, high = (ends.tolist() for ends in sum_ranges(graph, box))
            for x in np.clip(random.normal(0, 2, (4, inputs)), -1, 1) * scale:
                sums = exact_values(graph, x)[1]
                assert all(a <= s <= b for a, s, b in zip(low, sums, high, strict=True))


def test_relaxation_is_far_tighter_than_intervals():
    graph, box = mlp([4, 24, 24, 24, 1]), [(0.0, 0.3)] * 4
    (low, high), (least, most) = sum_ranges(graph, box), sampled_ranges(graph, box)
    assert (low <= least).all() and (most <= high).all()
    assert high[-1] - low[-1] < interval_width(graph, box)[0] / 5


@pytest.mark.parametrize("activation", [call("tanh", X), call("gelu", X), X * X], ids="tgs")
def test_smooth_activations_are_enclosed(activation):
    *hidden, last = mlp([2, 8, 8, 1]).layers
    layers = [Layer(layer.weight, layer.bias, activation, layer.sources) for layer in hidden]
    graph, box = Graph.from_layers(2, [*layers, last]), [(0.1, 0.4), (-0.5, -0.2)]
    (low, high), (least, most) = sum_ranges(graph, box), sampled_ranges(graph, box)
    assert (low <= least).all() and (most <= high).all()
    assert high[-1] - low[-1] < 3 * (most[-1] - least[-1])


def test_a_bounded_activation_bounds_the_whole_line():
    net = Builder(1)
    graph = net.finish(3 * net.layer(net.input, call("tanh", X)) + 1)
    assert_allclose(np.array(sum_ranges(graph))[:, -1], [-2, 4], rtol=1e-12)


def test_too_many_pieces_fall_back_to_intervals():
    low, high = sum_ranges(tent(40), [(0, 1)])
    assert low[-1] <= 0 and high[-1] >= 1


def test_dead_and_always_on_neurons_depend_on_the_box():
    graph = hinges([1, 1, 1, 1], [-1, 0, 0.5, 1], [1, 1, 1, 1])
    dead, always_on = neuron_states(graph, [(0, 1)])
    assert_array_equal(dead, [0, 0, 0, 1, 0])
    assert_array_equal(always_on, [1, 1, 0, 0, 0])
    assert not np.any(neuron_states(graph))


@pytest.mark.parametrize("box", [[(0, 1)], [(0, 1), (2, 1)], [(0, 1), (0, math.nan)], "box"])
def test_a_box_that_does_not_fit_is_refused(box):
    with pytest.raises(RelucError, match=r"one \(low, high\) for each input"):
        sum_ranges(mlp([2, 2, 1]), box)


@pytest.mark.parametrize("inputs", [1, 2])
def test_a_sum_that_underflows_is_still_enclosed(inputs):
    layers = [([[1e-200] * inputs], [0]), ([[1e-200]], [0]), ([[1e300]], [0])]
    assert sum_ranges(Graph.chain(layers), [(0, 1)] * inputs)[1][-1] >= 1e-100
