"""The dense network in a model, and how far replacing its activations can move each output."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from onnx import ModelProto, ValueInfoProto
from onnx.external_data_helper import uses_external_data

from reluc_core.arrays import Floats, epsilon
from reluc_core.compose.propagate import output_bounds
from reluc_core.compose.share import layer_tolerances
from reluc_core.domain import WHOLE_LINE, Box, Domain
from reluc_core.errors import RelucError
from reluc_core.ir.graph import Graph
from reluc_core.proof.probes import box_probes
from reluc_core.proof.rounding import measure_rounding
from reluc_core.targets.expr import X, call, nodes
from reluc_exporters.onnx.files import all_tensors, read_external
from reluc_exporters.onnx.read.ports import Port, ports_of
from reluc_exporters.onnx.read.trace import Trace, trace
from reluc_exporters.onnx.rewrite.fitting import Fitted, Fitter, cause_of
from reluc_exporters.onnx.rewrite.plan import Plan
from reluc_exporters.onnx.rewrite.regions import Region
from reluc_exporters.onnx.rewrite.scope import Scope
from reluc_exporters.onnx.rewrite.tensors import count_weights

# What turns a network's scores into a decision. The dense network ends before these.
_HEADS = ("Softmax", "LogSoftmax", "Hardmax", "ArgMax", "ArgMin", "TopK", "ZipMap")
# Past these sizes a bound takes longer than the rewrite, so it is worked out only on request.
_MOST_WEIGHTS, _MOST_NODES, _MOST_FEATURES, _MOST_GAINS = 10**7, 2000, 10**4, 4 * 10**6
_TOO_LARGE = "it is too large to be bounded unasked; give output_tol"
_PROBES = 1024

FREE_ROWS = "the size of its input's last axis is not fixed"
ROOM = 1.1
"""Finer fits round a little more, so each new try for an output tolerance leaves this much more."""

TYPICAL = Domain(-10.0, 10.0)
"""Where rounding, which grows with the values, is measured if no domain is given."""


class NotDense(Exception):
    """Why a model cannot be treated as a dense network, as a clause."""


@contextmanager
def _as_not_dense() -> Iterator[None]:
    try:
        yield
    except RelucError as refusal:
        raise NotDense(cause_of(refusal)) from None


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


class Dense:
    """The part of a model before any Softmax or other decision."""

    def __init__(self, model: ModelProto, scope: Scope) -> None:
        self._scope = scope
        self.tail: set[int] = set()  # the decisions, and the nodes after them
        variable = {value.name for value in model.graph.input} - {
            tensor.name for tensor in model.graph.initializer
        }
        decided: set[str] = set()
        ends = [output.name for output in model.graph.output]
        for k, node in enumerate(scope.nodes):
            if node.op_type in _HEADS or not decided.isdisjoint(node.input):
                self.tail.add(k)
                decided.update(node.output)
                ends += node.input
            elif not variable.isdisjoint(node.input):
                variable.update(node.output)
        self.outputs = [name for name in dict.fromkeys(ends) if name in variable]
        self._source = model
        self._loaded: ModelProto | None = None

    @property
    def decisions(self) -> list[str]:
        """The operators that come after the dense network."""
        return sorted({self._scope.nodes[k].op_type for k in self.tail})

    @property
    def is_large(self) -> bool:
        return (
            len(self._scope.nodes) > _MOST_NODES
            or count_weights(self._source) > _MOST_WEIGHTS
            or sum(port.features for port in self.ports) > _MOST_FEATURES
        )

    @cached_property
    def ports(self) -> list[Port]:
        with _as_not_dense():
            return ports_of(self._source)

    @property
    def has_fixed_rows(self) -> bool:
        """Whether the model says how many values a row of each input holds."""
        shapes = (self._scope.shapes[port.name] for port in self.ports)
        return all(shape is not None and (len(shape) < 2 or shape[-1]) for shape in shapes)

    @property
    def dtype(self) -> str:
        return max((port.dtype for port in self.ports), key=epsilon)

    def read(self, tensors: Sequence[str], regions: Iterable[Region] = ()) -> Trace:
        """The graph that computes these tensors, with one layer for each of the regions."""
        scope = self._scope
        # The reader takes a free last axis to have size 1, which only pointwise nodes cannot tell.
        if not self.has_fixed_rows and not all(
            scope.is_pointwise(k) or name == "Constant" for k, name in enumerate(scope.operators)
        ):
            raise NotDense(FREE_ROWS)
        if self._loaded is None:
            self._loaded = ModelProto()
            self._loaded.CopyFrom(self._source)
            for tensor in filter(uses_external_data, all_tensors(self._loaded)):
                read_external(tensor, self._scope.path)
        del self._loaded.graph.output[:]
        self._loaded.graph.output.extend(ValueInfoProto(name=name) for name in tensors)
        with _as_not_dense():
            return trace(self._loaded, {r.output: (r.source, r.expr) for r in regions})

    def check_holds(self, plans: Sequence[Plan]) -> None:
        """Refuse a model in which something is replaced outside the dense network."""
        *inner, main = plans
        if inner:
            raise NotDense("the model has branches or loops")
        if not self.outputs or not self.tail.isdisjoint([*main.replaced, *main.leaky]):
            raise NotDense("the model is more than a dense network and a final Softmax")

    def widths(self, graph: Graph) -> list[int]:
        """How many of the graph's outputs belong to each output tensor."""
        others = [self.read([name]).graph.outputs for name in self.outputs[:-1]]
        return [*others, graph.outputs - sum(others)]

    def bounds(self, graph: Graph, proved: Floats, rounding: Floats) -> tuple[Bound, ...]:
        cuts = np.cumsum(self.widths(graph))[:-1]
        parts = zip(self.outputs, np.split(proved, cuts), np.split(rounding, cuts), strict=True)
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
    moved = _moves(graph, box, fits)
    if not np.isfinite(moved).all():
        raise NotDense("a slope after an activation has no bound without a smaller domain")
    # The dense layers round in the original and again, differently, in the rewritten model.
    spent = rounding = 2 * own_rounding(graph, box, dense.dtype)
    while output_tol is not None:
        room = room_for(output_tol, spent)
        tolerances = layer_tolerances(_between(graph, fits), box, room)
        for layer, fitted in fits.items():
            fits[layer] = fitted if fitted.exact else fitter.within(fitted.job, tolerances[layer])
            plan.replaced[ends[layer]] = plan.replaced[ends[layer]][0], fits[layer]
        moved = _moves(graph, box, fits)
        if (moved + rounding).max() <= output_tol:
            break
        spent = ROOM * np.maximum(spent, moved + rounding - room)
    return dense.bounds(graph, moved, rounding)


def _moves(graph: Graph, box: Box | None, fits: dict[int, Fitted]) -> Floats:
    errors = [fits[k].error if k in fits else 0.0 for k in range(len(graph.sizes))]
    return output_bounds(_between(graph, fits), box, errors)


def _between(graph: Graph, fits: dict[int, Fitted]) -> Graph:
    """A graph whose activations lie between the original's and the networks', with true slopes.

    That is mostly the original. But a function that branches may step, and has no slope there, and
    past the end of a range a network no longer follows its function. There the fit stands in.
    """
    activations = list(graph.activations)
    for layer, fitted in fits.items():
        branches = any(node.op == "where" for node in nodes(fitted.job.expr))
        if branches or fitted.job.domain != WHOLE_LINE:
            shape = fitted.shape
            line = shape.values[0].item() + shape.left_slope * (X - shape.knots[0].item())
            bends = zip(shape.knots.tolist(), shape.bends.tolist(), strict=True)
            activations[layer] = sum((bend * call("relu", X - knot) for knot, bend in bends), line)
    return replace(graph, activations=tuple(activations))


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
