"""Hinges that stay bounded: where they are anchored, and how much rounding that brings.

A ramp relu(x - a) comes first, and then each hinge is relu((t - a) - ramp), which dies away far
out. Nothing grows that has to cancel. A hinge is largest at its anchor, so anchors belong where
the polyline bends most.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from reluc_core.arrays import Floats, Indices, epsilon, rounded
from reluc_core.passes.dying import centre_rounding
from reluc_core.polyline import Polyline
from reluc_core.topologies.chain import Cargo, Chain, Lane, Ramp, shifted, tail_lane
from reluc_core.topologies.request import Request

# Noise is in ulps of the polyline's values. This little is never worth a neuron,
_PLAIN_NOISE = {"float16": 0.5, "float32": 0.5, "float64": 1e3}
# and more than this loses four digits, which is worth one whatever the tolerance.
_LOUD_NOISE = 1e4
# Each try at many stretches makes about three times as many; the last has one for every block.
_STEP_FACTOR, _STEP_TRIES = 9, 7


class Stretch(NamedTuple):
    """Knots whose hinges hang from one ramp, which is anchored at `anchor` and faces `end`."""

    anchor: int
    end: int

    @property
    def facing(self) -> int:
        return 1 if self.end > self.anchor else -1

    @property
    def knots(self) -> slice:
        return slice(min(self), max(self) + 1)


@dataclass(frozen=True, eq=False)
class Frame:
    """A hinge at each knot, in stretches that together cover the knots."""

    knots: Floats
    stretches: tuple[Stretch, ...]
    centre: int | None = None  # where both tails are anchored; if None, each is at its own end

    @classmethod
    def centred(cls, knots: Floats, centre: int = 0) -> "Frame":
        """Anchored at one knot. At an end knot that takes one ramp, and elsewhere two."""
        ends = (end for end in (len(knots) - 1, 0) if end != centre)
        return cls(knots, tuple(Stretch(centre, end) for end in ends), centre)

    @cached_property
    def hinges(self) -> dict[Ramp, Floats]:
        """For each ramp, how far its hinges' knots lie from its anchor."""
        found = {}
        for stretch in self.stretches:
            anchor = float(self.knots[stretch.anchor])
            reach = np.abs(self.knots[stretch.knots] - anchor)
            found[Ramp(stretch.facing, anchor)] = reach[1:] if stretch.facing > 0 else reach[:-1]
        return found

    def tails(self, shape: Polyline) -> dict[Ramp, float]:
        """The ramps that make the sloped tails, with their weights."""
        left, right = self.knots[[0, -1] if self.centre is None else [self.centre] * 2].tolist()
        weights = {Ramp(1, right): shape.right_slope, Ramp(-1, left): -shape.left_slope}
        return {ramp: weight for ramp, weight in weights.items() if weight}

    def body(self, shape: Polyline) -> Floats:
        """The polyline less its tails, at its own knots. That is constant beyond them."""
        values = shape.values
        for (facing, anchor), weight in self.tails(shape).items():
            values = values - weight * np.maximum(facing * (shape.knots - anchor), 0)
        return values

    def weigh(self, values: Floats, slopes: Floats | None = None) -> Floats:
        """The hinges' weights, then the bias, for a function (or rows of them) on the knots."""
        if slopes is None:
            slopes = np.diff(values) / np.diff(self.knots)
        zero = np.zeros((*values.shape[:-1], 1))
        weights, counts = [], np.zeros(len(self.knots))
        for stretch in self.stretches:
            own = [slopes[..., min(stretch) : max(stretch)], zero][:: stretch.facing]
            weights.append(np.diff(np.concatenate(own, axis=-1)))
            # With all its hinges dead, a stretch is at its end's value; shared knots count once.
            counts[stretch.end] += 1
            counts[min(stretch)] -= min(stretch) > 0
        return np.concatenate([*weights, values @ counts[:, None]], axis=-1)

    def noise(self, shape: Polyline, request: Request) -> float:
        """About how much the polyline rounds with these anchors and a hinge at every knot."""
        places = np.searchsorted(shape.knots, self.knots)
        if self.centre is not None:
            return _anchored_noise(shape, places[self.centre], request)
        noise = 0.0
        for anchor, end in self.stretches:
            own = Stretch(places[anchor], places[end]).knots
            part = Polyline(shape.knots[own], shape.values[own])
            noise += _anchored_noise(part, places[anchor] - own.start, request)
        return noise


def _anchored_noise(shape: Polyline, anchor: int, request: Request) -> float:
    (noise,) = centre_rounding(shape, np.array([anchor]), request.dtype, request.relative)
    return float(noise + shift_noise(shape, shape.knots[anchor], request).max())


def first_ramps(shape: Polyline, frame: Frame, mirrored: bool) -> list[Ramp]:
    """The first layer of a network for the polyline. A `mirrored` frame serves both sides."""
    other = [Ramp(-1, float(frame.knots[0]))] if mirrored else []
    return list(dict.fromkeys([*frame.hinges, *other, *frame.tails(shape)]))


