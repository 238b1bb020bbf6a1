"""A small float32 network of each topology, on [-1, 1]."""

import numpy as np

from support.exports import compiled

TOPOLOGIES = {
    "fixed-depth": ("tanh(2*x)", {"pieces": 9}),
    "fixed-width": ("tanh(2*x)", {"pieces": 9}),
    "fixed-depth, unoptimised": ("exp(x)", {"pieces": 4, "optimize": False}),
    "fixed-width, unoptimised": ("exp(x)", {"pieces": 4, "optimize": False}),
    "fixed-width, two wide": ("exp(x)", {"pieces": 6, "width": 2}),
    "shallow": ("tanh(2*x)", {"pieces": 9}),
    "compact": ("sin(4*x)", {"pieces": 40}),
    "sawtooth": ("x^2", {"pieces": 16}),
    "resnet": ("exp(x)", {"pieces": 6}),
    "bumps": ("sin(x)", {"tol": 0.3, "lipschitz": 1}),
    "barron": ("cos(2*x)", {"neurons": 16}),
}


def network_of(case):
    formula, options = TOPOLOGIES[case]
    return compiled(formula, (-1, 1), topology=case.split(",")[0], **options)


def inputs_of(net, count):
    return np.linspace(*net.domain, count, dtype=np.float32)[:, None]


def expected(net, x):
    """The fit's values, or the weights' where the claim is a mean, and what rounding may add."""
    if net.fit and net.norm == "max":
        return np.interp(x, net.fit.knots, net.fit.values), net.error - net.fit.error
    return net(x), 1e-4
