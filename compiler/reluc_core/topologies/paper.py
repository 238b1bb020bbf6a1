"""The two networks of Liu and Liang, "Optimal Function Approximation with ReLU Neural Networks".

Both add up, for each piece with slope k between knots s and t, the ramp
sign(k) * relu(|k| * (relu(x - s) - relu(x - t))). The paper's are level beyond the end knots; here
a sloped tail is one more ramp, which never ends.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from reluc_core.ir.build import Builder, stack
from reluc_core.ir.graph import Graph, relu_chain
from reluc_core.polyline import Polyline

_X, _START, _END, _RAMP, _SUM = range(5)
_LANES, _LAYERS_A_PIECE = 5, 4
# The running sum stays this share of its range above zero, so that rounding cannot clip it.
_HEADROOM = 1 / 16


def fixed_depth(shape: Polyline) -> Graph:
    """Two hidden layers of 2n and n neurons for n pieces, and two more for each sloped tail."""
    knots, slopes = shape.knots, shape.slopes[1:-1]
    rates = np.array([-shape.left_slope, shape.right_slope])
    sloped = rates != 0
    net = Builder(1)
    x, n = net.input, len(slopes)
    tails = ((x - knots[[0, -1]]) * [-1.0, 1.0])[sloped]
    hinges = net.layer(stack([x - knots[:-1], x - knots[1:], tails]))
    slopes = np.append(slopes, rates[sloped])
    ramps = net.layer(np.abs(slopes) * stack([hinges[:n] - hinges[n : 2 * n], hinges[2 * n :]]))
    return net.finish(ramps.map(np.sign(slopes)[None, :], shape.values[0]))


def fixed_width(shape: Polyline) -> Graph:
    """Four layers of five lanes for each piece: 20n neurons. Sloped tails travel in idle lanes.

    A piece's layers hold x, then its two hinges, then its ramp, then the new running sum. Every
    lane passes through a ReLU, so x is measured from the first knot and the sum is lifted.
    """
    knots, slopes = shape.knots, shape.slopes[1:-1]
    if not len(slopes):
        return fixed_depth(shape)
    depth = _LAYERS_A_PIECE * len(slopes)
    layers = np.arange(depth)
    begins, hinges, ramps, sums = layers.reshape(-1, _LAYERS_A_PIECE).T
    output = _LANES * depth
    bias = np.zeros(output + 1)
    entries: list[list[ArrayLike]] = []

    def link(layer: ArrayLike, lane: int, source: int, weight: ArrayLike = 1.0) -> None:
        first = _LANES * np.atleast_1d(layer)
        column = np.where(first > 0, 1 + first - _LANES + source, 0)
        entries.append(list(np.broadcast_arrays(weight, first + lane, column)))

    link(layers, _X, _X)
    link(layers[1:], _SUM, _SUM)
    for lane, ends in ((_START, knots[:-1]), (_END, knots[1:])):
        link(hinges, lane, _X)
        bias[_LANES * hinges + lane] = knots[0] - ends
    link(ramps, _RAMP, _START, np.abs(slopes))
    link(ramps, _RAMP, _END, -np.abs(slopes))
    link(sums, _SUM, _RAMP, np.sign(slopes))
    link(depth, 0, _SUM)
    floor = shape.values.min() - _HEADROOM * np.ptp(shape.values)
    bias[[_X, _SUM, output]] = -knots[0], shape.values[0] - floor, floor
    if shape.left_slope:
        link(0, _RAMP, _X, -1.0)
        bias[_RAMP] = knots[0]
        link(hinges, _RAMP, _RAMP)
        link(ramps, _START, _RAMP)
        link(sums, _RAMP, _START)
        link(begins[1:], _RAMP, _RAMP)
        link(depth, 0, _RAMP, -shape.left_slope)
    if shape.right_slope:
        link(depth - 1, _END, _X)
        bias[output - _LANES + _END] = knots[0] - knots[-1]
        link(depth, 0, _END, shape.right_slope)
    data, rows, columns = (np.concatenate(part) for part in zip(*entries, strict=True))
    weight = csr_array((data, (rows, columns)), shape=(output + 1, output + 2))
    return Graph(1, weight, bias, (_LANES,) * depth + (1,), relu_chain(depth))
