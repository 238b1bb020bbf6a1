"""Running an ONNX model on symbols, which leaves the graph that it computes."""

import inspect
import math
from collections import ChainMap
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, helper

from reluc_core.arrays import epsilon, largest
from reluc_core.errors import RelucError
from reluc_core.ir.check import find_flaw
from reluc_core.ir.graph import Graph
from reluc_core.progress import task
from reluc_core.targets.expr import Expr, constant
from reluc_exporters.onnx.functions import inlined, subgraphs
from reluc_exporters.onnx.operators import expression_of, is_elementwise, operator_name
from reluc_exporters.onnx.read.arrays import CONSTANTS, MOVES, array_of
from reluc_exporters.onnx.read.batch import BatchSize
from reluc_exporters.onnx.read.layers import LAYERS
from reluc_exporters.onnx.read.ports import FLOAT_TYPES, Port, coarsest_dtype, ports_of
from reluc_exporters.onnx.read.tensors import (
    NO_ROW,
    Traced,
    Tracer,
    Unreadable,
    Value,
    common_shape,
    finite,
)

Activations = Mapping[str, tuple[str, Expr]]
"""For a tensor's name, the tensor that it is a function of, and that function."""

_Scope = MutableMapping[str, Any]
# The smallest batch in which rows can be seen to mix.
_TRACED_ROWS = 2
# What NumPy and protobuf raise when a node's inputs or attributes make no sense for it.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


@dataclass(frozen=True)
class Trace:
    graph: Graph
    rounded: bool  # whether a constant such as 1/3 was rounded, by a few ulps of float64
    layers: dict[str, int]  # the layer made for each of the activations that were asked for


def trace(model: onnx.ModelProto, activations: Activations | None = None) -> Trace:
    """What the model computes for one row of a batch: its inputs in order, then its outputs.

    Each tensor named in `activations` becomes exactly one layer, whatever nodes compute it.
    """
    ports = ports_of(model)
    try:
        with np.errstate(all="ignore"), task("reading the model"):
            return _Interpreter(inlined(model), ports, activations or {}).run()
    except Unreadable as reason:
        raise RelucError(f"the model {reason}") from reason
    except _MALFORMED as error:
        raise RelucError(f"the model is malformed ({error}); export it again") from error


