"""A proved bound on how far a ReLU network is from a pruned copy of it."""

import numpy as np

from reluc_core.arrays import Floats, epsilon
from reluc_core.compress.zonotopes import Enclosure, widened
from reluc_core.domain import Box
from reluc_core.ir.graph import Graph
from reluc_core.limits import MAX_PRUNED_VALUES

WORK_A_SECOND = 1e8
"""About how many numbers `pair_distance` computes in a second."""

# Cells are enclosed in batches whose forms, of about this many numbers, stay in the cache.
_NUMBERS_A_BATCH = 2**19
# A bound this near a difference that is reached is not worth tightening.
_CLOSE = 1.05


def can_enclose(graph: Graph) -> bool:
    """Whether the graph's enclosures fit in memory: each unit has a term for every neuron."""
    return len(graph.bias) * (graph.inputs + graph.neurons) <= MAX_PRUNED_VALUES


def one_cell(box: Box) -> tuple[Floats, Floats]:
    """The centre and radii of one cell that covers the box, as `[inputs, 1]`."""
    low, high = np.array(box).T[..., None]
    return _cover(low, high)


def pair_distance(
    original: Graph, pruned: Graph, box: Box, goal: float | None, work: float
) -> float:
    """The largest difference of any output, by halving the cells whose bound is over the goal.

    With no goal, that is a little over the largest difference found. It stops when the goal is met
    or shown false, or before it has computed `work` numbers; counting those, and not seconds, gives
    every machine the same answer.
    """
    enclose = Enclosure([original, pruned])
    low, high = np.array(box).T[..., None]
    sway = abs(original.weight[:, : original.inputs]).sum(axis=0)[:, None]
    settled, reached, cost = 0.0, 0.0, float(_NUMBERS_A_BATCH)
    while True:
        step = max(1, int(_NUMBERS_A_BATCH / cost))
        batches = [
            _bounds(enclose, len(original.sizes), low[:, k : k + step], high[:, k : k + step])
            for k in range(0, low.shape[1], step)
        ]
        least, most, fuzz, costs = (np.concatenate(part) for part in zip(*batches, strict=True))
        reached = max(reached, least.max())
        open_ = ~(most <= (_CLOSE * reached + 2 * fuzz if goal is None else goal))
        settled = max(settled, most[~open_].max(initial=0))
        cost, work = costs.mean(), work - costs.sum()
        if not open_.any() or reached > (goal or np.inf) or 2 * open_.sum() * cost > work:
            return float(max(settled, np.nan_to_num(most, nan=np.inf, posinf=np.inf).max()))
        low, high = _halves(low[:, open_], high[:, open_], sway)


def _cover(low: Floats, high: Floats) -> tuple[Floats, Floats]:
    centres = low / 2 + high / 2
    return centres, np.nextafter(np.maximum(high - centres, centres - low), np.inf)


def _bounds(enclose: Enclosure, layers: int, low: Floats, high: Floats) -> tuple[Floats, ...]:
    """For each cell: a difference that is reached, a bound, the rounding in it, and the work."""
    with np.errstate(over="ignore", invalid="ignore"):
        sums, _ = enclose(*_cover(low, high))
        first, second = sums[layers], sums[-1]
        symbols = second.terms.shape[-1]
        sizes = np.abs(widened(first.terms, symbols) - second.terms)
        linear, loose = (part.sum(axis=-1) for part in np.split(sizes, [1 + len(low)], axis=-1))
        fuzz = first.fuzz + second.fuzz
        most = (linear + loose + fuzz) * (1 + (symbols + 4) * epsilon("float64"))
        least = linear - loose - fuzz
    work = np.full(low.shape[1], sum(block.terms[:, 0].size for block in sums))
    return least.max(axis=0), most.max(axis=0), fuzz.max(axis=0), work


def _halves(low: Floats, high: Floats, sway: Floats) -> tuple[Floats, Floats]:
    """Cut each cell across the input along which the first sums change most."""
    cut = np.arange(len(low))[:, None] == np.argmax((high - low) * sway, axis=0)
    middle = low / 2 + high / 2
    lows, highs = (low, np.where(cut, middle, low)), (np.where(cut, middle, high), high)
    return np.hstack(lows), np.hstack(highs)
