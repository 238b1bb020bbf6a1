"""Store a fit's graph in a format so that its side and its range hold for the file too."""

import math
from dataclasses import replace

import numpy as np

from reluc_core.arrays import epsilon, rounded
from reluc_core.fit.result import Fit
from reluc_core.ir.graph import Graph, Layer
from reluc_core.lowering.stray import Sealed, largest_share, measure_running, measure_stray
from reluc_core.polyline import Polyline
from reluc_core.proof.promise import file_range

# Moving the output rounds its weights anew, so each try backs away further than was last needed.
_OVERSHOOTS = (1.1, 1.25, 1.5, 2, 4, 16, 256)


def seal(graph: Graph, fit: Fit, dtype: str) -> Sealed:
    sealed = measure_stray(graph, fit.polyline(), fit, dtype)
    # Measured in float64, a result that is rounded just once looks exact; it may still cross f.
    unseen = fit.constraints.side and dtype == "float64" and sealed.rounding > 0
    if sealed.exact and fit.error == 0 and not unseen:
        return sealed
    if fit.constraints.side:
        return _keep_side(graph, sealed, fit, dtype)
    return _keep_range(graph, sealed, fit, dtype) if fit.kept_range else sealed


def _keep_side(graph: Graph, sealed: Sealed, fit: Fit, dtype: str) -> Sealed:
    """Back away from the target by as much as the file strays."""
    sign = 1.0 if fit.constraints.side == "above" else -1.0
    for overshoot in _OVERSHOOTS:
        if math.isinf(margin := overshoot * sealed.stray):
            break
        scale, shift = 1.0, sign * margin
        if fit.constraints.relative:
            scale, shift = 1 + shift * float(np.sign(fit.values[0])), 0.0
        shape = _moved(fit.polyline(), scale, shift)
        sealed = measure_stray(_map_output(graph, scale, shift), shape, fit, dtype)
        if fit.kept_range and math.isfinite(sealed.stray):
            sealed = _capped(sealed, shape, sign, fit, dtype)
        if sealed.stray <= margin:
            return _with_retreat(sealed, shape, fit)
    return Sealed(sealed.graph)


def _keep_range(graph: Graph, sealed: Sealed, fit: Fit, dtype: str) -> Sealed:
    """Draw the least and the greatest value in by as much as the file oversteps the range."""
    assert fit.kept_range is not None
    (low, high), shape = fit.kept_range, fit.polyline()
    least, most = float(shape.values.min()), float(shape.values.max())
    rigid = bool(least == most or shape.left_slope or shape.right_slope)
    up = down = 0.0
    for overshoot in _OVERSHOOTS:
        under = low - sealed.reach[0] if sealed.reach[0] < low else 0.0
        over = sealed.reach[1] - high if sealed.reach[1] > high else 0.0
        if not (under or over):
            return _with_retreat(sealed, shape, fit)
        # A retreat of less than an ulp of the output's bias is lost when that is stored.
        ulp = epsilon(dtype) * abs(sealed.graph.bias[-1])
        up += overshoot * max(under, ulp) if under else 0
        down += overshoot * max(over, ulp) if over else 0
        if math.isinf(up + down):
            break
        scale = 1.0 if rigid else max(1 - (up + down) / (most - least), 0)
        shift = up - down if rigid else least + up - scale * least
        shape = _moved(fit.polyline(), scale, shift)
        sealed = measure_stray(_map_output(graph, scale, shift), shape, fit, dtype)
    return Sealed(sealed.graph)


def _moved(shape: Polyline, scale: float, shift: float) -> Polyline:
    slopes = scale * shape.left_slope, scale * shape.right_slope
    return Polyline(shape.knots, scale * shape.values + shift, *slopes)


def _map_output(graph: Graph, scale: float, shift: float) -> Graph:
    *hidden, last = graph.layers
    output = replace(last, weight=last.weight * scale, bias=last.bias * scale + shift)
    return Graph.from_layers(graph.inputs, [*hidden, output])


def _with_retreat(sealed: Sealed, moved: Polyline, fit: Fit) -> Sealed:
    values = fit.polyline().values
    retreat = largest_share(np.abs(moved.values - values), values, fit)
    return replace(sealed, stored=sealed.stored + retreat)


def _capped(sealed: Sealed, shape: Polyline, sign: float, fit: Fit, dtype: str) -> Sealed:
    """Where a side pushes the output against its range, hold it there with one more neuron.

    `cap - relu(cap - y)` cannot pass `cap` in any rounding, and is no further from f than y is.
    """
    cap = sign * file_range(fit, dtype)[sign > 0]
    if sign * sealed.reach[sign > 0] <= cap:
        return sealed
    *hidden, room = _map_output(sealed.graph, -sign, cap).layers
    output = Layer(np.array([[-sign]]), np.array([sign * cap]), "linear", (len(hidden) + 1,))
    graph = Graph.from_layers(1, [*hidden, replace(room, activation="relu"), output])
    graph = graph.stored_as(dtype)
    lost = np.abs(rounded(room.bias, dtype) - room.bias)
    stored = sealed.stored + largest_share(np.resize(lost, shape.values.shape), shape.values, fit)
    return Sealed(graph, stored, measure_running(graph, shape, fit, dtype)[2])
