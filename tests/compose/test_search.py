import math
from dataclasses import replace

import numpy as np
import pytest

import reluc
from reluc_core.compose.cells import Cells
from reluc_core.compose.formula import reproved
from reluc_core.compose.relax import Relaxation
from reluc_core.compose.search import box_distance
from reluc_core.domain import WHOLE_LINE
from reluc_core.ir.graph import Graph
from reluc_core.targets.syntax import parse_formula
from support.boxes import SQUARE, cube, points, smooth_mlp

NAMES = ("x", "y")


def distance(graph, formula, **options):
    return box_distance(graph, parse_formula(formula, NAMES), NAMES, cube(2), **options)


@pytest.mark.parametrize("formula", ["x*y", "sqrt(x^2 + y^2)", "exp(-x^2 - y^2)", "max(x, y)"])
def test_compiled_networks_are_proved_from_their_weights(formula):
    net = reluc.compile(formula, SQUARE, tol=1e-2)
    found = distance(net.graph, formula, tol=net.error)
    assert found.attained <= found.upper <= net.error


def test_without_a_tolerance_the_bounds_meet_at_the_closed_form():
    # x + y - xy = 1 - (1 - x)(1 - y) is furthest from zero at (-1, -1).
    found = distance(Graph.chain([([[1, 1]], [0])]), "x*y")
    assert 3 - 1e-12 <= found.attained <= 3 <= found.upper <= 3.01
    assert found.worst_x == (-1, -1)


def test_a_spike_that_sampling_misses_is_found():
    # A pyramid 2e-6 wide and 1 high at (0.3, -0.4).
    sides = 1e6 * np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])
    spike = Graph.chain([(sides, -sides @ [0.3, -0.4]), (-np.ones((1, 4)), [1]), ([[1]], [0])])
    assert not spike(points(cube(2))).any()
    found = distance(spike, "0*x*y", tol=0.5)
    assert 0.5 < found.attained <= spike([found.worst_x])[0, 0]


def test_networks_are_compared_on_every_output():
    graph = smooth_mlp([2, 6, 3], ["tanh(x)"])
    other = replace(graph, bias=graph.bias + np.eye(9)[-1] * 0.25)
    found = box_distance(graph, other, NAMES, cube(2))
    assert 0.25 - 1e-12 <= found.attained <= found.upper <= 0.251


def test_a_time_limit_leaves_true_bounds_that_do_not_decide():
    net = reluc.compile("x*y", SQUARE, tol=1e-2)
    found = distance(net.graph, "x*y", tol=net.error, seconds=0)
    assert found.attained <= net.error < found.upper < math.inf


def test_an_infinite_box_is_refused():
    graph = Graph.chain([([[1, 1]], [0])])
    with pytest.raises(reluc.RelucError, match="finite"):
        box_distance(graph, graph, NAMES, (WHOLE_LINE, WHOLE_LINE))


@pytest.mark.parametrize("seed", range(4))
def test_a_relaxation_holds_the_network_on_every_cell(seed):
    graph = smooth_mlp([2, 7, 7, 7, 2], ["relu", "gelu(x)", "relu"], seed)
    cells = Cells.grid(cube(2), 64)
    form = Relaxation(graph).outputs(cells)
    for t in points(cube(2), 50):
        y = graph((cells.sides.middle + t[:, None] * cells.sides.width / 2).T).T
        line = form.terms[:, 0] + np.einsum("i,oic->oc", t, form.terms[:, 1:])
        assert np.all(np.abs(y - line) <= form.slack)


def test_a_saved_network_is_proved_again_only_from_its_own_weights(tmp_path):
    reluc.compile("x*y*z", dict.fromkeys("xyz", (-1, 1)), tol=1e-3).save(tmp_path / "f.onnx")
    net, expr = reluc.load(tmp_path / "f.onnx"), parse_formula("x*y*z", None)
    assert reproved(net, expr, net.box) < net.error
    changed = replace(net, graph=replace(net.graph, bias=net.graph.bias + 1e-9))
    assert reproved(changed, expr, net.box) == reproved(net, expr + 1, net.box) == math.inf
    assert reluc.verify(tmp_path / "f.onnx").ok
