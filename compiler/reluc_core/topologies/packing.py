"""Where to cut the knots into blocks (see `blocks`), for the fewest neurons."""

import math
from collections.abc import Iterator

import numpy as np

from reluc_core.arrays import Floats, Indices
from reluc_core.polyline import Polyline
from reluc_core.topologies.blocks import Blocks
from reluc_core.topologies.request import Request

# With fewer knots than the first, sharing never saves a neuron; from the second on, it always does.
_NEVER_SHARED, _ALWAYS_SHARED = 5, 64
# Past this many knots, the rounding that full blocks bring outweighs the neuron that they save.
_MOST_FULL = {"float16": 32, "float32": 128, "float64": 2048}
# A flip takes three neurons, and saves at most the shared ones of one sign.
_FLIP_COST = 3
# A turn is too tight when its weights are this many times all the polyline's bends together.
_TIGHT = {"float16": 2, "float32": 4, "float64": 100}
# A piece is wide enough to turn in if it is this share of the widest in its block.
_WIDE_ENOUGH = 1 / 8
# The search tries about this many sizes of the shared layer at once, then closes in on the best.
_SIZES_A_ROUND = 1024


def packings(shape: Polyline, request: Request, most: int) -> list[Blocks]:
    """The ways worth trying to hold the knots, the plainest first.

    Neurons that only lessen rounding are spent while coarse and shared ones number at most `most`.
    """
    bends, found = shape.bends, []
    if len(bends) < _ALWAYS_SHARED:
        found.append(Blocks(np.arange(len(bends)), 0, 0))
    if len(bends) >= _NEVER_SHARED:
        signed = _steady(shape, request, most, flipped=False, ceiling=math.inf)
        found += signed
        if min(signed[0].adding, signed[0].taking) > _FLIP_COST and not request.relative:
            ceiling = signed[0].neurons - _FLIP_COST
            found += _steady(shape, request, most - _FLIP_COST, flipped=True, ceiling=ceiling)
    return found


def _steady(
    shape: Polyline, request: Request, most: int, *, flipped: bool, ceiling: float
) -> list[Blocks]:
    """The fewest neurons under the ceiling, if any, with room for each shared one to turn.

    *Full* blocks take all the shared neurons, which then turn within one piece. *Even* blocks take
    half each: that can cost a neuron, but each has a whole block to turn in.
    """
    tight, full = _TIGHT[request.dtype], None
    if len(shape.knots) <= _MOST_FULL[request.dtype]:
        full = _cut(shape.bends, flipped, False, ceiling)
        if not full or _tightness(shape.knots, shape.bends, full.coarse).max() <= tight:
            return [full] if full else []
    blocks = _cut(shape.bends, flipped, True, ceiling)
    if not blocks or blocks.neurons > most:
        blocks = full or _cut(shape.bends, flipped, False, ceiling)
    return [_widened(shape, blocks, tight, most)] if blocks else []


def _tightness(knots: Floats, bends: Floats, coarse: Indices) -> Floats:
    """For each block, the weights that its neurons need to turn on its left and on its right.

    They are given as a share of all bends, and per knot, since neighbouring blocks that are alike
    hand a neuron over at about the same height.
    """
    size = np.abs(bends)
    bending = np.add.reduceat(size, coarse[:-1]) - size[coarse[:-1]]
    bending[-1] -= size[-1]
    span = np.diff(knots[coarse])
    # Beyond the end blocks nothing is left to turn for.
    turns = np.full(len(span) + 2, np.inf)
    turns[2:-2] = span[1:-1]
    load = bending / size.sum() * span / np.diff(coarse)
    return np.array([load / turns[:-2], load / turns[2:]])


def _widened(shape: Polyline, blocks: Blocks, tight: float, most: int) -> Blocks:
    """Ease the tightest turns: make an empty block of a wide piece beside each."""
    while blocks.neurons < most:
        tightness = _tightness(shape.knots, shape.bends, blocks.coarse)
        side, block = np.unravel_index(tightness.argmax(), tightness.shape)
        first, last = blocks.coarse[block : block + 2]
        widths = np.diff(shape.knots[first : last + 1])
        piece = first + np.flatnonzero(widths >= _WIDE_ENOUGH * widths.max())[-side]
        wider = blocks._replace(coarse=np.union1d(blocks.coarse, [piece, piece + 1]))
        if not tightness[side, block] > tight or not blocks.neurons < wider.neurons <= most:
            break
        blocks = wider
    return blocks


