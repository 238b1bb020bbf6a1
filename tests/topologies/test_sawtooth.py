"""`sawtooth` against the closed form of a quadratic's best pieces."""

import numpy as np
import pytest

from reluc_core.domain import Domain
from reluc_core.polyline import Polyline
from reluc_core.topologies.lower import Request, lower
from reluc_core.topologies.sawtooth import is_parabola
from support.polylines import chords, distance, extended


def sawtooth(shape):
    return lower(shape, "sawtooth", Request(Domain(*shape.knots[[0, -1]]))).graph


def test_a_square_within_1e_9_takes_33_neurons():
    pieces = 11_181
    graph = sawtooth(chords(lambda x: x**2 - 1 / (8 * pieces**2), 0, 1, pieces))
    x = np.linspace(0, 1, 4 * pieces + 1)
    assert graph.neurons == 33
    assert np.abs(graph(x) - x**2).max() <= 1e-9


@pytest.mark.parametrize(("low", "high"), [(0, 1), (-1, 1), (-1, 3)])
def test_every_count_of_pieces_is_exact(low, high):
    for pieces in (*range(3, 40), 63, 64, 65, 145, 1000):
        clamped = chords(lambda x: 1 - 3 * x**2, low, high, pieces)
        for shape in (clamped, extended(clamped)):
            assert distance(sawtooth(shape), shape) <= 1e-11


@pytest.mark.parametrize("levels", [4, 10, 16])
def test_a_doubling_costs_under_three_neurons(levels):
    assert sawtooth(chords(np.square, 0, 1, 2**levels)).neurons <= 2.5 * levels


def test_a_vertex_in_the_middle_saves_a_neuron():
    centred, aside = (sawtooth(chords(np.square, low, 1, 512)) for low in (-1, 0))
    assert centred.neurons < aside.neurons


def test_near_misses_are_no_parabolas():
    assert is_parabola(chords(lambda x: (x - 1e6) ** 2, 1e6, 1e6 + 1, 12))
    assert not is_parabola(chords(lambda x: x**2 + 1e-9 * x**3, 0, 1, 12))
    assert not is_parabola(Polyline([0, 1, 3, 4], [0, 1, 9, 16]))
