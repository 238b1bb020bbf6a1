from dataclasses import replace

import numpy as np
import pytest

from reluc_core.compose.agreement import disagreement
from reluc_core.ir.build import Builder, stack
from reluc_core.ir.ranges import sum_ranges
from reluc_core.passes.merge import merge
from reluc_core.passes.schedule import schedule
from reluc_core.proof.interval import Interval
from support.boxes import cube, points

BOX = cube(3)


def skipping(seed):
    """Each layer reads all before it, and holds a scaled and a mirrored copy of a neuron."""
    random, builder = np.random.default_rng(seed), Builder(3)
    values = builder.input
    for _ in range(3):
        sums = values.map(random.normal(size=(3, len(values))), random.normal(size=3))
        values = stack([values, builder.layer(stack([sums, 3 * sums[0], -0.7 * sums[1]]))])
    return builder.finish(values.map(random.normal(size=(2, len(values)))))


def bound(chain, source):
    return disagreement(chain, source, BOX, Interval(*sum_ranges(chain, BOX)))


@pytest.mark.parametrize("seed", range(3))
def test_a_new_layout_differs_only_by_noise(seed):
    source = skipping(seed)
    assert bound(schedule(merge(source), BOX), source).max() <= 1e-10


@pytest.mark.parametrize("change", [1e-12, 1e-3])
def test_a_change_to_any_neuron_is_covered(change):
    source, x = skipping(0), points(BOX, 200)
    chain = schedule(merge(source), BOX)
    for step in change * np.eye(len(chain.bias))[::3]:
        changed = replace(chain, bias=chain.bias + step)
        # Evaluating in float64 rounds too.
        assert np.all(np.abs(changed(x) - source(x)) <= bound(changed, source) + 1e-13)
