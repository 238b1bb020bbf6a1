"""The one way from a polyline to a network, in any topology."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from reluc_core.arrays import epsilon
from reluc_core.errors import RelucError
from reluc_core.ir.check import check_well_formed
from reluc_core.ir.graph import Graph
from reluc_core.passes.dying import DyingHinges, choose_centre, dying_hinges
from reluc_core.polyline import Polyline
from reluc_core.topologies import paper
from reluc_core.topologies.chain import FEW_TERMS, endless_slopes
from reluc_core.topologies.compact import plan_compact, plan_hinge_sum
from reluc_core.topologies.fixed_width import PAPER_WIDTH, plan_fixed_width
from reluc_core.topologies.frames import bearable_noise
from reluc_core.topologies.request import Lowered, Request
from reluc_core.topologies.sawtooth import plan_sawtooth
from reluc_core.topologies.shallow import Shallow

__all__ = ["TOPOLOGIES", "Lowered", "Request", "lower", "neuron_count"]

TOPOLOGIES = ("fixed-depth", "fixed-width", "shallow", "compact", "sawtooth")

_PAPERS = {"fixed-depth": paper.fixed_depth, "fixed-width": paper.fixed_width}
# Past this many knots the paper's fixed-width network is slow to optimise, and never the smaller.
_MOST_KNOTS_FOR_PASSES = 4096


class _Plan(Protocol):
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


_PLANNERS: dict[str, Callable[[Polyline, Request], _Plan]] = {
    "fixed-depth": plan_hinge_sum,
    "fixed-width": plan_fixed_width,
    "shallow": Shallow,
    "compact": plan_compact,
    "sawtooth": plan_sawtooth,
}


def lower(shape: Polyline, topology: str, request: Request) -> Lowered:
    """A plain chain that equals the polyline on the whole line, its weights not yet rounded."""
    with np.errstate(all="ignore"):
        _check(shape, topology, request)
        if _starts_from_paper(shape, topology, request):
            return _from_paper(shape, topology, request)
        graph = _sound(_plan(shape, topology, request).build())
    return Lowered(graph, topology != "shallow", (("lower", graph.neurons),))


def neuron_count(shape: Polyline, topology: str, request: Request) -> int:
    """The neurons that `lower` would give, or its refusal, without building the network.

    Where passes run they may find a few more to remove.
    """
    with np.errstate(all="ignore"):
        _check(shape, topology, request)
        pieces, tails = len(shape.knots) - 1, int(np.count_nonzero(shape.slopes[[0, -1]]))
        if topology in _PAPERS and not request.optimize:
            return 20 * pieces if topology == "fixed-width" and pieces else 3 * pieces + 2 * tails
        if topology != "fixed-depth":
            return _plan(shape, topology, request).neurons
        stable = _stable_hinges(shape, request)
        if _beyond_passes(shape, request, stable):
            return _plan(shape, topology, request).neurons
        return sum(stable.sides) + len(stable.offsets) + tails * bool(len(stable.offsets))


def _starts_from_paper(shape: Polyline, topology: str, request: Request) -> bool:
    if topology == "fixed-width" and request.optimize:
        return request.width is None and len(shape.knots) <= _MOST_KNOTS_FOR_PASSES
    return topology in _PAPERS


def _from_paper(shape: Polyline, topology: str, request: Request) -> Lowered:
    graph = _sound(_PAPERS[topology](shape))
    lowered = (("lower", graph.neurons),)
    if not request.optimize:
        return Lowered(graph, False, lowered)
    from reluc_core.passes.pipeline import optimizing_passes, run_passes

    width = PAPER_WIDTH if topology == "fixed-width" else None
    passes = optimizing_passes(width, dtype=request.dtype, relative=request.relative)
    graph, steps = run_passes(graph, passes)
    beyond = _beyond_passes(shape, request, _stable_hinges(shape, request))
    if width or beyond:
        plan = _plan(shape, topology, request)
        # A general schedule leaves lanes idle, and rounds a sloped tail anew in every layer.
        if beyond or plan.neurons < graph.neurons or shape.left_slope or shape.right_slope:
            graph = _sound(plan.build())
            steps += (("repack", graph.neurons),)
    return Lowered(graph, True, lowered + steps)


def _stable_hinges(shape: Polyline, request: Request) -> DyingHinges:
    return dying_hinges(shape, choose_centre(shape, request.dtype, request.relative), request.dtype)


def _beyond_passes(shape: Polyline, request: Request, stable: DyingHinges) -> bool:
    """Whether no pass can make the paper's network round little.

    Either its float64 weights have lost too much, or many hinges stay awake on a promised tail.
    """
    lost = epsilon("float64") * np.abs(shape.slopes).max() * np.ptp(shape.knots)
    lost /= np.abs(shape.values).min() if request.relative else 1
    awake = (np.sum(side * stable.offsets < 0) for side in endless_slopes(shape, request.domain))
    return bool(lost > bearable_noise(shape, request) or max(awake, default=0) > FEW_TERMS)


def _plan(shape: Polyline, topology: str, request: Request) -> _Plan:
    bent = np.flatnonzero(shape.bends)
    if not len(bent):
        return _Straight(shape)
    if len(bent) < len(shape.knots):
        shape = Polyline(shape.knots[bent], shape.values[bent], shape.left_slope, shape.right_slope)
    # A single bend is a ramp or two, which every topology can be.
    return _PLANNERS[topology if len(bent) > 1 else "shallow"](shape, request)


def _check(shape: Polyline, topology: str, request: Request) -> None:
    if topology not in TOPOLOGIES:
        raise RelucError(f"there is no topology {topology!r}; use one of {', '.join(TOPOLOGIES)}")
    raw = topology in _PAPERS and not request.optimize
    if request.width is not None:
        _check_width(request.width, topology, raw)
    if not request.domain.finite and (raw or topology == "shallow"):
        raise RelucError(
            f"the {'unoptimised ' * raw}{topology} network subtracts terms that grow with |x|, so "
            f"no error bound holds on {request.domain}; give a finite domain, or "
            + ("let it be optimised" if raw else "use topology auto")
        )
    if not np.isfinite(shape.bends).all():
        raise RelucError("the function's slopes overflow float64; rescale the function or x")


def _check_width(width: int, topology: str, raw: bool) -> None:
    if topology != "fixed-width":
        raise RelucError(
            f"the {topology} topology sets its own width; use topology fixed-width for a width of "
            f"{width}, or leave the width out"
        )
    if width < 2:
        raise RelucError(f"a width of {width} is too narrow for a curve; use a width of at least 2")
    if raw and width < PAPER_WIDTH:
        raise RelucError(
            f"the unoptimised fixed-width network has a width of {PAPER_WIDTH}, which is over "
            f"{width}; use a width of {PAPER_WIDTH}, or let it be optimised"
        )


def _sound(graph: Graph) -> Graph:
    """Finite slopes can still overflow when they are added up or multiplied by a length."""
    if not (np.isfinite(graph.weight.data).all() and np.isfinite(graph.bias).all()):
        raise RelucError("the network's weights overflow float64; rescale the function or x")
    return check_well_formed(graph, after="lowering")
