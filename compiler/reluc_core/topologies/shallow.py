"""`shallow`: one hidden layer, a hinge for each knot."""

from dataclasses import dataclass

import numpy as np

from reluc_core.arrays import Floats
from reluc_core.ir.graph import Graph
from reluc_core.polyline import Polyline
from reluc_core.topologies.request import Request


@dataclass(frozen=True, eq=False)
class Shallow:
    """The sum of hinges with the fewest neurons, and of those the one that cancels least."""

    shape: Polyline
    request: Request

    @property
    def neurons(self) -> int:
        """Hinges face away from one piece. Unless that is flat, one more has to give its slope."""
        return len(self.shape.knots) + bool(self.shape.slopes.all())

    def build(self) -> Graph:
        shape, request = self.shape, self.request
        knots, slopes, bends = shape.knots, shape.slopes, shape.bends
        places = np.arange(len(knots))
        cancelled = _cancelled(shape, request)
        if slopes.all():
            centre = int(cancelled.argmin())
            places = np.insert(places, centre, centre)
            weights = np.concatenate(
                [bends[:centre], [-slopes[centre], slopes[centre + 1]], bends[centre + 1 :]]
            )
            facing_left = centre + 1
        else:
            flat = np.flatnonzero(slopes == 0)
            beside = np.minimum(flat, len(knots) - 1)
            best = int(cancelled[beside].argmin())
            centre, facing_left, weights = int(beside[best]), int(flat[best]), bends
        facing = np.where(np.arange(len(places)) < facing_left, -1.0, 1.0)
        return Graph.chain(
            [(facing[:, None], -facing * knots[places]), (weights[None], shape.values[[centre]])]
        )


def _cancelled(shape: Polyline, request: Request) -> Floats:
    """For hinges that face away from each knot, how large the terms of their sum become."""
    if request.relative:
        return np.abs(shape.values)
    size, knots = np.abs(shape.bends), shape.knots
    leftward = np.cumsum(size * (knots - knots[0]))
    rightward = np.cumsum((size * (knots[-1] - knots))[::-1])[::-1]
    own = np.abs(shape.slopes[1:]) * (knots[-1] - knots[0])
    return np.asarray(np.maximum(leftward, rightward) + own)
