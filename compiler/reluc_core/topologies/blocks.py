"""Sharing knots out: a few coarse ones get a hinge each, and the others share neurons.

Any polyline g that bends only at the coarse knots is an affine function of their hinges. Between
two coarse knots lies a *block*, where g can be a line through zero at one inner knot, as steep as
that knot's bend: then ±relu(g) makes the bend. It can do so again two blocks on, since it needs
the block between to turn round without crossing zero. So p hinges and q shared neurons hold about
p * q / 2 knots, and the fewest for n knots is about 2.83 * sqrt(n).
"""

import math
from typing import NamedTuple

import numpy as np

from reluc_core.arrays import Floats, Indices
from reluc_core.polyline import Polyline
from reluc_core.topologies.request import Request

# With fewer knots than the first, sharing never saves a neuron; from the second on, it always does.
_NEVER_SHARED, _ALWAYS_SHARED = 5, 64
# Past this many knots, the rounding that full blocks bring outweighs the neuron that they save.
_MOST_PACKED = {"float16": 32, "float32": 128, "float64": 2048}
# A flip takes three neurons, and saves at most the shared ones of one sign.
_FLIP_COST = 3
# The search tries about this many sizes of the shared layer at once, then closes in on the best.
_SIZES_A_ROUND = 1024


class Blocks(NamedTuple):
    coarse: Indices  # the places of the coarse knots; the first and last knot are among them
    adding: int  # shared neurons that make upward bends
    taking: int  # and those that make downward bends
    flipped: bool = False  # whether the `adding` ones make all bends, for a later layer to flip

    @property
    def shared(self) -> int:
        return self.adding + self.taking


class Shared(NamedTuple):
    """What each shared neuron takes the ReLU of, a row for each."""

    values: Floats  # at each coarse knot
    slopes: Floats  # from each coarse knot to the next
    signs: Floats  # its weight in the sum


def packings(shape: Polyline, request: Request) -> list[Blocks]:
    """The ways worth trying to hold the knots, starting with the plainest."""
    bends = shape.bends
    found = []
    if len(bends) < _ALWAYS_SHARED:
        found.append(Blocks(np.arange(len(bends)), 0, 0))
    if len(bends) >= _NEVER_SHARED:
        even = len(bends) > _MOST_PACKED[request.dtype]
        found.append(cut(bends, flipped=False, even=even))
        if min(found[-1].adding, found[-1].taking) > _FLIP_COST and not request.relative:
            found.append(cut(bends, flipped=True, even=even))
    return found


