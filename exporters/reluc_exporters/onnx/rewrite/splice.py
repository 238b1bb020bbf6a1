"""Carrying out the plans: networks go in, and what nothing reads any more goes out."""

from collections.abc import Callable, Iterator, Sequence, Set
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from reluc_core.progress import task
from reluc_exporters.check import trial_of
from reluc_exporters.lookup import lookup_of
from reluc_exporters.onnx.emit import emit
from reluc_exporters.onnx.rewrite.checks import check_fragment
from reluc_exporters.onnx.rewrite.fitting import Fitted, label_of
from reluc_exporters.onnx.rewrite.plan import Plan
from reluc_exporters.onnx.rewrite.regions import Region
from reluc_exporters.onnx.rewrite.scope import Names, opset_of
from reluc_exporters.onnx.rewrite.tensors import FLOATS

# Before this IR version, every initializer also had to be an input.
_IR_WITH_CONSTANTS = 4
_ELEMENT_TYPES = {name: element_type for element_type, name in FLOATS.items()}


class Parts:
    """Makes nodes and weights under names that the model does not use."""

    def __init__(self, names: Names) -> None:
        self.names = names
        self.weights: list[TensorProto] = []

    def weight(self, values: Any) -> str:
        name = f"{self.names.prefix()}constant"
        self.weights.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def node(self, op_type: str, *inputs: str, output: str = "", **attributes: Any) -> NodeProto:
        name = f"{self.names.prefix()}{op_type}"
        return helper.make_node(op_type, inputs, [output or name], name, **attributes)

    def add_weights_to(self, model: ModelProto) -> None:
        model.graph.initializer.extend(self.weights)
        model.ir_version = max(model.ir_version, _IR_WITH_CONSTANTS)


def splice(model: ModelProto, plans: Sequence[Plan], form: str, names: Names) -> None:
    """Edit the model in place. The plans, innermost first, are of no use afterwards."""
    splicer = _Splicer(form, opset_of(model), Parts(names))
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
    def __init__(self, form: str, opset: int, parts: Parts) -> None:
        self._form, self._opset, self.parts = form, opset, parts
        self._patterns: dict[Fitted, tuple[str, list[NodeProto], set[str]]] = {}

    def nodes(self, plan: Plan) -> Iterator[NodeProto]:
        for k, node in enumerate(plan.scope.nodes):
            if k in plan.replaced:
                yield from self._region(*plan.replaced[k])
            elif k in plan.leaky:
                yield from self._leaky(node)
            elif k in plan.kept:
                yield node

    def _region(self, region: Region, fitted: Fitted) -> list[NodeProto]:
        parts, (source, result) = self.parts, region.types
        working = _ELEMENT_TYPES[fitted.net.dtype]
        nodes = [parts.node("Cast", region.source, to=working)] if source != working else []
        nodes += self._network(fitted, nodes[0].output[0] if nodes else region.source)
        if rank := region.added_rank:
            ones = parts.weight(np.ones((1,) * rank, fitted.net.dtype))
            nodes.append(parts.node("Mul", nodes[-1].output[0], ones))
        if result != working:
            nodes.append(parts.node("Cast", nodes[-1].output[0], to=result))
        nodes[-1].output[0] = region.output
        return nodes

    def _network(self, fitted: Fitted, source: str) -> list[NodeProto]:
        """A copy of the function's nodes. All copies share one set of weights."""
        if fitted not in self._patterns:
            self._patterns[fitted] = self._pattern(fitted)
        old, pattern, shared = self._patterns[fitted]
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

    def _pattern(self, fitted: Fitted) -> tuple[str, list[NodeProto], set[str]]:
        prefix = self.parts.names.prefix()
        fragment = emit(
            fitted.net.graph,
            fitted.net.dtype,
            self._form,
            input=f"{prefix}x",
            output=f"{prefix}y",
            prefix=prefix,
            opset=self._opset,
            control_flow=False,
            lookup=lookup_of(fitted.net) if self._form == "table" else None,
        )
        label = f"the network for {label_of(fitted.job.expr)}"
        check_fragment(
            fragment, f"{prefix}x", self._opset, trial_of(fitted.net), fitted.net.dtype, label
        )
        self.parts.weights += fragment.initializers
        return prefix, list(fragment.nodes), {tensor.name for tensor in fragment.initializers}

    def _leaky(self, node: NodeProto) -> list[NodeProto]:
        """PRelu(x, slope) is relu(x) - slope * relu(-x), to the last bit."""
        (x, slope), make = node.input, self.parts.node
        right, mirrored = make("Relu", x), make("Neg", x)
        left = make("Relu", *mirrored.output)
        scaled = make("Mul", *left.output, slope)
        total = make("Sub", *right.output, *scaled.output, output=node.output[0])
        return [right, mirrored, left, scaled, total]
