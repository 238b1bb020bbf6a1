"""Enclosures of ReLU networks in which what two similar neurons have in common cancels.

On a cell of the box, every value is an affine form in symbols that range over [-1, 1]: one for each
input, and one for each ReLU that switches in the cell. A neuron that is nearly a multiple of
another is written as that multiple plus a remainder, so the two share a symbol.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reluc_core.arrays import Floats, Indices, epsilon
from reluc_core.ir.graph import Graph, Layer

# Roundings in relaxing one ReLU, besides those in its sums over terms and over symbols.
_EXTRA_ROUNDINGS = 16
# Below this cosine between two sums, the remainder is larger than a ReLU's own relaxation.
_PARALLEL = 0.8


@dataclass(frozen=True)
class Forms:
    """`terms[unit, cell]` holds a centre and then each symbol's factor.

    `fuzz[unit, cell]` bounds the rounding in a layer's sums, or what its activation adds to that.
    """

    terms: Floats
    fuzz: Floats

    @property
    def radius(self) -> Floats:
        return _radius(self.terms)


@dataclass(frozen=True)
class _Match:
    """Each of `units` has a sum near `factors` times that of `partners`, in block `block`."""

    block: int
    units: Indices
    partners: Indices
    factors: Floats


class Enclosure:
    """Encloses the layers of one graph, or of two that read the same input, on cells of a box."""

    def __init__(self, graphs: Sequence[Graph]) -> None:
        self._layers: list[Layer] = []
        for graph in graphs:
            shift = len(self._layers)
            self._layers += [
                Layer(
                    layer.weight.toarray(),
                    layer.bias,
                    layer.activation,
                    tuple(source and source + shift for source in layer.sources),
                )
                for layer in graph.layers
            ]
        # Partners are chosen on the first cell enclosed, which should be the whole box.
        self._matches: dict[int, list[_Match]] = {}

    def __call__(self, centres: Floats, radii: Floats) -> tuple[list[Forms], list[Forms]]:
        """The sums and the values of each block, on cells given as `[inputs, cells]`."""
        inputs = len(centres)
        terms = np.zeros((*centres.shape, 1 + inputs))
        terms[..., 0] = centres
        terms[np.arange(inputs), :, 1 + np.arange(inputs)] = radii
        sums = [Forms(terms, np.zeros_like(centres))]
        values = sums.copy()
        for layer in self._layers:
            read = [Forms(values[k].terms, sums[k].fuzz + values[k].fuzz) for k in layer.sources]
            sums.append(_weighed(layer, read, values[-1].terms.shape[-1]))
            if layer.activation == "relu":
                values.append(self._relu(sums, values))
            else:
                values.append(Forms(sums[-1].terms, np.zeros_like(sums[-1].fuzz)))
        return sums, values

    def _relu(self, sums: list[Forms], values: list[Forms]) -> Forms:
        block, z = len(values), sums[-1]
        if block not in self._matches:
            earlier = [k for k in range(1, block) if self._layers[k - 1].activation == "relu"]
            self._matches[block] = _matches(sums, earlier)
        terms, errors = _relaxed(z.terms)
        fuzz = _rounding(z.terms.shape[-1]) * (np.abs(z.terms[..., 0]) + z.radius)
        borrowed = []
        for match in self._matches[block]:
            factors = match.factors[:, None, None]
            rest = z.terms[match.units]
            partner = sums[match.block].terms[match.partners]
            rest[..., : partner.shape[-1]] -= factors * partner
            error = (np.abs(rest[..., 0]) + _radius(rest)) / 2
            # Relaxed by itself, a unit leaves its own error and its partner's uncancelled.
            unit, cell = np.nonzero(error < 2 * errors[match.units])
            rows, own = match.units[unit], factors[unit, 0]
            # relu(z) = c*relu(p) + rest/2, within |rest|/2; for c < 0, relu(z) = z + relu(-z).
            terms[rows, cell] = (
                np.sign(own) * rest[unit, cell] / 2 + (own < 0) * z.terms[rows, cell]
            )
            errors[rows, cell] = error[unit, cell]
            borrowed.append((match.block, rows, cell, match.partners[unit], np.abs(own)))
        result = Forms(_with_symbols(terms, errors), fuzz)
        for source, rows, cell, partners, factors in borrowed:
            lender = result if source == block else values[source]
            result.terms[rows, cell, : lender.terms.shape[-1]] += (
                factors * lender.terms[partners, cell]
            )
            fuzz[rows, cell] += 4 * factors[:, 0] * lender.fuzz[partners, cell]
        return result


def widened(terms: Floats, symbols: int) -> Floats:
    """The same forms, over more symbols."""
    if terms.shape[-1] == symbols:
        return terms
    wide = np.zeros((*terms.shape[:-1], symbols))
    wide[..., : terms.shape[-1]] = terms
    return wide


def _radius(terms: Floats) -> Floats:
    return np.abs(terms[..., 1:]) @ np.ones(terms.shape[-1] - 1)


def _rounding(terms: int) -> float:
    return (terms + _EXTRA_ROUNDINGS) * epsilon("float64")


def _weighed(layer: Layer, blocks: list[Forms], symbols: int) -> Forms:
    used = max(block.terms.shape[-1] for block in blocks)
    read = np.concatenate([widened(block.terms, used) for block in blocks])
    terms = (layer.weight @ read.reshape(len(read), -1)).reshape(-1, *read.shape[1:])
    terms[..., 0] += layer.bias[:, None]
    rate = _rounding(len(read) + used)
    fuzz = np.concatenate([block.fuzz for block in blocks]) * (1 + rate)
    fuzz = np.abs(layer.weight) @ (fuzz + rate * (np.abs(read[..., 0]) + _radius(read)))
    return Forms(widened(terms, symbols), fuzz + rate * np.abs(layer.bias)[:, None])


def _relaxed(z: Floats) -> tuple[Floats, Floats]:
    """The line through the middle of each ReLU on its range, and how far the ReLU is from it."""
    radius = _radius(z)
    below, above = np.maximum(radius - z[..., 0], 0), np.maximum(radius + z[..., 0], 0)
    slopes = above / np.maximum(above + below, np.finfo(np.float64).tiny)
    errors = np.maximum(slopes * below, (1 - slopes) * above) / 2
    terms = z * slopes[..., None]
    terms[..., 0] += errors
    return terms, errors


def _with_symbols(terms: Floats, errors: Floats) -> Floats:
    """Give each error that is not zero a symbol of its own within its cell."""
    unit, cell = np.nonzero(errors)
    ranks = np.cumsum(errors != 0, axis=0)
    wide = widened(terms, terms.shape[-1] + int(ranks.max()))
    wide[unit, cell, terms.shape[-1] - 1 + ranks[unit, cell]] = errors[unit, cell]
    return wide


def _matches(sums: list[Forms], earlier: list[int]) -> list[_Match]:
    """For each unit of the last block, the most nearly parallel neuron before it, if any."""
    blocks = [*earlier, len(sums) - 1]
    z = sums[-1].terms[:, 0]
    others = np.concatenate([widened(sums[k].terms[:, 0], z.shape[1]) for k in blocks])
    homes = np.concatenate([np.full(len(sums[k].terms), k) for k in blocks])
    places = np.concatenate([np.arange(len(sums[k].terms)) for k in blocks])
    lengths = np.maximum(np.linalg.norm(others, axis=1), np.finfo(np.float64).tiny)
    first = len(others) - len(z)
    cosines = (z / lengths[first:, None]) @ (others / lengths[:, None]).T
    # Within its own layer, a unit can only lean on one that leans on none there.
    free = np.arange(len(others)) < first
    best = np.full(len(z), -1)
    for unit, row in enumerate(np.abs(cosines)):
        closest = int(np.argmax(row * free))
        if free[closest] and row[closest] > _PARALLEL:
            best[unit] = closest
        free[first + unit] = best[unit] < first
    factors = cosines[np.arange(len(z)), best] * lengths[first:] / lengths[best]
    groups = ((k, np.flatnonzero((best >= 0) & (homes[best] == k))) for k in blocks)
    return [
        _Match(k, units, places[best[units]], factors[units]) for k, units in groups if len(units)
    ]