def cut(bends: Floats, *, flipped: bool, even: bool) -> Blocks:
    """The blocks, with at least one shared neuron, that need the fewest neurons in all.

    `even` lets no block take more than half of the shared neurons. That can cost one more, but
    each then has a whole block to turn in rather than one piece, so its weights are far smaller.
    """
    counts = np.array([np.sum(bends[1:-1] > 0), np.sum(bends[1:-1] < 0)])
    counts = np.array([counts.max(), 0]) if flipped else counts
    low, high = np.zeros(2, dtype=np.intp), np.minimum(counts, 2 * math.isqrt(len(bends)) + 2)
    while True:
        tries = _SIZES_A_ROUND if high.min() == 0 else math.isqrt(_SIZES_A_ROUND)
        stride = (high - low) // tries + 1
        grid = np.mgrid[low[0] : high[0] + 1 : stride[0], low[1] : high[1] + 1 : stride[1]]
        sizes = grid.reshape(2, -1)
        sizes = sizes[:, sizes.any(axis=0)] if high.any() else np.array([[1], [0]])
        best = _fewest(bends, sizes, flipped, even)
        if stride.max() == 1:
            return best
        found = np.array([best.adding, best.taking])
        reach = np.maximum(2 * stride, tries // 4)
        low, high = np.maximum(found - reach, low), np.minimum(found + reach, high)


def _fewest(bends: Floats, sizes: Indices, flipped: bool, even: bool) -> Blocks:
    """Fill blocks from the left, for each column of (adding, taking) at once; return the best."""
    last = len(bends) - 1
    of_sign = np.array([bends > 0, bends < 0])
    seen = np.cumsum(of_sign, axis=1)
    # The place of each sign's k-th knot, or the last place if there are fewer.
    kth = np.full((2, last + 2 + sizes.max()), last)
    for row, mask in zip(kth, of_sign, strict=True):
        row[: mask.sum()] = np.flatnonzero(mask)
    shared, signs = sizes.sum(axis=0), np.array([[0], [1]])
    sizes = sizes[[0, 0]] if flipped else sizes
    most = (sizes + 1) // 2 if even else sizes
    trail, used = [np.zeros(len(shared), dtype=np.intp)], np.zeros_like(sizes)
    cost = shared + 1
    while not trail[-1][cost.argmin()] == last:
        start = trail[-1]
        room = np.minimum(sizes - used, most)
        if flipped:
            # A block keeps to one sign, and an empty one parts it from blocks of the other.
            room = room * (of_sign[:, np.minimum(start + 1, last)] & (used[::-1] == 0))
        before = seen[:, start]
        end = kth[signs, before + room].min(axis=0)
        used = seen[:, np.maximum(end - 1, start)] - before
        cost += start < last
        trail.append(end)
    finished = np.flatnonzero((cost == cost.min()) & (trail[-1] == last))
    best = finished[0]
    adding = int(sizes[0, best])
    coarse = np.unique([step[best] for step in trail])
    return Blocks(coarse, adding, int(shared[best]) - adding, flipped)


def inner_knots(knots: Floats, blocks: Blocks) -> tuple[Indices, Indices]:
    """The places of the knots that are not coarse, and the block that each lies in."""
    inner = np.delete(np.arange(len(knots)), blocks.coarse)
    return inner, np.searchsorted(blocks.coarse, inner) - 1


def share(knots: Floats, bends: Floats, blocks: Blocks, quiet_left: bool) -> Shared:
    """The shared neurons. Each is silent left of all its knots, or else right of them all."""
    grid = knots[blocks.coarse]
    inner, block = inner_knots(knots, blocks)
    neuron = np.empty(len(inner), dtype=np.intp)
    adds = (bends[inner] > 0) | blocks.flipped
    neuron[adds] = _assign(block[adds], blocks.adding)
    neuron[~adds] = blocks.adding + _assign(block[~adds], blocks.taking)
    order = np.argsort(neuron, kind="stable")
    turns = np.split(order, np.searchsorted(neuron[order], np.arange(1, blocks.shared)))
    ends = np.column_stack([grid[block], grid[block + 1]])
    values, slopes = np.zeros((blocks.shared, len(grid))), np.zeros((blocks.shared, len(grid) - 1))
    for j, own in enumerate(turns):
        if len(own):
            rising = (-1.0) ** np.arange(len(own))
            steep = np.abs(bends[inner[own]]) * (rising if quiet_left else -rising[::-1])
            x = ends[own].ravel()
            y = (steep[:, None] * (ends[own] - knots[inner[own], None])).ravel()
            # Slopes are stated, not differenced, so that a weight that should be zero is zero.
            runs = np.concatenate([[0], np.diff(y) / np.diff(x), [0]])
            runs[1::2] = steep
            values[j] = np.interp(grid, x, y)
            slopes[j] = runs[np.searchsorted(x, grid[:-1], side="right")]
    return Shared(values, slopes, np.repeat([1.0, -1.0], [blocks.adding, blocks.taking]))


def _assign(block: Indices, neurons: int) -> Indices:
    """A neuron for each knot, such that neighbouring blocks have none in common.

    Every second use runs backwards. A neuron then enters a block about as far from its knot as it
    left the one before, and has little height to make up between the two.
    """
    first = np.searchsorted(block, block)
    count = np.searchsorted(block, block, side="right") - first
    rank = np.arange(len(block)) - first
    two_back = np.searchsorted(block, block - 1) - np.searchsorted(block, block - 2)
    crowd = np.searchsorted(block, block + 2) - first - count
    crowd = np.maximum(crowd, first - np.searchsorted(block, block - 1))
    span = np.clip(two_back, count, neurons - crowd)
    rank = np.where(block // 2 % 2, span - 1 - rank, rank)
    return np.where(block % 2, neurons - 1 - rank, rank)
