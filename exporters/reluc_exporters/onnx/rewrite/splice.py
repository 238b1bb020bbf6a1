"""Carrying out the plans: networks go in, and what nothing reads any more goes out."""

import math
from collections.abc import Callable, Iterator, Sequence, Set
from functools import cache
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from reluc_core.arrays import AnyArray, largest
from reluc_core.progress import task
from reluc_exporters.check import trial_of
from reluc_exporters.lookup import lookup_of
from reluc_exporters.onnx.emit import OLDEST_OPSET, emit
from reluc_exporters.onnx.rewrite.checks import check_fragment
from reluc_exporters.onnx.rewrite.extremes import maybe_infinite
from reluc_exporters.onnx.rewrite.fitting import Fitted, label_of
from reluc_exporters.onnx.rewrite.plan import Plan
from reluc_exporters.onnx.rewrite.regions import Leak, Region
from reluc_exporters.onnx.rewrite.scope import Names, opset_of
from reluc_exporters.onnx.rewrite.tensors import FLOATS, count_weights

# Before this IR version, every initializer also had to be an input.
_IR_WITH_CONSTANTS = 4
_ELEMENT_TYPES = {name: element_type for element_type, name in FLOATS.items()}
# A large tensor runs in slices, so that its neurons stay in the cache. Each slice costs ten nodes
# and some microseconds, which pays from about this many elements.
_MOST_SLICES, _SLICE_ELEMENTS = 16, 2**14
# Where sizes are free, a tensor is taken to be large if the model has this many weights a region;
# fewer will do for an image, whose pixels share them.
_MANY_WEIGHTS, _MANY_IMAGE_WEIGHTS, _IMAGE_RANK = 2**18, 2**13, 4
# No more regions than this are sliced, so that the nodes of a huge graph do not multiply.
_MOST_SLICED_REGIONS = 1000


class Parts:
    """Makes nodes and weights under names that the model does not use."""

    def __init__(self, names: Names) -> None:
        self.names = names
        self.weights: list[TensorProto] = []

    def weight(self, values: AnyArray) -> str:
        name = f"{self.names.prefix()}constant"
        self.weights.append(numpy_helper.from_array(values, name))
        return name

    def indices(self, *values: int) -> str:
        return self.weight(np.array(values, np.int64))

    def node(self, op_type: str, *inputs: str, output: str = "", **attributes: Any) -> NodeProto:
        name = f"{self.names.prefix()}{op_type}"
        return helper.make_node(op_type, inputs, [output or name], name, **attributes)

    def add_weights_to(self, model: ModelProto) -> None:
        model.graph.initializer.extend(self.weights)
        model.ir_version = max(model.ir_version, _IR_WITH_CONSTANTS)


def splice(model: ModelProto, plans: Sequence[Plan], form: str, names: Names) -> None:
    """Edit the model in place. The plans, innermost first, are of no use afterwards."""
    splicer = _Splicer(model, form, Parts(names), plans)
    with task("splicing"):
        for plan in plans:
            set_nodes(plan.scope.graph, list(splicer.nodes(plan)), plan.needed)
    splicer.parts.add_weights_to(model)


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
    def __init__(self, model: ModelProto, form: str, parts: Parts, plans: Sequence[Plan]) -> None:
        regions = sum(len(plan.replaced) for plan in plans)
        # The pointwise form multiplies by no zero, so infinity passes through it as it should.
        self._infinite = maybe_infinite(plans[-1].scope) if form != "pointwise" else set()
        self._form, self._opset, self.parts = form, opset_of(model), parts
        self._sliced = (
            form == "elementwise"
            and regions <= _MOST_SLICED_REGIONS
            and self._opset >= OLDEST_OPSET
        )
        self._weights_a_region = count_weights(model) / max(regions, 1) if self._sliced else 0
        self._pattern, self._constant = cache(self._emitted), cache(self._new_constant)

    def nodes(self, plan: Plan) -> Iterator[NodeProto]:
        for k, node in enumerate(plan.scope.nodes):
            if k in plan.replaced:
                yield from self._region(*plan.replaced[k])
            elif k in plan.leaky:
                yield from self._leaky(
                    plan.leaky[k], node.output[0], plan.scope.types[node.output[0]]
                )
            elif k in plan.kept:
                yield node

    def _region(self, region: Region, fitted: Fitted) -> list[NodeProto]:
        parts, (source, result) = self.parts, region.types
        working = _ELEMENT_TYPES[fitted.net.dtype]
        nodes: list[NodeProto] = []

        def latest() -> str:
            return nodes[-1].output[0] if nodes else region.source

        # onnxruntime's optimiser breaks the reshapes of a tensor that is always empty.
        form = "pointwise" if 0 in (region.scope.shapes.get(region.source) or ()) else self._form
        if source != working:
            nodes.append(parts.node("Cast", latest(), to=working))
        if region.source in self._infinite:
            nodes.append(self._finite(latest(), fitted))
        nodes += self._network(fitted, form, self._slices(region), latest())
        if rank := region.added_rank:
            ones = parts.weight(np.ones((1,) * rank, fitted.net.dtype))
            nodes.append(parts.node("Mul", latest(), ones))
        if result != working:
            nodes.append(parts.node("Cast", latest(), to=result))
        nodes[-1].output[0] = region.output
        return nodes

    def _finite(self, tensor: str, fitted: Fitted) -> NodeProto:
        """Stop infinity on a flat tail, where a zero weight would turn it into NaN."""
        shape, dtype = fitted.shape, fitted.net.dtype
        far = max(min(largest(dtype), largest("float32")) / 4, *np.abs(shape.knots[[0, -1]]))
        low, high = -np.inf if shape.left_slope else -far, np.inf if shape.right_slope else far
        if self._opset < OLDEST_OPSET:
            return self.parts.node("Clip", tensor, min=low, max=high)
        ends = (self._constant(end, _ELEMENT_TYPES[dtype]) for end in (low, high))
        return self.parts.node("Clip", tensor, *ends)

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
        new = self.parts.names.prefix()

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
        prefix = self.parts.names.prefix()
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
        self.parts.weights += fragment.initializers
        return prefix, list(fragment.nodes), {tensor.name for tensor in fragment.initializers}

    def _leaky(self, leak: Leak, output: str, element_type: int) -> list[NodeProto]:
        """relu(x) - slope * relu(-x), to the last bit. Marabou misreads Sub, so there is none."""
        make = self.parts.node
        minus = self._constant(-1.0, element_type)
        right, mirrored = make("Relu", leak.source), make("Mul", leak.source, minus)
        size = make("Relu", *mirrored.output)
        left = make("Mul", *size.output, minus)
        scaled = make("Mul", *left.output, leak.slope)
        total = make("Add", *right.output, *scaled.output, output=output)
        return [right, mirrored, size, left, scaled, total]

    def _new_constant(self, value: float, element_type: int) -> str:
        return self.parts.weight(np.array(value, helper.tensor_dtype_to_np_dtype(element_type)))
