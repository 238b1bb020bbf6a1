"""The largest gap between a network and a formula or another network, by branch and bound."""

import heapq
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from reluc_core.arrays import Floats, epsilon
from reluc_core.compose.cells import Cells, gradient
from reluc_core.compose.relax import Form, Relaxation
from reluc_core.compress.bound import WORK_A_SECOND, can_enclose, pair_distance
from reluc_core.domain import Box
from reluc_core.errors import RelucError
from reluc_core.ir.evaluate import evaluate
from reluc_core.ir.graph import Graph
from reluc_core.progress import task
from reluc_core.proof.enclose import enclose
from reluc_core.proof.interval import Interval
from reluc_core.proof.probes import box_probes
from reluc_core.targets.expr import Expr, nodes
from reluc_core.targets.values import evaluate_expr

# Without a tolerance, the search ends when its two bounds are this close, or within rounding.
_CLOSE = 1e-3
_ROUNDING_ULPS = 2**16
# A batch's forms hold about this many numbers, which keeps them near a processor's cache.
_NUMBERS_A_BATCH = 2**19
# The search gives up before its open cells take more than about 400 MB.
_MOST_NUMBERS = 5 * 10**7
_KINKED = {"max", "min", "abs", "relu"}
_ARITHMETIC = {"var", "const", "pi", "e", "add", "sub", "neg", "mul", "div"}
# Kinks that cancel do so on the first few cells, if at all.
_JOINT_SECONDS = 1.0


@dataclass(frozen=True)
class BoxDistance:
    upper: float  # proved: no output differs by more, anywhere in the box
    attained: float  # proved: some output differs by at least this at `worst_x`
    worst_x: tuple[float, ...]