class _Interpreter:
    def __init__(self, model: onnx.ModelProto, ports: list[Port], activations: Activations) -> None:
        self._graph, self._ports, self._activations = model.graph, ports, activations
        versions = {entry.domain: entry.version for entry in model.opset_import}
        self._opset = versions.get("", versions.get("ai.onnx", 1))
        self._dtype = coarsest_dtype(ports)
        self._tracer = Tracer(sum(port.features for port in ports))
        self._layers: dict[str, int] = {}
        self._batch = BatchSize()

    def run(self) -> Trace:
        free = self._ports[0].sizes.count(None)
        fixed = self._ports[0].fixed_rows
        counts = [fixed or _TRACED_ROWS] * free
        rows, scope, first = math.prod(counts), {}, 0
        for port in self._ports:
            row, feature = np.indices((rows, port.features))
            ids = port.tensor(feature, counts)
            scope[port.name] = self._tracer.input(first, ids, port.tensor(row, counts))
            first += port.features
        outputs = [_one_row(self._tracer, y, rows) for y in self._run_graph(self._graph, scope)]
        graph = self._tracer.finish(outputs)
        if flaw := find_flaw(graph):
            raise Unreadable(f"has {flaw}; export it again")
        return Trace(graph, self._tracer.builder.rounded, self._layers)

    def _run_graph(self, graph: GraphProto, scope: _Scope) -> list[Value]:
        scope.update((tensor.name, tensor) for tensor in graph.initializer)
        scope.update((tensor.values.name, tensor) for tensor in graph.sparse_initializer)
        for node in self._needed(graph):
            try:
                results = self._run_node(node, scope)
                scope.update(zip(node.output, results, strict=True))
            except Unreadable as reason:
                raise _refusal(node, str(reason)) from reason
            except _MALFORMED as error:
                raise _refusal(node, f"is malformed ({error})") from error
        return [_look_up(scope, output.name) for output in graph.output]

    def _needed(self, graph: GraphProto) -> list[NodeProto]:
        """The nodes that the outputs depend on, in order."""
        wanted, needed = {output.name for output in graph.output}, []
        for node in reversed(graph.node):
            if not wanted.isdisjoint(node.output):
                needed.append(node)
                given = self._activations.get(node.output[0])
                wanted.update([given[0]] if given else filter(None, node.input))
                for body in subgraphs(node):
                    wanted.update(name for inner in body.node for name in inner.input)
        return needed[::-1]

    def _run_node(self, node: NodeProto, scope: _Scope) -> Sequence[Value]:
        if given := self._activations.get(node.output[0]):
            result = self._tracer.activation_layer(given[1], _look_up(scope, given[0]))
            self._layers[node.output[0]] = self._tracer.builder.depth - 1
            return [result]
        name = operator_name(node)
        args: list[Any] = [_look_up(scope, source) if source else None for source in node.input]
        attributes = {item.name: helper.get_attribute_value(item) for item in node.attribute}
        if not self._ports[0].fixed_rows:
            self._batch.follow(node, args, attributes)
        if name in ("Shape", "Size"):
            return [_call(_shape if name == "Shape" else _size, args, attributes)]
        if name == "CastLike":
            like = args.pop()
            dtype = np.dtype(self._dtype) if isinstance(like, Traced) else like.dtype
            name, attributes["to"] = "Cast", helper.np_dtype_to_tensor_dtype(dtype)
        if name in MOVES:
            return self._move(name, args, attributes, len(node.output))
        if not any(isinstance(arg, Traced) for arg in args) and name in CONSTANTS:
            return [np.asarray(_call(CONSTANTS[name], args, attributes))]
        if name == "Scan":
            return _call(self._scan, [scope, *args], attributes)  # type: ignore[no-any-return]
        if name == "Cast":
            return [_call(self._cast, args, attributes)]
        if name == "Dropout" and len(args) < 3:
            return args[:1]
        if name == "Clip":
            node, args = helper.make_node("Clip", [], []), _call(self._bounds, args, attributes)
        elif any(isinstance(v, float) and not math.isfinite(v) for v in attributes.values()):
            raise Unreadable("has an attribute that is NaN or infinite")
        if is_elementwise(node) and (tensor := self._expression(node, args)):
            return [tensor]
        if not any(isinstance(arg, Traced) for arg in args) and name not in LAYERS:
            raise Unreadable("computes weights, which runtimes would round differently")
        if name in LAYERS:
            return [_call(LAYERS[name], [self._tracer, *args], attributes)]
        if is_elementwise(node):
            raise Unreadable("is read only as a function of one tensor and single numbers")
        raise Unreadable("is not an operator that reluc reads")

    def _move(
        self, name: str, args: list[Any], attributes: dict[str, Any], count: int
    ) -> Sequence[Value]:
        if name == "Split":
            attributes.setdefault("num_outputs", count)
        if name == "Pad":
            fill = args.pop(2) if len(args) > 2 else attributes.pop("value", None)
            args.insert(1, np.asarray(0 if fill is None else fill))
        data = {"Concat": len(args), "Pad": 2}.get(name, 1)
        if any(isinstance(arg, Traced) for arg in args[data:]):
            raise Unreadable("takes its shape or its indices from the model's input")

        def arrange(*parts: Any) -> Any:
            return _call(MOVES[name], [*parts, *args[data:]], attributes)

        if any(isinstance(arg, Traced) for arg in args):
            return self._tracer.move(arrange, args[:data])
        result = arrange(*args[:data])
        return result if isinstance(result, list) else [result]

    def _expression(self, node: NodeProto, args: list[Any]) -> Traced | None:
        """The node's result, if all its inputs are functions of one tensor, or single numbers."""
        tensors = [arg for arg in args if isinstance(arg, Traced)]
        shape = common_shape([arg for arg in args if arg is not None])
        if not tensors or not all(tensors[0].same_elements(other) for other in tensors[1:]):
            return None
        exprs: list[Expr | None] = []
        for arg in args:
            if arg is None or isinstance(arg, Traced):
                exprs.append(arg.expr if arg else None)
                continue
            numbers = finite(arg)
            # Equal biases are biases all the same, and no part of the activation that follows.
            bias = numbers.size > 1 and (node.op_type == "Add" or shape != tensors[0].shape)
            if bias or np.ptp(numbers):
                return None
            exprs.append(constant(numbers.flat[0]))
        expr = expression_of(node, exprs, self._opset)
        if expr is None:
            raise Unreadable("has an input or attribute that reluc does not know")
        if expr.op == "div" and expr.args[1] is constant(0):
            raise Unreadable("divides by zero")
        return tensors[0].broadcast(shape).pending(expr)

    def _bounds(self, x: Value, /, min: Any = None, max: Any = None) -> list[Any]:
        """Clip's inputs. A bound at the end of the format is how exporters write no bound."""

        def stated(sign: int, bound: Any) -> Any:
            endless = bound is None or sign * np.max(bound) >= largest(self._dtype)
            return None if endless else np.asarray(bound)

        return [x, stated(-1, min), stated(1, max)]

    def _cast(self, x: Value, /, to: int, saturate: int = 1) -> Value:
        """Rounding to the input's own format is the runtime's arithmetic; any coarser is not."""
        if to not in FLOAT_TYPES or epsilon(FLOAT_TYPES[to]) > epsilon(self._dtype):
            kind = onnx.TensorProto.DataType.Name(to).lower()
            raise Unreadable(f"rounds {self._dtype} to {kind}, which is not continuous")
        return x

    def _scan(self, scope: _Scope, /, *args: Value, body: GraphProto, num_scan_inputs: int) -> Any:
        if len(args) != num_scan_inputs or len({arg.shape[0] for arg in args}) != 1:
            raise Unreadable("carries a state from step to step")
        if args[0].shape[0] != 1:
            raise Unreadable("takes several steps on the smallest batch")
        slices = [self._tracer.rearranged(arg, lambda a: a[0]) for arg in args]
        inner = dict(zip((value.name for value in body.input), slices, strict=True))
        results = self._run_graph(body, ChainMap(inner, scope))
        return [self._tracer.rearranged(result, lambda a: a[None]) for result in results]


