"""Bounds on what each unit's sum can be, and which neurons never switch."""

import math
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from reluc_core.arrays import Floats, Mask, epsilon
from reluc_core.domain import WHOLE_LINE, Box, Domain
from reluc_core.errors import RelucError
from reluc_core.ir.graph import Graph
from reluc_core.ir.relax import relaxed_ranges
from reluc_core.ir.tails import NOISE
from reluc_core.ir.trace import TooManyPieces, Trace

# Ranges are exact up to this many pieces and two for each unit, and up to this many values at
# knots in all. Either takes a few seconds.
_AFFORDABLE_PIECES, _AFFORDABLE_VALUES = 2**17, 3 * 10**7


class States(NamedTuple):
    """Masks over a graph's units, of ReLU neurons only. One whose sum is zero is in both."""

    dead: Mask
    always_on: Mask


_known_states: WeakKeyDictionary[Graph, tuple[Box, States]] = WeakKeyDictionary()


def sum_ranges(graph: Graph, box: Box | None = None) -> tuple[Floats, Floats]:
    """Proved lower and upper bounds on each unit's sum, before its activation, over the box.

    They are exact, up to rounding, for a one-input ReLU graph that has not too many pieces.
    """
    box = whole_box(graph, box)
    units = np.arange(graph.starts[-1]) >= graph.inputs
    return relaxed_ranges(graph, box, _traced_ranges(graph, box, units, forgiving=False))


def neuron_states(graph: Graph, box: Box | None = None) -> States:
    """The neurons that are off, and those that are on, all over the box, up to float64 noise."""
    box = whole_box(graph, box)
    if graph not in _known_states or _known_states[graph][0] != box:
        relu = graph.has("relu")
        ranges = _traced_ranges(graph, box, relu, forgiving=True) if relu.any() else None
        low, high = ranges or relaxed_ranges(graph, box, None)
        # Where a sum is about zero, its other terms are about as large as its bias.
        noise = NOISE * np.abs(graph.bias)
        relu = relu[graph.inputs :]
        _known_states[graph] = box, States(relu & (high <= noise), relu & (low >= -noise))
    return _known_states[graph][1]


def whole_box(graph: Graph, box: Box | None) -> Box:
    """The box as one `Domain` for each input; None stands for all inputs."""
    if box is None:
        return (WHOLE_LINE,) * graph.inputs
    try:
        ends = np.array(box, dtype=np.float64, ndmin=2)
    except (TypeError, ValueError):
        ends = np.empty(0)
    if ends.shape != (graph.inputs, 2) or not (ends[:, 0] <= ends[:, 1]).all():
        raise RelucError(
            f"the box {box!r} does not fit a network of {graph.inputs} inputs; "
            "give one (low, high) for each input, with low below high"
        )
    return tuple(Domain(*pair) for pair in ends.tolist())


def _traced_ranges(
    graph: Graph, box: Box, wanted: Mask, forgiving: bool
) -> tuple[Floats, Floats] | None:
    """The ranges of the wanted values' sums from their pieces, or None if those cannot be had."""
    if graph.inputs != 1 or not graph.is_relu:
        return None
    low, high = np.full(len(wanted), math.inf), np.full(len(wanted), -math.inf)
    most = _AFFORDABLE_PIECES + 2 * len(wanted)
    with np.errstate(all="ignore"):
        try:
            trace = Trace(graph, box[0], wanted, most, forgiving=forgiving)
            for stage, sums in trace:
                if trace.values > _AFFORDABLE_VALUES and not forgiving:
                    return None
                error = 0.0 if forgiving else sums.error + epsilon("float64") * sums.peaks
                for bound, side, extreme in ((low, -1, np.minimum), (high, 1, np.maximum)):
                    reached = extreme.reduceat(sums.y.astype(np.float64), sums.starts[:-1])
                    reached += side * 2 * error
                    reached[(side * sums.rates > 0).any(axis=1) | np.isnan(reached)] = side * np.inf
                    bound[stage.units] = extreme(bound[stage.units], reached)
        except TooManyPieces:
            return None
    return low[1:], high[1:]
