"""Graphs to test with, and their values in exact rational arithmetic."""

from fractions import Fraction
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array, diags_array

from reluc_core.ir.graph import Graph, Layer
from reluc_core.polyline import Polyline


def exact_values(graph, x):
    """Every value of a ReLU graph at one input, and every unit's sum, as fractions."""
    values, sums, weight = [Fraction(v) for v in np.atleast_1d(x).tolist()], [], graph.weight
    for unit, relu in enumerate(graph.has("relu")[graph.inputs :]):
        entries = slice(*weight.indptr[unit : unit + 2])
        terms = zip(weight.data[entries].tolist(), weight.indices[entries].tolist(), strict=True)
        sums.append(sum((Fraction(w) * values[j] for w, j in terms), Fraction(graph.bias[unit])))
        values.append(max(sums[-1], 0) if relu else sums[-1])
    return values, sums


def exact_polyline(shape, x):
    knots, values = [list(map(Fraction, part.tolist())) for part in (shape.knots, shape.values)]
    i = int(np.searchsorted(shape.knots, x))
    if i in (0, len(knots)):
        end, slope = (0, shape.left_slope) if i == 0 else (-1, shape.right_slope)
        return values[end] + Fraction(slope) * (Fraction(x) - knots[end])
    share = (Fraction(x) - knots[i - 1]) / (knots[i] - knots[i - 1])
    return values[i - 1] + share * (values[i] - values[i - 1])


def mlp(sizes, seed=0, gain=1.0):
    """A dense chain with weights of variance gain² / fan-in."""
    random = np.random.default_rng(seed)
    return Graph.chain(
        [
            (random.normal(0, gain / np.sqrt(m), (n, m)), random.normal(0, 0.5, n))
            for m, n in pairwise(sizes)
        ]
    )


def hinges(slopes, knots, weights, bias=0.0):
    """The sum of `weight * relu(slope * (x - knot))`."""
    slopes = np.array(slopes, dtype=float)
    return Graph.chain([(slopes[:, None], -slopes * knots), ([weights], [bias])])


def tent(depth):
    """Telgarsky's tent map, composed: 2**depth pieces on [0, 1]."""
    inner = [([[2, -4], [2, -4]], [0, -0.5])] * (depth - 1)
    return Graph.chain([([[1], [1]], [0, -0.5]), *inner, ([[2, -4]], [0])])


def tangled(seed, inputs=1, outputs=1):
    """Skip edges, linear layers, copies, mirror images, and dead, unused and carrying neurons."""
    random = np.random.default_rng(seed)
    sizes, layers = [inputs], []
    for k in range(depth := int(random.integers(1, 6)) + 1):
        sources = tuple(s for s in range(k + 1) if s == k or random.random() < 0.35)
        units = outputs if k == depth - 1 else int(random.integers(1, 7))
        shape = (units, sum(sizes[s] for s in sources) + 1)
        rows = random.normal(size=shape) if seed % 2 else random.integers(-2, 3, shape) / 2
        rows *= random.random(shape) < 0.7
        for row, choice in zip(rows[1:], random.integers(0, 7, units), strict=False):
            row[:] = [rows[0] * 3, -rows[0], abs(row), -abs(row), row, row, row][choice]
        linear = k == depth - 1 or random.random() < 0.2
        layers.append(Layer(rows[:, 1:], rows[:, 0], "linear" if linear else "relu", sources))
        sizes.append(units)
    return Graph.from_layers(inputs, layers)


def disguised(graph, seed=0):
    """The same function, with each hidden layer's neurons shuffled and rescaled."""
    random = np.random.default_rng(seed)
    hidden = graph.has("relu")
    order = np.lexsort((np.where(hidden, random.random(len(hidden)), 0), graph.block_of))
    scale = np.where(hidden, np.exp(random.uniform(-2, 2, len(hidden))), 1)
    units = order[graph.inputs :] - graph.inputs
    weight = diags_array(scale[graph.inputs :]) @ graph.weight @ diags_array(1 / scale)
    bias = (scale[graph.inputs :] * graph.bias)[units]
    weight = csr_array(weight)[units][:, order]
    return Graph(graph.inputs, weight, bias, graph.sizes, graph.activations)


def zigzag(pieces, seed=0, left=0.0, right=0.0):
    """Uneven knots on both sides of zero; values of both signs; rising, falling and flat pieces."""
    random = np.random.default_rng(seed)
    knots = np.cumsum(random.uniform(0.2, 1, pieces + 1)) * 6 / (pieces + 1) - 2
    values = np.cumsum(random.normal(size=pieces + 1) * (random.random(pieces + 1) < 0.8))
    return Polyline(knots, values / np.sqrt(pieces + 1) - 0.3, left, right)


def sampled(function, knots):
    return Polyline(knots, function(np.asarray(knots)))
