"""What every topology keeps: the function, the count it announced, a chain, and clear refusals."""

import numpy as np
import pytest

from reluc_core.domain import WHOLE_LINE, Domain
from reluc_core.errors import RelucError
from reluc_core.polyline import Polyline
from reluc_core.topologies.lower import TOPOLOGIES, Request, lower, neuron_count
from support.polylines import KINDS, chords, distance, extended, gelu, inputs, random_polyline

UNIT = Domain(0, 1)
EXP = chords(np.exp, 0, 1, 30)


@pytest.mark.parametrize("kind", KINDS)
def test_random_polylines_are_held_exactly(kind):
    random = np.random.default_rng(KINDS.index(kind))
    for _ in range(20):
        shape = random_polyline(random, kind)
        domain = Domain(
            *np.where(random.random(2) < 0.3, WHOLE_LINE, shape.knots[[0, -1]] + [-1, 1])
        )
        dtype, relative = (
            str(random.choice(["float16", "float32", "float64"])),
            random.random() < 0.2,
        )
        tried = [("compact", None), *(("fixed-width", width) for width in (3, 5, 6, 20))]
        if domain.finite:
            tried.append(("shallow", None))
        if not shape.left_slope or not shape.right_slope:
            tried.append(("fixed-width", 2))
        if kind == "parabola":
            tried.append(("sawtooth", None))
        for topology, width in tried:
            request = Request(domain, dtype, width, relative=relative)
            graph = lower(shape, topology, request).graph
            assert distance(graph, shape) <= 1e-11 * (1 + np.abs(shape(inputs(shape))).max())
            assert graph.is_chain and graph.width <= (width or np.inf)
            assert graph.neurons == neuron_count(shape, topology, request)


@pytest.mark.parametrize("topology", TOPOLOGIES)
@pytest.mark.parametrize(
    ("shape", "neurons"),
    [
        (Polyline([0, 1], [2, 2]), 0),
        (Polyline([0, 1], [0, 3], 3, 3), 0),
        (Polyline([-1, 0, 1], [0, 0, 1], 0, 1), 1),
        (Polyline([2], [1], 0.1, 1), 2),
        (Polyline([0, 1], [0, 1]), 2),
    ],
    ids=["constant", "line", "relu", "leaky relu", "clip"],
)
def test_simplest_functions_take_one_neuron_a_bend(topology, shape, neurons):
    graph = lower(shape, topology, Request(UNIT)).graph
    assert graph.neurons == neurons
    assert distance(graph, shape) <= 1e-15


@pytest.mark.parametrize(
    ("topology", "raw", "most"), [("fixed-depth", 90, 32), ("fixed-width", 600, 68)]
)
def test_papers_networks_before_and_after_the_passes(topology, raw, most):
    plain = lower(EXP, topology, Request(UNIT, optimize=False))
    assert plain.graph.neurons == neuron_count(EXP, topology, Request(UNIT, optimize=False)) == raw
    assert not plain.stable
    best = lower(EXP, topology, Request(UNIT))
    assert best.stable and best.steps[0] == ("lower", raw)
    assert {"merge", "prune", "schedule"} <= dict(best.steps).keys()
    assert (
        best.steps[-1][1]
        == best.graph.neurons
        <= neuron_count(EXP, topology, Request(UNIT))
        <= most
    )
    assert max(distance(plain.graph, EXP), distance(best.graph, EXP)) <= 1e-12


@pytest.mark.parametrize(
    ("shape", "neurons"),
    [(EXP, 31), (extended(EXP), 30), (chords(gelu, -4, 4, 20, 0, 1), 21)],
    ids=["clamped", "extended", "one flat tail"],
)
def test_shallow_is_one_layer_of_the_fewest_hinges(shape, neurons):
    lowered = lower(shape, "shallow", Request(UNIT))
    assert lowered.graph.widths == [neurons] and not lowered.stable


@pytest.mark.parametrize(
    ("topology", "wish", "message"),
    [
        ("deep", Request(UNIT), "no topology 'deep'; use one of fixed-depth"),
        ("compact", Request(UNIT, width=8), "use topology fixed-width for a width of 8"),
        ("fixed-width", Request(UNIT, width=1), "use a width of at least 2"),
        ("fixed-width", Request(UNIT, width=3, optimize=False), "use a width of 5"),
        ("shallow", Request(Domain(0, np.inf)), r"holds on \[0, inf\]; give a finite domain"),
        ("fixed-depth", Request(WHOLE_LINE, optimize=False), "or let it be optimised"),
        ("sawtooth", Request(UNIT), "only a quadratic's pieces.*use topology compact"),
    ],
)
@pytest.mark.parametrize("entry", [lower, neuron_count])
def test_refusals_name_what_would_work(entry, topology, wish, message):
    with pytest.raises(RelucError, match=message):
        entry(EXP, topology, wish)


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_slopes_beyond_float64_are_refused(topology):
    with pytest.raises(RelucError, match="overflow float64; rescale"):
        lower(Polyline([0, 1e-300], [0, 1e300]), topology, Request(UNIT))


@pytest.mark.parametrize("topology", ["fixed-depth", "fixed-width"])
def test_what_the_papers_weights_cannot_hold_is_rebuilt(topology):
    shape = chords(lambda x: np.exp(-x), 0, 45, 100)
    graph = lower(shape, topology, Request(Domain(0, 45), relative=True)).graph
    assert np.abs(graph(shape.knots) / shape.values - 1).max() <= 1e-11
