"""Putting chosen replacements together as one chain, and bounding what storing it adds.

The graph is cut wherever no edge skips a layer, and each segment is laid out and bounded by itself.
A slope enclosed neuron by neuron is many times too wide, and across segments that would multiply;
the gains of the whole parts carry each segment's rounding to the outputs instead.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from reluc_core.arrays import Floats, epsilon, rounded
from reluc_core.compose.job import Choice, Job
from reluc_core.compose.propagate import changed_moves
from reluc_core.domain import WHOLE_LINE, Box, Domain
from reluc_core.ir.build import Affine, Builder, stack
from reluc_core.ir.graph import Graph, Layer
from reluc_core.passes.schedule import schedule

# Segments are built for sums that stray twice as far as the fits move them, and this many ulps.
_ROOM_ULPS = 1024
_ATTEMPTS = 4


class Linked(NamedTuple):
    chain: Graph  # its weights are not yet rounded
    stored: Floats  # proved: what rounding them adds to each output's bound; may be infinite


def link(job: Job, choice: Choice, dtype: str) -> Linked:
    """The job's graph with the replacements in place, as a plain chain that holds on the box."""
    cuts, drift = _cuts(job.graph), choice.sensitivity.drift
    sizes = np.nan_to_num(job.ranges.magnitude.max(axis=1), posinf=0)
    entries = np.concatenate([np.arange(0), *(np.r_[job.units(k)] for k in cuts[1:-1])])
    room = 2 * drift
    room[entries] += min(_ROOM_ULPS * epsilon(dtype), 0.01) * sizes[entries]
    for _ in range(_ATTEMPTS):
        boxes = [_box(job, layer, room) for layer in cuts[:-1]]
        segments = [
            schedule(_segment(job, choice, room, start, end), box)
            for (start, end), box in zip(pairwise(cuts), boxes, strict=True)
        ]
        chain, moves = _joined(segments, boxes, dtype)
        nudges = np.zeros(len(drift))
        for layer, move in zip(cuts[1:], moves, strict=True):
            nudges[job.units(layer)] = move
        if not np.isfinite(nudges).all():
            break
        moved = job.judge(choice.replacements, nudges)
        if np.all(moved.sensitivity.drift[: -chain.outputs] <= room[: -chain.outputs]):
            return Linked(chain, np.maximum(moved.bounds - choice.bounds, 0))
        room = np.maximum(room, 4 * moved.sensitivity.drift)
    return Linked(chain, np.full(chain.outputs, np.inf))


def _cuts(graph: Graph) -> list[int]:
    """The layers whose sums hold all that later ones need; -1 stands for the inputs."""
    earliest = np.minimum.accumulate([min(layer.sources) for layer in graph.layers][::-1])[::-1]
    last = len(graph.sizes) - 1
    return [-1, *(k for k in range(1, last) if earliest[k + 1] > k), last]


def _box(job: Job, layer: int, room: Floats) -> Box:
    if layer < 0:
        return job.box or (WHOLE_LINE,) * job.graph.inputs
    units = job.units(layer)
    low, high = job.ranges.low[units].min(axis=1), job.ranges.high[units].max(axis=1)
    return tuple(map(Domain, (low - room[units]).tolist(), (high + room[units]).tolist()))


def _segment(job: Job, choice: Choice, room: Floats, start: int, end: int) -> Graph:
    """The ReLU graph from the sums of one layer, or from the inputs, to the sums of another."""
    layers = job.graph.layers
    builder = Builder(job.graph.inputs if start < 0 else job.graph.sizes[start])
    blocks = {0: builder.input}
    for k in range(max(start, 0), end):
        sums = builder.input if k == start else _sums(layers[k], blocks)
        if k in choice.replacements:
            inner = {0: builder.layer(sums, "linear")}
            for step in choice.replacements[k].graph(room[job.units(k)]).layers:
                inner[len(inner)] = builder.layer(_sums(step, inner), step.activation)
            blocks[k + 1] = inner[len(inner) - 1]
        else:
            blocks[k + 1] = builder.layer(sums, layers[k].activation)
    return builder.finish(_sums(layers[end], blocks))


def _sums(layer: Layer, blocks: dict[int, Affine]) -> Affine:
    return stack([blocks[source] for source in layer.sources]).map(layer.weight, layer.bias)


def _joined(segments: list[Graph], boxes: list[Box], dtype: str) -> tuple[Graph, list[Floats]]:
    """One chain, each segment's output multiplied into the next; and each one's move if stored."""
    pairs, moves = [], []
    sizes = np.abs(boxes[0]).max(axis=1)
    weight, bias = sparse.eye_array(len(sizes), format="csr"), np.zeros(len(sizes))
    for segment, box in zip(segments, boxes, strict=True):
        own = [(layer.weight, layer.bias) for layer in segment.layers]
        weight, bias = own[0][0] @ weight, own[0][0] @ bias + own[0][1]
        pairs += [(weight, bias), *own[1:]]
        # A segment's output layer is stored only as a factor of the next one's first layer.
        stored = len(own) - (segment is not segments[-1])
        move = np.zeros(segment.outputs)
        if stored:
            with np.errstate(invalid="ignore"):
                entry = abs(_stored(weight, dtype) - weight) @ sizes + abs(
                    rounded(bias, dtype) - bias
                )
            inner = [(_stored(w, dtype), rounded(b, dtype)) for w, b in own[1:stored]]
            changed = Graph.chain([own[0], *inner, *own[stored:]])
            move, values = changed_moves(segment, changed, box, entry)
            sizes = values[: -segment.outputs][-own[-1][0].shape[1] :]
        moves.append(move)
        weight, bias = pairs.pop()
    return Graph.chain([*pairs, (weight, bias)]), moves


def _stored(weight: sparse.csr_array, dtype: str) -> sparse.csr_array:
    parts = rounded(weight.data, dtype), weight.indices, weight.indptr
    return sparse.csr_array(parts, shape=weight.shape)
