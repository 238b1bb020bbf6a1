"""Polylines of the kinds that topologies have to hold, and inputs to compare them on."""

import numpy as np
from scipy.special import erf

from reluc_core.polyline import Polyline

KINDS = (
    "rough",
    "convex",
    "runs",
    "monotone",
    "whole numbers",
    "even",
    "tilted",
    "odd",
    "parabola",
)


def gelu(x):
    return x / 2 * (1 + erf(x / np.sqrt(2)))


def chords(f, low, high, pieces, *tails, spacing=np.linspace):
    knots = spacing(low, high, pieces + 1)
    return Polyline(knots, f(knots), *tails)


def extended(shape):
    """The polyline with its end pieces running on."""
    return Polyline(shape.knots[1:-1], shape.values[1:-1], *shape.slopes[[1, -2]])


def from_slopes(knots, slopes):
    return Polyline(knots, np.append(0, np.cumsum(slopes * np.diff(knots))))


def random_polyline(random, kind):
    """From 1 to 200 knots; clamped, extended, or with tails of its own."""
    count = int(random.choice([*range(1, 6), *random.integers(6, [30, 30, 200])]))
    knots = np.cumsum(random.uniform(0.1, 1, count))
    slopes = random.normal(size=count - 1)
    slopes = {
        "convex": np.sort(slopes),
        "runs": np.sin(knots[1:] * random.uniform(3, 20) / count),
        "monotone": np.exp(2 * slopes) * random.choice([-1, 1]),
    }.get(kind, slopes)
    values = from_slopes(knots, slopes).values + random.normal()
    if kind == "whole numbers":
        knots, values = np.arange(count), random.integers(3, size=count)
    elif kind == "parabola":
        knots = np.linspace(-1, random.choice([1, 2.3]), count)
        values = random.normal() * knots**2 + random.integers(2) * knots + 1
    elif kind in ("even", "tilted", "odd"):
        values = np.sin(knots * random.uniform(1, 20) / count) if count % 3 else values
        knots = (knots - knots[::-1]) / 2 + random.integers(3)
        values = values + values[::-1] * (-1 if kind == "odd" else 1) + (kind == "tilted") * knots
    shape, ends = Polyline(knots, values), random.integers(3)
    if ends == 1 and count > 2:
        return extended(shape)
    tails = random.normal(size=2) * random.integers(2, size=2)
    return Polyline(knots, values, *tails) if ends == 2 else shape


def inputs(shape, most=400):
    """At and between the knots (a sample, if they are many), and some way past both ends."""
    random, knots = np.random.default_rng(0), shape.knots
    x = np.concatenate([knots, knots[1:] - random.random(len(knots) - 1) * np.diff(knots)])
    beyond = np.array([0.01, 1, 3])
    x = random.choice(x, most, replace=False) if len(x) > most else x
    return np.concatenate([x, knots[0] - beyond, knots[-1] + beyond])


def distance(graph, shape):
    """The largest difference in float64."""
    x = inputs(shape)
    return np.abs(graph(x) - shape(x)).max()
