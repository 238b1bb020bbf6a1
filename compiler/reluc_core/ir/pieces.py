"""The exact pieces of a one-input ReLU graph, and the distance between two polylines."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from reluc_core.arrays import AnyArray, Floats, Mask, epsilon
from reluc_core.domain import Domain
from reluc_core.errors import RelucError
from reluc_core.ir.bundle import INTERPOLATION_EPS, Bundle
from reluc_core.ir.graph import Graph
from reluc_core.ir.lanes import bypass_lanes
from reluc_core.ir.precision import LONG, Precision, size
from reluc_core.ir.tails import NOISE
from reluc_core.ir.trace import Trace
from reluc_core.limits import MAX_EXTRACTED_PIECES
from reluc_core.polyline import Polyline

# From this many layers on, looking for lanes costs less than following them.
_DEEP = 16
# In a deep, dense graph the bound on rounding is multiplied at every layer. Past each of these
# shares of the output, so many operations in decimals (seconds, then a minute) are worth a new try.
_WORTH_REPEATING = ((1e-11, 5 * 10**7), (1e-6, 3 * 10**8))
# Error bounds are float64 numbers, which end near 1e-308.
_MOST_DIGITS = 280
# Two units that bend at the same place find it within this many eps of the knots around it.
_TWIN_EPS = 64
# Covers the few float64 operations that put a bound together.
_ROUND_UP = 1 + 2.0**-48


class Extracted(NamedTuple):
    """On the domain the graph is within `slack` of `shape`, which is level past a finite end.

    A level tail is exactly level. A sloped one has the float64 nearest to its slope, so there the
    graph may differ by a further half ulp of the value, well inside `promise.tail_rate`.
    """

    shape: Polyline
    slack: float


def extract(graph: Graph, domain: Domain, output: int = 0) -> Extracted:
    """The function that one output computes in exact arithmetic, with a knot at each bend.

    The finite ends of the domain are knots too.
    """
    if graph.inputs != 1 or not graph.is_relu:
        raise RelucError("only a network with one input and ReLU activations is made of pieces")
    wanted = np.arange(graph.starts[-1]) == graph.starts[-2] + output
    if graph.depth >= _DEEP:
        graph = bypass_lanes(graph, (domain,))
    with np.errstate(all="ignore"):
        trace = Trace(graph, domain, wanted, MAX_EXTRACTED_PIECES)
        line = _last_line(trace)
        excess = line.error[0] / line.peaks[0] if line.peaks[0] else 0.0
        if not any(excess > share and trace.operations <= most for share, most in _WORTH_REPEATING):
            return _in_float64(line, domain, LONG)
        digits = min(math.log10(excess) - 2 * math.log10(LONG.eps), _MOST_DIGITS)
        finer = Precision(math.ceil(digits))
        with finer.context():
            trace = Trace(graph, domain, wanted, MAX_EXTRACTED_PIECES, finer)
            return _in_float64(_last_line(trace), domain, finer)


def intended_shape(graph: Graph, domain: Domain, most_pieces: int) -> Polyline:
    """The first output's pieces, unproved, without tilts and knots due to noise in the weights."""
    wanted = np.arange(graph.starts[-1]) == graph.starts[-2]
    with np.errstate(all="ignore"):
        line = _last_line(Trace(graph, domain, wanted, most_pieces, forgiving=True))
        return _without_slivers(_in_float64(line, domain, LONG).shape)


def _without_slivers(shape: Polyline) -> Polyline:
    """One knot where noise in the weights has made two, unless the shape is steep between them."""
    knots, values, slopes = shape.knots, shape.values, np.abs(shape.slopes)
    reach = NOISE * np.abs(knots[1:])
    rise = NOISE * np.abs(values[1:]) + reach * np.maximum(slopes[:-2], slopes[2:])
    kept = np.append(True, (np.diff(knots) > reach) | (np.abs(np.diff(values)) > rise))
    return replace(shape, knots=knots[kept], values=values[kept])


def _last_line(trace: Trace) -> Bundle:
    """The one sum of the last stage, joined over all stretches."""
    parts = [sums for stage, sums in trace if stage is trace.stages[-1]]
    if len(parts) == 1:
        return parts[0]
    x, y = np.concatenate([p.x for p in parts]), np.concatenate([p.y for p in parts])
    rates = np.array([parts[0].rates[0, 0], parts[-1].rates[0, 1]])
    distinct = np.append(x[:-1] != x[1:], True)
    # Where two stretches meet, they differ by up to the error of each.
    error = 3 * np.max([part.error for part in parts])
    return Bundle.single(x[distinct], y[distinct], rates, error)


