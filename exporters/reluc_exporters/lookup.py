"""The table form, described once for the ONNX, NumPy and C writers.

    inside = clip(x, low, high)
    k = owners[int(inside * scale) + shift]
    for stride in strides: k += stride * (inside > knots[k + stride])
    offset = x - knots[k]
    line = 2 * k + (offset > 0)
    y = clip(values[line] + slopes[line] * offset, *kept_range)

The first step finds a knot at an end of x's piece from a grid of equal cells. `scale` is a power
of two, so the product is exact and every runtime finds the same cell. Where knots crowd into one
cell, a search of fixed length follows. Each knot has a line for either side, measured from the
knot, so that nothing cancels however far from zero it lies.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from reluc_core.arrays import AnyArray, Floats, Indices, epsilon, largest, rounded
from reluc_core.compiled import Compiled
from reluc_core.domain import WHOLE_LINE, Domain
from reluc_core.errors import RelucError
from reluc_core.polyline import Polyline
from reluc_core.proof.promise import file_range
from reluc_exporters.forms import arithmetic_type, pieces_of, require_scalar

# Enough cells to part the knots of the usual activations, at a size that a cache still holds.
_CELLS_A_KNOT = 8
_SPARE_CELLS = 2**14
# Cell numbers have to fit a 32-bit integer before they are shifted.
_LARGEST_CELL_NUMBER = 2**30


@dataclass(frozen=True, eq=False)
class TablePieces:
    """A table's function as pieces, and how far its stored lines stray from them."""

    shape: Polyline
    x: Floats  # `[side, end, knot]`: both ends of the line on each side of each knot
    stray: Floats  # a bound at each x, and so between them; the outermost holds on its tail

    @property
    def slack(self) -> float:
        return float(self.stray.max())

    def share(self, domain: Domain) -> float:
        """The slack as a share of the pieces' own size; infinite if they pass through zero."""
        y = self.shape(np.append(self.x, domain))
        stray = np.append(self.stray, self.stray.flat[[0, -1]])
        with np.errstate(all="ignore"):
            share = float(np.fmin(stray / np.abs(y), np.inf).max())
        return share if (y > 0).all() or (y < 0).all() else math.inf


@dataclass(frozen=True, eq=False)
class Lookup:
    """The numbers in the module's formula. The three float arrays have the arithmetic's dtype."""

    knots: AnyArray
    values: AnyArray  # two for each knot: the line left of it, then the line right of it
    slopes: AnyArray  # likewise
    scale: float
    owners: Indices  # for each cell, its first knot, or the nearest if it has none
    steps: int  # of the search
    kept_range: tuple[float, float] | None

    @property
    def dtype(self) -> str:
        return str(self.knots.dtype.name)

    @property
    def size(self) -> int:
        return sum(map(len, (self.owners, self.knots, self.values, self.slopes)))

    @property
    def low(self) -> float:
        return float(self.knots[0])

    @property
    def high(self) -> float:
        return float(_next_up(self.knots[-1]))

    @property
    def shift(self) -> int:
        return -int(self.low * self.scale)

    @property
    def strides(self) -> list[int]:
        return [2**step for step in reversed(range(self.steps))]

    @property
    def padded_knots(self) -> AnyArray:
        """The knots, then as many numbers that no x passes as the search can run over."""
        return np.append(self.knots, np.full(2**self.steps - 1, self.high, self.dtype))

    @property
    def flat_tails(self) -> bool:
        """Whether `inside` can stand in for x, which gives infinite inputs their limits."""
        return not (self.slopes[0] or self.slopes[-1])

    def finds_every_piece(self) -> bool:
        """Whether the cells and the search lead every x to a knot at an end of its piece."""
        reach = max(-self.low, self.high) * self.scale
        if np.any(np.diff(self.knots) <= 0) or not 0 <= reach <= _LARGEST_CELL_NUMBER:
            return False
        cells = _cells(self.knots, self.scale)
        if cells[-1] != len(self.owners) - 1 or math.frexp(self.scale)[0] != 0.5:
            return False
        counts = np.bincount(cells[:-1], minlength=len(self.owners))
        lag = np.cumsum(counts) - counts - self.owners
        in_reach = (lag == 0) | ((lag == 1) & (counts == 0))
        exist = (self.owners >= 0) & (self.owners < len(self.knots))
        return bool(np.all(in_reach & exist) and counts.max() <= 2**self.steps)

    def pieces(self) -> TablePieces:
        knots, after = self.knots.astype(np.float64), _next_up(self.knots).astype(np.float64)
        values, slopes = (a.astype(np.float64).reshape(-1, 2).T for a in (self.values, self.slopes))
        with np.errstate(all="ignore"):
            # A knot's two lines cross before the next number of the dtype.
            crossing = knots + np.nan_to_num((values[0] - values[1]) / (slopes[1] - slopes[0]))
            bends = np.clip(crossing, knots, np.nextafter(after, -np.inf))
            heights = values[0] + slopes[0] * (bends - knots)
            shape = Polyline(bends, heights, slopes[0, 0], slopes[1, -1])
            before, beyond = np.append(knots[0], after[:-1]), np.append(knots[1:], after[-1])
            x = np.array([[before, knots], [after, beyond]])
            lines = values[:, None] + slopes[:, None] * (x - knots)
            reached = np.append(lines, shape(np.array(WHOLE_LINE)))
            low, high = self.kept_range or WHOLE_LINE
            clipped = np.nanmax([0.0, low - reached.min(), reached.max() - high])
            # Both sides of the comparison take a few float64 operations.
            noise = 4 * epsilon("float64") * np.abs(lines).max(axis=1, keepdims=True)
            return TablePieces(shape, x, np.abs(lines - shape(x)) + clipped + noise)


