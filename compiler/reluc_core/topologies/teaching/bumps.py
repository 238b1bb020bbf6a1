"""A bump on each cell of a grid, as high as f at the cell's centre.

With a trapezoid t_i along each axis, the bump is relu(Σ t_i - (d - 1)). It is written here as
relu(1 - Σ (1 - t_i)), the same function from hinges that are zero inside the cell and so never
cancel. Ramps straddle the walls, so the bumps sum to 1 except where two ramps cross.
"""

import math
from bisect import bisect_right

import numpy as np
from scipy import sparse

from reluc_core.arrays import Floats, Indices, epsilon
from reluc_core.compiled import Compiled
from reluc_core.compose.cells import Cells, gradient
from reluc_core.errors import RelucError
from reluc_core.ir.build import Builder, stack
from reluc_core.ir.graph import Graph
from reluc_core.limits import MAX_BUMP_UNITS
from reluc_core.proof.probes import box_probes
from reluc_core.targets.expr import Expr
from reluc_core.topologies.teaching.lesson import Lesson

# Of a tolerance, this much goes to the cells' size; ramps and rounding share the rest.
_GRID_SHARE = 0.9
# Crossing ramps may add this share of the cells' own error, and take this share of a cell.
_CROSSING_SHARE = 0.02
_WIDEST_RAMP = 0.25
_SLOPE_CELLS = 4096
_PROBES = 512
# A callable may well compute in float32.
_NOISE = 1e-6


def bumps(lesson: Lesson, lipschitz: float | None) -> Compiled:
    """The mean error is at most L·sqrt(Σ side²/12), plus a little for the ramps.

    L is with respect to Euclidean distance. Only one found here from a formula counts as proved.
    """
    low, high = lesson.ends
    steepness = _steepest(lesson) if lipschitz is None else lipschitz
    counts = _cell_counts(lesson, steepness)
    _check_steepness(lesson, steepness)
    sides = (high - low) / counts
    centres = [a + h * (np.arange(n) + 0.5) for a, h, n in zip(low, sides, counts, strict=True)]
    points = np.stack(np.meshgrid(*centres, indexing="ij"), axis=-1).reshape(-1, len(low))
    heights = lesson.values(points).reshape(counts)

    reach = steepness * float(np.linalg.norm(sides))
    spread = float(np.ptp(heights) + reach) / 2
    crossings = math.comb(len(low), 2) * spread
    share = math.sqrt(_CROSSING_SHARE * reach / math.sqrt(12) / crossings) if crossings else 1
    # Ramps of a power of two between numbers of the format are stored without rounding.
    ramps = np.exp2(np.floor(np.log2(min(share, _WIDEST_RAMP) * sides)))
    grains = epsilon(lesson.dtype) * np.exp2(np.floor(np.log2(np.maximum(-low, high))))
    if np.any((ramps < grains) & (counts > 1)):
        raise lesson.too_coarse()
    feet = [
        np.round((axis[1:] - side / 2 - ramp / 2) / grain) * grain
        for axis, side, ramp, grain in zip(centres, sides, ramps, grains, strict=True)
    ]
    graph = _network(feet, ramps, heights).stored_as(lesson.dtype)
    if not (np.isfinite(graph.weight.data).all() and np.isfinite(graph.bias).all()):
        raise lesson.too_coarse()

    distance = math.sqrt(np.sum(sides**2 + ramps**2) / 12) + float(np.linalg.norm(grains))
    exact = steepness * distance + crossings * float(np.max(ramps / sides)) ** 2
    ulp = epsilon(lesson.dtype) * float(max(np.abs(heights).max(), np.finfo(lesson.dtype).tiny))
    # At most two bumps along an axis are on at once, and each is 1 less at most 2d terms below 1.
    rounding = ulp * min(2 ** len(low), heights.size) * (2 * len(low) + 2)
    return lesson.compiled(graph, "mean", exact + ulp + rounding, rounding, lipschitz is None)


def _steepest(lesson: Lesson) -> float:
    if isinstance(lesson.target, Expr):
        cells = Cells.grid(lesson.box, _SLOPE_CELLS)
        value, slope = gradient(lesson.target, lesson.variables, cells)
        bound = float(np.hypot.reduce(slope.magnitude, axis=0).max())
        if math.isfinite(bound) and value.bounded.all():
            return bound * (1 + len(lesson.box) * epsilon("float64"))
    raise RelucError(
        "bumps needs a Lipschitz constant, and none can be proved for this target; "
        "give lipschitz, the most that f changes over a unit of distance"
    )


def _cell_counts(lesson: Lesson, steepness: float) -> Indices:
    """The cells along each axis: near to cubes, or `pieces` on every axis."""
    widths = [high - low for low, high in lesson.box]

    def units(counts: list[int]) -> int:
        return 2 * sum(n - 1 for n in counts) + math.prod(counts)

    def along_longest(cells: float) -> list[int]:
        cells = min(cells, 1e15)
        return [max(1, math.ceil(cells * (width / max(widths)))) for width in widths]

    if lesson.pieces is not None:
        counts = [lesson.pieces] * len(widths)
    elif lesson.tol is not None:
        cells = steepness * max(widths) * math.sqrt(len(widths) / 12) / (_GRID_SHARE * lesson.tol)
        counts = along_longest(cells)
    else:
        budget = lesson.neurons or 0
        cells = bisect_right(range(1, budget + 2), budget, key=lambda n: units(along_longest(n)))
        counts = along_longest(cells)
    if units(counts) > MAX_BUMP_UNITS:
        raise RelucError(
            f"the bump grid would have about 10^{math.log10(units(counts)):.1f} units, past the "
            f"limit of {MAX_BUMP_UNITS:,}; ask for less, or compile a formula with topology auto"
        )
    return np.array(counts)


def _check_steepness(lesson: Lesson, bound: float) -> None:
    """Refuse a Lipschitz constant that a few samples already disprove."""
    points = box_probes(lesson.box, "float64", _PROBES)
    steps = (np.roll(points, 1, axis=0) - points) / _PROBES
    here, there = lesson.values(points), lesson.values(points + steps)
    rises = np.abs(there - here) - _NOISE * np.abs(here).max()
    with np.errstate(all="ignore"):
        slope = np.nanmax(rises / np.linalg.norm(points + steps - points, axis=1), initial=0)
    if slope > bound * (1 + _NOISE):
        raise RelucError(
            f"lipschitz is {bound:.6g}, but f has a slope of {slope:.6g}; give a constant that "
            "holds on the whole domain"
        )


def _network(feet: list[Floats], ramps: Floats, heights: Floats) -> Graph:
    """`feet` holds, for each axis, where each ramp starts."""
    builder = Builder(len(feet))
    if heights.size == 1:
        return builder.finish(builder.input[0] * 0.0 + heights.ravel())
    axes = [axis for axis in range(len(feet)) if len(feet[axis])]
    rising = [builder.input[axis] - feet[axis] for axis in axes]
    falling = [feet[axis] + ramps[axis] - builder.input[axis] for axis in axes]
    hinges = builder.layer(stack([*rising, *falling]))
    places = np.unravel_index(np.arange(heights.size), heights.shape)
    blocks = [
        sparse.eye_array(len(feet[axis]) + 1, len(feet[axis]), k=shift, format="csr")[places[axis]]
        / -ramps[axis]
        for shift in (0, -1)
        for axis in axes
    ]
    cells = builder.layer(hinges.map(sparse.hstack(blocks, format="csr"), 1.0))
    middle = heights.min() / 2 + heights.max() / 2
    return builder.finish(cells.map([heights.ravel() - middle], middle))