def _cut(bends: Floats, flipped: bool, even: bool, ceiling: float) -> Blocks | None:
    """The blocks of fewest neurons, with at least one shared; None unless under the ceiling."""
    counts = np.array([np.sum(bends[1:-1] > 0), np.sum(bends[1:-1] < 0)])
    counts = np.array([counts.max(), 0]) if flipped else counts
    low, high = np.zeros(2, dtype=np.intp), np.minimum(counts, 2 * math.isqrt(len(bends)) + 2)
    while True:
        tries = _SIZES_A_ROUND if high.min() == 0 else math.isqrt(_SIZES_A_ROUND)
        stride = (high - low) // tries + 1
        axes = [np.arange(low[k], high[k] + 1, stride[k]) for k in (0, 1)]
        sizes = np.array([np.repeat(axes[0], len(axes[1])), np.tile(axes[1], len(axes[0]))])
        best = _fewest(bends, sizes[:, sizes.any(axis=0)], flipped, even, ceiling)
        if not best or stride.max() == 1:
            return best
        found = np.array([best.adding, best.taking])
        reach = np.maximum(2 * stride, tries // 4)
        low, high = np.maximum(found - reach, low), np.minimum(found + reach, high)


def _fewest(
    bends: Floats, sizes: Indices, flipped: bool, even: bool, ceiling: float
) -> Blocks | None:
    """The best of the shared layers whose (adding, taking) are the columns of `sizes`."""
    last = len(bends) - 1
    trail, cost = [np.zeros(sizes.shape[1], dtype=np.intp)], sizes.sum(axis=0) + 1
    for ends in _fill(bends, sizes, flipped, even):
        cost += trail[-1] < last
        trail.append(ends)
        # One that is not finished will cost more yet.
        best = int((2 * cost + (ends < last)).argmin())
        if cost[best] >= ceiling:
            break
        if ends[best] == last:
            return _blocks_of(trail, sizes, best, flipped)
    return None


def furthest(knots: Floats, bends: Floats, hinges: int, dtype: str) -> Blocks:
    """The blocks that hold the most knots from the first on, in two layers of so many neurons.

    They have no shared neurons if those would have to turn too tightly.
    """
    window = slice(hinges * (hinges + 1) + 1)
    knots, bends = knots[window], bends[window]
    adding = np.arange(hinges + 1)
    sizes = np.array([adding, hinges - adding])
    for even in (False, True):
        filling = _fill(bends, sizes, flipped=False, even=even)
        trail = [0 * adding, *(next(filling) for _ in range(hinges))]
        blocks = _blocks_of(trail, sizes, int(trail[-1].argmax()), flipped=False)
        held = slice(blocks.coarse[-1] + 1)
        if _tightness(knots[held], bends[held], blocks.coarse).max() <= _TIGHT[dtype]:
            return blocks
    return Blocks(np.arange(hinges + 1), 0, 0)


def _blocks_of(trail: list[Indices], sizes: Indices, column: int, flipped: bool) -> Blocks:
    coarse = np.unique([ends[column] for ends in trail])
    return Blocks(coarse, int(sizes[0, column]), int(sizes[1, column]), flipped)


def _fill(bends: Floats, sizes: Indices, flipped: bool, even: bool) -> Iterator[Indices]:
    """Fill block after block from the left, for each column of `sizes`; yield where each ends."""
    last = len(bends) - 1
    of_sign = np.array([bends > 0, bends < 0])
    seen = np.cumsum(of_sign, axis=1)
    # The place of each sign's k-th knot, or the last place if there are fewer.
    kth = np.full((2, last + 2 + sizes.max()), last)
    for row, mask in zip(kth, of_sign, strict=True):
        row[: mask.sum()] = np.flatnonzero(mask)
    sizes = sizes[[0, 0]] if flipped else sizes
    limit, signs = (sizes + 1) // 2 if even else sizes, np.array([[0], [1]])
    start, used = np.zeros(sizes.shape[1], dtype=np.intp), np.zeros_like(sizes)
    while True:
        room = np.minimum(sizes - used, limit)
        if flipped:
            # A block keeps to one sign, and an empty one parts it from blocks of the other.
            room *= of_sign.take(start + 1, axis=1, mode="clip") & (used[::-1] == 0)
        before = seen.take(start, axis=1)
        end = np.minimum(*kth[signs, before + room])
        used = seen.take(np.maximum(end - 1, start), axis=1) - before
        start = end
        yield end
