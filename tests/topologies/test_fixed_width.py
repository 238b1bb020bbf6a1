"""How deep `fixed-width` is at each width."""

import numpy as np
import pytest

from reluc_core.domain import WHOLE_LINE, Domain
from reluc_core.errors import RelucError
from reluc_core.topologies.lower import Request, lower
from support.polylines import chords, distance, extended


def narrow(shape, width, domain=None, dtype="float64"):
    domain = domain or Domain(*shape.knots[[0, -1]])
    graph = lower(shape, "fixed-width", Request(domain, dtype, width)).graph
    assert graph.width <= (width or 5)
    return graph


@pytest.mark.parametrize("width", [2, 3, 4, 5, 8])
def test_a_layer_holds_a_knot_for_each_lane_but_one(width):
    shape = chords(lambda x: np.sin(x * x), 0, 6, 120)
    graph = narrow(shape, width)
    assert graph.depth <= 1 + 120 / (width - 1)
    assert distance(graph, shape) <= 1e-12


@pytest.mark.parametrize("width", [8, 16, 50])
def test_two_wide_layers_hold_about_half_the_square_of_the_width(width):
    shape = chords(np.exp, 0, 1, 2000)
    graph = narrow(shape, width)
    assert graph.depth <= 1 + 2 * np.ceil(2000 / (width * (width - 2) / 2))
    assert distance(graph, shape) <= 1e-12


def test_a_width_that_holds_every_hinge_takes_two_layers():
    assert narrow(chords(np.exp, 0, 1, 40), 40).widths == [1, 40]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_default_takes_at_most_two_neurons_a_piece(dtype):
    log = chords(np.log, 1e-3, 2981, 100, spacing=np.geomspace)
    for shape in (log, extended(log), extended(chords(np.sin, 0, 20, 100))):
        assert narrow(shape, None, dtype=dtype).neurons <= 2 * 100 + 8


@pytest.mark.parametrize("f", [np.exp, np.square, lambda x: -np.exp(x), np.cos])
def test_width_2_holds_convex_and_concave_functions_running_on(f):
    shape = extended(chords(f, -1, 1.5, 25))
    assert distance(narrow(shape, 2), shape) <= 1e-12


@pytest.mark.parametrize(
    ("f", "domain", "way"),
    [
        (lambda x: x**3 - x, None, "use width 3, or outside clamp"),
        (np.cosh, WHOLE_LINE, "width 3$"),
    ],
)
def test_width_2_refuses_two_slopes_that_it_cannot_carry(f, domain, way):
    shape = extended(chords(f, -2, 2, 20))
    with pytest.raises(RelucError, match=way):
        narrow(shape, 2, domain)
    assert distance(narrow(shape, 3, domain), shape) <= 1e-12
