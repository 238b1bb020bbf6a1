"""How far replacing a dense network's activations can move each of its outputs."""

import math
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from reluc_core.arrays import Floats
from reluc_core.compose.propagate import cell_ranges, polyline_slopes, sensitivity
from reluc_core.compose.share import share
from reluc_core.domain import Box, Domain
from reluc_core.errors import RelucError
from reluc_core.ir.graph import Graph
from reluc_core.proof.interval import Interval
from reluc_core.proof.probes import box_probes
from reluc_core.proof.rounding import measure_rounding
from reluc_exporters.onnx.rewrite.dense import Dense, NotDense
from reluc_exporters.onnx.rewrite.fitting import Fitted, Fitter, cause_of, label_of
from reluc_exporters.onnx.rewrite.plan import Plan

ROOM = 1.1
"""Finer fits round a little more, so each new try for an output tolerance leaves this much more."""

TYPICAL = Domain(-10.0, 10.0)
"""Where rounding, which grows with the values, is measured if no domain is given."""

_PROBES = 1024
# Past this many pairs of an output and a unit, a bound takes longer than the rewrite.
_MOST_GAINS = 4 * 10**6
_TOO_LARGE = "it is too large to be bounded unasked; if it is a dense network, give output_tol"
# Pieces grow as error^(-1/2), and neurons as the root of the pieces.
_NEURON_POWER = 1 / 4
# Singular values take about a second for this many entries, and gain little on sparser weights.
_MOST_DECOMPOSED, _SPARSEST = 2**21, 32
# Covers the rounding in a norm of that size many times over.
_NORM_SLACK = 1 + 2**-24


@dataclass(frozen=True)
class Bound:
    """How far one tensor can differ between the original model and the rewritten one."""

    tensor: str
    proved: tuple[float, ...]  # for each of its columns, in exact arithmetic
    rounding: tuple[float, ...]  # what the arithmetic of the two models adds; measured

    @property
    def error(self) -> float:
        """The bound on every column, rounding included."""
        return max(a + b for a, b in zip(self.proved, self.rounding, strict=True))


def by_output(dense: Dense, graph: Graph, proved: Floats, rounding: Floats) -> tuple[Bound, ...]:
    cuts = np.cumsum(dense.widths(graph))[:-1]
    parts = zip(dense.outputs, np.split(proved, cuts), np.split(rounding, cuts), strict=True)
    return tuple(Bound(name, tuple(a.tolist()), tuple(b.tolist())) for name, a, b in parts)


def bound_spliced(
    dense: Dense, plan: Plan, fitter: Fitter, box: Box | None, output_tol: float | None
) -> tuple[Bound, ...]:
    """Bound the outputs, after refitting the plan's regions to meet `output_tol` if it is given."""
    if output_tol is None and dense.is_large:
        raise NotDense(_TOO_LARGE)
    traced = dense.read(dense.outputs, (region for region, _ in plan.replaced.values()))
    graph = traced.graph
    if output_tol is None and graph.outputs * len(graph.bias) > _MOST_GAINS:
        raise NotDense(_TOO_LARGE)
    ends = {layer: plan.scope.producer[tensor] for tensor, layer in traced.layers.items()}
    fits = {layer: plan.replaced[k][1] for layer, k in ends.items()}
    gains_of = partial(_gains, graph, cell_ranges(graph, box))
    gains = gains_of(fits)
    # The dense layers round in the original and again, differently, in the rewritten model.
    spent = rounding = 2 * own_rounding(graph, box, dense.dtype)
    while output_tol is not None:
        room = room_for(output_tol, spent)
        fits = _refitted(fitter, graph, fits, gains, room)
        gains = gains_of(fits)
        total = _moves(gains, fits) + rounding
        if total.max() <= output_tol:
            break
        spent = np.maximum(ROOM * spent, spent + ROOM * (total - output_tol))
    for layer, k in ends.items():
        plan.replaced[k] = plan.replaced[k][0], fits[layer]
    return by_output(dense, graph, _moves(gains, fits), rounding)


