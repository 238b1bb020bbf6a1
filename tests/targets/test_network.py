import itertools

import mpmath as mp
import numpy as np
import pytest

from reluc_core.domain import WHOLE_LINE, Domain
from reluc_core.ir.graph import Graph, Layer
from reluc_core.polyline import Polyline
from reluc_core.proof.asymptotes import asymptote
from reluc_core.proof.distance import distance
from reluc_core.proof.interval import Interval
from reluc_core.targets.network import SmoothNetwork
from reluc_core.targets.syntax import parse_formula
from support.formulas import exact

KINDS = [("tanh", "tanh"), ("relu", "sigmoid"), ("gelu", "relu", "silu")]


def network(names, width=6, slack=0.0):
    """An MLP whose output also reads the input."""
    random = np.random.default_rng(3)
    sizes = [1] + [width] * len(names)
    layers = [
        Layer(random.normal(size=(m, n)), random.normal(size=m), activation(name), (k,))
        for k, (name, (n, m)) in enumerate(zip(names, itertools.pairwise(sizes), strict=True))
    ]
    layers.append(Layer(random.normal(size=(1, width + 1)), [0.3], "linear", (0, len(names))))
    return SmoothNetwork(Graph.from_layers(1, layers), "net", slack)


def activation(name):
    return name if name == "relu" else parse_formula(name)


def precise(net, x):
    blocks = [[mp.mpf(x)]]
    for layer in net.graph.layers:
        read = [value for source in layer.sources for value in blocks[source]]
        rows = zip(layer.weight.toarray().tolist(), layer.bias.tolist(), strict=True)
        kind = layer.activation
        expr = parse_formula("x" if kind == "linear" else kind) if isinstance(kind, str) else kind
        blocks.append([exact(expr, mp.fdot(row, read) + bias) for row, bias in rows])
    return blocks[-1][0]


@pytest.mark.parametrize("names", KINDS)
def test_jets_hold_the_values_and_derivatives(names):
    net, x = network(names), np.linspace(-2, 2, 5)
    jet, points = net.jet(Interval(x - 1e-3, x + 1e-3)), net.enclose_points(x)
    with mp.workprec(100):
        for k, point in enumerate(x.tolist()):
            assert points.low[k] <= precise(net, point) <= points.high[k] < points.low[k] + 1e-11
            for order in range(3):
                truth = mp.diff(lambda t: precise(net, t), point + 9e-4, order)
                assert jet[order].low[k] <= truth <= jet[order].high[k]


@pytest.mark.parametrize("names", KINDS)
def test_the_distance_on_the_whole_line_is_tight(names):
    net = network(names)
    left, right = asymptote(net, -1), asymptote(net, 1)
    for line, x in (left, -1e6), (right, 1e6):
        assert line.slope * x + line.intercept == pytest.approx(net(np.array([x]))[0], abs=1e-7)
    knots = np.linspace(-6, 6, 13)
    shape = Polyline(knots, net(knots), left.slope, right.slope)
    found, x = distance(net, shape, WHOLE_LINE), np.sinh(np.linspace(-12, 12, 40_001))
    sampled = np.abs(net(x) - shape(x)).max()
    assert sampled - 1e-9 <= found.upper <= 1.002 * sampled


def test_slack_counts_in_the_distance():
    shape, domain = Polyline([0.0], [0.0]), Domain(-1, 1)
    plain, loose = (distance(network(KINDS[0], slack=s), shape, domain) for s in (0, 0.01))
    assert loose.upper >= plain.attained + 0.01
    assert loose.attained <= plain.upper - 0.01


def test_a_network_that_grows_has_no_asymptote():
    assert asymptote(network(["exp"]), 1) is None
