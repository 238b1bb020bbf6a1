"""`sawtooth`: n even pieces of a quadratic from about 3.6 * ln(n) neurons.

Count x in pieces, as s. Then s^2 is its own chords between the multiples of a cell length L, less
d * (L - d), where d is the distance from s to an even multiple of L. That remainder is the same
quadratic on one cell, so each layer folds r cells onto one and adds their chords to a running
sum, from r + 1 neurons. Safran and Shamir's construction is the case r = 2.
"""

import math
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from reluc_core.arrays import Floats, epsilon
from reluc_core.errors import RelucError
from reluc_core.ir.graph import Graph
from reluc_core.polyline import Polyline
from reluc_core.topologies.chain import Cargo, Chain, Lane, shifted, tail_lane
from reluc_core.topologies.frames import Frame, as_rows, first_layers
from reluc_core.topologies.request import Request
from reluc_core.topologies.symmetry import FITTING_NOISE, find_symmetry

# This share of the slack covers the noise of a formula that cancels, like x^2 - 2000*x + 1e6.
_SLACK_SHARE = 0.01


def is_parabola(shape: Polyline, slack: float = 0.0) -> bool:
    """Whether the polyline is, to rounding, the chords of a quadratic between even knots."""
    knots, values = shape.knots, shape.values
    pieces = len(knots) - 1
    if pieces < 2:
        return True
    step = np.arange(pieces + 1)
    with np.errstate(all="ignore"):
        even = np.linspace(knots[0], knots[-1], pieces + 1)
        chords = np.linspace(values[0], values[-1], pieces + 1) - _curve(shape) * step * step[::-1]
        # Two polylines differ most at a knot of one of them.
        apart = np.abs([shape(even) - chords, np.interp(knots, even, chords) - values]).max()
        placing = 4 * epsilon("float64") * np.abs(knots).max() * np.abs(shape.slopes[1:-1]).max()
    return bool(apart <= FITTING_NOISE * np.abs(values).max() + placing + slack)


def _curve(shape: Polyline) -> float:
    """The quadratic's coefficient of s^2."""
    pieces = len(shape.knots) - 1
    middle, values = pieces // 2, shape.values
    if not middle:
        return 0.0
    share = (shape.knots[middle] - shape.knots[0]) / (shape.knots[-1] - shape.knots[0])
    sag = values[0] + share * (values[-1] - values[0]) - values[middle]
    return float(sag / (share * (1 - share) * pieces**2))


@dataclass(frozen=True, eq=False)
class Sawtooth:
    shape: Polyline
    request: Request
    halved: bool  # whether two ramps start at the vertex, which is a fold for one more neuron

    @property
    def _lane(self) -> Lane:
        return tail_lane(self.shape, self.request.dtype) or Lane()

    @property
    def _last(self) -> int:
        """s at the last knot. It is 0 at the first or, if halved, at or just left of the vertex."""
        pieces = len(self.shape.knots) - 1
        return (pieces + 1) // 2 if self.halved else pieces

    @property
    def _folds(self) -> tuple[int, ...]:
        return _cheapest_folds(self._last, self._lane.neurons)

    @property
    def neurons(self) -> int:
        ramps = 1 + (self.halved or self.shape.left_slope != 0)
        tails = self._lane.neurons if self.shape.left_slope or self.shape.right_slope else 0
        return ramps + tails + _cost(self._folds, self._lane.neurons)

    def build(self) -> Graph:
        shape, (first, *later) = self.shape, self._folds
        chain, curve = Chain(self.request.dtype), _curve(shape)
        start = shape.knots[0] / 2 + shape.knots[-1] / 2 if self.halved else shape.knots[0]
        piece = (shape.knots[-1] - shape.knots[0]) / (len(shape.knots) - 1)
        cell = math.prod(later)
        # The first fold's last cell may be cut short, and its first may start in mid-piece.
        s = np.minimum(cell * np.arange(first + 1.0), self._last)
        s[0] = self.halved * (len(shape.knots) % 2 == 0) / 2
        frame = Frame.centred(np.append(start + piece * (s[:-1] - s[0]), shape.knots[-1]))
        hinges, total = first_layers(chain, shape, frame, mirrored=self.halved)
        folded = np.abs((s + cell) % (2 * cell) - cell)
        first_chords = replace(shape, knots=frame.knots, values=shape(frame.knots))
        # In mid-piece, the chords of d * (L - d) lie a quarter below it.
        chords = frame.body(first_chords) + curve * (folded * (cell - folded) - s % 1 / 2)
        total = total + as_rows(frame.weigh(chords), hinges)
        distance = piece * as_rows(frame.weigh(folded), hinges)
        # No running sum strays further from the first chords than this.
        span = np.append(chords, chords - curve * cell**2)
        for level in range(len(later)):
            sums = Cargo(total, span, self._lane)
            total, distance = _fold(chain, sums, distance, later[level:], piece, curve)
        return chain.finish(total)


def _fold(
    chain: Chain, total: Cargo, distance: Floats, folds: list[int], piece: float, curve: float
) -> tuple[Floats, Floats]:
    """Add the layer of the first of `folds`; return the new running sum and the new distance."""
    fold, cell = folds[0], math.prod(folds[1:])
    # The chords of -d * (fold * cell - d) between multiples of `cell`: a slope, then even bends.
    bend = 2 * curve * cell / piece
    total = total._replace(row=total.row - bend * (fold - 1) / 2 * distance)
    # The last fold has no use for d itself.
    turns = np.arange(len(folds) == 1, fold)
    rows = shifted(np.tile(distance, (len(turns), 1)), -piece * cell * turns.astype(np.float64))
    units, (carried,) = chain.layer(rows, total)
    return carried + (bend * (turns > 0)) @ units, np.where(turns, 2 * (-1) ** turns, 1) @ units


def _cost(folds: tuple[int, ...], lane: int) -> int:
    """The first fold needs no running sum, and the last no distance."""
    return sum(folds) + lane * (len(folds) - 1) - (len(folds) > 1)


@cache
def _cheapest_folds(pieces: int, lane: int) -> tuple[int, ...]:
    """For each depth the folds are as even as they can be; the shallowest of the cheapest wins."""
    options = []
    for depth in range(1, pieces.bit_length() + 1):
        folds = [max(int(pieces ** (1 / depth)) - 1, 1)] * depth
        while math.prod(folds) < pieces:
            folds[folds.index(min(folds))] += 1
        options.append(tuple(folds))
    return min(options, key=lambda folds: _cost(folds, lane))


def plan_sawtooth(shape: Polyline, request: Request) -> Sawtooth:
    if not is_parabola(shape, _SLACK_SHARE * request.slack):
        raise RelucError(
            "sawtooth holds only a quadratic's pieces, which are all of one length and one bend, "
            "and these are not; use topology compact or auto"
        )
    whole, halved = (Sawtooth(shape, request, halved) for halved in (False, True))
    if halved.neurons < whole.neurons:
        symmetry = find_symmetry(shape, request)
        if symmetry and not symmetry.odd and not symmetry.tilt:
            return halved
    return whole
