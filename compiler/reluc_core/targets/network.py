"""A one-input, one-output network with smooth activations as a target."""

import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from reluc_core.arrays import Floats
from reluc_core.ir.graph import Graph, Layer
from reluc_core.proof.cells import FARTHEST
from reluc_core.proof.enclose import Jet, enclose, enclose_jet
from reluc_core.proof.interval import EPSILON, EVERYTHING, TINY, Interval
from reluc_core.targets.enclosed import Enclosed, Tail
from reluc_core.targets.expr import Expr, X, call
from reluc_core.targets.formula import Formula

Block = TypeVar("Block")

# A layer's intervals for one chunk of cells stay in the processor's cache.
_VALUES_A_CHUNK = 2**14
# Below this share of nonzero weights, a sparse product is the faster.
_SPARSE = 1 / 16
# A tail has a limit if, as far out as floats go, only rounding is left of its gap.
_SETTLED = 1e-9


class _Stage:
    """A layer, in interval arithmetic on `[units, cells]`."""

    def __init__(self, layer: Layer) -> None:
        self.layer = layer
        weight = layer.weight
        self._weight = weight.toarray() if weight.nnz > _SPARSE * np.prod(weight.shape) else weight
        self._size = abs(self._weight)
        # Holds in any order of summation, with room for the roundings in `_product` itself.
        self._rounding = (int(np.diff(weight.indptr).max()) + 8) * EPSILON
        kind = layer.activation
        self.activation: Expr = (
            call("relu", X) if kind == "relu" else X if kind == "linear" else kind
        )

    def product(self, blocks: Sequence[Interval]) -> Interval:
        low = np.concatenate([block.low for block in blocks])
        high = np.concatenate([block.high for block in blocks])
        size = np.maximum(-low, high)
        known = size < np.inf
        if not (whole := known.all()):
            low, high, size = (np.where(known, part, 0.0) for part in (low, high, size))
        middle = self._weight @ (low / 2 + high / 2)
        radius = (
            self._size @ ((high - low) / 2 + self._rounding * size) * (1 + self._rounding) + TINY
        )
        result = Interval(middle - radius, middle + radius)
        return result.where(result.bounded & (whole or self._size @ ~known == 0), EVERYTHING)

    def sums(self, blocks: Sequence[Interval]) -> Interval:
        return self.product(blocks) + self.layer.bias[:, None]


class _Slopes(NamedTuple):
    """A layer far along a tail, in exact fractions."""

    sums: list[Fraction]
    gains: list[Fraction]  # the activation's own slope at each unit


