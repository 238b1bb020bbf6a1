"""Replacing every smooth activation of a graph by ReLUs, with a bound on each output."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from reluc_core.arrays import Floats
from reluc_core.compose.cells import overall
from reluc_core.compose.fitted import FitMenu, Fitted, Ladder, fittable
from reluc_core.compose.job import Choice, Job
from reluc_core.compose.linking import link
from reluc_core.compose.propagate import cell_ranges
from reluc_core.compose.reserve import Attempt, within
from reluc_core.domain import Box, Domain
from reluc_core.errors import RelucError
from reluc_core.fit.result import Constraints
from reluc_core.ir.graph import Graph
from reluc_core.progress import task
from reluc_core.proof.interval import Interval
from reluc_core.targets.expr import Expr
from reluc_core.targets.formula import Formula


class Replaced(NamedTuple):
    """One smooth layer's replacement: the most pieces and the largest error among its units."""

    layer: int
    activation: Expr
    domain: Domain
    pieces: int
    error: float
    neurons: int  # about; in all its units together


@dataclass(frozen=True, eq=False)
class Substituted:
    graph: Graph  # a plain chain, its weights rounded to the dtype
    unrounded: Graph
    bounds: Floats  # for each output: what the fits add
    stored: Floats  # what building and storing add; may be infinite if a sum is unbounded
    parts: tuple[Replaced, ...]


def substitute(
    graph: Graph,
    box: Box | None,
    *,
    output_tol: float | None = None,
    tol: float | None = None,
    dtype: str = "float64",
) -> Substituted:
    """Give each activation the tolerance `tol`, or share `output_tol` for the fewest neurons.

    `output_tol` covers `bounds`, and `stored` too where that is finite.
    """
    with task("replacing activations"):
        ranges = cell_ranges(graph, box)
        menus = _menus(graph, ranges, dtype)
        job = Job(graph, box, ranges, menus)
        if output_tol is None:
            assert tol is not None
            fits = {ladder: ladder.within(tol) for ladder in {m.ladder for m in menus.values()}}
            fitted = {k: Fitted(m, [fits[m.ladder]] * graph.sizes[k]) for k, m in menus.items()}
            return _finished(job, job.judge(dict(fitted)), dtype)

        def attempt(budget: float) -> Attempt[Substituted]:
            made = _finished(job, job.cheapest(budget), dtype, output_tol)
            stored = np.nan_to_num(made.stored, posinf=0)
            return Attempt(made, (made.bounds + stored).max(), stored.max())

        if result := within(output_tol, attempt):
            return result
    raise RelucError(
        f"an output tolerance of {output_tol:g} is finer than can be proved for this network in "
        f"{dtype}; loosen it, or give a smaller input box"
    )


def _menus(graph: Graph, ranges: Interval, dtype: str) -> dict[int, FitMenu]:
    """Layers with the same activation, domain and constraints share their fits."""
    menus, ladders = {}, {}
    outputs = graph.weight[-graph.outputs :]
    passed_on = outputs.indices[outputs.indptr[:-1][np.diff(outputs.indptr) == 1]]
    for k, activation in enumerate(graph.activations):
        if isinstance(activation, Expr):
            sums = overall(ranges[slice(*(graph.starts[k + 1 : k + 3] - graph.inputs))])
            domain = fittable(float(sums.low.min()), float(sums.high.max()))
            # What goes straight to an output, such as a probability, has to keep its range.
            constraints = Constraints(keep_range=k + 1 in graph.block_of[passed_on])
            key = activation, domain, constraints
            if key not in ladders:
                ladders[key] = Ladder(Formula(activation), domain, dtype, constraints)
            menus[k] = FitMenu(ladders[key], sums)
    return menus


def _finished(job: Job, choice: Choice, dtype: str, budget: float = math.inf) -> Substituted:
    chain, stored = link(job, choice, dtype, budget)
    parts = tuple(
        Replaced(
            layer,
            fitted.menu.ladder.target.expr,
            fitted.menu.ladder.domain,
            max(fit.pieces for fit in fitted.fits),
            float(fitted.errors.max()),
            round(fitted.neurons.sum()),
        )
        for layer, fitted in choice.replacements.items()
        if isinstance(fitted, Fitted)
    )
    return Substituted(chain.stored_as(dtype), chain, choice.bounds, stored, parts)
