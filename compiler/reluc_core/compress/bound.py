"""A proved bound on how far a ReLU network is from a pruned copy of it."""

import numpy as np

from reluc_core.arrays import Floats, epsilon
from reluc_core.compress.zonotopes import Enclosure, widened
from reluc_core.domain import Box
from reluc_core.ir.graph import Graph

# Cells are enclosed in batches whose forms, of about this many numbers, stay in the cache.
_NUMBERS_A_BATCH = 2**19


def whole_box(box: Box) -> tuple[Floats, Floats]:
    """The centre and radii of one cell that covers the box, as `[inputs, 1]`."""
    low, high = np.array(box).T[..., None]
    return _cover(low, high)


def pair_distance(original: Graph, pruned: Graph, box: Box, goal: float, work: float) -> float:
    """The largest difference of any output, by halving the cells whose bound is over `goal`.

    It stops when the goal is met or shown false, or before it has computed `work` numbers; counting
    those, and not seconds, gives every machine the same answer.
    """
    enclose = Enclosure([original, pruned])
    low, high = np.array(box).T[..., None]
    sway = abs(original.weight[:, : original.inputs]).sum(axis=0)[:, None]
    settled, cost = 0.0, float(_NUMBERS_A_BATCH)
    while True:
        step = max(1, int(_NUMBERS_A_BATCH / cost))
        batches = [
            _bounds(enclose, len(original.sizes), low[:, k : k + step], high[:, k : k + step])
            for k in range(0, low.shape[1], step)
        ]
        least, most, costs = (np.concatenate(part) for part in zip(*batches, strict=True))
        open_ = ~(most <= goal)
        settled = max(settled, most[~open_].max(initial=0))
        cost, work = costs.mean(), work - costs.sum()
        if not open_.any() or least.max() > goal or 2 * open_.sum() * cost > work:
            return float(max(settled, np.nan_to_num(most, nan=np.inf, posinf=np.inf).max()))
        low, high = _halves(low[:, open_], high[:, open_], sway)


def _cover(low: Floats, high: Floats) -> tuple[Floats, Floats]:
    centres = low / 2 + high / 2
    return centres, np.nextafter(np.maximum(high - centres, centres - low), np.inf)


def _bounds(
    enclose: Enclosure, layers: int, low: Floats, high: Floats
) -> tuple[Floats, Floats, Floats]:
    """For each cell: a difference that is nearly reached, a bound on all, and the work done."""
    with np.errstate(over="ignore", invalid="ignore"):
        sums, _ = enclose(*_cover(low, high))
        first, second = sums[layers], sums[-1]
        symbols = second.terms.shape[-1]
        sizes = np.abs(widened(first.terms, symbols) - second.terms)
        linear, loose = (part.sum(axis=-1) for part in np.split(sizes, [1 + len(low)], axis=-1))
        most = (linear + loose + first.fuzz + second.fuzz) * (
            1 + (symbols + 4) * epsilon("float64")
        )
        least = linear - loose
    work = sum(block.terms[:, 0].size for block in sums)
    return least.max(axis=0), most.max(axis=0), np.full(low.shape[1], work)


def _halves(low: Floats, high: Floats, sway: Floats) -> tuple[Floats, Floats]:
    """Cut each cell across the input along which the first sums change most."""
    cut = np.arange(len(low))[:, None] == np.argmax((high - low) * sway, axis=0)
    middle = low / 2 + high / 2
    lows, highs = (low, np.where(cut, middle, low)), (np.where(cut, middle, high), high)
    return np.hstack(lows), np.hstack(highs)
