"""`fixed-width` at a given width: three exact ways through narrow layers.

A running sum rides in one lane. In all but `Composed` its offset never changes and each layer adds
exactly zero to it right of the knots, so a sloped right tail is rounded once however deep the
network is. A sloped left tail that needs the same has a lane to itself.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from reluc_core.arrays import Floats, epsilon
from reluc_core.domain import Domain
from reluc_core.errors import RelucError
from reluc_core.ir.graph import Graph
from reluc_core.polyline import Polyline
from reluc_core.topologies.blocks import Blocks, Shared, share
from reluc_core.topologies.chain import (
    FEW_TERMS,
    Cargo,
    Chain,
    Lane,
    Ramp,
    endless_slopes,
    power_above,
    shifted,
    span_of,
    tail_lane,
)
from reluc_core.topologies.frames import (
    Frame,
    anchorable,
    as_rows,
    bearable_noise,
    first_ramps,
    moved_noise,
)
from reluc_core.topologies.packing import furthest
from reluc_core.topologies.request import Request

PAPER_WIDTH = 5
# With fewer hinges a layer, two layers of blocks hold no more than two of a cascade.
_HINGES_FOR_BLOCKS = 3
# With just that many they gain a tenth at best, which past this many knots is not worth the search.
_MANY_KNOTS = 4096
# The bound on extracted pieces doubles at each composed layer, and float64 holds 2^800 but no more.
_MOST_COMPOSED = 800
# The promised 2n + 8 neurons are two a knot and this many. Only a cascade that rounds by so many
# times the bearable noise is a reason to take more.
_SPARE_NEURONS, _NOISE_OVER_PROMISE = 6, 25


@dataclass(frozen=True, eq=False)
class _Narrow(ABC):
    """A polyline, perhaps mirrored, to be held from its left end on."""

    shape: Polyline
    request: Request
    mirrored: bool

    @property
    def width(self) -> int:
        return self.request.width or PAPER_WIDTH

    @cached_property
    def frame(self) -> Frame:
        return Frame.centred(self.shape.knots)

    @cached_property
    def _gathered(self) -> bool:
        """Whether the left tail is promised to a few ulps, so that a last layer sums the rest."""
        endless = -1 in endless_slopes(self.shape, self.request.domain)
        return endless and len(self.shape.knots) > FEW_TERMS + 1

    @property
    def apart(self) -> bool:
        """Whether the left tail has a lane to itself."""
        opposed = np.sign(self.shape.left_slope) * np.sign(self.shape.right_slope) > 0
        return bool(opposed or self._gathered)

    @cached_property
    def _lanes(self) -> list[Lane]:
        """The running sum's lane, then the left tail's if that is apart."""
        shape, dtype = self.shape, self.request.dtype
        parts = [replace(shape, left_slope=0), replace(shape, right_slope=0)]
        level = Lane(1 if shape.values[-1] >= 0 else -1)
        return [tail_lane(part, dtype) or level for part in (parts if self.apart else [shape])]

    @property
    def _idle(self) -> bool:
        """Whether the running sum is still zero in the second layer, and so needs no neuron."""
        return not self.shape.right_slope and (self.apart or not self.shape.left_slope)

    @property
    def _lane_neurons(self) -> int:
        """The neurons in the first layer and in lanes."""
        return 1 + bool(self.shape.left_slope) + len(self._lanes) * (self.depth - 1) - self._idle

    @property
    @abstractmethod
    def depth(self) -> int: ...

    def _begin(self, chain: Chain) -> tuple[Floats, list[Floats]]:
        """Add the ramps; return relu(x - first knot), and the tails for each lane."""
        ramps = chain.ramps(first_ramps(self.shape, self.frame, mirrored=False))
        lead, *others = ramps.values()
        right = self.shape.right_slope * lead
        left = -self.shape.left_slope * others[0] if others else 0 * lead
        return lead, [right, left] if self.apart else [right + left]

    def _cargo(self, sums: list[Floats], span: Floats | None) -> list[Cargo]:
        return [Cargo(*load) for load in zip(sums, (span, None), self._lanes, strict=False)]

    def _finish(self, chain: Chain, sums: list[Floats], span: Floats) -> Graph:
        if self._gathered:
            _, sums = chain.layer(np.empty((0, len(sums[0]))), *self._cargo(sums, span))
        return chain.finish(np.sum(sums, axis=0), mirrored=self.mirrored)


class Cascade(_Narrow):
    """Hinges from the last knot back, each layer's made from the shortest of the layer before."""

    @property
    def hinges(self) -> int:
        return self.width - len(self._lanes)

    @property
    def depth(self) -> int:
        layers = math.ceil((len(self.shape.knots) - 1 - self._idle) / self.hinges)
        return 1 + max(layers, 1) + self._gathered

    @property
    def neurons(self) -> int:
        return self._lane_neurons + len(self.shape.knots) - 1

    @cached_property
    def noise(self) -> float:
        """Besides the frame's: every layer moves a knot by an ulp of its distance from the last."""
        shape, request = self.shape, self.request
        drift = epsilon(request.dtype) * math.sqrt(self.depth) / 4 * (shape.knots[-1] - shape.knots)
        return self.frame.noise(shape, request) + float(moved_noise(shape, drift, request).max())

    def build(self) -> Graph:
        chain, body = Chain(self.request.dtype), self.frame.body(self.shape)
        weights = self.frame.weigh(body)[-2::-1]
        reach = (self.shape.knots[1:] - self.shape.knots[0])[::-1]
        # Each running sum is the body from some knot on, and runs straight left of that.
        span = span_of(np.append(body, body[-1] + np.cumsum(weights * reach)))
        lead, sums = self._begin(chain)
        own = slice(self.hinges + self._idle)
        units, sums = chain.hinges(reach[own], lead, *self._cargo(sums, None))
        sums[0] = shifted(sums[0] + weights[own] @ units, body[-1])
        for first in range(own.stop, len(reach), self.hinges):
            own, scale = slice(first, first + self.hinges), units[-1].max()
            rows = shifted(units[[-1] * len(reach[own])], reach[own] - reach[first - 1])
            units, sums = chain.layer(rows / scale, *self._cargo(sums, span))
            units = units * scale
            sums[0] = sums[0] + weights[own] @ units
        return self._finish(chain, sums, span)


