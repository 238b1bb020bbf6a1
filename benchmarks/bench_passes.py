"""Exact pieces, and the passes on the paper's networks."""

import sys
from itertools import pairwise

import numpy as np

from harness import Row, duration, process, seconds
from reluc.passes import Graph, optimizing_passes, run_passes, simplify
from reluc_core.domain import Domain
from reluc_core.ir.pieces import extract
from reluc_core.polyline import Polyline
from reluc_core.topologies.lower import Request, lower
from reluc_core.topologies.paper import fixed_depth, fixed_width

DOMAIN = Domain(-3, 3)
TENT = """
import reluc
layers = [([[1], [1]], [0, -0.5]), *[([[2, -4], [2, -4]], [0, -0.5])] * 39, ([[2, -4]], [0])]
try:
    reluc.verify(reluc.from_layers(layers, (0, 1)), against="x")
except reluc.RelucError as refusal:
    assert "10,000,000 pieces" in str(refusal)
else:
    raise SystemExit("not refused")
"""


def wave(pieces):
    knots = np.linspace(*DOMAIN, pieces + 1)
    return Polyline(knots, np.sin(3 * knots) * np.exp(-(knots**2) / 4))


def dense(*sizes):
    random = np.random.default_rng(7)
    return Graph.chain(
        [(random.normal(0, m**-0.5, (n, m)), random.normal(0, 0.5, n)) for m, n in pairwise(sizes)]
    )


def timed(case, work, describe, limit=None):
    results = []
    took = seconds(lambda: results.append(work()), repeats=3)
    goal, met = (f"≤ {duration(limit)}", took <= limit) if limit else ("", None)
    return Row(case, f"{duration(took)}; {describe(results[0])}", goal=goal, met=met)


def extraction(case, graph, limit=None):
    def describe(pieces):
        return f"{len(pieces.shape.knots) - 1:,} pieces, proved to {pieces.slack:.0e}"

    return timed(f"exact pieces of {case}", lambda: extract(graph, DOMAIN), describe, limit)


def optimization(name, graph, width, limit=None):
    return timed(
        f"passes on {name}",
        lambda: run_passes(graph, optimizing_passes(width))[0],
        lambda result: f"{graph.neurons:,} neurons to {result.neurons:,}",
        limit,
    )


def rows():
    yield extraction("a 1-64-64-1 network", dense(1, 64, 64, 1), 0.01)
    yield extraction("a 1-512-512-512-1 network", dense(1, 512, 512, 512, 1), 2)
    yield extraction("30 dense layers of 16", dense(1, *[16] * 30, 1))
    for pieces, limit in ((10**5, 2), (10**6, None)):
        graph = lower(wave(pieces), "compact", Request(DOMAIN)).graph
        yield extraction(f"a compact network, n = {pieces:,}", graph, limit)
    for pieces, limit in ((10, None), (10**4, None), (10**5, 2)):
        yield optimization(f"fixed-depth, n = {pieces:,}", fixed_depth(wave(pieces)), None, limit)
    for pieces, limit in ((10, None), (1000, 3), (4000, None)):
        yield optimization(f"fixed-width, n = {pieces:,}", fixed_width(wave(pieces)), 5, limit)
    wide = dense(8, 256, 256, 256, 4)
    yield timed(
        "simplify an 8-256-256-256-4 network on a box",
        lambda: simplify(wide, [(0, 0.3)] * 8)[0],
        lambda result: f"{wide.neurons} neurons to {result.neurons}",
    )
    took, memory = process([sys.executable, "-c", TENT])
    result = f"{duration(took)}, {memory:.0f} MB"
    yield Row("refuse a 40-layer tent map", result, goal="≤ 1 GB", met=memory <= 1024)