class SmoothNetwork(Enclosed):
    """The function that the graph computes in exact arithmetic, or any within `slack` of it."""

    def __init__(self, graph: Graph, label: str, slack: float = 0.0) -> None:
        self.kind = "network"
        self.graph = graph
        self.label = label
        self._slack = Interval(-slack, slack)
        self._stages = [_Stage(layer) for layer in graph.layers]

    def __call__(self, x: Floats) -> Floats:
        return self.graph(x)

    def _through(self, first: Block, step: Callable[[int, _Stage, list[Block]], Block]) -> Block:
        blocks = [first]
        with np.errstate(all="ignore"):
            for k, stage in enumerate(self._stages):
                blocks.append(step(k, stage, [blocks[s] for s in stage.layer.sources]))
        return blocks[-1]

    def _chunks(self, cells: Interval) -> Iterator[Interval]:
        step = max(_VALUES_A_CHUNK // max(self.graph.sizes), 64)
        return (cells[None, k : k + step] for k in range(0, max(len(cells.low), 1), step))

    def enclose_points(self, x: Floats, within: float = math.inf) -> Interval:
        def step(_: int, stage: _Stage, blocks: list[Interval]) -> Interval:
            return enclose(stage.activation, {"x": stage.sums(blocks)})

        chunks = self._chunks(Interval.of(x))
        return _joined([self._through(chunk, step) for chunk in chunks]) + self._slack

    def jet(self, cells: Interval, unit: float = 1.0) -> Jet:
        jets = [self._chunk_jet(chunk, unit) for chunk in self._chunks(cells)]
        value, first, second = (_joined([jet[k] for jet in jets]) for k in range(3))
        return Jet(value + self._slack, first, second, float(self._slack.high))

    def _chunk_jet(self, cells: Interval, unit: float) -> tuple[Interval, ...]:
        centre = Interval.of(np.where(cells.bounded, cells.middle, 0.0))
        offset = (cells - centre) / unit

        def step(_: int, stage: _Stage, blocks: list[Any]) -> tuple[Interval, ...]:
            values, firsts, seconds, centres = zip(*blocks, strict=True)
            first, middle = stage.product(firsts), stage.sums(centres)
            # The mean value theorem keeps intervals from widening with each layer's weights.
            value = stage.sums(values).meet(middle + first * offset)
            jet = enclose_jet(stage.activation, {"x": Jet(value, first, stage.product(seconds))})
            return *jet[:3], enclose(stage.activation, {"x": middle})

        rate, bend = (Interval.of(np.full(cells.low.shape, value)) for value in (unit, 0.0))
        return self._through((cells, rate, bend, centre), step)

    def tail(self, direction: int, start: float) -> Tail | None:
        slopes = self._slopes[direction]
        if slopes is None:
            return None

        def step(k: int, stage: _Stage, gaps: list[Interval]) -> Interval:
            return _gap_after(stage, slopes[k], stage.sums(gaps)[:, 0], direction * start)[:, None]

        gap = self._through(Interval.of([[0.0]]), step)[0, 0] + self._slack
        slope = _enclosed(slopes[-1].sums)[0]
        if not (gap.bounded and slope.bounded):
            return None
        far = Tail(slope, gap, None) if start == FARTHEST else self.tail(direction, FARTHEST)
        if far is None or far.gap.width - self._slack.width > _SETTLED * (1 + far.gap.magnitude):
            return Tail(slope, gap, None)
        return Tail(slope, gap, (float(slopes[-1].sums[0]), float(far.gap.middle)))

    @cached_property
    def _slopes(self) -> dict[int, list[_Slopes] | None]:
        return {direction: self._slopes_towards(direction) for direction in (-1, 1)}

    def _slopes_towards(self, direction: int) -> list[_Slopes] | None:
        """Exact, since whether a unit levels off can hang on slopes that cancel."""
        blocks, layers = [[Fraction(1)]], []
        for stage in self._stages:
            read = [slope for source in stage.layer.sources for slope in blocks[source]]
            weight, sums = stage.layer.weight.tocoo(), [Fraction(0)] * len(stage.layer.bias)
            for k in np.flatnonzero(np.array([bool(slope) for slope in read])[weight.col]):
                sums[weight.row[k]] += Fraction(weight.data[k]) * read[weight.col[k]]
            ways = [direction * ((slope > 0) - (slope < 0)) for slope in sums]
            gain = {0: Fraction(0)}
            for way in set(ways) - {0}:
                tail = Formula(stage.activation).tail(way, FARTHEST)
                if tail is None or tail.slope.width:
                    return None
                gain[way] = Fraction(float(tail.slope.low))
            layers.append(_Slopes(sums, [gain[way] for way in ways]))
            blocks.append([slope * gain[way] for slope, way in zip(sums, ways, strict=True)])
        return layers


def _joined(chunks: Sequence[Interval]) -> Interval:
    lows, highs = [chunk.low[0] for chunk in chunks], [chunk.high[0] for chunk in chunks]
    return Interval(np.concatenate(lows), np.concatenate(highs))


def _enclosed(numbers: Sequence[Fraction]) -> Interval:
    nearest = [float(n) if abs(n) < FARTHEST else math.inf if n > 0 else -math.inf for n in numbers]
    exact = np.array([a == b for a, b in zip(nearest, numbers, strict=True)])
    return Interval.of(nearest).where(exact, Interval.around(nearest))


def _gap_after(stage: _Stage, slopes: _Slopes, gap: Interval, start: float) -> Interval:
    """Each unit's distance from its own slope times x, given its sum's, for x beyond `start`."""
    if stage.activation is X:
        return gap
    beyond = Interval(*sorted((start, start * math.inf)))
    sums, gains = _enclosed(slopes.sums) * beyond + gap, _enclosed(slopes.gains)
    result = enclose(stage.activation, {"x": sums}).where(gains.magnitude == 0, EVERYTHING)
    # Units share one bound on the activation's tail for each power of two that they are past.
    clear = np.minimum(abs(sums).low, FARTHEST)
    starts = np.copysign(np.exp2(np.frexp(clear)[1] - 1.0), sums.high)
    usable = (clear > 0) & np.array([bool(slope) for slope in slopes.sums])
    for edge in np.unique(starts[usable]).tolist():
        tail = Formula(stage.activation).tail(1 if edge > 0 else -1, abs(edge))
        if tail and tail.slope.width == 0:
            units = usable & (starts == edge) & (gains.low == tail.slope.low)
            result = result.meet(gains * gap + tail.gap).where(units, result)
    return result
