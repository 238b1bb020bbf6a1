"""Putting replacements together as one chain, and bounding what building and storing it add.

The graph is cut into stages, and each is laid out and bounded by itself. A slope enclosed neuron by
neuron is many times too wide, and across stages that would multiply; the gains of the whole parts
carry each stage's rounding to the outputs instead.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from reluc_core.arrays import Floats, Indices, epsilon, rounded
from reluc_core.compose.agreement import Forms, disagreement
from reluc_core.compose.cells import overall
from reluc_core.compose.job import Choice, Job
from reluc_core.compose.propagate import cell_ranges, changed_moves
from reluc_core.domain import WHOLE_LINE, Box, Domain
from reluc_core.ir.build import Affine, Builder, stack
from reluc_core.ir.graph import Graph
from reluc_core.passes.fold import fuse
from reluc_core.passes.merge import merge
from reluc_core.passes.schedule import schedule
from reluc_core.proof.interval import Interval

# Stages are built for sums that stray twice as far as the fits move them, and this many ulps.
_ROOM_ULPS, _LEAST_ROOM, _MOST_ROOM = 1024, 2.0**-30, 0.01
_ATTEMPTS = 4
# Storing may take this share of the budget before neurons are spent to make it less.
_BEARABLE_SHARE = 0.25
# A layout this many times over the budget is not built again with more room.
_HOPELESS = 16

_Pair = tuple[sparse.csr_array, Floats]


class Linked(NamedTuple):
    chain: Graph  # its weights are not yet rounded
    stored: Floats  # proved: what building and storing add to each output's bound; may be infinite


class _Stage(NamedTuple):
    chain: Graph
    box: Box  # of its inputs
    ranges: Interval  # of its sums, on cells
    strays: Floats  # of its outputs, by being laid out


def link(job: Job, choice: Choice, dtype: str, budget: float = math.inf) -> Linked:
    """The job's graph with the replacements in place, as a plain chain that holds on the box."""
    best = None
    # Parts that keep their own carrying neurons, and then finer stages, cost more but round less.
    for stages, folded in ((_between_skips, True), (_between_skips, False), (_by_depth, False)):
        hopeless = _HOPELESS * budget if stages is _between_skips else math.inf
        tried = _Stages(job, choice, stages(job.graph), folded).linked(dtype, hopeless)
        if best is None or tried.stored.max() < best.stored.max() / 2:
            best = tried
        if best.stored.max() <= _BEARABLE_SHARE * budget:
            break
    assert best is not None
    return best


def _between_skips(graph: Graph) -> Indices:
    """Each layer's stage, cutting only where no edge skips the cut, which costs no neurons."""
    earliest = np.minimum.accumulate([min(layer.sources) for layer in graph.layers][::-1])[::-1]
    last = len(graph.sizes) - 1
    return np.cumsum([k == last or 0 < k < earliest[k + 1] for k in range(last + 1)])


def _by_depth(graph: Graph) -> Indices:
    """Each layer's stage, such that no layer reads another of its own stage."""
    depths = [-1]
    for layer in graph.layers[:-1]:
        depths.append(1 + max(depths[source] for source in layer.sources))
    return np.array([*depths[1:], max(0, *depths) + 1])