class _Group(NamedTuple):
    """Knots that one layer of hinges holds, with a layer of shared neurons if it has any."""

    frame: Frame
    shared: Shared | None
    rest: Floats  # what the hinges add to the running sum, at their knots; zero at the last
    span: Floats  # of the running sum


@dataclass(frozen=True, eq=False)
class Strip(_Narrow):
    """Groups of knots from the first on, each with hinges anchored at its own start.

    That takes a lane for relu(x - start), but rounds least, and in wide layers a pair of them
    holds about width^2 / 2 knots in blocks.
    """

    runs_on: float = 0.0  # a right tail that is not in the shape, made from that lane instead

    @property
    def hinges(self) -> int:
        return self.width - len(self._lanes) - 1

    @property
    def paired(self) -> bool:
        """Whether to try blocks. They leave a rest in the sum that a relative error cannot bear."""
        needed = _HINGES_FOR_BLOCKS + (len(self.shape.knots) > _MANY_KNOTS)
        return self.hinges >= needed and not self.request.relative

    @cached_property
    def _blocks(self) -> list[Blocks]:
        bends, found, first = self.shape.bends, [], 0
        while (left := len(bends) - 1 - first) > 0:
            blocks = Blocks(np.arange(min(left, self.hinges) + 1), 0, 0)
            if self.paired and left > self.hinges:
                shared = furthest(
                    self.shape.knots[first:], bends[first:], self.hinges, self.request.dtype
                )
                blocks = shared if shared.coarse[-1] >= min(2 * self.hinges, left) else blocks
            found.append(blocks)
            first += int(blocks.coarse[-1])
        return found

    @property
    def depth(self) -> int:
        return 1 + self._gathered + sum(1 + bool(blocks.shared) for blocks in self._blocks)

    @property
    def neurons(self) -> int:
        leading = self._blocks if self.runs_on else self._blocks[:-1]
        leads = sum(1 + bool(blocks.shared) for blocks in leading)
        return self._lane_neurons + leads + sum(blocks.neurons - 1 for blocks in self._blocks)

    def _groups(self, body: Floats) -> Iterator[_Group]:
        """The running sum is the body up to the latest knot, lifted to end on its last value."""
        knots, bends, first = self.shape.knots, self.shape.bends, 0
        passed = np.array([np.minimum.accumulate(body), np.maximum.accumulate(body)]).T
        for blocks in self._blocks:
            coarse = first + blocks.coarse
            own, last = slice(first, coarse[-1] + 1), int(coarse[-1])
            rest, span = body[coarse] - body[last], passed[last] - body[last] + body[-1]
            shared = share(knots[own], bends[own], blocks, False) if blocks.shared else None
            if shared:
                rest = rest - shared.made
                span = np.append(span, passed[first] - body[first] + body[-1] + span_of(rest))
            yield _Group(Frame.centred(knots[coarse]), shared, rest, span)
            first = last

    def build(self) -> Graph:
        chain, body = Chain(self.request.dtype), self.frame.body(self.shape)
        groups = list(self._groups(body))
        span = span_of(np.concatenate([group.span for group in groups]))
        lead, sums = self._begin(chain)
        for k, (frame, shared, rest, _) in enumerate(groups):
            reach = frame.knots[1:] - frame.knots[0]
            # The next group's ramp, relu(lead - reach[-1]), is the last hinge facing the other way.
            onward = k + 1 < len(groups) or bool(self.runs_on)
            facing = np.append(np.ones(len(reach)), [-1.0] * onward)
            units, sums = chain.hinges(
                facing * np.append(reach, [reach[-1]] * onward),
                facing[:, None] * lead,
                *self._cargo(sums, span if k else None),
            )
            sums[0] = shifted(sums[0] + as_rows(frame.weigh(rest), units), 0 if k else body[-1])
            lead = units[-1]
            if shared:
                rows = as_rows(frame.weigh(shared.values, shared.slopes), units)
                ahead = [Cargo(lead, None, Lane(1, 1 / lead.max()))] * onward
                units, carried = chain.layer(rows, *self._cargo(sums, span), *ahead)
                sums, lead = carried[: len(sums)], carried[-1]
                sums[0] = sums[0] + shared.signs @ units
        sums[0] = sums[0] + self.runs_on * lead
        return self._finish(chain, sums, span)


