"""Writing a plain chain a layer at a time, with sums that ride along from layer to layer.

A *row* is an affine function of the newest layer: its weights, then its bias. Rows are dense,
since the layers of these topologies are either narrow or fully connected.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reluc_core.arrays import Floats, epsilon, largest
from reluc_core.domain import Domain
from reluc_core.ir.graph import Graph
from reluc_core.polyline import Polyline

FEW_TERMS = 2
"""Adding this many terms to a sloped tail keeps it within the few ulps that are promised."""

# A longer hinge is scaled down in float16, whose small weights have few digits.
_LONGEST_HALF_HINGE = 16


class Ramp(NamedTuple):
    """relu(facing * (x - anchor))."""

    facing: int
    anchor: float


class Lane(NamedTuple):
    """The way that a value of either sign gets through a ReLU layer unchanged.

    With `sign` 1 it is lifted by its least value, with -1 it is taken from its greatest, and with
    0 its positive and negative parts take a neuron each, which needs no offset.
    """

    sign: int = 1
    gain: float = 1.0  # a power of two

    @property
    def neurons(self) -> int:
        return 1 if self.sign else 2


class Cargo(NamedTuple):
    """A row to carry, and values that span it but for any growth in its lane's direction.

    Tails alone have no `values`, and take no neuron if they are flat.
    """

    row: Floats
    values: Floats | None
    lane: Lane = Lane()


def tail_lane(shape: Polyline, dtype: str) -> Lane | None:
    """The lane for a value that grows as the polyline's tails do; None if both are flat."""
    rises = (-shape.left_slope, shape.right_slope)
    if not any(rises):
        return None
    # Hidden values stay finite, or the zero weights of a dense runtime would turn them into NaN.
    room = 2 if dtype == "float16" else 1
    gain = 1 / power_above(max(1.0, room * max(map(abs, rises))))
    return Lane(int(max(rises) > 0) - int(min(rises) < 0), gain)


def endless_slopes(shape: Polyline, domain: Domain) -> list[int]:
    """The sides, -1 and 1, on which a sloped tail runs to an infinite end of the domain."""
    tails = zip((-1, 1), (shape.left_slope, shape.right_slope), domain, strict=True)
    return [side for side, slope, end in tails if slope and math.isinf(end)]


def power_above(value: float) -> float:
    """The least power of two that is at least `value`."""
    return 2.0 ** min(math.ceil(math.log2(value)), 1023)


def span_of(values: Floats) -> Floats:
    return np.array([values.min(), values.max()])


def shifted(rows: Floats, amount: Floats | float) -> Floats:
    """The rows plus a constant."""
    moved = rows.copy()
    moved[..., -1] += amount
    return moved


class Chain:
    """Start from `ramps`, add each further layer with `layer`, and end with `finish`."""

    def __init__(self, dtype: str) -> None:
        self.dtype = dtype
        self._layers: list[Floats] = []

    def ramps(self, ramps: Sequence[Ramp]) -> dict[Ramp, Floats]:
        """Add the first layer, and return a row for each ramp."""
        facing, anchor = np.array(ramps, dtype=np.float64).T
        # Halved where the shift could carry the format's largest input over the edge.
        over = -facing * anchor >= largest(self.dtype) * epsilon(self.dtype) / 8
        scale = np.where(over, 0.5, 1.0)[:, None]
        units, _ = self.layer(scale * np.column_stack([facing, -facing * anchor]))
        return dict(zip(ramps, units / scale, strict=True))

    def hinges(self, reach: Floats, rows: Floats, *cargo: Cargo) -> tuple[Floats, list[Floats]]:
        """Like `layer`, for relu(reach - row): hinges that die away as their rows grow."""
        rows = np.broadcast_to(rows, (len(reach), rows.shape[-1]))
        scale = 1 / np.abs(rows).max(axis=-1, keepdims=True)
        if self.dtype == "float16":
            shrink = 2.0 ** -np.ceil(np.log2(np.abs(reach[:, None]) / _LONGEST_HALF_HINGE))
            scale = np.minimum(scale, shrink)
        units, carried = self.layer(scale * shifted(-rows, reach), *cargo)
        return units / scale, carried

    def layer(self, rows: Floats, *cargo: Cargo) -> tuple[Floats, list[Floats]]:
        """Add a layer; return the rows' ReLUs and each cargo, as rows over the new layer."""
        parts, ways_back = [rows], []
        for row, values, (sign, gain) in cargo:
            signs, edge = np.array([sign] if sign else [1, -1]), 0.0
            if values is None:
                signs = signs if row.any() else signs[:0]
            elif sign:
                edge = float(values.min() if sign > 0 else values.max())
            parts.append(gain * signs[:, None] * shifted(row, -edge))
            ways_back.append((signs / gain, edge))
        layer = np.concatenate(parts)
        self._layers.append(layer)
        carried, first = [], len(rows)
        for weights, edge in ways_back:
            row = np.zeros(len(layer) + 1)
            row[first : first + len(weights)], row[-1] = weights, edge
            carried.append(row)
            first += len(weights)
        return np.eye(len(rows), len(layer) + 1), carried

    def finish(self, output: Floats, *, mirrored: bool = False) -> Graph:
        """The graph; if `mirrored`, with its input negated."""
        pairs = [(layer[:, :-1], layer[:, -1]) for layer in (*self._layers, output[None])]
        if mirrored:
            pairs[0] = (-pairs[0][0], pairs[0][1])
        return Graph.chain(pairs)
