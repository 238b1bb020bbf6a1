import math
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from reluc_core.domain import WHOLE_LINE, Domain
from reluc_core.errors import RelucError
from reluc_core.ir import trace
from reluc_core.ir.graph import Graph
from reluc_core.ir.lanes import bypass_lanes
from reluc_core.ir.pieces import extract, gap
from reluc_core.ir.precision import Precision
from reluc_core.ir.stages import depths
from reluc_core.passes.dying import dying_hinges
from reluc_core.passes.schedule import schedule
from reluc_core.polyline import Polyline
from reluc_core.proof.promise import tail_rate
from reluc_core.topologies.paper import fixed_depth, fixed_width
from support.graphs import exact_polyline, exact_values, hinges, mlp, sampled, tangled, tent, zigzag

UNIT, WIDE = Domain(0, 1), Domain(-3, 3)


def assert_within_slack(graph, domain, points=12, output=0):
    """Compare in rational arithmetic at knots, between them and far along the tails."""
    shape, slack = extract(graph, domain, output)
    random = np.random.default_rng(0)
    knots = random.permutation(shape.knots)[:points]
    others = [*random.normal(size=points // 3), -1e9, 1e9, *np.nextafter(knots[:3], np.inf)]
    for x in np.clip([*knots, *others], *domain):
        true = exact_values(graph, x)[0][output - graph.outputs]
        on_tail = not shape.knots[0] <= x <= shape.knots[-1]
        allowed = Fraction(slack) + on_tail * abs(true) * Fraction(2**-52)
        assert abs(true - exact_polyline(shape, x)) <= allowed
    return shape, slack


@pytest.mark.parametrize("domain", [WIDE, WHOLE_LINE, Domain(0.5, math.inf)], ids=str)
def test_random_graphs_are_within_their_slack(domain):
    for seed in range(40):
        shape, slack = assert_within_slack(tangled(seed, outputs=2), domain, output=seed % 2)
        assert slack <= 1e-13 * max(1, np.abs(shape.values).max(), np.abs(shape.knots).max())


@pytest.mark.parametrize("domain", [WIDE, WHOLE_LINE], ids=str)
def test_the_slack_holds_when_the_domain_is_halved_many_times(monkeypatch, domain):
    graph = mlp([1, 24, 24, 1], gain=2)
    whole = extract(graph, domain).shape
    monkeypatch.setattr(trace, "_MOST_HELD", 1)
    monkeypatch.setattr(trace, "_KNOTS_A_ROW", 3)
    halved, _ = assert_within_slack(graph, domain)
    assert gap(whole, halved, domain)[0] < 1e-11


def test_the_slack_holds_where_long_double_is_only_float64(monkeypatch):
    of = Precision.of
    monkeypatch.setattr(
        Precision, "of", lambda p, v: of(p, v) if p.digits else np.array(v, dtype=np.float64)
    )
    monkeypatch.setattr(Precision, "eps", property(lambda p: 10.0 ** (1 - (p.digits or 16.65))))
    for graph in [*map(tangled, range(1, 20, 2)), fixed_depth(zigzag(80))]:
        assert_within_slack(graph, WHOLE_LINE)


def test_a_wide_dense_network_has_a_tight_slack():
    assert assert_within_slack(mlp([1, 64, 64, 64, 1]), WIDE, points=3)[1] < 1e-13


def test_a_deep_dense_network_has_a_tight_slack():
    assert assert_within_slack(mlp([1] + [6] * 40 + [1], gain=1.6), WIDE, points=3)[1] < 1e-12


def test_knots_are_the_bends_and_the_finite_ends():
    graph = hinges([1, -2, 4, 1], [0.5, 0.5, -1, 9], [1, 1, 0.25, 1], bias=2)
    shape = extract(graph, WIDE).shape
    assert_array_equal(shape.knots, [-3, -1, 0.5, 3])
    assert_array_equal(shape.values, [9, 5, 3.5, 8.5])
    line = extract(graph, WHOLE_LINE).shape
    assert_array_equal(line.knots, [-1, 0.5, 9])
    assert (line.left_slope, line.right_slope) == (-2, 3)


def test_bends_that_cancel_leave_no_knot():
    shape = extract(hinges([1, -1], [0.3, 0.3], [1, -1]), WIDE).shape
    assert_array_equal(shape.knots, WIDE)


@pytest.mark.parametrize("build", [fixed_depth, fixed_width])
def test_a_level_tail_is_exactly_level(build):
    shape, slack = extract(build(zigzag(60)), WHOLE_LINE)
    assert (shape.left_slope, shape.right_slope) == (0, 0)
    assert gap(shape, zigzag(60), WHOLE_LINE)[0] + slack < 1e-13


def test_a_slope_too_small_for_any_float_sum_is_found():
    graph = hinges([1, 1, 1], [0, 1, 2], [1, 1e-40, -1])
    assert extract(graph, WHOLE_LINE).shape.right_slope == 1e-40


def test_a_narrow_spike_is_found():
    spike = hinges([1, 1, 1], 0.3337 + np.array([0, 5e-7, 1e-6]), [2e6, -4e6, 2e6])
    shape, slack = assert_within_slack(spike, UNIT)
    assert shape.values.max() == pytest.approx(1, abs=1e-9) and slack < 1e-10


def test_the_tent_map_has_every_tooth():
    shape, slack = extract(tent(12), UNIT)
    assert_array_equal(shape.knots, np.linspace(0, 1, 4097))
    assert_allclose(shape.values, np.arange(4097) % 2, rtol=0, atol=slack)
    assert slack < 1e-12


def test_many_sparse_hinges():
    parabola = sampled(np.square, np.linspace(0, 1, 2**14 + 1))
    shape, slack = extract(dying_hinges(parabola, 5000).graph(), WHOLE_LINE)
    assert_array_equal(shape.knots, parabola.knots)
    assert_allclose(shape.values, parabola.values, rtol=0, atol=1e-15)
    assert slack < 1e-14


def test_a_chain_a_thousand_layers_deep_has_a_tight_slack():
    wave = sampled(np.sin, np.linspace(-9, 9, 1001))
    chain = schedule(dying_hinges(wave, 0).graph(), width=3)
    assert chain.depth > 990
    assert assert_within_slack(chain, WHOLE_LINE, points=3)[1] < 1e-14


def test_bypassing_lanes_changes_no_output_at_all():
    chain = schedule(dying_hinges(zigzag(30, right=1), 12).graph(), width=5)
    short = bypass_lanes(chain, (WHOLE_LINE,))
    assert depths(short)[-1] <= 4 < depths(chain)[-1]
    for x in (-50.0, -0.7, 0.1, 1.3, 50.0):
        assert exact_values(short, x)[0][-1] == exact_values(chain, x)[0][-1]


@pytest.mark.parametrize(
    ("graph", "domain", "message"),
    [
        (tent(40), UNIT, "more than 10,000,000 pieces"),
        (mlp([2, 3, 1]), UNIT, "one input"),
        (Graph.chain([([[1e300]], [0]), ([[1e300]], [0])]), UNIT, "overflow"),
        (Graph.chain([([[1e300]], [0]), ([[1e300]], [0])]), WHOLE_LINE, "overflow"),
    ],
)
def test_refusals(graph, domain, message):
    with pytest.raises(RelucError, match=message):
        extract(graph, domain)


def test_gap_is_the_largest_difference_on_the_domain():
    peak, floor = Polyline([0, 1, 3], [0, 2, 0]), Polyline([0.5], [0.25])
    assert gap(peak, floor, WHOLE_LINE) == (pytest.approx(1.75, rel=1e-14), 1)
    assert gap(peak, floor, Domain(2, 9)) == (pytest.approx(0.75, rel=1e-14), 2)
    assert gap(peak, peak, WHOLE_LINE)[0] == 0


@pytest.mark.parametrize("seed", range(5))
def test_gap_is_never_below_the_exact_difference(seed):
    a, b = zigzag(9, seed, 1, -2), zigzag(7, seed + 9, 1, -2)
    exact = max(abs(exact_polyline(a, x) - exact_polyline(b, x)) for x in [*a.knots, *b.knots])
    assert exact <= gap(a, b, WHOLE_LINE)[0] <= exact * (1 + 1e-14)


def test_gap_forgives_sloped_tails_only_at_the_promised_rate():
    rate = tail_rate("float32")
    ramp = Polyline([0], [0], 0, 1)
    assert gap(ramp, Polyline([0], [0.5], 0, 1 + rate / 2), WHOLE_LINE, rate)[0] == pytest.approx(
        0.5
    )
    assert gap(ramp, Polyline([0], [0], 0, 1 + 2 * rate), WHOLE_LINE, rate) == (math.inf, math.inf)
    assert gap(ramp, Polyline([0], [0], 1e-30, 1), WHOLE_LINE, rate) == (math.inf, -math.inf)
    steeper = Polyline([0], [0], 0, 1 + rate)
    assert gap(ramp, steeper, Domain(0, 1e6), rate)[0] == pytest.approx(1e6 * rate)


def test_gap_forgives_nothing_where_a_tail_crosses_zero():
    falling, other = Polyline([0], [100], 0, -1), Polyline([0], [100], 0, -1.01)
    bound, x = gap(falling, other, WHOLE_LINE, tail_rate=0.02)
    assert (bound, x) == (pytest.approx(1), pytest.approx(100))
