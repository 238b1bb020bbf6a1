"""The neuron counts of `compact`, and that it stays exact at them."""

import numpy as np
import pytest

import reluc
from reluc_core.domain import WHOLE_LINE, Domain
from reluc_core.polyline import Polyline
from reluc_core.topologies.lower import Request, lower, neuron_count
from support.polylines import chords, distance, extended, from_slopes, gelu

FINITE = Request(Domain(0, 1))
SIZES = [16, 17, 23, 64, 100, 1024, 2778, 100_000]


def compact(shape, request=FINITE):
    return lower(shape, "compact", request).graph


def uneven_knots(random, pieces, decades):
    knots = np.cumsum(10 ** random.uniform(-decades, 0, pieces + 1))
    return knots / knots[-1]


@pytest.mark.parametrize("pieces", SIZES)
def test_convex_and_concave_take_2_83_root_n(pieces):
    random = np.random.default_rng(pieces)
    ragged = from_slopes(uneven_knots(random, pieces, 3), np.sort(random.normal(size=pieces)))
    for shape in (chords(np.exp, 0, 1, pieces), extended(chords(np.log, 1, 9, pieces)), ragged):
        graph = compact(shape)
        assert graph.neurons <= 2.83 * np.sqrt(pieces) + 5 and graph.depth == 3
        assert distance(graph, shape) <= 1e-11


@pytest.mark.parametrize("pieces", SIZES)
def test_any_other_takes_4_root_n(pieces):
    random = np.random.default_rng(pieces)
    knots, steep = uneven_knots(random, pieces, 6), random.uniform(1, 2, pieces)
    zigzag = from_slopes(knots, steep * (-1) ** np.arange(pieces))
    for shape in (zigzag, extended(from_slopes(knots, random.normal(size=pieces)))):
        graph = compact(shape)
        assert graph.neurons <= 4 * np.sqrt(pieces) + 8
        assert distance(graph, shape) <= 1e-11


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_convex_count_holds_for_every_small_size(dtype):
    for pieces in range(16, 200):
        shape = extended(chords(np.exp, 0, 1, pieces))
        assert (
            neuron_count(shape, "compact", Request(Domain(0, 1), dtype)) <= 2.83 * pieces**0.5 + 5
        )


def test_small_fits_take_no_more_than_a_hinge_a_knot():
    for pieces in range(1, 16):
        assert compact(chords(np.sin, 1, 9, pieces)).neurons <= pieces + 1


def test_a_tall_zigzag_is_anchored_in_many_places():
    heights = np.random.default_rng(0).random(1025) * (-1) ** np.arange(1025)
    shape = Polyline(np.linspace(0, 1, 1025), heights)
    assert distance(compact(shape), shape) <= 1e-11


def test_clustered_knots_leave_shared_neurons_room_to_turn():
    knots = np.cumsum(np.where(np.arange(301) // 100 == 1, 1e-9, 0.005))
    shape = from_slopes(knots, np.linspace(1, 3, 300))
    assert distance(compact(shape), shape) <= 1e-13


def test_long_runs_of_either_sign_share_the_same_neurons():
    shape = chords(np.sin, -1, 4, 10_000)
    graph = compact(shape)
    assert graph.neurons <= 2.83 * 100 + 8
    assert distance(graph, shape) <= 1e-12


@pytest.mark.parametrize(
    "shape",
    [
        chords(np.cosh, -2, 2, 2500),
        chords(gelu, -4, 4, 2501),
        chords(gelu, -4, 4, 2500, 0, 1),
        chords(np.tanh, -4, 4, 2501),
        extended(chords(lambda x: 5 + np.sin(x - 3), -4, 10, 2500)),
    ],
    ids=["even", "even less a line", "whole line", "odd", "odd about another point"],
)
def test_a_symmetry_halves_the_knots(shape):
    graph = compact(shape)
    assert graph.neurons <= 2 * 50 + 16
    assert distance(graph, shape) <= 1e-12


def test_a_near_symmetry_is_not_taken_for_one():
    shape = chords(lambda x: np.cosh(x) + 1e-9 * x**3, -2, 2, 400)
    assert distance(compact(shape), shape) <= 1e-13


def test_two_endless_slopes_cost_at_most_four_more():
    shape = extended(chords(np.exp, 0, 1, 400))
    assert compact(shape, Request(WHOLE_LINE)).neurons <= compact(shape).neurons + 4


@pytest.mark.parametrize(
    ("target", "domain"), [("exp(x)", (0, 1)), ("tanh", (-3, 5)), ("gelu", (-4, 4))]
)
@pytest.mark.parametrize(("neurons", "gain"), [(32, 5), (64, 16)])
def test_it_beats_the_best_shallow_network_of_its_size(target, domain, neurons, gain):
    net = reluc.compile(target, domain, neurons=neurons, topology="compact", dtype="float64")
    # One hidden layer has at most one piece more than it has neurons.
    assert net.error * gain <= reluc.approximate(target, domain, pieces=neurons + 1).lower_bound
    assert net.neurons <= neurons