def _gains(graph: Graph, ranges: Interval, fits: dict[int, Fitted]) -> Floats:
    """How much each fit's error counts in each output, as `[outputs, cases, fits]`.

    An activation f at a and its network g at b differ by at most |f - p|(a) + |p(a) - p(b)| +
    |p - g|(b), for the fitted polyline p. So only the slopes of p matter, and they are known.
    """
    errors = [fits[k].error if k in fits else 0.0 for k in range(len(graph.sizes))]
    slopes = {layer: partial(polyline_slopes, fitted.shape) for layer, fitted in fits.items()}
    by_unit = sensitivity(graph, ranges, np.repeat(errors, graph.sizes), slopes=slopes).to_values
    gains = np.add.reduceat(by_unit, graph.starts[1:-1] - graph.inputs, axis=2)[..., list(fits)]
    gains = np.minimum(gains, _euclidean_gains(graph, fits)[:, None])
    if not np.isfinite(gains).all():
        raise NotDense("a slope after an activation has no bound without a smaller domain")
    return np.asarray(gains)


def _euclidean_gains(graph: Graph, fits: dict[int, Fitted]) -> Floats:
    """Gains `[outputs, fits]` from spectral norms, which grow far less with each wide layer."""
    # For each block of values, the length of each output's gradient.
    lengths = np.zeros((len(graph.starts) - 1, graph.outputs))
    last = len(graph.sizes) - 1
    for k in range(last, min(fits, default=last), -1):
        layer = graph.layers[k]
        slope = 1.0 if isinstance(layer.activation, str) else np.inf
        slope = np.abs(fits[k].shape.slopes).max() if k in fits else slope
        cuts = np.cumsum([0, *np.diff(graph.starts)[list(layer.sources)]])
        for source, (start, end) in zip(layer.sources, pairwise(cuts), strict=True):
            block = layer.weight[:, start:end]
            with np.errstate(all="ignore"):
                lengths[source] += _NORM_SLACK * (
                    np.sqrt(block.power(2).sum(axis=1))
                    if k == last
                    else lengths[k + 1] * slope * _spectral_norm(block)
                )
    gains = lengths[[k + 1 for k in fits]].T * np.sqrt([graph.sizes[k] for k in fits])
    return np.asarray(np.fmin(gains, np.inf))


def _spectral_norm(block: csr_array) -> float:
    """A bound on how far the weights stretch a vector; exact unless they are very many."""
    if math.prod(block.shape) <= min(_MOST_DECOMPOSED, _SPARSEST * block.nnz):
        return float(np.linalg.norm(block.toarray(), 2))
    return math.sqrt(abs(block).sum(axis=0).max() * abs(block).sum(axis=1).max())


def _moves(gains: Floats, fits: dict[int, Fitted]) -> Floats:
    return np.asarray((gains @ [fitted.error for fitted in fits.values()]).max(axis=1))


def _refitted(
    fitter: Fitter, graph: Graph, fits: dict[int, Fitted], gains: Floats, room: float
) -> dict[int, Fitted]:
    """The fits with the fewest neurons in all that move no output by more than `room`."""
    smooth = {layer: fitted for layer, fitted in fits.items() if not fitted.exact}
    if not smooth:
        return fits
    costs = [
        graph.sizes[layer] * max(fitted.net.graph.neurons, 1) * fitted.error**_NEURON_POWER
        for layer, fitted in smooth.items()
    ]
    cases = gains[..., [layer in smooth for layer in fits]].reshape(-1, len(smooth))
    tolerances, _ = share(cases, np.array(costs), room, _NEURON_POWER)
    fits = dict(fits)
    for (layer, fitted), tol in zip(smooth.items(), tolerances.tolist(), strict=True):
        try:
            fits[layer] = fitter.within(fitted.job, tol)
        except RelucError as refusal:
            raise RelucError(
                f"output_tol is too fine for {label_of(fitted.job.expr)}: {cause_of(refusal)}; "
                "use a larger one or a smaller domain"
            ) from None
    return fits


def probes(graph: Graph, box: Box | None, dtype: str) -> Floats:
    return box_probes(box or (TYPICAL,) * graph.inputs, dtype, _PROBES)


def own_rounding(graph: Graph, box: Box | None, dtype: str) -> Floats:
    """For each output, what running the graph in the format adds, with a safety factor."""
    return np.asarray(measure_rounding(graph, probes(graph, box, dtype), dtype).max(axis=0))


def room_for(output_tol: float, spent: Floats) -> float:
    """What is left of the tolerance for the fits."""
    room = output_tol - float(spent.max())
    if not room > output_tol / 10:
        raise RelucError(
            f"an output tolerance of {output_tol:g} is finer than the model's dtype can deliver, "
            f"where rounding alone takes {spent.max():.2g}; use a larger one or a smaller domain"
        )
    return room
