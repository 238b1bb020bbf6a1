"""Editing a model as planned, in place, and saying what that did."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from onnx import ModelProto

from reluc.rewriting.report import Replaced
from reluc_core.compose.substitute import Replaced as Part
from reluc_core.domain import WHOLE_LINE, Box
from reluc_core.errors import RelucError
from reluc_core.proof.promise import TAIL_ULPS
from reluc_exporters.onnx.rewrite.bounds import TYPICAL, Bound, bound_spliced
from reluc_exporters.onnx.rewrite.chain import build_chain, write_chain
from reluc_exporters.onnx.rewrite.dense import NotDense
from reluc_exporters.onnx.rewrite.fitting import Fitter, label_of
from reluc_exporters.onnx.rewrite.plan import Plan
from reluc_exporters.onnx.rewrite.ranges import Ranges
from reluc_exporters.onnx.rewrite.scope import Names
from reluc_exporters.onnx.rewrite.splice import splice


class Outcome(NamedTuple):
    replaced: tuple[Replaced, ...]
    bounds: tuple[Bound, ...]
    bound_note: str


@dataclass(frozen=True)
class Job:
    model: ModelProto
    plans: list[Plan]  # the main graph's is last
    ranges: Ranges
    names: Names
    output_tol: float | None

    def spliced(self, form: str, fitter: Fitter) -> Outcome:
        dense, box = self.ranges.dense, self.ranges.box
        try:
            self._check_dense()
            bounds = bound_spliced(dense, self.plans[-1], fitter, box, self._score_tol)
            note = _where(box)
        except NotDense as reason:
            if self.output_tol is not None:
                raise RelucError(
                    f"output_tol needs a proved bound, but {reason}; use tol"
                ) from None
            bounds, note = (), str(reason)
        replaced = tuple(region for plan in self.plans for region in _listed(plan))
        splice(self.model, self.plans, form, self.names)
        return Outcome(replaced, bounds, note)

    def chained(self, tol: float | None) -> Outcome:
        dense, box, plan = self.ranges.dense, self.ranges.box, self.plans[-1]
        replaced = list(_listed(plan))
        try:
            self._check_dense()
            for left in plan.left:
                if plan.scope.producer[left.tensor] not in dense.tail:
                    raise NotDense(f"{left.function} at {left.tensor!r} stays ({left.reason})")
            chain = build_chain(dense, plan, box, tol, self._score_tol)
            write_chain(self.model, dense, plan, chain, self.names)
        except NotDense as reason:
            raise RelucError(
                f"the chain form needs a dense network that is all ReLUs, but {reason}; "
                "use the elementwise form"
            ) from None
        folded = (_folded(region, chain.parts.get(region.tensor), box) for region in replaced)
        return Outcome(tuple(folded), chain.bounds, _where(chain.box))

    @property
    def _score_tol(self) -> float | None:
        return self.output_tol and self.ranges.dense.score_tolerance(self.output_tol)

    def _check_dense(self) -> None:
        """Refuse a model with a region outside its dense network, or with an assumed range."""
        *inner, main = self.plans
        dense = self.ranges.dense
        if inner:
            raise NotDense("the model has branches or loops")
        if not dense.outputs or not dense.tail.isdisjoint([*main.replaced, *main.leaky]):
            raise NotDense("the model is more than a dense network and a final Softmax")
        for region, fitted in main.replaced.values():
            domain = fitted.job.domain
            if domain != WHOLE_LINE and (region.source, domain) not in self.ranges.proved:
                raise NotDense(f"nothing proves that {region.source!r} stays in {domain}")


def _listed(plan: Plan) -> Iterator[Replaced]:
    """The plan's replacements, in the graph's order."""
    for k in sorted([*plan.replaced, *plan.leaky]):
        node = plan.scope.nodes[k]
        if k in plan.leaky:
            yield Replaced(node.output[0], plan.leaky[k].source, "PRelu", (node.op_type,), 2, 2)
            continue
        region, fitted = plan.replaced[k]
        yield Replaced(
            tensor=region.output,
            source=region.source,
            function=label_of(region.expr),
            operators=region.operators,
            pieces=fitted.pieces,
            neurons=fitted.net.graph.neurons,
            domain=fitted.job.domain,
            error=fitted.error,
            rounding=fitted.rounding,
            tail_ulps=TAIL_ULPS * fitted.sloped,
            exact=fitted.exact,
        )


def _folded(region: Replaced, part: Part | None, box: Box | None) -> Replaced:
    """The region as a chain holds it: fitted anew, and with its rounding in the model's bound."""
    region = replace(region, error=0.0, rounding=0.0, tail_ulps=0)
    if part is None:
        return region
    domain = None if box else region.domain
    return replace(
        region, domain=domain, pieces=part.pieces, neurons=part.neurons, error=part.error
    )


def _where(box: Box | None) -> str:
    if box is None:
        return f"for any input (rounding: for inputs in {TYPICAL})"
    return f"for inputs in {box[0]}" if len(set(box)) == 1 else "for inputs in the domain"
