"""`compact`: n pieces from about 2.83 * sqrt(n) neurons, and 2 * sqrt(n) with a symmetry.

The layers are ramps, hinges at the coarse knots (`frames`), the shared neurons (`blocks`), and up
to two *gates*. A gate turns part of the function over: y - 2 * relu(y + g) is y where the coarse
function g keeps the ReLU silent, and -y - 2 * g elsewhere. One lets the same shared neurons make
bends of both signs, and one makes an odd function out of an even one.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from reluc_core.arrays import Floats
from reluc_core.ir.graph import Graph
from reluc_core.polyline import Polyline
from reluc_core.topologies.blocks import Blocks, inner_knots, packings, share
from reluc_core.topologies.chain import Cargo, Chain, Lane, Ramp, shifted, tail_lane
from reluc_core.topologies.frames import Frame, anchorable, bearable_noise, frames, refined
from reluc_core.topologies.request import Request
from reluc_core.topologies.symmetry import Symmetry, find_symmetry

# Past bearable noise, a neuron is spent only to gain more than this factor.
_WORTHWHILE_GAIN = 2
# For a relative error, values that span more than this factor are carried without an offset.
_WIDE_RANGE = 16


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

    @property
    def _part(self) -> Polyline:
        """The part of the shape that the hinges and shared neurons hold."""
        return self.symmetry.half if self.symmetry else self.shape

    @cached_property
    def _ramps(self) -> list[Ramp]:
        mirrored = [Ramp(-1, float(self.frame.knots[0]))] if self.symmetry else []
        return list(dict.fromkeys([*self.frame.hinges, *mirrored, *self.frame.tails(self.shape)]))

    @property
    def _lopsided(self) -> bool:
        """Whether the two sides of a symmetry differ, so that one hinge has to tell them apart."""
        return bool(self.symmetry and (self.symmetry.odd or self.symmetry.tilt))

    @cached_property
    def _lane(self) -> Lane:
        """The lane of the result."""
        lane = tail_lane(self.shape, self.request.dtype) or Lane()
        if not self.request.relative:
            return lane
        size = np.abs(self.shape.values)
        return lane._replace(sign=0) if size.max() > _WIDE_RANGE * size.min() else lane

    @cached_property
    def neurons(self) -> int:
        hinges = len(self.frame.knots) - 1 + self._lopsided
        tails = tail_lane(self.shape, self.request.dtype)
        count = len(self._ramps) + hinges + (tails.neurons if tails and hinges else 0)
        gates = self.blocks.flipped + bool(self.symmetry and self.symmetry.odd)
        if self.blocks.shared:
            count += self.blocks.shared + gates + self._lane.neurons
        return count + sum(left + self._lane.neurons for left in range(1, gates + 1))

    @cached_property
    def noise(self) -> float:
        return refined(self.frame, self._part.knots).noise(self._part, self.request)

    def build(self) -> Graph:
        chain = Chain(self.request.dtype)
        hinges, tails = self._hinge_layers(chain)
        if not len(hinges):
            return chain.finish(shifted(tails, self.shape.values[0]))
        body = refined(self.frame, self._part.knots).body(self._part)
        signals, turns = self._side_signals(hinges, body)
        signals[-1] = signals[-1]._replace(row=signals[-1].row + tails)
        if self.blocks.shared:
            signals = self._shared_layer(chain, hinges, body, signals)
            turns = [1.0] * self.blocks.flipped + turns
        else:
            signals = [signal.plus(self._coarse(hinges, body)) for signal in signals]
        for turn in turns:
            gate, *signals = signals
            (unit,), rows = chain.layer(turn * gate.row[None], *self._cargo(signals))
            signals = [
                _Signal(row - 2 * turn * unit, signal.span)
                for row, signal in zip(rows, signals, strict=True)
            ]
        return chain.finish(signals[0].row)

    def _hinge_layers(self, chain: Chain) -> tuple[Floats, Floats]:
        """Add the ramps and hinges; return the hinges and the sum of the tails."""
        ramps = chain.ramps(self._ramps)
        first = ramps[self._ramps[0]]
        tails = sum((ramps[ramp] * w for ramp, w in self.frame.tails(self.shape).items()), 0 * first)
        groups = [(reach, ramps[ramp]) for ramp, reach in self.frame.hinges.items()]
        if not groups:
            return np.empty(0), tails
        if self.symmetry:
            reach = groups[0][0]
            groups = [(reach, first + ramps[self._ramps[1]])]
            if self._lopsided:
                groups.append((reach[[0 if self.symmetry.odd else -1]], first))
        lane = tail_lane(self.shape, self.request.dtype)
        hinges, carried = chain.hinges(
            np.concatenate([reach for reach, _ in groups]),
            np.concatenate([np.tile(row, (len(reach), 1)) for reach, row in groups]),
            *([Cargo(tails, np.zeros(1), lane)] if lane else []),
        )
        return hinges, carried[0] if lane else 0 * hinges[0]

    def _coarse(self, hinges: Floats, values: Floats) -> _Signal:
        """The function with these values at the coarse knots."""
        return _Signal(_rows(self.frame.weigh(values), hinges), _span(values))

    def _side_signals(self, hinges: Floats, body: Floats) -> tuple[list[_Signal], list[float]]:
        """What to add to the body for an odd symmetry's gate and for the result; the gate's sign.

        With a = |x - c| and m(a) = min(a, reach), the last hinge gives m(a) right of c only.
        """
        if not self.symmetry or not self._lopsided:
            return [_Signal(0 * hinges[0], np.zeros(2))], []
        twin = 0 if self.symmetry.odd else -2
        reach = float(self.frame.knots[1:][0 if self.symmetry.odd else -1] - self.frame.knots[0])
        on_right, on_left = shifted(-hinges[-1], reach), hinges[-1] - hinges[twin]

        def sides(left: float, right: float, level: float = 0.0) -> _Signal:
            row = shifted(left * on_left + right * on_right, level)
            return _Signal(row, _span(level + reach * np.array([left, right, 0])))

        if not self.symmetry.odd:
            return [sides(self.symmetry.tilt, 0)], []
        # The gate is turn * (body - body(c)), lifted to be open on the left and shut on the right.
        knots = self._part.knots
        ratios = (body[1:] - body[0]) / np.minimum(knots[1:] - knots[0], reach)
        turn = 1.0 if ratios.max() > -ratios.min() else -1.0
        lift, drop = max(-(turn * ratios).min(), 0), (turn * ratios).max()
        return [sides(turn * lift, -turn * drop, -body[0]), sides(2 * turn * lift, 0)], [turn]

    def _shared_layer(
        self, chain: Chain, hinges: Floats, body: Floats, signals: list[_Signal]
    ) -> list[_Signal]:
        """Add the shared neurons; return each signal plus the body, after the flip's gate if any."""
        part, blocks = self._part, self.blocks
        quiet_left = self.frame.centre > len(self.frame.knots) / 2
        shared = share(part.knots, part.bends, blocks, quiet_left)
        made = shared.signs @ np.maximum(shared.values, 0)
        opening = _opening(part, blocks) if blocks.flipped else np.zeros(1)
        rest = self._coarse(hinges, body[blocks.coarse] - made + 2 * opening)
        carried = [signal.plus(rest) for signal in signals]
        spans = [signal.span + _span(body) + 2 * _span(np.append(opening, 0)) for signal in signals]
        if blocks.flipped:
            carried.insert(0, self._coarse(hinges, opening - made))
            spans.insert(0, _span(opening))
        rows = _rows(self.frame.weigh(shared.values, shared.slopes), hinges)
        units, rows_carried = chain.layer(rows, *self._cargo(carried))
        total = shared.signs @ units
        return [_Signal(row + total, span) for row, span in zip(rows_carried, spans, strict=True)]

    def _cargo(self, signals: list[_Signal]) -> list[Cargo]:
        return [*(Cargo(*signal) for signal in signals[:-1]), Cargo(*signals[-1], self._lane)]


