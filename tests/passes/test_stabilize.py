import numpy as np
import pytest
from numpy.testing import assert_allclose

from reluc.passes import stabilize
from reluc_core.ir.evaluate import evaluate
from reluc_core.passes.dying import choose_centre, dying_hinges
from reluc_core.polyline import Polyline
from support.graphs import hinges, mlp, sampled, tent, zigzag


def in_float32(graph, x):
    return evaluate(graph.stored_as("float32"), np.reshape(x, (-1, 1)), "float32")[:, 0]


def plain_sum(shape):
    return hinges(np.ones(len(shape.knots)), shape.knots, shape.bends, shape.values[0])


def test_a_sum_of_hinges_stops_cancelling():
    shape = sampled(np.tanh, np.linspace(-4, 4, 20))
    before = plain_sum(shape)
    after = stabilize(before, dtype="float32")
    assert abs(in_float32(before, 1e7) - 1) > 0.01
    assert_allclose(in_float32(after, [-1e30, 1e7, 1e30]), shape([-9, 9, 9]), rtol=0, atol=1e-6)
    assert after.neurons <= 21 and stabilize(after) is after


def test_a_slight_but_real_slope_survives():
    before = hinges([1, 1], [0, 1], [1, -1 + 2**-40])
    assert stabilize(before)(2.0**70) == pytest.approx(2.0**30, rel=1e-8)


@pytest.mark.parametrize("graph", [tent(6), mlp([2, 4, 1]), mlp([1, 4, 2])], ids=repr)
def test_what_is_no_sum_of_hinges_is_left_alone(graph):
    assert stabilize(graph) is graph


@pytest.mark.parametrize("centre", range(8))
@pytest.mark.parametrize("slopes", [(0, 0), (0.5, -2)])
def test_every_centre_gives_the_same_function(centre, slopes):
    shape, x = zigzag(7, 3, *slopes), np.r_[-1e9, np.linspace(-3, 4, 50), 1e9]
    assert_allclose(dying_hinges(shape, centre).graph()(x), shape(x), rtol=1e-14, atol=1e-13)


def test_the_centre_is_at_an_end_unless_rounding_calls_for_an_inner_one():
    assert choose_centre(sampled(np.log, np.geomspace(1e-3, 3e3, 39))) == 0
    assert choose_centre(sampled(np.square, np.linspace(-1, 1, 21))) in (0, 20)
    step = Polyline([-1e4, -1, 0, 1, 1e4], [-1, -0.9, 0.1, 0.9, 1])
    assert choose_centre(step) in (1, 2, 3)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_relative_error_puts_the_centre_where_the_function_is_large(sign):
    shape = sampled(lambda x: np.exp(sign * x), np.linspace(0, 30, 61))
    graph = dying_hinges(shape, choose_centre(shape, "float32", relative=True)).graph()
    assert_allclose(in_float32(graph, shape.knots), shape.values, rtol=1e-5)


def test_rounding_the_centre_does_not_shift_the_other_knots():
    shape = sampled(lambda x: (x - 1e5) ** 2, 1e5 + np.linspace(0.003, 8.003, 9))
    x = 1e5 + np.arange(1.5, 8)
    graph = dying_hinges(shape, 0, "float32").graph()
    assert_allclose(in_float32(graph, x), shape(x), rtol=0, atol=1e-4)