def _in_float64(line: Bundle, domain: Domain, precision: Precision) -> Extracted:
    """Round the line, leave out its knots that are no bends, and measure how far that moved it."""
    ends = [end for end in domain if math.isfinite(end)]
    bends = line.x[_bends(line, precision)] if len(line.x) > 1 else line.x
    knots = np.unique(np.append(bends.astype(np.float64), ends))
    _require_finite(knots, line.peaks, size(line.rates))
    x = precision.of(knots)
    y = line(x)
    values = y.astype(np.float64)
    _require_finite(values)
    stored = Bundle.single(x, precision.of(values), line.rates)
    moved = max(size(stored.y - y).max(), size(stored(line.x) - line.y).max())
    measuring = 2 * INTERPOLATION_EPS * precision.eps * max(line.peaks[0], stored.peaks[0])
    # The rounded slope acts over the distance from the end knot, which is not where f is zero.
    left, right = line.rates[0].astype(np.float64)
    turning = epsilon("float64") * max(abs(values[0]) * (left != 0), abs(values[-1]) * (right != 0))
    slack = float(line.error[0] + moved + measuring + turning) * _ROUND_UP
    shape = Polyline(knots, values, float(0.0 - left), float(right + 0.0))
    return Extracted(shape, math.inf if math.isnan(slack) else slack)


def _require_finite(*arrays: Floats) -> None:
    if not all(np.isfinite(array).all() for array in arrays):
        raise RelucError("the network's knots or values overflow float64; take a narrower domain")


def _bends(line: Bundle, precision: Precision) -> Mask:
    """The knots that cannot be left out without moving the line by more than float64 can tell."""
    noise = epsilon("float64") / 2 * _largest_nearby(size(line.y))
    reach = _TWIN_EPS * precision.eps * _largest_nearby(size(line.x))
    kept = np.append(size(np.diff(line.x)) > reach[:-1], True)
    x, y, (left, right) = line.x[kept], line.y[kept], line.rates[0]
    widths = np.diff(x)
    bends = np.diff(np.concatenate([[-left], np.diff(y) / widths, [right]]))
    inverse = np.pad(1 / size(widths), 1)
    kept[kept] = size(bends) > noise[kept] * (inverse[1:] + inverse[:-1])
    kept[np.argmin(size(line.x))] |= not kept.any()
    # Each knot was judged with its neighbours in place.
    reduced = Bundle.single(line.x[kept], line.y[kept], line.rates)
    dropped = np.flatnonzero(~kept)
    kept[dropped] = size(reduced(line.x[dropped]) - line.y[dropped]) > 2 * noise[dropped]
    return kept


def _largest_nearby(sizes: Floats) -> Floats:
    padded = np.pad(sizes, 1)
    return np.maximum(np.maximum(padded[:-2], padded[2:]), sizes)


def gap(a: Polyline, b: Polyline, domain: Domain, tail_rate: float = 0.0) -> tuple[float, float]:
    """An upper bound on |a - b| over the domain, and the x where it is largest.

    On a sloped infinite tail of `a`, `tail_rate * |a|` is forgiven, as the promise has it. Where
    two tails part faster than that, both the bound and x are infinite.
    """
    sloped = np.isinf(domain) & (np.array([a.left_slope, a.right_slope]) != 0)
    for end, ours, theirs in zip(
        domain, (a.left_slope, a.right_slope), (b.left_slope, b.right_slope), strict=True
    ):
        if math.isinf(end) and abs(ours - theirs) > tail_rate * abs(ours):
            return math.inf, end
    with np.errstate(all="ignore"):
        zeros = _tail_zeros(a)
        x = np.concatenate([a.knots, b.knots, zeros, domain])
        x = np.unique(x[np.isfinite(x) & (x >= domain.low) & (x <= domain.high)])
        (y, rounding), (other, other_rounding) = _values(a, x), _values(b, x)
        on_tail = (sloped[0] & (x < a.knots[0])) | (sloped[1] & (x > a.knots[-1]))
        forgiven = tail_rate * np.abs(y) * (on_tail & ~np.isin(x, zeros))
        bounds = (np.abs(y - other) - forgiven + rounding + other_rounding).astype(np.float64)
    worst = int(np.argmax(np.nan_to_num(bounds, nan=math.inf)))
    bound = float(bounds[worst])
    return math.inf if math.isnan(bound) else max(bound, 0.0) * _ROUND_UP, float(x[worst])


def _tail_zeros(shape: Polyline) -> Floats:
    """Points on each side of where a tail would cross zero, since the allowance bends there."""
    knots, slopes = shape.knots[[0, -1]], np.array([shape.left_slope, shape.right_slope])
    run = shape.values[[0, -1]] / slopes
    doubt = 2 * epsilon("float64") * (np.abs(knots) + np.abs(run))
    return np.concatenate([knots - run - doubt, knots - run + doubt])


def _values(shape: Polyline, x: Floats) -> tuple[AnyArray, AnyArray]:
    """The polyline at each x in long double, and a bound on the rounding of each value."""
    y = Bundle.of(shape)(LONG.of(x))
    before = np.maximum(np.searchsorted(shape.knots, x, side="right") - 1, 0)
    largest = np.abs(y) + np.abs(shape.values[before])
    return y, INTERPOLATION_EPS * LONG.eps * largest * (x != shape.knots[before])
