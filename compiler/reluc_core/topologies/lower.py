"""The one way from a polyline to a network, in any topology."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from reluc_core.errors import RelucError
from reluc_core.ir.check import find_flaw
from reluc_core.ir.graph import Graph
from reluc_core.polyline import Polyline
from reluc_core.topologies.compact import plan_compact
from reluc_core.topologies.fixed_width import plan_fixed_width
from reluc_core.topologies.request import Lowered, Request
from reluc_core.topologies.sawtooth import plan_sawtooth
from reluc_core.topologies.shallow import Shallow

__all__ = ["TOPOLOGIES", "Lowered", "Request", "lower", "neuron_count"]

TOPOLOGIES = ("fixed-depth", "fixed-width", "shallow", "compact", "sawtooth")
_PAPERS = TOPOLOGIES[:2]


class Plan(Protocol):
    """A network that is decided but not built."""

    @property
    def neurons(self) -> int: ...

    def build(self) -> Graph: ...


class _Straight(NamedTuple):
    """A line needs no hidden layer."""

    shape: Polyline
    neurons: int = 0

    def build(self) -> Graph:
        return Graph.chain([([[self.shape.left_slope]], [self.shape(0.0)])])


_PLANNERS: dict[str, Callable[[Polyline, Request], Plan]] = {
    "fixed-width": plan_fixed_width,
    "shallow": Shallow,
    "compact": plan_compact,
    "sawtooth": plan_sawtooth,
    "fixed-depth": plan_compact,
}


def lower(shape: Polyline, topology: str, request: Request) -> Lowered:
    """A plain chain that equals the polyline on the whole line, its weights not yet rounded."""
    _check(shape, topology, request)
    with np.errstate(all="ignore"):
        graph = _plan(shape, topology, request).build()
    if flaw := find_flaw(graph):
        raise RelucError(
            f"the {topology} network for this function has {flaw}, since its slopes are at the "
            "limit of float64; rescale the function"
        )
    return Lowered(graph, topology != "shallow", (("lower", graph.neurons),))


def neuron_count(shape: Polyline, topology: str, request: Request) -> int:
    """The neurons that `lower` would give, or its refusal, without building the network."""
    _check(shape, topology, request)
    with np.errstate(all="ignore"):
        return _plan(shape, topology, request).neurons


def _check(shape: Polyline, topology: str, request: Request) -> None:
    if topology not in TOPOLOGIES:
        raise RelucError(f"there is no topology {topology!r}; use one of {', '.join(TOPOLOGIES)}")
    if request.width is not None and topology != "fixed-width":
        raise RelucError(
            f"the {topology} topology sets its own width; use topology fixed-width for a width "
            f"of {request.width}, or leave the width out"
        )
    if request.width is not None and request.width < 2:
        raise RelucError(f"a width of {request.width} is too narrow; use a width of at least 2")
    if not request.domain.finite and (
        topology == "shallow" or (topology in _PAPERS and not request.optimize)
    ):
        what, way = (
            ("shallow", "topology compact or auto")
            if topology == "shallow"
            else (f"unoptimised {topology}", "the optimised network")
        )
        raise RelucError(
            f"the {what} network subtracts terms that grow with |x|, so no error bound holds on "
            f"{request.domain}; give a finite domain, or use {way}"
        )
    with np.errstate(all="ignore"):
        if not np.isfinite(shape.bends).all():
            raise RelucError("the function's slopes overflow float64; rescale it")


def _plan(shape: Polyline, topology: str, request: Request) -> Plan:
    bent = np.flatnonzero(shape.bends)
    if not len(bent):
        return _Straight(shape)
    if len(bent) < len(shape.knots):
        shape = Polyline(shape.knots[bent], shape.values[bent], shape.left_slope, shape.right_slope)
    # One bend is a ramp or two, which every topology can be.
    return _PLANNERS[topology if len(bent) > 1 else "shallow"](shape, request)
