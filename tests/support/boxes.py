"""Boxes, points in them and smooth networks, for tests of several inputs."""

import numpy as np

from reluc_core.domain import Domain
from reluc_core.ir.graph import Graph, Layer
from reluc_core.targets.syntax import parse_formula

SQUARE = {"x": (-1, 1), "y": (-1, 1)}


def cube(inputs, reach=1.0):
    return (Domain(-reach, reach),) * inputs


def points(ranges, count=20_000, dtype=np.float32):
    """Seeded points that the format holds; a quarter of their coordinates lie on a face."""
    random = np.random.default_rng(1)
    low, high = np.nan_to_num(np.array(list(ranges), float), posinf=50, neginf=-50).T
    shares = np.clip(random.uniform(-1 / 6, 7 / 6, (count, len(low))), 0, 1)
    return (low + shares * (high - low)).astype(dtype).astype(np.float64)


def smooth_mlp(sizes, activations, seed=0):
    """Random float32 weights; an activation is "relu" or a formula in x."""
    random = np.random.default_rng(seed)
    kinds = [kind if kind == "relu" else parse_formula(kind) for kind in activations]
    layers = [
        Layer(
            (random.normal(size=(size, fan)) / np.sqrt(fan)).astype(np.float32),
            random.normal(0, 0.3, size).astype(np.float32),
            kind,
            (k,),
        )
        for k, (fan, size, kind) in enumerate(
            zip(sizes, sizes[1:], [*kinds, "linear"], strict=False)
        )
    ]
    return Graph.from_layers(sizes[0], layers)
