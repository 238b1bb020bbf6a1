"""Deciding, from a graph's outputs backwards, which regions to replace and which nodes stay."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from reluc_core.domain import WHOLE_LINE, Domain
from reluc_core.progress import task
from reluc_core.targets.values import evaluate_expr
from reluc_exporters.onnx.functions import nodes_in, subgraphs
from reluc_exporters.onnx.operators import is_elementwise
from reluc_exporters.onnx.rewrite.expose import hidden_activation
from reluc_exporters.onnx.rewrite.extremes import near_pole
from reluc_exporters.onnx.rewrite.fitting import Fitted, Fitter, Job, label_of
from reluc_exporters.onnx.rewrite.regions import (
    MOST_NODES,
    Leak,
    Region,
    Stages,
    is_affine,
    is_mask,
    joined,
    leak_at,
)
from reluc_exporters.onnx.rewrite.scope import FILLS, Scope
from reluc_exporters.onnx.rewrite.selection import Selection, activation_name
from reluc_exporters.onnx.rewrite.tensors import FLOATS

Ranges = Callable[[Region], Iterator[Domain]]
"""The intervals to try for a region's source when the whole line will not do, best first."""

# A scaled log(1 + exp(k * x)) is five stages. Trying every longer part would take quadratic time.
_LONGEST_PART = 6
# A scale that leaves a function less high than this stays outside the region, where it shrinks
# the error too. Inside, the tolerance would swallow the function: tanh(x) / 1000 is 0 within 1e-3.
_LEAST_SPAN = 0.1
_PURE = ("Constant", "If", "IsInf", "IsNaN", "Shape", *FILLS)
# On several tensors these are gates and masks, which nobody takes for activations.
_UNLISTED = ("Mul", "Div", "Where", "Relu")


@dataclass(frozen=True)
class Left:
    """Something that is not linear and was not replaced."""

    tensor: str  # its output
    function: str
    operators: tuple[str, ...]
    reason: str


@dataclass
class Plan:
    """What to do in one graph. Nodes are known by their index."""

    scope: Scope
    replaced: dict[int, tuple[Region, Fitted]] = field(default_factory=dict)
    leaky: dict[int, Leak] = field(default_factory=dict)
    kept: set[int] = field(default_factory=set)
    needed: set[str] = field(default_factory=set)  # the tensors that are still read
    left: list[Left] = field(default_factory=list)


def make_plans(scope: Scope, selection: Selection, fitter: Fitter, ranges: Ranges) -> list[Plan]:
    """A plan for each graph, innermost first."""
    plans: list[Plan] = []

    def visit(graph: Scope) -> Plan:
        plans.append(_Planner(graph, selection, fitter, ranges).run(visit))
        return plans[-1]

    visit(scope)
    return plans