def _span(values: Floats) -> Floats:
    return np.array([values.min(), values.max()])


def _rows(weights: Floats, hinges: Floats) -> Floats:
    """What `Frame.weigh` gives, as rows. Each hinge is one unit, scaled."""
    count = weights.shape[-1] - 1
    rows = np.zeros((*weights.shape[:-1], hinges.shape[1]))
    rows[..., :count] = weights[..., :-1] * hinges.diagonal()[:count]
    return shifted(rows, weights[..., -1])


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


def plan_compact(shape: Polyline, request: Request) -> Plan:
    """The plan of fewest neurons among those that round little."""
    plans = sorted(_plans(shape, request), key=lambda plan: plan.neurons)
    bearable = bearable_noise(shape, request)
    if not any(plan.noise <= bearable for plan in plans):
        bearable = _WORTHWHILE_GAIN * min(plan.noise for plan in plans)
    fewest = next((plan for plan in plans if plan.noise <= bearable), plans[0])
    rivals = (
        plan for plan in plans if plan.neurons == fewest.neurons and plan.blocks is fewest.blocks
    )
    return min(rivals, key=lambda plan: plan.noise)


def _plans(shape: Polyline, request: Request) -> Iterator[Plan]:
    whole = anchorable(shape, request)
    for blocks in packings(whole, request):
        for frame in frames(whole, whole.knots[blocks.coarse], request):
            yield Plan(whole, request, None, blocks, frame)
    if symmetry := find_symmetry(shape, request):
        for blocks in packings(symmetry.half, request):
            yield Plan(shape, request, symmetry, blocks, Frame(symmetry.half.knots[blocks.coarse], 0))