class _Stages:
    """A stage hands the next one each later unit's sum so far; the outputs are the last stage."""

    def __init__(self, job: Job, choice: Choice, stage_of: Indices, folded: bool) -> None:
        self._job, self._choice, self._stage_of, self._folded = job, choice, stage_of, folded
        graph = job.graph
        self._made = np.repeat([0, *stage_of], np.diff(graph.starts))  # each value's stage
        stage, reads = self._made[graph.inputs :], abs(graph.weight)
        self._handed = [np.arange(0)]
        for k in range(1, stage_of[-1] + 1):
            handed = (stage >= k) & (reads @ (self._made < k) > 0)
            # Every output is handed on, and no stage is left without an input.
            handed[np.argmax(stage == k) if k < stage_of[-1] else stage == k] = True
            self._handed.append(np.flatnonzero(handed))

    def linked(self, dtype: str, hopeless: float) -> Linked:
        job, choice = self._job, self._choice
        room, handed = 2 * choice.sensitivity.drift, np.unique(np.concatenate(self._handed))
        sizes = np.nan_to_num(job.ranges.magnitude[handed].max(axis=1), posinf=0)
        room[handed] += np.clip(_ROOM_ULPS * epsilon(dtype), _LEAST_ROOM, _MOST_ROOM) * sizes
        for _ in range(_ATTEMPTS):
            stages, strays = self._scheduled(room)
            chain, moves = _joined(stages, dtype)
            nudges = np.zeros(len(room))
            np.add.at(nudges, np.concatenate(self._handed), np.concatenate(moves))
            if not np.isfinite(nudges).all():
                break
            moved = job.judge(choice.replacements, nudges, strays)
            if np.all(moved.sensitivity.drift <= room):
                return Linked(chain, np.maximum(moved.bounds - choice.bounds, 0))
            if moved.bounds.max() > hopeless:
                break
            room = np.maximum(room, 4 * moved.sensitivity.drift)
        return Linked(chain, np.full(chain.outputs, np.inf))

    def _scheduled(self, room: Floats) -> tuple[list[_Stage], Floats]:
        """Each stage as a chain, and how far each unit's replacement strays by being built."""
        job, stages, strays = self._job, list[_Stage](), np.zeros(len(room))
        box = job.box or (WHOLE_LINE,) * job.graph.inputs
        for stage, units in enumerate(self._handed[:-1]):
            if stage:
                partial = abs(job.graph.weight[units]) @ (self._made >= stage) > 0
                so_far = overall(stages[-1].ranges[-len(units) :])
                sums = so_far.where(partial, overall(job.ranges[units]))
                box = tuple(map(Domain, sums.low - room[units], sums.high + room[units]))
            source = self._graph(stage, room, strays)
            chain = schedule(merge(fuse(source)), box)
            ranges = cell_ranges(chain, box)
            apart = disagreement(chain, source, box, overall(ranges))
            stages.append(_Stage(chain, box, ranges, apart))
        return stages, strays

    def _graph(self, stage: int, room: Floats, strays: Floats) -> Graph:
        """The stage with every weight copied as it is. Its units' `strays` are filled in."""
        graph, given = self._job.graph, self._handed[stage]
        builder = Builder(len(given) or graph.inputs)
        blocks = {} if stage else {0: builder.input}

        def sums(units: Indices) -> Affine:
            known, weight = units[:, None] == given, graph.weight[units]
            read = [weight[:, graph.starts[k] : graph.starts[k + 1]] for k in blocks]
            matrix = sparse.hstack([*read, sparse.csr_array(known, dtype=np.float64)], format="csr")
            values = stack([*blocks.values(), builder.input[: len(given)]])
            return values.map(matrix, np.where(known.any(axis=1), 0, graph.bias[units]))

        for k in np.flatnonzero(self._stage_of == stage).tolist():
            units = np.r_[self._job.units(k)]
            if replacement := self._choice.replacements.get(k):
                part, strays[units] = replacement.build(room[units], self._folded)
                blocks[k + 1] = _inlined(builder, part, sums(units))
            else:
                blocks[k + 1] = builder.layer(sums(units), graph.activations[k])
        return builder.finish(sums(self._handed[stage + 1]))


def _inlined(builder: Builder, graph: Graph, inputs: Affine) -> Affine:
    blocks = [builder.layer(inputs, "linear")]
    for layer in graph.layers:
        read = stack([blocks[source] for source in layer.sources])
        blocks.append(builder.layer(read.map(layer.weight, layer.bias), layer.activation))
    return blocks[-1]


def _joined(stages: list[_Stage], dtype: str) -> tuple[Graph, list[Floats]]:
    """One chain, each stage's output multiplied into the next; and each one's move if stored."""
    pairs, moves = [], []
    sizes = np.abs(stages[0].box).max(axis=1)
    handed = sparse.eye_array(len(sizes), format="csr"), np.zeros(len(sizes))
    for stage in stages:
        own = [(layer.weight, layer.bias) for layer in stage.chain.layers]
        # A stage's output layer is stored only as a factor of the next one's first layer.
        stored = len(own) - (stage is not stages[-1])
        first, entry = _multiplied(own[0], handed, sizes, dtype if stored else "float64")
        *kept, handed = first, *own[1:]
        pairs += kept
        inner = [(_stored(w, dtype), rounded(b, dtype)) for w, b in own[1:stored]]
        changed = Graph.chain([own[0], *inner, *own[max(stored, 1) :]])
        move, values = changed_moves(stage.chain, changed, stage.box, stage.ranges, entry)
        moves.append(move + stage.strays)
        if kept:
            sizes = values[: -len(move)][-handed[0].shape[1] :]
    return Graph.chain([*pairs, handed]), moves


def _multiplied(outer: _Pair, inner: _Pair, sizes: Floats, dtype: str) -> tuple[_Pair, Floats]:
    """Two layers as one, and how far its sums are off when it is stored, for inputs of `sizes`."""
    sizes, one = np.append(sizes, 1), sparse.eye_array(1, len(sizes) + 1, k=len(sizes))
    after, before = (sparse.hstack([w, b[:, None]], format="csr") for w, b in (outer, inner))
    before = sparse.vstack([before, one], format="csr", dtype=np.longdouble)
    with np.errstate(all="ignore"):
        exact = Forms(before, np.zeros(before.shape[0])).mapped(after, sizes)
        both = exact.rows.astype(np.float64)
        off = Forms(exact.rows - _stored(both, dtype), exact.errors).reach(sizes)
    return (both[:, :-1], both[:, [-1]].toarray().ravel()), off


def _stored(weight: sparse.csr_array, dtype: str) -> sparse.csr_array:
    parts = rounded(weight.data, dtype), weight.indices, weight.indptr
    return sparse.csr_array(parts, shape=weight.shape)
