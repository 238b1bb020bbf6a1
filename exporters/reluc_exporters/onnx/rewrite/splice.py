"""Carrying out the plans: networks go in, and what nothing reads any more goes out."""

import math
from collections.abc import Callable, Iterator, Sequence, Set
from functools import cache
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto

from reluc_core.arrays import largest
from reluc_core.progress import task
from reluc_exporters.check import trial_of
from reluc_exporters.lookup import lookup_of
from reluc_exporters.onnx.emit import OLDEST_OPSET, emit
from reluc_exporters.onnx.nodes import Nodes
from reluc_exporters.onnx.rewrite.checks import check_fragment
from reluc_exporters.onnx.rewrite.extremes import maybe_infinite
from reluc_exporters.onnx.rewrite.fitting import Fitted, label_of
from reluc_exporters.onnx.rewrite.plan import Plan
from reluc_exporters.onnx.rewrite.regions import Leak, Region
from reluc_exporters.onnx.rewrite.scope import Names, opset_of
from reluc_exporters.onnx.rewrite.tensors import FLOATS, count_weights

# Before this IR version, every initializer also had to be an input.
_IR_WITH_CONSTANTS = 4
# A large tensor runs in slices, so that its neurons stay in the cache. Each slice costs ten nodes
# and some microseconds, which pays from about this many elements.
_MOST_SLICES, _SLICE_ELEMENTS = 16, 2**14
# Where sizes are free, a tensor is taken to be large if the model has this many weights a region;
# fewer will do for an image, whose pixels share them.
_MANY_WEIGHTS, _MANY_IMAGE_WEIGHTS, _IMAGE_RANK = 2**18, 2**13, 4
# No more regions than this are sliced, so that the nodes of a huge graph do not multiply.
_MOST_SLICED_REGIONS = 1000


def splice(model: ModelProto, plans: Sequence[Plan], form: str, names: Names) -> None:
    """Edit the model in place. The plans, innermost first, are of no use afterwards."""
    splicer = _Splicer(model, form, names, plans)
    with task("splicing"):
        for plan in plans:
            set_nodes(plan.scope.graph, list(splicer.nodes(plan)), plan.needed)
    add_weights(model, splicer.weights)


def add_weights(model: ModelProto, weights: Sequence[TensorProto]) -> None:
    model.graph.initializer.extend(weights)
    model.ir_version = max(model.ir_version, _IR_WITH_CONSTANTS)


def set_nodes(graph: GraphProto, nodes: Sequence[NodeProto], needed: Set[str]) -> None:
    """Give the graph these nodes, and drop the weights and notes of tensors that are gone."""
    del graph.node[:]
    graph.node.extend(nodes)
    inputs = {value.name for value in graph.input}
    retain(graph.initializer, lambda tensor: tensor.name in needed or tensor.name in inputs)
    retain(graph.sparse_initializer, lambda tensor: tensor.values.name in needed)
    present = {name for node in nodes for name in node.output} | inputs | needed
    retain(graph.value_info, lambda value: value.name in present)


def retain(items: Any, wanted: Callable[[Any], bool]) -> None:
    """Filter a repeated field in place. Sorting it copies no weights, as rebuilding it would."""
    count = sum(map(wanted, items))
    if count < len(items):
        items.sort(key=lambda item: not wanted(item))
        del items[count:]


