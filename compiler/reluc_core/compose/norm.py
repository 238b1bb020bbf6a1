"""(|a|^p + |b|^p)^(1/p) as s·g(|b|/s), with s = |a| + |b| and g its value where s is 1.

A ReLU network for g becomes one for the norm when each bias is multiplied by s, so nothing is
divided, and the root's infinite slope at zero never arises.
"""

from dataclasses import dataclass

import numpy as np

from reluc_core.arrays import Floats, Indices
from reluc_core.compose.fitted import FitMenu, Fitted
from reluc_core.compose.hypot import mirrored
from reluc_core.compose.menu import Built, Menu, Offer, Replacement
from reluc_core.ir.build import Builder, stack
from reluc_core.proof.interval import Interval


@dataclass(frozen=True, eq=False)
class NormMenu(Menu):
    """For a layer of two units, a and b. The first takes the norm, and the second is zero."""

    sides: Interval  # the ranges of a and b
    profile: FitMenu  # of g, on [0, 1]

    @property
    def reach(self) -> Floats:
        """The most that s can be, for the first unit."""
        return np.array([np.nextafter(self.sides.magnitude.sum(), np.inf), 0])

    def rough(self) -> Replacement:
        return _Cone(self, self.profile.rough())

    def offer(self, wanted: Floats) -> Offer:
        sizes, errors, neurons = self.profile.offer(wanted[:1] / self.reach[0])
        return Offer(sizes, errors * self.reach[:, None], neurons * [[1], [0]])

    def make(self, sizes: Indices) -> Replacement:
        return _Cone(self, self.profile.make(sizes[:1]))


class _Cone(Replacement):
    def __init__(self, menu: NormMenu, profile: Fitted) -> None:
        self._menu, self._profile = menu, profile
        self.errors, self.neurons = profile.errors * menu.reach, profile.neurons * [1, 0]

    def slopes(self, sums: Interval) -> Interval:
        """Over one piece, the slopes in |a| and |b| are that piece's line at 0 and at 1."""
        (fit,) = self._profile.fits
        knots, values = Interval.of(fit.knots), Interval.of(fit.values)
        slopes = (values[1:] - values[:-1]) / (knots[1:] - knots[:-1])
        most = max((values[1:] - slopes * (knots[1:] - t)).magnitude.max() for t in (0, 1))
        return Interval(-most, most)

    def build(self, drift: Floats, folded: bool) -> Built:
        graph, strays = self._profile.build(np.zeros(1), folded)
        builder = Builder(2)
        point = mirrored(builder, self._menu.sides + Interval(-drift, drift))
        both = builder.layer(point.map([[1, 1], [0, 1]]), "linear")
        blocks = [both[1]]
        for layer in graph.layers:
            read = stack([blocks[source] for source in layer.sources])
            sums = read.map(layer.weight) + both[0] * layer.bias
            blocks.append(builder.layer(sums, layer.activation))
        reach = self._menu.reach + drift.sum()
        return Built(builder.finish(blocks[-1] * [1, 0]), strays * reach * [1, 0])
