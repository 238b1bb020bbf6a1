"""Rewrites from one `Graph` to another that computes the same function.

Each takes a graph and, optionally, a box: one (low, high) for each input, outside which the
function is then free to change. Any callable from a graph to a graph can run among them.
"""

from reluc_core.ir.build import Affine, Builder, stack
from reluc_core.ir.graph import Graph, Layer
from reluc_core.passes.pipeline import (
    Pass,
    fold,
    fuse,
    merge,
    optimizing_passes,
    prune,
    run_passes,
    schedule,
    simplify,
    stabilize,
)

__all__ = [
    "Affine",
    "Builder",
    "Graph",
    "Layer",
    "Pass",
    "fold",
    "fuse",
    "merge",
    "optimizing_passes",
    "prune",
    "run_passes",
    "schedule",
    "simplify",
    "stabilize",
    "stack",
]
