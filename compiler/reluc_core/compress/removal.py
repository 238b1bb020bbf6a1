"""Which neurons to remove first, and the network that is left. Nothing here needs to be exact.

A removed neuron is replaced by the least-squares combination of what its layer keeps, as in Optimal
Brain Surgeon (Hassibi and Stork, 1993). That merges near-parallel neurons, turns weak ones into
constants, and folds those that are nearly always on into a skip edge.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from reluc_core.arrays import Floats, Indices, Mask
from reluc_core.compress.bound import one_cell
from reluc_core.compress.zonotopes import Enclosure, Forms
from reluc_core.domain import Box
from reluc_core.ir.build import Affine, Builder, stack
from reluc_core.ir.evaluate import walk
from reluc_core.ir.graph import Graph

# Damping of least squares, relative to each variance: it keeps weights small enough for float32.
_RIDGE = 1e-9
# A neuron whose sum dips below zero by less than this share of its peak is nearly always on.
_SHALLOW_DIP = 0.15
_SLOPE_SAMPLES = 256
# Rounds of Lawson's reweighting, which turns least squares into least maximum error.
_LAWSON_ROUNDS = 12


@dataclass(frozen=True)
class Moments:
    """The means and covariances of a layer's values, then of the sums of the units in `on`."""

    mean: Floats
    covariance: Floats
    on: Indices


def layer_values(graph: Graph, x: Floats) -> tuple[list[Floats], list[Floats]]:
    """The sums and values of each layer at the points, as `[units, points]`."""
    sums, values = ([np.empty((size, len(x))) for size in graph.sizes] for _ in range(2))
    for rows, k, z, h in walk(graph, x):
        sums[k][:, rows], values[k][:, rows] = z, h
    return sums, values


def sampled_moments(sums: Floats, values: Floats) -> Moments:
    on = _nearly_on(sums.min(axis=1), sums.max(axis=1))
    features = np.vstack([values, sums[on]])
    return Moments(features.mean(axis=1), np.atleast_2d(np.cov(features)), on)


def enclosed_moments(graph: Graph, box: Box) -> list[Moments]:
    """Moments of each layer's enclosure: what looks small in them can be proved to be small."""

    def moments(sums: Forms, values: Forms) -> Moments:
        centre, radius = sums.terms[:, 0, 0], sums.radius[:, 0]
        on = _nearly_on(centre - radius, centre + radius)
        linear = np.zeros((len(on), values.terms.shape[-1]))
        linear[:, : sums.terms.shape[-1]] = sums.terms[on, 0]
        forms = np.vstack([values.terms[:, 0], linear])
        return Moments(forms[:, 0], forms[:, 1:] @ forms[:, 1:].T, on)

    return list(map(moments, *Enclosure([graph])(*one_cell(box))))[1:]


def _nearly_on(low: Floats, high: Floats) -> Indices:
    return np.flatnonzero(-low < _SHALLOW_DIP * high)


def removal_order(graph: Graph, moments: list[Moments], sums: list[Floats]) -> Indices:
    """The numbers of the ReLU units, from the one whose loss matters least."""
    gains = _gains(graph, [z[:, -_SLOPE_SAMPLES:] for z in sums])
    costs = np.full(len(graph.bias), np.inf)
    for k, kind in enumerate(graph.activations):
        if kind == "relu":
            units = slice(*(graph.starts[k + 1 : k + 3] - graph.inputs))
            costs[units] = _elimination_costs(_damped(moments[k].covariance), gains[k])
    return np.argsort(costs, kind="stable")[: graph.neurons]


def _gains(graph: Graph, sums: list[Floats]) -> list[Floats]:
    """For each layer, `[units, points]`: the slope of an output, in turn, along each unit."""
    points = sums[0].shape[1]
    slopes = [np.zeros((size, points)) for size in (graph.inputs, *graph.sizes)]
    turns = np.arange(max(points, graph.outputs))
    slopes[-1][turns % graph.outputs, turns % points] = 1
    for k, layer in reversed(list(enumerate(graph.layers))):
        # A unit that is off at every sample may be on elsewhere, so none counts as wholly off.
        gate = np.where(sums[k] > 0, 1, 0.1) if layer.activation == "relu" else 1
        back = layer.weight.T @ (slopes[k + 1] * gate)
        cuts = np.cumsum([len(slopes[source]) for source in layer.sources])
        for source, part in zip(layer.sources, np.split(back, cuts), strict=False):
            slopes[source] += part
    return slopes[1:]


