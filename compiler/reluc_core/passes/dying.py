"""The stable form of a polyline, in which no two growing terms are ever subtracted.

With u = relu(x - c) and v = relu(c - x) for one knot c, the centre, each other knot t becomes
relu((t - c) - u) if it is right of c and relu((c - t) - v) if it is left of it. These hinges die
away far out, and a sloped tail is a multiple of u or v.
"""

from dataclasses import dataclass

import numpy as np

from reluc_core.arrays import Floats, Indices, epsilon, rounded
from reluc_core.ir.build import Builder, stack
from reluc_core.ir.graph import Graph
from reluc_core.polyline import Polyline

# The estimate of rounding changes slowly from knot to knot, so this many are enough to try.
_CENTRES, _PROBES = 64, 256
# A centre at an end saves a neuron, and is taken unless it rounds this many times worse than the
# best. One off the middle of a narrow chain saves a share of them all, and is worth more.
_END_WORTH, _LOPSIDED_WORTH = 4, 256
# In a narrow chain, the shorter side's hinges share their layers with one more carrying neuron.
# Up to this share of the knots on that side, width 5 still needs only two neurons a knot.
_SHORT_SIDE = 0.4


@dataclass(frozen=True, eq=False)
class DyingHinges:
    """constant + rates @ (v, u) + weights @ relu(|offsets| - (v where offsets < 0, else u))."""

    centre: float
    offsets: Floats  # from the centre to each other knot that bends, rising
    weights: Floats
    rates: tuple[float, float]  # growth on the left and right tails, for each unit of distance
    constant: float

    @property
    def sides(self) -> tuple[bool, bool]:
        """Whether v, and whether u, is needed."""
        left, right = (self.offsets < 0).any(), (self.offsets > 0).any()
        return bool(left or self.rates[0]), bool(right or self.rates[1])

    def graph(self) -> Graph:
        """Two hidden layers; a sloped tail is a skip edge from the first."""
        net, sides = Builder(1), np.array(self.sides)
        halves = net.layer(((net.input - self.centre) * [-1.0, 1.0])[sides])
        own_half = (self.offsets > 0) * int(sides[0])
        hinges = net.layer(np.abs(self.offsets) - halves[own_half])
        weights = np.append(np.array(self.rates)[sides], self.weights)
        return net.finish(stack([halves, hinges]).map(weights[None, :], self.constant))


def dying_hinges(shape: Polyline, centre: int, dtype: str = "float64") -> DyingHinges:
    """The shape about its knot number `centre`.

    That knot moves to the nearest number of `dtype`, if no other lies between. Left to the storing
    of the weights, its rounding would shift every knot.
    """
    knots, values = shape.knots.copy(), shape.values.copy()
    knots[centre] = _stored_centres(shape, dtype)[centre]
    values[centre] = shape(knots[centre])
    bends = Polyline(knots, values, shape.left_slope, shape.right_slope).bends
    hinged = (bends != 0) & (np.arange(len(knots)) != centre)
    rates = (-shape.left_slope, shape.right_slope)
    reaches = (knots[centre] - knots[0], knots[-1] - knots[centre])
    # Each side's hinges add, at the centre, what the shape there is above that side's tail.
    tails = [
        values[end] - rate * reach for end, rate, reach in zip((0, -1), rates, reaches, strict=True)
    ]
    nearer, farther = sorted(tails, key=lambda tail: abs(tail - values[centre]))
    constant = float(farther + (nearer - values[centre]))
    offsets = knots[hinged] - knots[centre]
    return DyingHinges(float(knots[centre]), offsets, bends[hinged], rates, constant)


def choose_centre(
    shape: Polyline, dtype: str = "float64", relative: bool = False, narrow: bool = False
) -> int:
    """The knot about which the stable form rounds least in `dtype`, or nearly so if smaller.

    `relative` weighs rounding by 1 / |shape|. With `narrow`, a centre off the middle counts as
    saving neurons, as it does in a chain of fixed width.
    """
    last = len(shape.knots) - 1
    # Without `relative`, the least rounding is at the median of the knots, weighed by their bends.
    mass = np.abs(shape.bends).cumsum()
    short = int(_SHORT_SIDE * last)
    special = [np.searchsorted(mass, mass[-1] / 2), np.argmin(np.abs(shape.values)), short]
    centres = np.unique(np.r_[_spread(last, _CENTRES), special, last - short].clip(0, last))
    rounding = centre_rounding(shape, centres, dtype, relative)
    level_ends = [
        end for end, slope in ((0, shape.left_slope), (last, shape.right_slope)) if not slope
    ]
    # From the one level end, every hinge is silent along the sloped tail and cannot round it.
    worth = _LOPSIDED_WORTH if len(level_ends) == 1 else _END_WORTH
    one_sided = np.isin(centres, level_ends) & (rounding / worth <= rounding.min())
    lopsided = narrow & (np.minimum(centres, last - centres) <= short)
    lopsided &= rounding / _LOPSIDED_WORTH <= rounding.min()
    return int(centres[np.lexsort((rounding, ~lopsided, ~one_sided))[0]])


def centre_rounding(shape: Polyline, centres: Indices, dtype: str, relative: bool) -> Floats:
    """For each knot taken as the centre, an estimate of the stable form's largest rounding."""
    knots, sizes = shape.knots, np.abs(shape.values)
    probes = np.union1d(_spread(len(knots) - 1, _PROBES), centres)[:, None]
    with np.errstate(all="ignore"):
        # At each knot, the total size of the hinges right of it, and of those left of it.
        bends, widths = np.abs(shape.bends), np.diff(knots)
        right = np.append(0, (bends[:0:-1].cumsum() * widths[::-1]).cumsum())[::-1]
        left = np.append(0, (bends[:-1].cumsum() * widths).cumsum())
        terms = right[np.maximum(probes, centres)] + left[np.minimum(probes, centres)]
        steepness = np.maximum(np.abs(shape.slopes[:-1]), np.abs(shape.slopes[1:]))
        shifted = steepness[probes] * np.abs(knots[probes] - knots[centres])
        error = epsilon(dtype) * (terms + shifted + sizes[probes])
        moved = bends * np.abs(rounded(knots, dtype) - knots)
        error += (probes == centres) * moved[centres]
        if relative:
            error /= np.where(sizes > 0, sizes, np.inf)[probes]
    worst: Floats = np.nan_to_num(error.max(axis=0), nan=np.inf)
    return worst


def _spread(last: int, count: int) -> Indices:
    return np.linspace(0, last, count + 1).round().astype(np.intp)


def _stored_centres(shape: Polyline, dtype: str) -> Floats:
    stored, bounds = rounded(shape.knots, dtype), np.r_[-np.inf, shape.knots, np.inf]
    return np.where((bounds[:-2] < stored) & (stored < bounds[2:]), stored, shape.knots)