def first_layers(
    chain: Chain, shape: Polyline, frame: Frame, *, mirrored: bool, one_sided: Sequence[float] = ()
) -> tuple[Floats, Floats]:
    """Add the ramps, then the hinges; return the hinges and the sum of the tails.

    After the hinges of a mirrored frame comes one for each `one_sided` reach, on the right only.
    """
    ramps = chain.ramps(first_ramps(shape, frame, mirrored))
    first, *others = ramps.values()
    tails = sum((weight * ramps[ramp] for ramp, weight in frame.tails(shape).items()), 0 * first)
    reach = np.concatenate([*frame.hinges.values(), one_sided])
    rows = [
        first + others[0] if mirrored else ramps[ramp]
        for ramp, lengths in frame.hinges.items()
        for _ in lengths
    ]
    cargo = Cargo(tails, None, tail_lane(shape, chain.dtype) or Lane())
    hinges, (tails,) = chain.hinges(reach, np.array(rows + [first] * len(one_sided)), cargo)
    return hinges, tails


def as_rows(weights: Floats, hinges: Floats) -> Floats:
    """What `Frame.weigh` gives, as rows. The hinges are their layer's first units, scaled."""
    count = weights.shape[-1] - 1
    rows = np.zeros((*weights.shape[:-1], hinges.shape[1]))
    rows[..., :count] = weights[..., :-1] * hinges.diagonal()[:count]
    return shifted(rows, weights[..., -1])


def frames(shape: Polyline, coarse: Indices, request: Request) -> Iterator[Frame]:
    """The frames worth trying on the polyline's coarse knots, those with fewer ramps first."""
    knots, last = shape.knots[coarse], len(coarse) - 1
    bending = np.cumsum(np.abs(shape.bends))
    if request.relative:
        size = np.abs(shape.values)
        busy, calm = shape.knots[size.argmax()], shape.knots[size.argmin()]
    else:
        busy = shape.knots[np.searchsorted(bending, bending[-1] / 2)]
        calm = knots[0] / 2 + knots[-1] / 2
    busiest, calmest = (int(np.abs(knots - x).argmin()) for x in (busy, calm))
    for centre in dict.fromkeys((0, last, busiest)):
        yield Frame.centred(knots, centre)
    if 0 < calmest < last:
        yield Frame(knots, (Stretch(0, calmest), Stretch(last, calmest)))
    # Many short stretches suit a polyline that bends sharply in many places.
    loads = np.add.reduceat(np.abs(shape.bends), coarse[:-1]).tolist()
    limit = float(np.dot(loads, knots[:-1] - knots[0]))
    for _ in range(_STEP_TRIES):
        limit /= _STEP_FACTOR
        anchors = _spread_anchors(knots.tolist(), loads, limit)
        yield Frame(knots, tuple(map(Stretch, anchors, [*anchors[1:], last])))
        if len(anchors) == last:
            return


def _spread_anchors(knots: list[float], loads: list[float], limit: float) -> list[int]:
    """Start a stretch wherever the last one's bends times their distances would pass a limit."""
    anchors, carried = [0], 0.0
    for k, load in enumerate(loads):
        carried += load * (knots[k] - knots[anchors[-1]])
        if carried > limit:
            anchors.append(k)
            carried = 0.0
    return anchors


def bearable_noise(shape: Polyline, request: Request) -> float:
    """The rounding, relative if the request is, up to which no neuron is spent on less."""
    size, slack = np.abs(shape.values), request.slack
    ulp = epsilon(request.dtype) * (1.0 if request.relative else float(size.max()))
    if request.relative:
        slack = slack / size.min() if size.all() else 0.0
    return min(max(slack, _PLAIN_NOISE[request.dtype] * ulp), _LOUD_NOISE * ulp)


def anchorable(shape: Polyline, request: Request) -> Polyline:
    """The same polyline, with a knot at a number of the format just past each end that needs it."""
    knots, bearable, extra = shape.knots, bearable_noise(shape, request), []
    for end, outward in ((0, -np.inf), (-1, np.inf)):
        noise = shift_noise(shape, knots[end], request)
        # Near zero, only an end that is steep itself will serve as an anchor.
        if (noise.max() if abs(knots[end]) > knots[-1] - knots[0] else noise[end]) > bearable:
            near = np.array(knots[end], dtype=request.dtype)
            inside = (float(near) - knots[end]) * outward < 0
            extra.append(float(np.nextafter(near, near.dtype.type(outward)) if inside else near))
    # A format that overflows at the knots, or is coarser than their whole span, is past helping.
    if not extra or not np.ptp([*extra, *knots[[0, -1]]]) <= 3 * np.ptp(knots):
        return shape
    knots = np.union1d(knots, extra)
    return Polyline(knots, shape(knots), shape.left_slope, shape.right_slope)


def shift_noise(shape: Polyline, anchor: float, request: Request) -> Floats:
    """What storing an anchor adds beside each knot, by shifting all that hangs from it."""
    shift = abs(float(rounded(anchor, request.dtype)) - anchor)
    # No choice of anchor mends an overflow.
    return moved_noise(shape, shift if math.isfinite(shift) else 0.0, request)


def moved_noise(shape: Polyline, shift: Floats | float, request: Request) -> Floats:
    """What moving x by `shift` adds beside each knot."""
    noise = shift * np.maximum(np.abs(shape.slopes[:-1]), np.abs(shape.slopes[1:]))
    return np.where(noise > 0, noise / np.abs(shape.values), 0) if request.relative else noise
