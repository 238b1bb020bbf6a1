"""The paper's two networks, before and after the passes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from reluc.passes import optimizing_passes, run_passes, simplify
from reluc_core.ir.evaluate import evaluate
from reluc_core.polyline import Polyline
from reluc_core.topologies.paper import fixed_depth, fixed_width
from support.graphs import disguised, sampled, zigzag

CLAMPED = {
    "one piece": Polyline([-2, -1], [-1, -3]),
    "exp": sampled(np.exp, np.linspace(0, 1, 11)),
    "zigzag": zigzag(40),
    "wave": sampled(np.sin, np.linspace(-9, 9, 201)),
}
SLOPED = {
    "both": zigzag(12, 1, 0.5, 2),
    "left": zigzag(12, 2, -3, 0),
    "right": zigzag(1, 3, 0, -1),
    "one knot": Polyline([1.0], [2.0], 1, -3),
    "constant": Polyline([1.0], [2.0]),
}
EITHER = pytest.mark.parametrize(("build", "width"), [(fixed_depth, None), (fixed_width, 5)])


def assert_equal_to(graph, shape):
    x = np.r_[shape.knots, np.linspace(-10, 10, 101)]
    assert graph.is_chain
    assert_allclose(graph(x), shape(x), rtol=0, atol=1e-12)


def in_float32(graph, x):
    return evaluate(graph.stored_as("float32"), np.reshape(x, (-1, 1)), "float32")[:, 0]


@pytest.mark.parametrize("shape", CLAMPED.values(), ids=CLAMPED)
def test_the_networks_have_the_papers_sizes(shape):
    n = len(shape.knots) - 1
    for build, widths in ((fixed_depth, [2 * n, n]), (fixed_width, [5] * 4 * n)):
        assert build(shape).widths == widths
        assert_equal_to(build(shape), shape)


@EITHER
@pytest.mark.parametrize("shape", CLAMPED.values(), ids=CLAMPED)
@pytest.mark.parametrize("disguise", [False, True])
def test_the_passes_make_them_small_and_stable(build, width, shape, disguise):
    n, graph = len(shape.knots) - 1, build(shape)
    graph, steps = run_passes(disguised(graph) if disguise else graph, optimizing_passes(width))
    assert (graph.neurons <= 2 * n + 8 and graph.width <= 5) if width else graph.neurons <= n + 2
    assert steps[-1] == ("schedule", graph.neurons)
    assert_equal_to(graph, shape)
    assert_allclose(in_float32(graph, [-1e30, 1e30]), shape.values[[0, -1]], rtol=0, atol=1e-4)


@EITHER
@pytest.mark.parametrize("shape", SLOPED.values(), ids=SLOPED)
def test_sloped_tails_run_on(build, width, shape):
    graph, _ = run_passes(disguised(build(shape)), optimizing_passes(width))
    assert_equal_to(build(shape), shape)
    assert_equal_to(graph, shape)
    assert graph.neurons <= (2 * len(shape.knots) + 8 if width else len(shape.knots) + 3)
    assert_allclose(in_float32(graph, [-1e30, 1e30]), shape([-1e30, 1e30]), rtol=5e-7, atol=1e-5)


@EITHER
def test_a_logarithm_over_six_decades_survives_float32(build, width):
    shape = sampled(np.log, np.geomspace(0.001, 2981, 39))
    graph, _ = run_passes(build(shape), optimizing_passes(width, dtype="float32"))
    x = np.geomspace(0.001, 2981, 2000)
    assert_allclose(in_float32(graph, x), shape(x), rtol=0, atol=1e-5)


def test_a_cusp_in_the_middle_still_takes_two_neurons_a_piece():
    shape = sampled(lambda x: np.sqrt(abs(x)), np.linspace(-1, 1, 201) ** 3)
    graph, _ = run_passes(disguised(fixed_width(shape)), optimizing_passes(5))
    assert graph.neurons <= 2 * 200 + 8


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("box", [None, [(-1.5, 1)]])
def test_a_stored_copy_simplifies_to_one_neuron_a_piece(dtype, box):
    stored = fixed_depth(zigzag(40)).stored_as(dtype)
    graph, _ = simplify(stored, box)
    x = np.linspace(*(box[0] if box else (-5, 5)), 300)
    assert graph.is_chain and graph.neurons <= 42
    assert_allclose(graph(x), stored(x), rtol=0, atol=1e-12)
    assert box or abs(graph(1e300) - stored(5)) < 1e-12
