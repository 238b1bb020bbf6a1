"""Sharing knots out: a few coarse ones get a hinge each, and the others share neurons.

Any polyline g that bends only at the coarse knots is an affine function of their hinges. Between
two coarse knots lies a *block*, where g can be a line through zero at one inner knot, as steep as
that knot's bend: then ±relu(g) makes the bend. It can do so again two blocks on, since it needs
the block between to turn round without crossing zero. So p hinges and q shared neurons hold about
p * q / 2 knots, and the fewest for n knots is about 2.83 * sqrt(n).
"""

from typing import NamedTuple

import numpy as np

from reluc_core.arrays import Floats, Indices


class Blocks(NamedTuple):
    coarse: Indices  # the places of the coarse knots; the first and last knot are among them
    adding: int  # shared neurons that make upward bends
    taking: int  # and those that make downward bends
    flipped: bool = False  # whether the `adding` ones make all bends, for a later layer to flip

    @property
    def shared(self) -> int:
        return self.adding + self.taking

    @property
    def neurons(self) -> int:
        return len(self.coarse) + self.shared


class Shared(NamedTuple):
    """What each shared neuron takes the ReLU of, a row for each."""

    values: Floats  # at each coarse knot
    slopes: Floats  # from each coarse knot to the next
    signs: Floats  # its weight in the sum

    @property
    def made(self) -> Floats:
        """Their sum at each coarse knot."""
        return self.signs @ np.maximum(self.values, 0)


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