class _Planner:
    def __init__(self, scope: Scope, selection: Selection, fitter: Fitter, ranges: Ranges) -> None:
        self._scope, self._selection, self._fitter, self._ranges = scope, selection, fitter, ranges
        self._plan = Plan(scope, needed={output.name for output in scope.graph.output})
        self._readers = Counter(self._plan.needed)
        self._readers.update(name for k in range(len(scope.nodes)) for name in scope.operands(k))
        self._stages = Stages(scope)
        self._meanings = _meanings(scope, self._stages) if selection.by_meaning else {}
        self._split: set[int] = set()  # nodes of a region that could not be fitted whole
        self._settled: set[int] = set()  # nodes of a stage that has to stay
        self._near_pole = near_pole(scope)
        self._quantised: set[str] = set()

    def run(self, plan_body: Callable[[Scope], Plan]) -> Plan:
        scope, plan = self._scope, self._plan
        with task("finding activations", len(scope.nodes)) as progress:
            for k in reversed(range(len(scope.nodes))):
                progress.done += 1
                pointwise = scope.is_pointwise(k)
                # Nothing is known of what other operators do, so they stay even if unused.
                pure = pointwise or scope.operators[k] in _PURE
                if pure and plan.needed.isdisjoint(scope.nodes[k].output):
                    continue
                if pointwise and k not in self._settled and (found := self._replacement(k)):
                    plan.replaced[k] = found
                    plan.needed.add(found[0].source)
                elif k in plan.leaky:
                    plan.needed.update(plan.leaky[k])
                else:
                    self._keep(k, pointwise)
                for body in scope.inner.get(k, ()):
                    plan.needed |= plan_body(body).needed - body.inputs - body.weights.keys()
        plan.left.reverse()
        return plan

    def _keep(self, k: int, pointwise: bool) -> None:
        node = self._scope.nodes[k]
        self._plan.kept.add(k)
        self._plan.needed.update(node.input)
        for body in () if k in self._scope.inner else subgraphs(node):
            self._plan.needed.update(name for inner in nodes_in(body) for name in inner.input)
            self._plan.needed.update(value.name for value in body.output)
        if node.op_type == "QuantizeLinear":
            self._quantised.add(node.input[0])
        elif not pointwise and hidden_activation(node):
            self._leave_node(k, "not a function of one value")
        if is_elementwise(node) and not self._scope.types.get(node.output[0]):
            self._leave_if_bending(k, "its dtype is unknown; declare it in the model's value_info")

    def _replacement(self, k: int) -> tuple[Region, Fitted] | None:
        """The largest region that ends at node k and can be fitted."""
        run = self._run(k)
        first = next((n for n, stage in enumerate(run) if self._is_active(stage)), None)
        if first is None or self._reuses(run[:first]):
            return None
        if self._is_quantised(joined(run)):
            self._settle(joined(run), "quantised")
            return None
        reason = ""
        for length in dict.fromkeys([len(run), *range(min(len(run), _LONGEST_PART), first, -1)]):
            region = joined(run[:length])
            fitted = self._fit(region)
            if isinstance(fitted, Fitted):
                scaled_away = not run[0].bending and not fitted.exact and fitted.span < _LEAST_SPAN
                return None if scaled_away else (region, fitted)
            self._split.update(region.nodes)
            reason = fitted
        if first == 0:
            self._leave(run[0], reason)
        return None

    def _run(self, k: int) -> list[Region]:
        """The stages from node k backwards, as far as they may be replaced."""
        run: list[Region] = []
        size = 0
        stages = self._stages.behind(self._scope.nodes[k].output[0])
        for stage in islice(stages, _LONGEST_PART if k in self._split else None):
            size += len(stage.nodes)
            objection = self._objection(stage)
            if objection and not run:
                self._settle(stage, objection)
            # A model changes format on purpose, so a cast between stages ends a region.
            casts = not stage.bending and len(set(stage.types)) > 1
            if objection or casts or size > MOST_NODES:
                return run
            run.append(stage)
        if not run:
            self._handle_lone_node(k)
        return run

    def _handle_lone_node(self, k: int) -> None:
        """Deal with a pointwise node that ends no stage."""
        scope = self._scope
        if scope.types[scope.nodes[k].output[0]] not in FLOATS:
            return
        if leak := leak_at(scope, k):
            if objection := self._selection.objection(["PRelu", scope.operators[k]]):
                self._leave_node(k, objection)
            else:
                self._plan.leaky[k] = leak
        elif not scope.variables(k):
            self._leave_if_bending(k, "a constant, which runtimes compute once")
        elif is_mask(scope, k):
            self._leave_if_bending(k, "a mask")
        else:
            self._leave_if_bending(k, "not a function of one tensor and single numbers")

    def _is_active(self, stage: Region) -> bool:
        """Whether the stage holds anything that is worth replacing."""
        passive = ("Relu",) if self._selection.lowers_clip else ("Relu", "Clip")
        return any(operator not in passive for operator in stage.operators)

    def _objection(self, stage: Region) -> str | None:
        if not self._is_active(stage):
            return "Clip is lowered only on request" if "Clip" in stage.operators else None
        meanings = (name for k in stage.nodes for name in self._meanings.get(k, ()))
        return self._selection.objection((*stage.operators, *meanings))

    def _reuses(self, tail: list[Region]) -> bool:
        """Whether these last stages, such as `1 - z`, can start from a tensor that stays anyway."""
        for n, stage in enumerate(tail):
            own = sum(self._scope.operands(k).count(stage.source) for k in stage.nodes)
            if stage.bending:
                return False
            if self._readers[stage.source] > own:
                y = evaluate_expr(joined(tail[: n + 1]).expr, {"x": np.array([0.0, 1.0])})
                return bool(np.ptp(y) <= 1)
        return False

    def _is_quantised(self, region: Region) -> bool:
        k = self._scope.producer.get(region.source)
        from_integers = k is not None and self._scope.nodes[k].op_type == "DequantizeLinear"
        return from_integers and region.output in self._quantised

    def _fit(self, region: Region) -> Fitted | str:
        source, result = (FLOATS[element_type] for element_type in region.types)
        fitted = self._fitter.fit(Job(region.expr, source, result, WHOLE_LINE))
        if isinstance(fitted, str):
            for domain in self._ranges(region):
                fitted = self._fitter.fit(Job(region.expr, source, result, domain))
                if isinstance(fitted, Fitted):
                    break
        if isinstance(fitted, str) or fitted.exact or region.output not in self._near_pole:
            return fitted
        # Dipping towards zero early would make a logarithm or a quotient blow up.
        return self._fitter.fit(fitted.job._replace(above=True)) if fitted.lowest >= 0 else fitted

    def _settle(self, region: Region, reason: str) -> None:
        self._settled.update(region.nodes)
        self._leave(region, reason)

    def _leave(self, region: Region, reason: str) -> None:
        self._plan.left.append(Left(region.output, label_of(region.expr), region.operators, reason))

    def _leave_if_bending(self, k: int, reason: str) -> None:
        if self._scope.operators[k] not in _UNLISTED and not is_affine(self._scope, k):
            self._leave_node(k, reason)

    def _leave_node(self, k: int, reason: str) -> None:
        operator = self._scope.operators[k]
        self._plan.left.append(Left(self._scope.nodes[k].output[0], operator, (operator,), reason))


def _meanings(scope: Scope, stages: Stages) -> dict[int, set[str]]:
    """For each node, the well-known activations that it helps to spell."""
    meanings: dict[int, set[str]] = {}
    for output in scope.producer:
        run = list(islice(stages.behind(output), _LONGEST_PART))
        for region in (joined(run[: n + 1]) for n in range(len(run))):
            if name := activation_name(region.expr):
                for k in region.nodes:
                    meanings.setdefault(k, set()).add(name)
    return meanings
