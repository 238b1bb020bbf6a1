"""`compact`: n pieces from about 2.83 * sqrt(n) neurons, and 2 * sqrt(n) with a symmetry.

The layers are ramps, hinges at the coarse knots (`frames`), the shared neurons (`blocks`), and up
to two *gates*. A gate turns part of the function over: y - 2 * relu(y + g) is y where the coarse
function g keeps the ReLU silent, and -y - 2 * g elsewhere. One lets the same shared neurons make
bends of both signs, and one makes an odd function out of an even one.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from reluc_core.arrays import Floats, epsilon
from reluc_core.ir.graph import Graph
from reluc_core.polyline import Polyline
from reluc_core.topologies.blocks import Blocks, inner_knots, share
from reluc_core.topologies.chain import (
    FEW_TERMS,
    Cargo,
    Chain,
    Lane,
    endless_slopes,
    shifted,
    span_of,
    tail_lane,
)
from reluc_core.topologies.frames import (
    Frame,
    anchorable,
    as_rows,
    bearable_noise,
    first_layers,
    first_ramps,
    frames,
)
from reluc_core.topologies.packing import packings
from reluc_core.topologies.request import Request
from reluc_core.topologies.symmetry import Symmetry, find_symmetry

# Making room for this many times the bearable noise takes about as many neurons again.
_DOUBLING_NOISE = 25
# A plan over the promised count has to be this many times cheaper, rounding included;
_BROKEN_PROMISE = 8.0
# but where rounding eats into the caller's own slack, the alternative is a missed tolerance.
_BROKEN_PROMISE_IN_NEED = 1.15
# From this many knots on, half of them take fewer neurons than all, gates included.
_SYMMETRY_ALWAYS_PAYS = 128
# Giving a symmetry up costs 40% more neurons, so it takes this many times the bearable noise.
_SYMMETRY_NOISE = 100
# For a relative error, values that span more than this factor are carried without an offset.
_WIDE_RANGE = 16
# Adding k shared neurons to a tail rounds it by about this many times sqrt(k) ulps.
_SHARE_ROUNDED = 0.5


class _Signal(NamedTuple):
    """A row, and the least and greatest value of its bounded part."""

    row: Floats
    span: Floats

    def plus(self, other: "_Signal") -> "_Signal":
        return _Signal(self.row + other.row, self.span + other.span)


@dataclass(frozen=True, eq=False)
class Plan:
    """Every choice that fixes a compact network."""

    shape: Polyline
    request: Request
    symmetry: Symmetry | None
    blocks: Blocks
    frame: Frame  # on the coarse knots
    gathered: bool = False  # whether to spend a layer on keeping the tails out of the long sum

    @property
    def _part(self) -> Polyline:
        """The part of the shape that the hinges and shared neurons hold."""
        return self.symmetry.half if self.symmetry else self.shape

    @property
    def _one_sided(self) -> list[float]:
        """The reach of the hinge that tells the two sides of a symmetry apart, if they differ."""
        if not self.symmetry or not (self.symmetry.odd or self.symmetry.tilt):
            return []
        return [self.frame.knots[1 if self.symmetry.odd else -1] - self.frame.knots[0]]

    @cached_property
    def _endless(self) -> list[int]:
        """The sides with a sloped infinite tail that neurons could disturb.

        Each term that is added to a large value rounds it again, so a tail that is promised to a
        few ulps shares a sum only with neurons that are silent along it, as a symmetry's all are.
        """
        return [] if self.symmetry else endless_slopes(self.shape, self.request.domain)

    @property
    def _quiet_side(self) -> int:
        """Where the shared neurons are silent: along such a tail, or else with most hinges."""
        if len(self._endless) == 1:
            return self._endless[0]
        return -1 if sum(end - anchor for anchor, end in self.frame.stretches) < 0 else 1

    @cached_property
    def _tails_apart(self) -> bool:
        """Whether the tails keep a lane of their own up to the output."""
        awake = {self._quiet_side: 0, -self._quiet_side: self.blocks.shared}
        for ramp, reach in self.frame.hinges.items():
            awake[-ramp.facing] += len(reach)
        return self.gathered or any(awake[side] > FEW_TERMS for side in self._endless)

    @property
    def _gathers(self) -> bool:
        """Whether the rest is summed in a last layer, and only then added to the tails."""
        summed_already = self.blocks.shared and self._endless == [self._quiet_side]
        return self.gathered or (self._tails_apart and not summed_already)

    @cached_property
    def _lanes(self) -> list[Lane]:
        """The lane of the result, then that of the tails if they are apart."""
        tails = tail_lane(self.shape, self.request.dtype) or Lane()
        lanes = [Lane(), tails] if self._tails_apart else [tails]
        size = np.abs(self.shape.values)
        if self.request.relative and size.max() > _WIDE_RANGE * size.min():
            lanes[0] = lanes[0]._replace(sign=0)
        return lanes

    @cached_property
    def neurons(self) -> int:
        ramps = first_ramps(self.shape, self.frame, bool(self.symmetry))
        tails = tail_lane(self.shape, self.request.dtype)
        hinges = len(self.frame.knots) - 1 + len(self._one_sided) + (tails.neurons if tails else 0)
        gates = self.blocks.flipped + bool(self.symmetry and self.symmetry.odd)
        layers = bool(self.blocks.shared) + max(gates, self._gathers)
        # Each gate takes a neuron in every layer from the shared one up to its own.
        gating = gates * (gates + 1) // 2 + gates * bool(self.blocks.shared)
        lanes = layers * sum(lane.neurons for lane in self._lanes)
        return len(ramps) + hinges + self.blocks.shared + gating + lanes

    @cached_property
    def noise(self) -> float:
        # Terms of alternating sign keep a sum small, so their roundings add only in quadrature.
        runs = 1 + np.count_nonzero(np.diff(np.sign(self._part.bends[1:-1])))
        noise = self.frame.noise(self._part, self.request) / math.sqrt(runs)
        if self.request.relative:
            return noise + epsilon(self.request.dtype)
        # The body is rounded on its way through the lanes, and then again with the tails added.
        additions = 1 if self._gathers else max(1, _SHARE_ROUNDED * math.sqrt(self.blocks.shared))
        tails = additions if endless_slopes(self.shape, self.request.domain) else 1
        body, whole = np.abs(self.frame.body(self._part)).max(), np.abs(self.shape.values).max()
        size = 2 * body + tails * whole
        return noise + epsilon(self.request.dtype) * float(size)

    def build(self) -> Graph:
        chain = Chain(self.request.dtype)
        hinges, tails = first_layers(
            chain, self.shape, self.frame, mirrored=bool(self.symmetry), one_sided=self._one_sided
        )
        body = self.frame.body(self._part)
        signals, turns = self._side_signals(hinges, body)
        if not self._tails_apart:
            signals[-1] = signals[-1]._replace(row=signals[-1].row + tails)
        apart = [tails] * self._tails_apart
        if self.blocks.shared:
            signals, apart = self._shared_layer(chain, hinges, body, signals, apart)
            turns = [1.0] * self.blocks.flipped + turns
        else:
            signals = [signal.plus(self._coarse(hinges, body)) for signal in signals]
        for turn in turns:
            gate, *signals = signals
            (unit,), rows, apart = self._layer(chain, turn * gate.row[None], signals, apart)
            signals = [
                _Signal(row - 2 * turn * unit, signal.span)
                for row, signal in zip(rows, signals, strict=True)
            ]
        rows = [signals[0].row]
        if self._gathers and not turns:
            _, rows, apart = self._layer(chain, np.empty((0, len(rows[0]))), signals, apart)
        return chain.finish(np.sum(rows + apart, axis=0))

    def _layer(
        self, chain: Chain, rows: Floats, signals: list[_Signal], apart: list[Floats]
    ) -> tuple[Floats, list[Floats], list[Floats]]:
        """Add a layer that also carries the signals, the result last, and any tails kept apart."""
        lanes = [Lane()] * (len(signals) - 1) + self._lanes
        loads = [*signals, *((row, None) for row in apart)]
        cargo = [Cargo(*load, lane) for load, lane in zip(loads, lanes, strict=True)]
        units, carried = chain.layer(rows, *cargo)
        return units, carried[: len(signals)], carried[len(signals) :]

    def _coarse(self, hinges: Floats, values: Floats) -> _Signal:
        """The function with these values at the coarse knots."""
        return _Signal(as_rows(self.frame.weigh(values), hinges), span_of(values))

    def _side_signals(self, hinges: Floats, body: Floats) -> tuple[list[_Signal], list[float]]:
        """What to add to the body for an odd symmetry's gate and for the result; the gate's sign.

        With a = |x - c| and m(a) = min(a, reach), the last hinge gives m(a) right of c only.
        """
        if not self.symmetry or not self._one_sided:
            return [_Signal(0 * hinges[0], np.zeros(2))], []
        (reach,), twin = self._one_sided, 0 if self.symmetry.odd else -2
        on_right, on_left = shifted(-hinges[-1], reach), hinges[-1] - hinges[twin]

        def sides(left: float, right: float, level: float = 0.0) -> _Signal:
            row = shifted(left * on_left + right * on_right, level)
            return _Signal(row, span_of(level + reach * np.array([left, right, 0])))

        if not self.symmetry.odd:
            return [sides(self.symmetry.tilt, 0)], []
        # The gate is turn * (body - body(c)), lifted to be open on the left and shut on the right.
        knots = self._part.knots
        ratios = (body[1:] - body[0]) / np.minimum(knots[1:] - knots[0], reach)
        turn = 1.0 if ratios.max() > -ratios.min() else -1.0
        lift, drop = max(-(turn * ratios).min(), 0), (turn * ratios).max()
        return [sides(turn * lift, -turn * drop, -body[0]), sides(2 * turn * lift, 0)], [turn]

    def _shared_layer(
        self,
        chain: Chain,
        hinges: Floats,
        body: Floats,
        signals: list[_Signal],
        apart: list[Floats],
    ) -> tuple[list[_Signal], list[Floats]]:
        """Add the shared neurons; return the flip's gate, if any, then each signal plus body."""
        part, blocks = self._part, self.blocks
        shared = share(part.knots, part.bends, blocks, self._quiet_side < 0)
        opening = _opening(part, blocks) if blocks.flipped else np.zeros(1)
        rest = self._coarse(hinges, body[blocks.coarse] - shared.made + 2 * opening)
        carried = [signal.plus(rest) for signal in signals]
        spans = [
            signal.span + span_of(body) + 2 * span_of(np.append(opening, 0)) for signal in signals
        ]
        if blocks.flipped:
            carried.insert(0, self._coarse(hinges, opening - shared.made))
            spans.insert(0, span_of(opening))
        rows = as_rows(self.frame.weigh(shared.values, shared.slopes), hinges)
        units, rests, apart = self._layer(chain, rows, carried, apart)
        total = shared.signs @ units
        return [_Signal(row + total, span) for row, span in zip(rests, spans, strict=True)], apart


