import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

from reluc.passes import Builder, schedule
from reluc_core.errors import RelucError
from support.graphs import hinges, mlp

RANDOM = np.random.default_rng(0)
POINTS = RANDOM.uniform(-1, 1, (50, 6))
BOX = [(-1, 1)] * 6


def scheduled(graph, box=None, width=None):
    chain = schedule(graph, box, width)
    x = POINTS[:, : graph.inputs] * (1 if box else np.geomspace(1, 1e4, len(POINTS))[:, None])
    assert chain.is_chain and chain.width <= (width or chain.width)
    assert_allclose(chain(x), graph(x), rtol=1e-11, atol=1e-12)
    assert schedule(chain, box, width) is chain
    return chain


def bypassed(skip, first=None):
    """Two layers of three neurons, and `skip @ x` added to the outputs."""
    random, net = np.random.default_rng(1), Builder(6)
    hidden = net.layer(net.input.map(random.normal(size=(3, 6)) if first is None else first))
    hidden = net.layer(hidden.map(random.normal(size=(3, 3)) * [1, -1, 1]))
    return net.finish(hidden.map(random.normal(size=(len(skip), 3))) + net.input.map(skip))


def test_a_partial_sum_is_carried_in_place_of_its_six_sources():
    graph = bypassed(RANDOM.normal(size=(1, 6)))
    assert scheduled(graph, BOX).widths == [4, 4]
    assert scheduled(graph).widths == [5, 5]


def test_a_source_is_carried_in_place_of_its_five_readers():
    assert scheduled(bypassed(np.outer([1, 2, 3, -4, 5], np.eye(6)[2])), BOX).widths == [4, 4]


def test_the_lanes_are_as_many_as_the_rank():
    skip = RANDOM.normal(size=(5, 2)) @ RANDOM.normal(size=(2, 6))
    assert scheduled(bypassed(skip), BOX).widths == [5, 5]


def test_a_mirrored_pair_carries_its_sum_for_free():
    z, other = RANDOM.normal(size=(2, 6))
    assert scheduled(bypassed([3 * z], first=[z, -2 * z, other]), BOX).widths == [3, 4]


def test_a_residual_stream_is_carried_once():
    random, net = np.random.default_rng(2), Builder(2)
    stream = net.input
    for _ in range(6):
        hidden = net.layer(stream.map(random.normal(size=(8, 2)), random.normal(size=8)))
        stream = net.layer(stream + hidden.map(random.normal(0, 0.1, (2, 8))), "linear")
    assert scheduled(net.finish(stream), BOX[:2]).neurons <= 6 * (8 + 2)


def test_a_far_off_bound_is_not_used_as_an_offset():
    # The carried value is least at x = 1e15; lifting it by that much would round it away.
    net = Builder(1)
    ramps = net.layer(net.input - [0, 1e15, 1, 2])
    deep = net.layer(1 - net.layer(ramps[2] - 2 * ramps[3]))
    graph = net.finish(deep + ramps.map([[-1, 2, 0, 0]]))
    x = np.linspace(0, 3, 31)
    assert_allclose(schedule(graph)(x), graph(x), rtol=0, atol=1e-12)


@pytest.mark.parametrize(("box", "width"), [([(-1, 1)], 3), ([(-1, 1)], 7), (None, 5)])
def test_one_wide_layer_is_spread_under_a_width(box, width):
    graph = hinges(RANDOM.normal(size=40), RANDOM.uniform(-1, 1, 40), RANDOM.normal(size=40))
    lanes = 2 if box else 4
    assert scheduled(graph, box, width).depth <= -(-40 // (width - lanes))


def test_a_width_that_cannot_work_is_refused_with_one_that_can():
    graph = mlp([3, 6, 6, 2])
    with pytest.raises(RelucError, match="width 3 leaves no room") as refusal:
        schedule(graph, BOX[:3], 3)
    scheduled(graph, BOX[:3], int(re.search(r"use width (\d+)", str(refusal.value))[1]))


@pytest.mark.parametrize("width", [0, 2.5, "5"])
def test_a_width_must_be_a_whole_number(width):
    with pytest.raises(RelucError, match="whole number"):
        schedule(mlp([1, 2, 1]), width=width)


def test_weights_at_the_ends_of_float64_are_carried():
    graph = bypassed(np.array([[1e-300, 0, 0, 0, 0, 0], [1e300, 1, 0, 0, 0, 0]]))
    assert_allclose(schedule(graph, BOX)(POINTS), graph(POINTS), rtol=1e-11, atol=1e-12)
