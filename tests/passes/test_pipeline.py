from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from reluc import passes
from reluc.passes import merge, run_passes, simplify
from reluc_core.errors import RelucError
from reluc_core.ir.evaluate import evaluate
from support.graphs import disguised, hinges, mlp, tangled

ALL = [passes.merge, passes.prune, passes.fold, passes.fuse, passes.stabilize, passes.schedule]
TWINS = hinges([1, 2], [0.5, 0.5], [1, 1])


def random_case(seed):
    """A graph, a box or None, and inputs that reach as far as the box lets them."""
    random = np.random.default_rng(seed)
    inputs, outputs = random.choice([1, 1, 2, 3]), random.choice([1, 1, 2])
    box = [(-1.5, 2)] * inputs if random.random() < 0.5 else None
    reach = 1 if box else np.geomspace(1, 1e6, 60)[:, None]
    graph = disguised(tangled(seed, inputs, outputs), seed)
    return graph, box, random.uniform(-1.5, 2, (60, inputs)) * reach


def assert_same_function(a, b, x):
    scale = 1 + np.abs(x).max(axis=1, keepdims=True)
    assert_allclose(evaluate(a, x) / scale, evaluate(b, x) / scale, rtol=0, atol=1e-11)


@pytest.mark.parametrize("seed", range(80))
def test_random_graphs_keep_their_function_through_every_pass_in_any_order(seed):
    graph, box, x = random_case(seed)
    current = graph
    for run in np.random.default_rng(seed).permutation(ALL):
        current, _ = run_passes(current, [partial(run, box=box)])
        assert_same_function(current, graph, x)
        assert run(current, box) is current


@pytest.mark.parametrize("seed", range(100, 130))
def test_simplify_never_adds_neurons_and_keeps_a_chain(seed):
    graph, box, x = random_case(seed)
    for before in (graph, passes.schedule(graph, box)):
        after, _ = simplify(before, box)
        assert after.neurons <= before.neurons and after.is_chain >= before.is_chain
        assert_same_function(after, graph, x)
        assert simplify(after, box) == (after, ())


@pytest.mark.parametrize("seed", range(200, 220))
def test_random_graphs_keep_their_function_at_the_least_width_that_works(seed):
    graph, box, x = random_case(seed)
    for width in range(1, 40):
        try:
            chain = passes.schedule(graph, box, width)
            break
        except RelucError as refusal:
            assert "leaves no room" in str(refusal)
    assert chain.is_chain and chain.width <= width
    assert_same_function(chain, graph, x)


def test_any_callable_is_a_pass_and_is_reported_by_name():
    class Nothing:
        def __call__(self, graph):
            return graph

    _, steps = run_passes(TWINS, [lambda graph: graph, partial(merge, box=None), Nothing()])
    assert steps == (("<lambda>", 2), ("merge", 1), ("Nothing", 1))


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, "returned NoneType"),
        (replace(TWINS, bias=[0, 0, np.inf]), "left a weight or bias that is not finite"),
        (mlp([2, 1]), "turned 1 inputs and 1 outputs into 2 and 1"),
    ],
)
def test_a_users_faulty_pass_is_refused_by_name(result, message):
    def careless(graph):
        return result

    with pytest.raises(RelucError, match=f"the pass careless {message}"):
        run_passes(TWINS, [careless])


@pytest.mark.parametrize("bad", [merge, "merge", ["merge"]])
def test_passes_must_be_a_list_of_functions(bad):
    with pytest.raises(RelucError, match="function"):
        run_passes(TWINS, bad)


@pytest.mark.parametrize("run", [*ALL, simplify])
def test_a_pass_refuses_what_is_no_sound_graph(run):
    with pytest.raises(RelucError, match=r"net\.graph"):
        run(TWINS.layers)
    with pytest.raises(RelucError, match="not finite"):
        run(replace(TWINS, bias=[np.nan, 0, 0]))
