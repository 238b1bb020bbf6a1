"""Proving a distance, beside the dense sampling that proves nothing."""

import numpy as np

from harness import Row, duration, seconds
from reluc_core.domain import WHOLE_LINE, Domain
from reluc_core.ir.graph import Graph, Layer
from reluc_core.polyline import Polyline
from reluc_core.proof.asymptotes import asymptote
from reluc_core.proof.distance import distance
from reluc_core.targets.formula import Formula
from reluc_core.targets.network import SmoothNetwork
from reluc_core.targets.syntax import parse_formula

SAMPLES_A_PIECE = 100
MOST_SAMPLES = 10**7


def formula(text):
    return lambda: Formula(parse_formula(text))


def tanh_network(*sizes):
    random = np.random.default_rng(0)
    kinds = [parse_formula("tanh")] * (len(sizes) - 2) + ["linear"]
    layers = [
        Layer(random.normal(0, 1.5 / np.sqrt(n), (m, n)), random.normal(0, 0.5, m), kind, (k,))
        for k, (n, m, kind) in enumerate(zip(sizes, sizes[1:], kinds, strict=False))
    ]
    return lambda: SmoothNetwork(Graph.from_layers(1, layers), "network")


def row(name, make, pieces, domain, goal=None):
    """`make` gives a new target each time, so that no run gains from what an earlier one found."""
    target, span = make(), domain if domain.finite else Domain(-6, 6)
    knots = np.linspace(*span, pieces + 1)
    slopes = [] if domain.finite else [asymptote(target, side).slope for side in (-1, 1)]
    shape = Polyline(knots, target(knots), *slopes)
    found = distance(target, shape, domain)
    x = np.linspace(*span, min(pieces * SAMPLES_A_PIECE, MOST_SAMPLES))
    proving = seconds(lambda: distance(make(), shape, domain))
    sampling = seconds(lambda: np.abs(target(x) - shape(x)).max())
    return Row(
        f"proof of {name}, {pieces:,} pieces",
        f"{duration(proving)}, within {found.upper / found.attained - 1:.0e} of the true error",
        f"{len(x):,} samples: {duration(sampling)}",
        f"≤ {duration(goal)}" if goal else "",
        proving <= goal if goal else None,
    )


def rows():
    yield row("GELU", formula("gelu"), 16, Domain(-4, 4))
    yield row("GELU on the whole line", formula("gelu"), 16, WHOLE_LINE)
    yield row("GELU", formula("gelu"), 4096, Domain(-4, 4))
    yield row("sin(x)/x", formula("sin(x)/x"), 64, Domain(-9, 11))
    for pieces in (10**5, 10**6):
        yield row("sin(30x)", formula("sin(30*x)"), pieces, Domain(0, 10))
    yield row("a 1-16-16-1 tanh MLP", tanh_network(1, 16, 16, 1), 32, Domain(-3, 3), 1.0)
    yield row("a 1-64-64-64-1 tanh MLP", tanh_network(1, 64, 64, 64, 1), 32, Domain(-3, 3), 1.0)