def box_distance(
    graph: Graph,
    other: Expr | Graph,
    variables: Sequence[str],
    box: Box,
    *,
    tol: float | None = None,
    seconds: float = math.inf,
) -> BoxDistance:
    """Halve the worst cells until `upper <= tol`, `attained > tol`, or time is up."""
    if not all(math.isfinite(high - low) for low, high in box):
        raise RelucError(
            "a network of several inputs is checked by dividing its box, which must be finite; "
            "give every input a range with two finite ends"
        )
    deadline = time.monotonic() + seconds
    gap, whole = _Gap(graph, other, variables), Cells.grid(box, 1)
    gap.probe(box_probes(box, "float64").T)
    if isinstance(other, Expr):
        goal = gap.attained + gap.noise if tol is None else tol
        if (joint := _joint_bound(graph, other, tuple(variables), box, goal, seconds)) <= goal:
            return BoxDistance(float(joint), gap.attained, gap.worst_x)
    queue, cells, settled = _Queue(), whole, 0.0
    with task("dividing the box") as progress:
        while True:
            upper = gap.bound(cells)
            goal = gap.attained * (1 + _CLOSE) + gap.noise if tol is None else tol
            # A cell that float64 cannot halve keeps the bound that it has.
            done = (upper <= goal) | (cells.radius <= 2 * np.spacing(cells.sides.magnitude)).all(0)
            settled = max(settled, upper[done].max(initial=0))
            queue.push(cells[~done], upper[~done], gap.batch // 2)
            progress.done += len(cells)
            out_of_room = time.monotonic() > deadline or queue.numbers > _MOST_NUMBERS
            if queue.worst <= goal or gap.attained > goal or out_of_room:
                highest = float(max(settled, queue.worst, gap.attained))
                return BoxDistance(highest, gap.attained, gap.worst_x)
            cells = queue.pop(gap.batch // 2).halved(whole)
            while 2 * len(cells) <= gap.batch // 8:
                cells = cells.halved(whole)


def _joint_bound(
    graph: Graph, expr: Expr, names: tuple[str, ...], box: Box, goal: float, seconds: float
) -> float:
    """A bound on the distance to a piecewise-linear formula, in which kinks that both have cancel.

    Bounded apart, they leave a gap along the whole kink that only closes with the cells' size.
    """
    ops = {node.op for node in nodes(expr)}
    if not (
        ops & _KINKED and ops <= _KINKED | _ARITHMETIC and graph.is_relu and can_enclose(graph)
    ):
        return math.inf
    from reluc_core.compose.linking import link
    from reluc_core.compose.plan import plan

    job = plan(expr, names, box, "float64")
    choice = job.roughly()
    if choice.bounds[0] > goal:
        return math.inf
    chain, built = link(job, choice, "float64")
    if (room := goal - float(choice.bounds[0] + built[0])) < 0:
        return math.inf
    work = WORK_A_SECOND * min(seconds / 2, _JOINT_SECONDS)
    return goal - room + pair_distance(chain, graph, box, room, work)


class _Queue:
    """Open cells in bundles, the bundle with the highest bound first."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Cells]] = []
        self._order = count()
        self.numbers = 0

    @property
    def worst(self) -> float:
        return -self._heap[0][0] if self._heap else 0.0

    def push(self, cells: Cells, upper: Floats, most: int) -> None:
        ranked, step = np.argsort(-upper), max(1, most // 2)
        for start in range(0, len(ranked), step):
            bundle = cells[ranked[start : start + step]]
            heapq.heappush(self._heap, (-upper[ranked[start]], next(self._order), bundle))
        self.numbers += 2 * cells.low.size

    def pop(self, wanted: int) -> Cells:
        bundles: list[Cells] = []
        while self._heap and sum(map(len, bundles)) < wanted:
            bundles.append(heapq.heappop(self._heap)[2])
        cells = Cells(np.hstack([b.low for b in bundles]), np.hstack([b.high for b in bundles]))
        self.numbers -= 2 * cells.low.size
        return cells


class _Gap:
    """The difference of the two functions, and the largest seen so far."""

    def __init__(self, graph: Graph, other: Expr | Graph, variables: Sequence[str]) -> None:
        self._graph, self._other, self._names = graph, other, variables
        graphs = [graph, other] if isinstance(other, Graph) else [graph]
        self._relaxations = [Relaxation(each) for each in graphs]
        numbers = max(each.starts[-1] for each in graphs) * (graph.inputs + graph.outputs)
        self.batch = max(8, int(_NUMBERS_A_BATCH // numbers))
        self.attained, self.noise, self._seen = 0.0, 0.0, -1.0
        self.worst_x: tuple[float, ...] = ()

    def bound(self, cells: Cells) -> Floats:
        """A bound on each cell. The corners where the bounds come from are tried as well."""
        with np.errstate(all="ignore"):
            form = self._form(cells)
            sizes = np.abs(form.terms[:, 0]) + form.reach
            upper = np.fmin(sizes.max(axis=0), np.inf)
            top = np.argsort(-upper)[: max(4, len(cells) // 8)]
            terms = form.terms[np.argmax(sizes[:, top], axis=0), :, top].T
        upwards = (terms[1:] > 0) == (terms[0] > 0)
        corners = np.where(upwards, cells.high[:, top], cells.low[:, top])
        self.probe(np.hstack([corners, cells[top].sides.middle]))
        return np.asarray(upper)

    def probe(self, points: Floats) -> None:
        values = evaluate(self._graph, points.T)
        if isinstance(self._other, Graph):
            wanted = evaluate(self._other, points.T)
        else:
            wanted = evaluate_expr(self._other, dict(zip(self._names, points, strict=True)))[
                :, None
            ]
        with np.errstate(all="ignore"):
            gaps = np.fmax(np.abs(values - wanted), -1).max(axis=1)
        k = int(np.argmax(gaps))
        if gaps[k] > self._seen or not self.worst_x:
            point = points[:, k : k + 1]
            with np.errstate(all="ignore"):
                form = self._form(Cells(point, point))
                least = np.fmax(np.abs(form.terms[:, 0]) - form.reach, 0).max()
            self._seen, self.attained = gaps[k], float(least)
            self.worst_x = tuple(point[:, 0].tolist())
            self.noise = max(self.noise, _ROUNDING_ULPS * epsilon("float64") * np.abs(values).max())

    def _form(self, cells: Cells) -> Form:
        ours, *others = (each.outputs(cells) for each in self._relaxations)
        theirs = others[0] if isinstance(self._other, Graph) else self._formula(self._other, cells)
        fuzz = np.abs(ours.terms).sum(axis=1) + np.abs(theirs.terms).sum(axis=1)
        slack = ours.slack + theirs.slack
        fuzz = (len(cells.low) + 4) * epsilon("float64") * (fuzz + slack)
        return Form(ours.terms - theirs.terms, slack + fuzz)

    def _formula(self, expr: Expr, cells: Cells) -> Form:
        """The mean-value form, or where that is looser (as at an infinite slope) a constant."""
        value, slopes = gradient(expr, self._names, cells)
        middle = zip(self._names, cells.sides.middle, strict=True)
        centre = enclose(expr, {name: Interval.of(x) for name, x in middle})
        slack = centre.width / 2 + (slopes.width / 2 * cells.radius).sum(axis=0)
        sloped = slack < value.width / 2
        terms = np.vstack(
            [
                np.where(sloped, centre.middle, value.middle),
                np.where(sloped, slopes.middle * cells.radius, 0),
            ]
        )
        return Form(terms[None], np.where(sloped, slack, value.width / 2)[None])