@dataclass(frozen=True, eq=False)
class Composed:
    """A monotone polyline in width 2, with no running sum: each layer bends the last at one knot.

    Its values stay within the polyline's own range, however uneven the slopes are.
    """

    shape: Polyline
    request: Request

    @property
    def neurons(self) -> int:
        return 2 * len(self.shape.knots) - int(np.sum(self.shape.slopes[[0, -1]] == 0))

    @property
    def noise(self) -> float:
        size = np.abs(self.shape.values)
        scale = size.max() / size.min() if self.request.relative else size.max()
        return float(epsilon(self.request.dtype) * scale * math.sqrt(len(size)))

    def build(self) -> Graph:
        chain, slopes, values = Chain(self.request.dtype), self.shape.slopes, self.shape.values
        # In this unit no layer is steeper than x itself, so none overflows.
        unit = math.copysign(power_above(2 * np.abs(slopes).max()), slopes[1])
        sides = {Ramp(1, self.shape.knots[0]): slopes[1], Ramp(-1, self.shape.knots[0]): -slopes[0]}
        ramps = chain.ramps([ramp for ramp, slope in sides.items() if slope])
        rise = np.sum([row * (sides[ramp] / unit) for ramp, row in ramps.items()], axis=0)
        for step, ratio in zip(np.diff(values) / unit, slopes[2:] / slopes[1:-1], strict=True):
            facing = np.array([-1.0, 1.0] if ratio else [-1.0])
            units, _ = chain.layer(facing[:, None] * shifted(rise, -step))
            rise = np.array([-1, ratio])[: len(facing)] @ units
        return chain.finish(shifted(unit * rise, values[-1]))


def plan_fixed_width(shape: Polyline, request: Request) -> Cascade | Strip | Composed:
    """The shallowest of the three that rounds little."""
    cascade = _better_cascade(anchorable(shape, request), request)
    bearable = bearable_noise(shape, request)
    strip = Strip(cascade.shape, cascade.request, cascade.mirrored)
    if strip.apart and request.domain.finite:
        level = replace(strip.shape, right_slope=0)
        strip = replace(strip, shape=level, runs_on=strip.shape.right_slope)
    if strip.hinges > 0:
        shallower = strip.paired and (strip.depth, strip.neurons) < (cascade.depth, cascade.neurons)
        over = strip.width >= PAPER_WIDTH and strip.neurons > 2 * len(shape.knots) + _SPARE_NEURONS
        quiet = cascade.noise <= bearable * (_NOISE_OVER_PROMISE if over else 1)
        return strip if shallower or not quiet else cascade
    inner = shape.slopes[1:-1]
    monotone = inner.all() and (np.sign(shape.slopes) * np.sign(inner[0]) >= 0).all()
    endless = endless_slopes(shape, request.domain) and len(inner) > FEW_TERMS
    composed = Composed(shape, request)
    can_compose = monotone and not endless and len(shape.knots) <= _MOST_COMPOSED
    if can_compose and not (cascade.hinges and cascade.noise <= bearable):
        return composed if not cascade.hinges or composed.noise < cascade.noise else cascade
    if not cascade.hinges:
        raise RelucError(
            "a width of 2 has no room to carry both of this function's sloped ends; use width 3"
            + ", or outside clamp" * request.domain.finite
        )
    return cascade


def _better_cascade(shape: Polyline, request: Request) -> Cascade:
    """From the end that leaves more room for hinges, or else from the one that rounds less."""
    mirror = Polyline(-shape.knots[::-1], shape.values[::-1], -shape.right_slope, -shape.left_slope)
    domain = Domain(-request.domain.high, -request.domain.low)
    options = Cascade(shape, request, False), Cascade(mirror, replace(request, domain=domain), True)
    bearable = bearable_noise(shape, request)

    def cost(option: Cascade) -> tuple[int, float, bool]:
        noise = max(option.frame.noise(option.shape, request), bearable)
        return -option.hinges, noise, option.shape.left_slope != 0

    return min(options, key=cost)
