"""`compress`: the same network, or one provably near it, from fewer neurons."""

import math
from typing import Any

import numpy as np

from reluc.arguments import read_count, read_tol
from reluc.compiling import compile
from reluc.loading import Opened, as_target, open_network
from reluc.network import Network
from reluc_core.arrays import read_dtype
from reluc_core.compiled import Claim, Compiled
from reluc_core.compress.bound import can_enclose
from reluc_core.compress.needed import neurons_needed
from reluc_core.compress.search import Pruned, Pruner, bounded_twin, rounding_on
from reluc_core.domain import WHOLE_LINE, Box
from reluc_core.errors import RelucError
from reluc_core.fit.result import Fit
from reluc_core.ir.check import find_flaw
from reluc_core.ir.graph import Graph
from reluc_core.limits import MAX_PRUNED_VALUES
from reluc_core.lowering.seal import seal
from reluc_core.passes.pipeline import Steps, simplify
from reluc_core.progress import task
from reluc_core.targets.table import Table

# The shares of the tolerance offered to the fits of smooth activations; pruning gets the rest.
_FITTED_SHARES = (0.95, 0.5)
# Beyond this many neurons, pruning is slow and wins back less than finer fits cost.
_WORTH_A_SECOND_TRY = 100


def compress(
    path_or_net: Any,
    domain: Any = None,
    *,
    tol: float | None = None,
    neurons: int | None = None,
    dtype: Any = None,
) -> Network:
    """A ReLU network with fewer neurons, whose `error` bounds its distance from the original.

    With one input and output, it is the optimal refit for `tol` or `neurons`. With more, neurons
    are merged, pruned and folded. With neither `tol` nor `neurons`, only exact passes run.

    domain: (low, high), or for several inputs a dict of them in input order.
    dtype: the format of the result; by default, the original's.
    """
    if tol is not None and neurons is not None:
        raise RelucError("tol and neurons were given together; give one of them, or neither")
    tol = None if tol is None else read_tol(tol)
    neurons = None if neurons is None else read_count(neurons, "neurons")
    opened = open_network(path_or_net, domain)
    dtype = read_dtype(opened.net.dtype if dtype is None else dtype)
    graph = opened.net.graph
    with task("compressing"):
        if tol is None and neurons is None:
            return Network.of(_bounded(opened, *_exact_passes(opened), dtype))
        shrink = _refitted if graph.inputs == graph.outputs == 1 else _pruned
        return Network.of(shrink(opened, tol, neurons, dtype))


def _exact_passes(opened: Opened) -> tuple[Graph, Steps]:
    graph = opened.net.graph
    if not graph.is_relu:
        raise RelucError(
            f"{opened.label} has smooth activations, which no exact pass removes; give a tolerance"
        )
    return simplify(graph, opened.net.box)


def _bounded(opened: Opened, graph: Graph, steps: Steps, dtype: str) -> Compiled:
    """What the exact passes left, with its distance from the original wherever that has a bound."""
    original, box = opened.net.graph, opened.net.box
    if find_flaw(graph.stored_as(dtype)):
        raise RelucError(f"the network's weights overflow {dtype}; use a wider dtype")
    if original.inputs == original.outputs == 1:
        box = box or (WHOLE_LINE,)
        fit = _own_pieces(opened, box)
        sealed = seal(graph, fit, dtype)
        result = Pruned(sealed.graph, sealed.stored + fit.error, sealed.rounding)
    elif box and np.isfinite(box).all() and can_enclose(original):
        result = bounded_twin(original, graph, box, dtype).after(opened.slack(box))
    else:
        result = Pruned(graph.stored_as(dtype), math.inf, math.inf)
    return _compiled(opened, result, box, steps, dtype)


def _own_pieces(opened: Opened, box: Box) -> Fit:
    """A one-input ReLU network as the fit of itself."""
    (domain,) = box
    shape, slack = opened.pieces(domain)
    reach = np.abs(shape.knots).max() + 1
    ends = np.where(np.isfinite(domain), domain, [-reach, reach])
    knots = np.unique(np.clip([*ends, *shape.knots], *domain))
    tails = np.where(np.isfinite(domain), 0.0, shape.slopes[[0, -1]])
    return Fit(knots, shape(knots), domain, slack, 0.0, True, tail_slopes=(tails[0], tails[1]))