def _opening(part: Polyline, blocks: Blocks) -> Floats:
    """The flip gate's values at the coarse knots.

    The gate is convex in each block: it is shut in one whose ends are at zero, and open in one
    whose ends are as high as the block sags.
    """
    inner, block = inner_knots(part.knots, blocks)
    chords = np.interp(part.knots[inner], part.knots[blocks.coarse], part.values[blocks.coarse])
    sag = np.where(part.bends[inner] < 0, part.values[inner] - chords, 0)
    opening = np.zeros(len(blocks.coarse))
    for end in (block, block + 1):
        np.maximum.at(opening, end, sag)
    return opening


class _Prices(NamedTuple):
    """Plans compared in neurons, counting those that their rounding would cost in more pieces."""

    bearable: float
    promised: float = math.inf
    penalty: float = 1.0

    def least(self, plan: Plan) -> float:
        return plan.neurons * (self.penalty if plan.neurons > self.promised else 1)

    def full(self, plan: Plan) -> float:
        burden = plan.noise / (_DOUBLING_NOISE * self.bearable) if self.bearable else 0.0
        return self.least(plan) * (1 + burden)


def plan_compact(shape: Polyline, request: Request) -> Plan:
    bearable = bearable_noise(shape, request)
    in_need = bearable > bearable_noise(shape, replace(request, slack=0))
    penalty = _BROKEN_PROMISE_IN_NEED if in_need else _BROKEN_PROMISE
    prices, plans = _Prices(bearable, _promised(shape), penalty), []
    if symmetry := find_symmetry(shape, request):
        plans.append(_fewest(shape, request, symmetry))
    loud = not plans or plans[0].noise > _SYMMETRY_NOISE * bearable
    if loud or len(shape.knots) < _SYMMETRY_ALWAYS_PAYS:
        whole = _fewest(anchorable(shape, request), request, None)
        for frame in frames(whole.shape, whole.blocks.coarse, request):
            plan = replace(whole, frame=frame)
            if not plans or prices.least(plan) < min(map(prices.full, plans)):
                plans.append(plan)
            elif frame.centre is None:
                break  # the later ones have more ramps yet
    if endless_slopes(shape, request.domain):
        plans += [replace(plan, gathered=True) for plan in plans]
    return min(plans, key=prices.full)


