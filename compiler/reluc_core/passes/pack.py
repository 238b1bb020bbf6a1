"""Spreading a graph's neurons over as many layers as a limit on the width calls for.

The neurons are put in one order, and layers are runs of it. Each edge that passes a layer does so
in its source's lane, or else in a lane that gathers its reader's partial sum.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from reluc_core.arrays import Floats, Indices, Mask
from reluc_core.errors import RelucError
from reluc_core.ir.graph import Graph, relu_chain
from reluc_core.ir.runs import spans, starts_of
from reluc_core.ir.stages import depths
from reluc_core.passes.edit import Draft
from reluc_core.passes.lift import lift, neurons_to_carry, term_ranges


def pack(graph: Graph, ranges: Floats, width: int) -> Graph:
    """A plain chain within `width`, for a graph of ReLU layers whose values have `ranges`."""
    weight = graph.weight
    fan_in, fan_out = np.diff(weight.indptr), np.bincount(weight.indices, minlength=weight.shape[1])
    reader = graph.readers
    # Of two batches that could go first, the smaller frees its source's lane sooner.
    source = np.zeros(len(fan_in), dtype=np.intp)
    source[reader] = weight.indices
    hidden = slice(0, len(fan_in) - graph.outputs)
    keys = (source, fan_out[source], depths(graph)[graph.inputs :])
    order = np.lexsort([key[hidden] for key in keys])
    place = np.concatenate(
        [np.full(graph.inputs, -1), np.argsort(order), [len(order)] * graph.outputs]
    )

    # An edge shares a lane with the other edges at its busier end. A source without bounds may be
    # better off in its own lane, since it can make a partial sum need two neurons.
    busier = fan_in[reader] > fan_out[weight.indices]
    bounded = np.isfinite(ranges[:, weight.indices]).all(axis=0)
    plans = [_Plan(graph, ranges, place, gathered) for gathered in (busier & bounded, busier)]
    fitting = [(plan, cuts) for plan in plans if (cuts := plan.cuts(width))]
    if not fitting:
        raise RelucError(
            f"width {width} leaves no room beside the values that this network carries from layer "
            f"to layer; use width {min(plan.safe_width for plan in plans)} or more"
        )
    plan, cuts = min(fitting, key=lambda pair: pair[0].carrying(pair[1]))
    return plan.chain(cuts)


@dataclass(frozen=True, eq=False)
class _Plan:
    graph: Graph
    ranges: Floats
    place: Indices  # of each value in the order; inputs come before it and outputs after it
    gathered: Mask  # the edges that travel in their reader's lane

    @cached_property
    def _edges(self) -> tuple[Indices, Indices, Indices]:
        """Each edge's source, reader and lane. Value j has lane j and, as a reader, lane n + j."""
        source = self.graph.weight.indices
        reader = self.graph.readers + self.graph.inputs
        return source, reader, np.where(self.gathered, len(self.place) + reader, source)

    @cached_property
    def _lane_ranges(self) -> Floats:
        """`[2, lanes]` bounds that hold all along each lane."""
        source, reader, _ = (part[self.gathered] for part in self._edges)
        terms = term_ranges(self.graph.weight.data[self.gathered], self.ranges[:, source])
        return np.hstack([self.ranges, [np.bincount(reader, t, len(self.place)) for t in terms]])

    def _extents(self, time: Indices) -> tuple[Indices, Indices]:
        """For each lane, the time of its first source and of its last reader; equal if unused."""
        source, reader, lane = self._edges
        first = np.tile(time, 2)
        last = first.copy()
        np.minimum.at(first, lane, time[source])
        np.maximum.at(last, lane, time[reader])
        return first, last

    @cached_property
    def _tallies(self) -> tuple[Indices, Indices]:
        """A layer from place a up to place b has `begun[a] - ended[b]` carrying neurons."""
        first, last = self._extents(self.place)
        cost = neurons_to_carry(self._lane_ranges) * (first < last)
        begun, ended = (np.bincount(ends + 1, cost, self.place[-1] + 2) for ends in (first, last))
        return begun.cumsum().astype(np.intp), ended.cumsum().astype(np.intp)

    @property
    def safe_width(self) -> int:
        """A width at which even one neuron a layer fits."""
        begun, ended = self._tallies
        return 1 + int((begun[:-2] - ended[1:-1]).max())

    def carrying(self, cuts: list[int]) -> int:
        """The neurons that only carry, in all the layers between these cuts."""
        begun, ended = self._tallies
        return int((begun[cuts[:-1]] - ended[cuts[1:]]).sum())

    def cuts(self, width: int) -> list[int] | None:
        """Where each layer begins, and the last ends, if each is filled as far as it will go."""
        source, reader, _ = self._edges
        count = int(self.place[-1])
        newest = np.full(count + 1, -1)
        np.maximum.at(newest, self.place[reader], self.place[source])
        newest_source, (begun, ended) = newest.tolist(), (t.tolist() for t in self._tallies)
        cuts = [0]
        while (a := cuts[-1]) < count:
            b = a
            while b < min(a + width, count) and newest_source[b] < a:
                b += 1
            while b > a and b - a + begun[a] - ended[b] > width:
                b -= 1
            if b == a:
                return None
            cuts.append(b)
        return cuts

    def chain(self, cuts: list[int]) -> Graph:
        graph, (source, reader, lane) = self.graph, self._edges
        time = np.searchsorted(cuts, self.place, side="right")
        first, last = self._extents(time)
        lengths = np.maximum(last - first - 1, 0)
        # The draft's units are the graph's, then each lane once for every layer that it passes.
        units = len(graph.bias)
        lane_starts = units + starts_of(lengths)
        total = lane_starts[-1]
        column = np.append(total + np.arange(graph.inputs), np.arange(units))

        def at(lanes: Indices, when: Indices) -> Indices:
            return lane_starts[lanes] + when - first[lanes] - 1

        far = time[reader] > time[source] + 1
        rows = np.where(far & self.gathered, at(lane, time[source] + 1), reader - graph.inputs)
        columns = np.where(far & ~self.gathered, at(lane, time[reader] - 1), column[source])
        used = np.flatnonzero(lengths)
        entered, left = used[used < len(time)], used[used >= len(time)]
        onward = spans(lane_starts[used], lengths[used] - 1)
        parts = [
            (graph.weight.data, rows, columns),
            (graph.bias, np.arange(units), total + graph.inputs),
            (1.0, lane_starts[entered], column[entered]),
            (1.0, onward + 1, onward),
            (1.0, column[left - len(time)], lane_starts[left + 1] - 1),
        ]
        data, *places = map(
            np.concatenate, zip(*(np.broadcast_arrays(*p) for p in parts), strict=True)
        )
        matrix = csr_array((data, places), shape=(total, total + graph.inputs + 1))
        layer_of = np.append(time[graph.inputs :] - 1, spans(first, lengths))
        draft = Draft(matrix, layer_of, relu_chain(len(cuts) - 1))
        return lift(draft, np.arange(total) >= units, self._lane_ranges.repeat(lengths, axis=1))