def _compiled(
    opened: Opened, result: Pruned, box: Box | None, steps: Steps, dtype: str
) -> Compiled:
    claim = Claim(opened.label, "network", result.error, result.rounding, proved=True)
    if not math.isfinite(result.error):
        return Compiled(result.graph, dtype, opened.net.box, opened.net.variables, steps=steps)
    return Compiled(result.graph, dtype, box, opened.net.variables, claim, steps=steps)


def _refitted(opened: Opened, tol: float | None, neurons: int | None, dtype: str) -> Compiled:
    """The optimal fit of the network, unless the exact passes do better."""
    target = as_target(opened, None, opened.label)
    domain = (opened.net.box or (WHOLE_LINE,))[0]
    try:
        refit = compile(target, domain, tol=tol, neurons=neurons, dtype=dtype)
    except RelucError:
        if exact := _exact_within(opened, tol, neurons or math.inf, dtype):
            return exact[0]
        raise
    most = neurons or refit.neurons - 1
    # The passes take far longer than the fit, so they are skipped where they are far from winning.
    if not isinstance(target, Table) or neurons_needed(opened.net.graph, target.low) > 2 * most:
        return refit
    return _best([refit, *_exact_within(opened, tol, most, dtype)], tol)


def _exact_within(opened: Opened, tol: float | None, neurons: float, dtype: str) -> list[Compiled]:
    """The result of the exact passes, if it is within the tolerance and the budget."""
    if not opened.net.graph.is_relu:
        return []
    graph, steps = _exact_passes(opened)
    if graph.neurons > neurons:
        return []
    net = _bounded(opened, graph, steps, dtype)
    return [net] if net.claim and net.claim.error <= (tol or math.inf) else []


def _best(options: list[Compiled], tol: float | None) -> Compiled:
    """With a tolerance, the smallest; with a budget, the closest."""

    def rank(net: Compiled) -> tuple[float, float]:
        assert net.claim is not None
        return net.graph.neurons if tol else 0, net.claim.error

    return min(options, key=rank)


def _pruned(opened: Opened, tol: float | None, neurons: int | None, dtype: str) -> Compiled:
    graph, box = opened.net.graph, opened.net.box
    if box is None or not np.isfinite(box).all():
        raise RelucError(
            f"{opened.label} has several inputs or outputs, so it is compressed on a finite box; "
            "give one, as in --domain -1 1"
        )
    if not graph.is_relu:
        options = _substituted(opened, box, tol, dtype)
    elif not can_enclose(graph):
        raise RelucError(
            f"{opened.label} is too large to prune: its units times its inputs and units pass the "
            f"limit of {MAX_PRUNED_VALUES:,}; compress it with the exact passes alone"
        )
    else:
        pruner, slack = Pruner(graph, box, dtype), opened.slack(box)
        result = pruner.within(tol - slack) if tol else pruner.down_to(neurons or 0)
        steps = (("original", graph.neurons), ("prune", result.graph.neurons)) if result else ()
        options = [_compiled(opened, result.after(slack), box, steps, dtype)] if result else []
        fewer = result.graph.neurons if result else math.inf
        options += _exact_within(opened, tol, neurons or fewer, dtype)
    if not (options := [net for net in options if net.claim]):
        raise RelucError(
            f"{dtype} rounds this network by more than can be allowed on this box; "
            "use dtype float64, a larger tolerance or a smaller box"
        )
    return _best(options, tol)


def _substituted(opened: Opened, box: Box, tol: float | None, dtype: str) -> list[Compiled]:
    """Fit each smooth activation with ReLUs, then prune those with what the fits leave over."""
    from reluc_core.compose.substitute import substitute

    if tol is None:
        raise RelucError(
            f"{opened.label} has smooth activations and several inputs or outputs, so it takes no "
            "budget of neurons; give a tolerance"
        )
    options = []
    for share in _FITTED_SHARES:
        fitted = substitute(opened.net.graph, box, output_tol=share * tol, dtype=dtype)
        spent = float(np.max(fitted.bounds + fitted.stored)) + opened.slack(box)
        graph = fitted.graph
        pruned = can_enclose(graph) and Pruner(graph, box, dtype).within(tol - spent)
        result = (pruned or Pruned(graph, 0, rounding_on(graph, box, dtype))).after(spent)
        steps = (
            ("smooth original", opened.net.graph.neurons),
            ("as ReLUs", graph.neurons),
            ("prune", result.graph.neurons),
        )
        if result.error <= tol:
            options.append(_compiled(opened, result, box, steps, dtype))
            if result.graph.neurons > _WORTH_A_SECOND_TRY:
                break
    return options