def plan_hinge_sum(shape: Polyline, request: Request) -> Plan:
    """The best plan with a hinge for every knot, all anchored at one centre."""
    shape = anchorable(shape, request)
    blocks = Blocks(np.arange(len(shape.knots)), 0, 0)
    options = frames(shape, blocks.coarse, request)
    centred = takewhile(lambda frame: frame.centre is not None, options)
    plans = (Plan(shape, request, None, blocks, frame) for frame in centred)
    return min(plans, key=_Prices(bearable_noise(shape, request)).full)


def _fewest(shape: Polyline, request: Request, symmetry: Symmetry | None) -> Plan:
    part = symmetry.half if symmetry else shape
    tails = tail_lane(shape, request.dtype)
    # At most: a second ramp, and a lane through each of the two layers after it.
    overhead = 1 + (2 * tails.neurons if tails else 1)
    plans = (
        Plan(shape, request, symmetry, blocks, Frame.centred(part.knots[blocks.coarse]))
        for blocks in packings(part, request, _promised(shape) - overhead)
    )
    return min(plans, key=lambda plan: plan.neurons)


def _promised(shape: Polyline) -> int:
    """The most neurons that compact may take for the polyline."""
    root = math.sqrt(np.count_nonzero(shape.slopes[[0, -1]]) + len(shape.knots) - 1)
    inner = shape.bends[1:-1]
    return int(2.83 * root + 5 if (inner > 0).all() or (inner < 0).all() else 4 * root + 8)
