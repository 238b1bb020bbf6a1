"""`shallow`: one hidden layer, a hinge for each knot."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from reluc_core.arrays import Floats, epsilon
from reluc_core.ir.graph import Graph
from reluc_core.polyline import Polyline
from reluc_core.topologies.frames import bearable_noise
from reluc_core.topologies.request import Request

# One more neuron is spent only where the fewest would round this many times worse.
_WORTH_A_NEURON = 256


@dataclass(frozen=True, eq=False)
class Shallow:
    """The sum of hinges with the fewest neurons, and of those the one that cancels least."""

    shape: Polyline
    request: Request

    @cached_property
    def _start(self) -> tuple[int, int | None]:
        """The knot that the hinges face away from, and a flat piece beside it if they use one."""
        cancelled = _cancelled(self.shape, self.request)
        flat = np.flatnonzero(self.shape.slopes == 0)
        beside = np.minimum(flat, len(cancelled) - 1)
        bearable = bearable_noise(self.shape, self.request) / epsilon(self.request.dtype)
        enough = max(_WORTH_A_NEURON * cancelled.min(), bearable)
        if not len(flat) or cancelled[beside].min() > enough:
            return int(cancelled.argmin()), None
        best = cancelled[beside].argmin()
        return int(beside[best]), int(flat[best])

    @property
    def neurons(self) -> int:
        """Without a flat piece to start from, the centre needs a hinge that faces each way."""
        return len(self.shape.knots) + (self._start[1] is None)

    def build(self) -> Graph:
        (centre, facing_left), knots, weights = self._start, self.shape.knots, self.shape.bends
        if facing_left is None:
            facing_left, slopes = centre + 1, self.shape.slopes
            knots = np.insert(knots, centre, knots[centre])
            weights = np.insert(weights, centre, -slopes[centre])
            weights[facing_left] = slopes[facing_left]
        facing = np.where(np.arange(len(knots)) < facing_left, -1.0, 1.0)
        hinges = (facing[:, None], -facing * knots)
        return Graph.chain([hinges, (weights[None], self.shape.values[[centre]])])


def _cancelled(shape: Polyline, request: Request) -> Floats:
    """For hinges that face away from each knot, how large the terms of their sum become."""
    if request.relative:
        size = np.abs(shape.values)
        return np.asarray(size / max(size.min(), np.finfo(float).tiny))
    size, knots = np.abs(shape.bends), shape.knots
    leftward = np.cumsum(size * (knots - knots[0]))
    rightward = np.cumsum((size * (knots[-1] - knots))[::-1])[::-1]
    own = np.abs(shape.slopes[1:]) * (knots[-1] - knots[0]) + np.abs(shape.values).max()
    return np.asarray(np.maximum(leftward, rightward) + own)