class _Splicer:
    def __init__(self, model: ModelProto, form: str, names: Names, plans: Sequence[Plan]) -> None:
        self._form, self._opset, self._names = form, opset_of(model), names
        # The pointwise form multiplies by no zero, so infinity passes through it as it should.
        self._infinite = maybe_infinite(plans[-1].scope) if form != "pointwise" else set()
        regions = sum(len(plan.replaced) for plan in plans)
        can_slice = form == "elementwise" and self._opset >= OLDEST_OPSET
        self._sliced = can_slice and regions <= _MOST_SLICED_REGIONS
        self._weights_a_region = count_weights(model) / max(regions, 1) if self._sliced else 0
        self._pattern = cache(self._emitted)
        self.weights: list[TensorProto] = []

    def nodes(self, plan: Plan) -> Iterator[NodeProto]:
        for k, node in enumerate(plan.scope.nodes):
            if k in plan.kept:
                yield node
            elif k in plan.replaced or k in plan.leaky:
                nodes = Nodes(self._names.prefix(), self._opset)
                if k in plan.leaky:
                    _leaky(nodes, plan.leaky[k], FLOATS[plan.scope.types[node.output[0]]])
                else:
                    self._region(nodes, *plan.replaced[k])
                fragment = nodes.finish(node.output[0])
                self.weights += fragment.initializers
                yield from fragment.nodes

    def _region(self, nodes: Nodes, region: Region, fitted: Fitted) -> None:
        x, dtype = region.source, fitted.net.dtype
        if fitted.job.source != dtype:
            x = nodes.cast(x, dtype)
        if region.source in self._infinite:
            x = _finite(nodes, x, fitted)
        # onnxruntime's optimiser breaks the reshapes of a tensor that is always empty.
        form = "pointwise" if 0 in (region.scope.shapes.get(region.source) or ()) else self._form
        nodes.fragment.nodes.extend(self._network(fitted, form, self._slices(region), x))
        y = nodes.fragment.nodes[-1].output[0]
        if rank := region.added_rank:
            y = nodes.add("Mul", y, nodes.constant("ones", np.ones((1,) * rank), dtype))
        if fitted.job.result != dtype:
            nodes.cast(y, fitted.job.result)

    def _slices(self, region: Region) -> int:
        shape = region.scope.shapes.get(region.source)
        if not self._sliced:
            return 1
        if shape is not None and None not in shape:
            wanted = min(math.prod(size or 0 for size in shape) // _SLICE_ELEMENTS, _MOST_SLICES)
            # Powers of two, so that few copies of the weights are stored.
            return 1 << max(wanted.bit_length() - 1, 0)
        many = _MANY_IMAGE_WEIGHTS if len(shape or ()) >= _IMAGE_RANK else _MANY_WEIGHTS
        return _MOST_SLICES if self._weights_a_region >= many else 1

    def _network(self, fitted: Fitted, form: str, slices: int, source: str) -> list[NodeProto]:
        """A copy of the function's nodes. All copies share one set of weights."""
        old, pattern, shared = self._pattern(fitted, form, slices)
        new = self._names.prefix()

        def renamed(name: str) -> str:
            if name == f"{old}x":
                return source
            return name if not name or name in shared else new + name.removeprefix(old)

        return [
            NodeProto(
                op_type=node.op_type,
                name=renamed(node.name),
                input=map(renamed, node.input),
                output=map(renamed, node.output),
                attribute=node.attribute,
            )
            for node in pattern
        ]

    def _emitted(
        self, fitted: Fitted, form: str, slices: int
    ) -> tuple[str, list[NodeProto], set[str]]:
        """The prefix of its names, its nodes, and the names of its weights."""
        prefix = self._names.prefix()
        fragment = emit(
            fitted.net.graph,
            fitted.net.dtype,
            form,
            input=f"{prefix}x",
            output=f"{prefix}y",
            prefix=prefix,
            opset=self._opset,
            control_flow=False,
            parts=slices,
            lookup=lookup_of(fitted.net) if form == "table" else None,
        )
        label = f"the network for {label_of(fitted.job.expr)}"
        check_fragment(
            fragment, f"{prefix}x", self._opset, trial_of(fitted.net), fitted.net.dtype, label
        )
        self.weights += fragment.initializers
        return prefix, list(fragment.nodes), {tensor.name for tensor in fragment.initializers}


def _finite(nodes: Nodes, x: str, fitted: Fitted) -> str:
    """Stop infinity on a flat tail, where a zero weight would turn it into NaN."""
    shape, dtype = fitted.shape, fitted.net.dtype
    far = max(min(largest(dtype), largest("float32")) / 4, *np.abs(shape.knots[[0, -1]]))
    low = -np.inf if shape.left_slope else -far
    high = np.inf if shape.right_slope else far
    if nodes.opset < OLDEST_OPSET:
        return nodes.add("Clip", x, min=low, max=high)
    return nodes.add("Clip", x, *(nodes.constant("end", end, dtype) for end in (low, high)))


def _leaky(nodes: Nodes, leak: Leak, dtype: str) -> None:
    """relu(x) - slope * relu(-x), to the last bit. Marabou misreads Sub, so there is none."""
    add, minus = nodes.add, nodes.constant("minus", -1, dtype)
    left = add("Mul", add("Relu", add("Mul", leak.source, minus)), minus)
    add("Add", add("Relu", leak.source), add("Mul", left, leak.slope))