def lookup_of(net: Compiled, inputs: str | None = None) -> Lookup:
    """The table of a scalar network, exact for numbers of the dtype `inputs`, or of its own."""
    require_scalar(net.graph, "table")
    fit, kept = net.fit, net.fit.kept_range if net.fit else None
    # A fit touches its limits, and only the graph has a margin for rounding. A clip does as well
    # for a range, unless the end pieces are to run on out of it.
    clips = net.outside == "clamp"
    needs_margin = fit and (fit.constraints.side or (kept and not clips))
    shape = pieces_of(replace(net, fit=None) if needs_margin else net)
    knots, values, slopes = _lines(shape, arithmetic_type(inputs or net.dtype))
    scale = _choose_scale(knots)
    cells = _cells(knots, scale)
    clip = file_range(fit, net.dtype) if fit and kept and clips else None
    return Lookup(knots, values, slopes, scale, _owners(cells), _steps(cells), clip)


def _lines(shape: Polyline, dtype: str) -> tuple[AnyArray, AnyArray, AnyArray]:
    """Knots rounded down to the dtype, and the lines that hold at each and at the next number."""
    bends = shape.knots[(shape.bends != 0) & (np.abs(shape.knots) < largest(dtype) / 2)]
    if not len(bends):
        # Measured from its root, a straight line rounds in proportion to its value.
        with np.errstate(over="ignore"):
            root = shape.knots[:1] - shape.values[:1] / (shape.slopes[0] or math.inf)
        bends = np.where(np.abs(root) < largest(dtype) / 2, root, 0.0)
    knots = np.unique(_rounded_down(bends, dtype))
    sides = np.column_stack([knots, _next_up(knots)]).ravel()
    pieces = np.searchsorted(shape.knots, sides)
    # Measure each line from the end of its piece that is nearer to the knot.
    nearer = np.clip(pieces - np.resize([0, 1], len(pieces)), 0, len(shape.knots) - 1)
    slopes = shape.slopes[pieces]
    with np.errstate(over="ignore", invalid="ignore"):
        values = shape.values[nearer] + slopes * (knots.repeat(2) - shape.knots[nearer])
        values, slopes = values.astype(dtype), slopes.astype(dtype)
    if not (np.isfinite(values).all() and np.isfinite(slopes).all()):
        raise RelucError(
            f"the table form needs slopes or values past the range of {dtype}; use the chain form"
        )
    return knots, values, slopes


def _choose_scale(knots: AnyArray) -> float:
    """The coarsest grid that needs no longer a search than the finest one that is allowed."""
    low, high = float(knots[0]), float(_next_up(knots[-1]))
    finest = min(
        (_CELLS_A_KNOT * len(knots) + _SPARE_CELLS) / (high - low),
        _LARGEST_CELL_NUMBER / max(-low, high),
        largest(knots.dtype.name),
    )
    scale = 2.0 ** (math.frexp(finest)[1] - 1)
    cells = _cells(knots, scale)
    steps = _steps(cells)
    while cells[-1] > 1 and _steps(cells := _cells(knots, scale / 2)) == steps:
        scale /= 2
    return scale


def _cells(knots: AnyArray, scale: float) -> Indices:
    """The cell of each knot, then the last cell."""
    numbers = (np.append(knots, _next_up(knots[-1])).astype(np.float64) * scale).astype(np.intp)
    return numbers - numbers[:1]


def _steps(cells: Indices) -> int:
    return int(np.bincount(cells[:-1]).max() - 1).bit_length()


def _owners(cells: Indices) -> Indices:
    every = np.arange(cells[-1] + 1)
    after = np.minimum(np.searchsorted(cells[:-1], every), len(cells) - 2)
    before = np.maximum(after - 1, 0)
    return np.where(every - cells[before] < cells[after] - every, before, after)


def _next_up(values: AnyArray) -> AnyArray:
    with np.errstate(over="ignore"):
        return np.asarray(np.nextafter(values, np.array(np.inf, values.dtype)))


def _rounded_down(values: Floats | float, dtype: str) -> AnyArray:
    nearest = rounded(values, dtype).astype(dtype)
    return np.where(nearest.astype(np.float64) > values, -_next_up(-nearest), nearest)