def _shape(x: Value, /, start: int = 0, end: int | None = None) -> Value:
    return np.array(x.shape[start:end], np.int64)


def _size(x: Value, /) -> Value:
    return np.array(math.prod(x.shape), np.int64)


def _look_up(scope: _Scope, name: str) -> Any:
    if name not in scope:
        raise Unreadable(f"uses {name!r}, which nothing before it makes")
    if not isinstance(scope[name], Traced | np.ndarray):
        scope[name] = array_of(scope[name])
    if isinstance(scope[name], np.ndarray) and scope[name].dtype.kind in "cO":
        raise Unreadable(f"uses {name!r}, which is not a real number")
    return scope[name]


def _call(function: Callable[..., Any], args: Sequence[Any], attributes: dict[str, Any]) -> Any:
    known = _attribute_names(getattr(function, "__func__", function))
    for name in attributes:
        if known is not None and name not in known:
            raise Unreadable(f"has the attribute {name!r}, which reluc does not know")
    return function(*args, **attributes)


@cache
def _attribute_names(function: Callable[..., Any]) -> set[str] | None:
    parameters = inspect.signature(function).parameters.values()
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return None
    return {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}


def _one_row(tracer: Tracer, output: Value, rows: int) -> Traced:
    """An output's elements for the first row of the batch, which must be like all the others."""
    tensor = tracer.lift(output)
    if tensor.ids.size and tensor.ids.size % rows == 0:
        ids, labels = (part.reshape(rows, -1) for part in (tensor.ids, tensor.rows))
        in_place = (labels == np.arange(rows)[:, None]) | (labels == NO_ROW)
        if in_place.all() and np.all(ids == ids[0]):
            return Traced(tensor.source, ids[0], labels[0])
    raise Unreadable(
        "does not give each row of the batch an output of its own, in order; "
        "export it with the batch as the first axis"
    )


def _refusal(node: NodeProto, reason: str) -> RelucError:
    return RelucError(
        f"the {operator_name(node)} node {node.name or node.output[0]!r} {reason}; "
        "export the network as dense layers and elementwise activations"
    )
