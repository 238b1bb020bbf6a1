"""Store a fit's graph in a format, and bound how far that file can be from the target."""

import math
from dataclasses import dataclass, replace

import numpy as np

from reluc_core.arrays import Floats, largest, rounded
from reluc_core.fit.result import Fit
from reluc_core.ir.graph import Graph, Layer
from reluc_core.ir.pieces import extract, gap
from reluc_core.polyline import Polyline
from reluc_core.proof.probes import line_probes
from reluc_core.proof.promise import tail_allowance, tail_rate
from reluc_core.proof.rounding import SAFETY, rounding_seen, with_safety

# A sloped tail's allowance is shared: this much for the stored slope, the rest for the runtime.
_STORED_SHARE = 0.25
# Moving the output rounds its weights anew, so the margin is wider than what was last measured.
_MARGIN_GROWTH = 1.25
_MARGIN_TRIES = 5


@dataclass(frozen=True)
class Sealed:
    """A stored graph, and how far it strays from the fit, in the measure of the fit's error."""

    graph: Graph
    stored: float  # proved, in exact arithmetic
    rounding: float  # measured
    exact: bool = False  # whether nothing at all was seen to round

    @property
    def stray(self) -> float:
        return self.stored + self.rounding


def seal(graph: Graph, fit: Fit, dtype: str) -> Sealed:
    """The stray is infinite where the format cannot run the graph."""
    shape = fit.polyline()
    sealed = _measure(graph, shape, fit, dtype)
    if not (fit.constraints.side or fit.kept_range) or (sealed.exact and fit.error == 0):
        return sealed
    # A side or a range has to hold for the file too, so the output backs away by its own stray.
    for _ in range(_MARGIN_TRIES):
        margin = _MARGIN_GROWTH * sealed.stray
        if math.isinf(margin):
            break
        scale, shift = _retreat(shape, fit, margin)
        moved = Polyline(
            shape.knots,
            scale * shape.values + shift,
            scale * shape.left_slope,
            scale * shape.right_slope,
        )
        sealed = _measure(_map_output(graph, scale, shift), moved, fit, dtype)
        sealed = _clip_to_range(sealed, moved, fit, dtype, margin)
        if sealed.stray <= margin:
            retreat = _largest(np.abs(moved.values - shape.values), shape.values, fit)
            return replace(sealed, stored=sealed.stored + retreat)
    return replace(sealed, rounding=math.inf)


def _measure(graph: Graph, shape: Polyline, fit: Fit, dtype: str) -> Sealed:
    stored = graph.stored_as(dtype)
    if not (np.isfinite(stored.weight.data).all() and np.isfinite(stored.bias).all()):
        return Sealed(stored, math.inf, math.inf)
    rounding, unseen = _rounding(stored, shape, fit, dtype)
    if math.isinf(rounding):
        return Sealed(stored, math.inf, math.inf)
    pieces = extract(stored, fit.domain)
    distance, _ = gap(pieces.shape, shape, fit.domain, _STORED_SHARE * tail_rate(dtype))
    exact = unseen and distance <= pieces.slack
    if not fit.constraints.relative or math.isinf(distance):
        return Sealed(stored, distance + pieces.slack, rounding, exact)
    # Between knots the ratio of two lines is monotone, so it is largest at a knot.
    x = np.clip(np.union1d(pieces.shape.knots, shape.knots), *fit.domain)
    distances = np.abs(pieces.shape(x) - shape(x)) + pieces.slack
    return Sealed(stored, _largest(distances, shape(x), fit), rounding, exact)


def _rounding(graph: Graph, shape: Polyline, fit: Fit, dtype: str) -> tuple[float, bool]:
    """The bound on a runtime's rounding, and whether none at all was seen."""
    x = line_probes(shape, fit.domain, dtype)
    allowance = (1 - _STORED_SHARE) * tail_allowance(shape, fit.domain, dtype, x)
    # Nothing is promised where a sloped tail leaves the format's own range.
    promised = (allowance == 0) | (np.abs(shape(x)) + allowance <= largest(dtype))
    x, allowance = x[promised], allowance[promised]
    if not len(x):
        return math.inf, False
    seen, values = rounding_seen(graph, x[:, None], dtype)[:, 0], shape(x)
    with np.errstate(over="ignore"):
        on_tail = SAFETY * (seen - allowance)
    bounds = np.where(allowance > 0, on_tail, with_safety(seen, values, dtype))
    return _largest(bounds, values, fit), not seen.any()


def _largest(distances: Floats, values: Floats, fit: Fit) -> float:
    """The largest distance from the fit's values, in the measure of the fit's error."""
    if fit.constraints.relative:
        # |f| is at least |fit| / (1 + error).
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            distances = np.where(distances > 0, distances * (1 + fit.error) / np.abs(values), 0)
    return float(distances.max(initial=0))


def _retreat(shape: Polyline, fit: Fit, margin: float) -> tuple[float, float]:
    """The scale and shift that put the fit a margin inside its side, or else inside its range."""
    relative, side = fit.constraints.relative, fit.constraints.side
    if side:
        step = margin if side == "above" else -margin
        return (1 + step * float(np.sign(shape.values[0])), 0.0) if relative else (1.0, step)
    assert fit.kept_range is not None
    low, high = (
        bound + inward * margin * (abs(bound) if relative else 1) if math.isfinite(bound) else bound
        for bound, inward in zip(fit.kept_range, (1, -1), strict=True)
    )
    least, most = float(shape.values.min()), float(shape.values.max())
    if low > high:
        return 0.0, (low + high) / 2
    new_least, new_most = (min(max(value, low), high) for value in (least, most))
    if least == most or shape.left_slope or shape.right_slope:
        return 1.0, (new_least - least) or (new_most - most)
    scale = (new_most - new_least) / (most - least)
    return scale, new_least - scale * least


def _map_output(graph: Graph, scale: float, shift: float) -> Graph:
    *hidden, last = graph.layers
    output = replace(last, weight=last.weight * scale, bias=last.bias * scale + shift)
    return Graph.from_layers(graph.inputs, [*hidden, output])


def _clip_to_range(sealed: Sealed, shape: Polyline, fit: Fit, dtype: str, margin: float) -> Sealed:
    """Where a side pushes the output against its range, hold it there with one more neuron.

    `high - relu(high - y)` cannot pass `high` in any rounding, and is no further from f than y is.
    """
    if not (fit.constraints.side and fit.kept_range) or math.isinf(sealed.stray):
        return sealed
    sign = 1.0 if fit.constraints.side == "above" else -1.0
    high = sign * fit.kept_range[sign > 0]
    reach = float((sign * shape.values).max())
    if reach + margin * (abs(reach) if fit.constraints.relative else 1) <= high:
        return sealed
    cap = float(rounded(high, dtype))
    if cap > high:
        cap = float(np.nextafter(np.array(cap, dtype), np.array(-np.inf, dtype)))
    *hidden, room = _map_output(sealed.graph, -sign, cap).layers
    output = Layer(np.array([[-sign]]), np.array([sign * cap]), "linear", (len(hidden) + 1,))
    clipped = Graph.from_layers(1, [*hidden, replace(room, activation="relu"), output])
    lost = np.abs(rounded(room.bias, dtype) - room.bias) + (high - cap)
    graph = clipped.stored_as(dtype)
    stored = sealed.stored + _largest(np.broadcast_to(lost, shape.values.shape), shape.values, fit)
    return Sealed(graph, stored, _rounding(graph, shape, fit, dtype)[0])
