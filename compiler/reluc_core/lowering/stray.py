"""How far a graph strays from a polyline once it is stored and run in a format."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from reluc_core.arrays import Floats, epsilon, largest, rounded
from reluc_core.domain import Domain
from reluc_core.fit.result import Fit
from reluc_core.ir.graph import Graph
from reluc_core.ir.pieces import extract, gap
from reluc_core.polyline import Polyline
from reluc_core.proof.probes import line_probes
from reluc_core.proof.promise import tail_allowance, tail_rate
from reluc_core.proof.rounding import SAFETY, rounding_seen

# A sloped tail's allowance is shared: this much for the stored slope, the rest for the runtime.
_STORED_SHARE = 0.25
# An extraction is exact to ulps of its largest value, so a relative bound takes the domain in
# stretches over which the values span only this factor.
_STRETCH_SPAN = 1e4
# The rounding at an extreme value is judged by this share of the probes, those nearest to it.
_NEAR_SHARE = 0.1
# The worst of fewer draws than this says too little about another runtime's.
_FEWEST_TELLING_PROBES = 1024
# `verify` works in float64 too, and could not prove again a claim with less room than this.
_PROVABLE_ULPS = 16


@dataclass(frozen=True)
class Sealed:
    """A stored graph and how far it strays from the fit, in the measure of the fit's error.

    The stray is infinite where the format cannot run the graph.
    """

    graph: Graph
    stored: float = math.inf  # proved, in exact arithmetic
    rounding: float = math.inf  # measured
    reach: tuple[float, float] = (-math.inf, math.inf)  # no output lies outside
    exact: bool = False  # whether nothing at all was seen to round

    @property
    def stray(self) -> float:
        return self.stored + self.rounding


def measure_stray(graph: Graph, shape: Polyline, fit: Fit, dtype: str) -> Sealed:
    """Store the graph, and compare it with `shape` on the fit's domain."""
    graph = graph.stored_as(dtype)
    if not (np.isfinite(graph.weight.data).all() and np.isfinite(graph.bias).all()):
        return Sealed(graph)
    values, noise, rounding = measure_running(graph, shape, fit, dtype)
    if math.isinf(rounding):
        return Sealed(graph)
    held, slack = extract(graph, fit.domain)
    stored, _ = gap(held, shape, fit.domain, _STORED_SHARE * tail_rate(dtype))
    exact = stored <= slack and not noise.any()
    stored += slack
    least, most = _extremes(held, fit.domain)
    below, above = (_noise_near(sign * values, noise) + slack for sign in (1, -1))
    if fit.constraints.relative and math.isfinite(stored):
        stored = max(_relative_gap(graph, shape, fit, part) for part in _stretches(shape, fit))
    return Sealed(graph, stored, rounding, (least - below, most + above), exact)


def measure_running(
    graph: Graph, shape: Polyline, fit: Fit, dtype: str
) -> tuple[Floats, Floats, float]:
    """The value at each probe, what the network may round by there, and the bound for all forms."""
    x = line_probes(shape, fit.domain, dtype)
    allowance = (1 - _STORED_SHARE) * tail_allowance(shape, fit.domain, dtype, x)
    # Nothing is promised where a sloped tail leaves the format's own range.
    promised = (allowance == 0) | (np.abs(shape(x)) < largest(dtype) * (1 - tail_rate(dtype)))
    x, allowance, values = x[promised], allowance[promised], shape(x[promised])
    if not len(x):
        return values, values, math.inf
    seen = rounding_seen(graph, x[:, None], dtype)[:, 0]
    if len(x) < _FEWEST_TELLING_PROBES and fit.domain.finite:
        seen = np.maximum(seen, _seen_between(graph, x, dtype))
    with np.errstate(over="ignore"):
        noise = SAFETY[dtype] * np.maximum(seen - allowance, 0)
        looked_up = np.where(allowance > 0, 0, _look_up_rounding(shape, x, dtype))
    return values, noise, largest_share(np.maximum(noise, looked_up), values, fit)


def _seen_between(graph: Graph, x: Floats, dtype: str) -> Floats:
    """More draws of the rounding near each x, for a domain on which the format has few numbers.

    The graph is moved to the origin, where they lie close together.
    """
    moved = replace(graph, bias=graph.bias + graph.weight[:, [0]] @ x[:1]).stored_as(dtype)
    spacing = epsilon(dtype) * np.abs(x).max()
    steps = np.linspace(0, spacing, _FEWEST_TELLING_PROBES // len(x) + 1)
    near = rounded((x - x[0])[:, None] + steps, dtype)
    seen: Floats = rounding_seen(moved, near.reshape(-1, 1), dtype).reshape(near.shape).max(axis=1)
    return seen


def _look_up_rounding(shape: Polyline, x: Floats, dtype: str) -> Floats:
    """The worst case of `value + slope * (x - knot)`, which the table forms compute.

    The value and the sum are each rounded once, and the rise from the knot three times.
    """
    rises = np.concatenate([[0], np.abs(np.diff(shape.values)), [0]])
    rise = rises[np.searchsorted(shape.knots, x)]
    ulps = _PROVABLE_ULPS if dtype == "float64" else 1
    return np.asarray(epsilon(dtype) * (ulps * np.abs(shape(x)) + 2 * rise))


def largest_share(distances: Floats, values: Floats, fit: Fit) -> float:
    """The largest distance from the fit's values, in the measure of the fit's error."""
    if fit.constraints.relative:
        # |f| is at least |fit| / (1 + error).
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            distances = np.where(distances > 0, distances * (1 + fit.error) / np.abs(values), 0)
    return float(distances.max(initial=0))


def _extremes(shape: Polyline, domain: Domain) -> tuple[float, float]:
    values = shape(np.clip(np.append(shape.knots, domain), *domain))
    return float(values.min()), float(values.max())


def _noise_near(values: Floats, noise: Floats) -> float:
    """The most rounding among the probes that are near the least value, or could round to it."""
    near = (values <= np.quantile(values, _NEAR_SHARE, method="lower")) | (
        values - noise.max() <= values.min()
    )
    return float(noise[near].max())


def _stretches(shape: Polyline, fit: Fit) -> list[Domain]:
    sizes = np.log(np.maximum(np.abs(shape.values), np.finfo(float).tiny)) // math.log(
        _STRETCH_SPAN
    )
    cuts = shape.knots[np.flatnonzero(np.diff(sizes))]
    return [Domain(*ends) for ends in pairwise(np.union1d(cuts, fit.domain).tolist())]


def _relative_gap(graph: Graph, shape: Polyline, fit: Fit, stretch: Domain) -> float:
    """Between knots the ratio of two lines is monotone, so it is largest at a knot."""
    held, slack = extract(graph, stretch)
    x = np.clip(np.union1d(held.knots, shape.knots), *stretch)
    return largest_share(np.abs(held(x) - shape(x)) + slack, shape(x), fit)
