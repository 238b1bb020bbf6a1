"""Hinges that stay bounded: where they are anchored, and how much rounding that brings.

A ramp relu(x - a) comes first, and then each hinge is relu((t - a) - ramp), which dies away far
out. Nothing grows that has to cancel. A hinge is largest at its anchor, so anchors belong where
the polyline bends most.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from reluc_core.arrays import Floats, epsilon, rounded
from reluc_core.polyline import Polyline
from reluc_core.topologies.chain import Ramp
from reluc_core.topologies.request import Request

# Noise is in ulps of the polyline's values. This little is what any network has,
_PLAIN_NOISE = 16
# and more than this loses four digits, which is worth a neuron whatever the tolerance.
_LOUD_NOISE = 1e4


@dataclass(frozen=True, eq=False)
class Frame:
    """Hinges at `knots`, anchored at the centre knot or, if `from_ends`, at the two end knots."""

    knots: Floats
    centre: int
    from_ends: bool = False

    @cached_property
    def _sides(self) -> tuple[slice, slice]:
        """The pieces that the right-facing ramp serves, and those of the left-facing one."""
        low, high = slice(0, self.centre), slice(self.centre, len(self.knots) - 1)
        return (low, high) if self.from_ends else (high, low)

    @cached_property
    def hinges(self) -> dict[Ramp, Floats]:
        """For each ramp, how far its hinges' knots lie from its anchor."""
        right, left = self._sides
        start, stop = float(self.knots[right.start]), float(self.knots[left.stop])
        reach = {
            Ramp(1, start): self.knots[1:][right] - start,
            Ramp(-1, stop): stop - self.knots[:-1][left],
        }
        return {ramp: lengths for ramp, lengths in reach.items() if len(lengths)}

    def tails(self, shape: Polyline) -> dict[Ramp, float]:
        """The ramps that make the sloped tails, with their weights."""
        left, right = self.knots[[0, -1] if self.from_ends else [self.centre] * 2].tolist()
        weights = {Ramp(1, right): shape.right_slope, Ramp(-1, left): -shape.left_slope}
        return {ramp: weight for ramp, weight in weights.items() if weight}

    def body(self, shape: Polyline) -> Floats:
        """The polyline less its tails, at the knots. That is constant beyond them."""
        values = shape(self.knots)
        for (facing, anchor), weight in self.tails(shape).items():
            values = values - weight * np.maximum(facing * (self.knots - anchor), 0)
        return values

    def weigh(self, values: Floats, slopes: Floats | None = None) -> Floats:
        """The hinges' weights, then the bias, for a function (or rows of them) on the knots."""
        if slopes is None:
            slopes = np.diff(values) / np.diff(self.knots)
        right, left = self._sides
        zero = np.zeros((*values.shape[:-1], 1))
        on_right = np.concatenate([slopes[..., right], zero], axis=-1)
        on_left = np.concatenate([zero, slopes[..., left]], axis=-1)
        # The bias is the value where all hinges are dead; this order keeps an end value exact.
        near, far = sorted((right.stop, left.start), key=lambda end: abs(end - self.centre))
        bias = values[..., [far]] + (values[..., [near]] - values[..., [self.centre]])
        return np.concatenate([np.diff(on_right), np.diff(on_left), bias], axis=-1)

    def noise(self, shape: Polyline, request: Request) -> float:
        """About how much the polyline, on its own knots, rounds in this frame: in its own ulps."""
        weights = np.abs(self.weigh(self.body(shape)))
        level, first = np.full(len(self.knots), weights[-1]), 0
        steepest = float(np.abs(shape.slopes).max())
        for (facing, anchor), reach in self.hinges.items():
            own, first = weights[first : first + len(reach)][::-facing], first + len(reach)
            places = np.append(reach[::-facing], 0)
            heights = np.append(0, np.cumsum(np.cumsum(own) * -np.diff(places)))
            level += np.interp(facing * (self.knots - anchor), places[::-1], heights[::-1])
            if not request.relative:
                level += steepest * stored_shift(anchor, request.dtype) / epsilon(request.dtype)
        return float((level / _scale(shape, request)).max())


def frames(shape: Polyline, knots: Floats, request: Request) -> list[Frame]:
    """The frames worth trying on some of the polyline's knots, the cheapest first."""
    if request.relative:
        size = np.abs(shape.values)
        busy, calm = shape.knots[size.argmax()], shape.knots[size.argmin()]
    else:
        bending = np.cumsum(np.abs(shape.bends))
        busy = shape.knots[np.searchsorted(bending, bending[-1] / 2)]
        calm = knots[0] / 2 + knots[-1] / 2
    busiest, calmest = (int(np.abs(knots - x).argmin()) for x in (busy, calm))
    centred = [Frame(knots, centre) for centre in dict.fromkeys((0, len(knots) - 1, busiest))]
    return [*centred, Frame(knots, calmest, from_ends=True)]


def refined(frame: Frame, knots: Floats) -> Frame:
    """The frame with the same anchors on more knots."""
    return Frame(knots, int(np.searchsorted(knots, frame.knots[frame.centre])), frame.from_ends)


def bearable_noise(shape: Polyline, request: Request) -> float:
    """The noise up to which no neuron is spent on less."""
    ulp = epsilon(request.dtype) * float(np.min(_scale(shape, request)))
    return min(max(request.slack / ulp if ulp else 0, _PLAIN_NOISE), _LOUD_NOISE)


def anchorable(shape: Polyline, request: Request) -> Polyline:
    """The same polyline, with an end knot moved out to a number of the format where that matters.

    Rounding an anchor would shift every knot that hangs from it.
    """
    knots, steep = shape.knots, np.abs(shape.slopes)
    bearable = bearable_noise(shape, request) * epsilon(request.dtype)
    bearable *= float(np.min(_scale(shape, request)))
    extra = []
    for end, piece, outward in ((knots[0], 1, -np.inf), (knots[-1], -2, np.inf)):
        # Near zero, only an end that is steep itself will serve as an anchor.
        slope = steep.max() if abs(end) > knots[-1] - knots[0] else steep[piece]
        if slope * stored_shift(end, request.dtype) > bearable:
            near = np.array(end, dtype=request.dtype)
            inside = (float(near) - end) * outward < 0
            extra.append(float(np.nextafter(near, np.array(outward, near.dtype)) if inside else near))
    if not extra or not np.isfinite(extra).all():
        return shape
    knots = np.union1d(knots, extra)
    return Polyline(knots, shape(knots), shape.left_slope, shape.right_slope)


def stored_shift(anchor: float, dtype: str) -> float:
    """How far storing a number moves it; 0 if it overflows, which no choice of anchor mends."""
    shift = abs(float(rounded(anchor, dtype)) - anchor)
    return shift if math.isfinite(shift) else 0.0


def _scale(shape: Polyline, request: Request) -> Floats:
    """What rounding is measured against, at each knot or at all."""
    size = np.abs(shape.values)
    return np.asarray(np.maximum(size if request.relative else size.max(), np.finfo(float).tiny))