def _damped(covariance: Floats) -> Floats:
    variances = np.diag(covariance)
    floor = max(variances.max(initial=0) * _RIDGE, 1e-150)
    return covariance + np.diag(_RIDGE * np.maximum(variances, floor))


def _elimination_costs(covariance: Floats, gains: Floats) -> Floats:
    """The squared error of the layer once each unit, and all cheaper ones, have gone."""
    units = len(gains)
    inverse, weights = np.linalg.inv(covariance)[:units, :units], gains.copy()
    pivots, least = np.diag(inverse).copy(), 1 / np.diag(covariance)[:units]
    # As in a pivoted Cholesky factorisation, only the row that is needed is brought up to date.
    factors = np.zeros((units, units))
    costs, total = np.full(units, np.nan), 0.0
    for done in range(units):
        steps = np.einsum("ij,ij->i", weights, weights) / np.maximum(pivots, least)
        unit = int(np.argmin(np.where(np.isnan(costs), steps, np.inf)))
        costs[unit] = total = total + steps[unit]
        root = np.sqrt(max(pivots[unit], least[unit]))
        factors[done] = (inverse[unit] - factors[:done, unit] @ factors[:done]) / root
        weights -= np.outer(factors[done] / root, weights[unit])
        pivots -= factors[done] ** 2
    return costs


def without(
    graph: Graph,
    removed: Indices,
    moments: list[Moments],
    samples: tuple[Floats, list[Floats]] | None = None,
) -> Graph:
    """The graph without the units. Given points and the graph's sums there, it is refitted too."""
    kept = np.ones(len(graph.bias), dtype=bool)
    kept[removed] = False
    builder = Builder(graph.inputs)
    blocks = [builder.input]
    seen = samples[0].T if samples else np.empty(0)
    for k, layer in enumerate(graph.layers):
        sums = stack([blocks[source] for source in layer.sources]).map(layer.weight, layer.bias)
        last = k == len(graph.sizes) - 1
        if samples and (last or layer.activation == "relu"):
            sums = _refitted(sums, seen, samples[1][k], _LAWSON_ROUNDS if last else 1)
        if layer.activation == "linear":
            blocks.append(sums)
            continue
        keep = kept[slice(*(graph.starts[k + 1 : k + 3] - graph.inputs))]
        blocks.append(_stand_ins(builder.layer(sums[keep]), sums, keep, moments[k]))
        if samples:
            values = sums.weight[keep].toarray() @ seen[sums.columns] + sums.bias[keep, None]
            seen = np.vstack([seen, np.maximum(values, 0)])
    return builder.finish(blocks[-1])


def _stand_ins(neurons: Affine, sums: Affine, keep: Mask, moments: Moments) -> Affine:
    """Each value of a layer, from its kept neurons and the sums of the folded ones."""
    folded = np.flatnonzero(~keep[moments.on])
    features = np.concatenate([np.flatnonzero(keep), len(keep) + folded])
    gone = np.flatnonzero(~keep)
    mix = np.eye(len(keep), len(moments.mean))[:, features]
    covariance = moments.covariance[features]
    mix[gone] = np.linalg.solve(_damped(covariance[:, features]), covariance[:, gone]).T
    shift = np.where(keep, 0, moments.mean[: len(keep)] - mix @ moments.mean[features])
    return stack([neurons, sums[moments.on[folded]]]).map(mix, shift)


def _refitted(sums: Affine, seen: Floats, wanted: Floats, rounds: int) -> Affine:
    """The sums, corrected through the values that they already read to be nearest `wanted`."""
    read = np.unique(sums.weight.indices)
    features = np.vstack([seen[sums.columns[read]], np.ones(seen.shape[1])])
    missing = wanted - sums.weight[:, read].toarray() @ features[:-1] - sums.bias[:, None]
    emphasis = np.ones(seen.shape[1])
    tried = []
    for _ in range(rounds):
        weighted = features * emphasis
        change = np.linalg.solve(_damped(weighted @ features.T), weighted @ missing.T).T
        errors = np.abs(missing - change @ features).max(axis=0)
        tried.append((errors.max(), change))
        emphasis = emphasis * (errors / max(errors.max(), 1e-300) + 0.1)
    _, change = min(tried, key=lambda attempt: attempt[0])
    own = Affine(sums.columns[read], sparse.csr_array(change[:, :-1]), change[:, -1])
    return sums + own
