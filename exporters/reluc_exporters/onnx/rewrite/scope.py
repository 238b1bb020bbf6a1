"""One graph of a model, with what is known of the tensors that it can see."""

import math
from collections import ChainMap
from collections.abc import Iterable, Iterator, MutableMapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper
from onnx.external_data_helper import uses_external_data

from reluc_core.arrays import AnyArray
from reluc_core.errors import RelucError
from reluc_core.targets.expr import Expr, constant
from reluc_core.targets.values import evaluate_expr
from reluc_exporters.onnx.files import all_graphs, read_external
from reluc_exporters.onnx.functions import subgraphs
from reluc_exporters.onnx.operators import expression_of, is_elementwise, operator_name
from reluc_exporters.onnx.rewrite.tensors import (
    FLOATS,
    Shape,
    annotated,
    declared,
    spread_types,
)

CASTS = ("Cast", "CastLike")
FILLS = ("ConstantOfShape", "Expand")
# The graphs of any other operator are its own business, and may not see the tensors around it.
_CONTROL_FLOW = ("If", "Loop", "Scan", "SequenceMap")


class Scalar(NamedTuple):
    """A constant with one value. Its rank can still raise that of a result."""

    value: float
    rank: int
    like: str = ""  # the tensor whose shape it fills, as `zeros_like` does


class Scope:
    """The main graph, or a branch or loop body, which also sees the tensors around it."""

    def __init__(
        self, graph: GraphProto, typed: GraphProto, opset: int, path: Path, outer: "Scope | None"
    ) -> None:
        self.graph, self.opset, self.path = graph, opset, path
        self.nodes = list(graph.node)
        self.operators = [operator_name(node) for node in self.nodes]
        self.producer = {name: k for k, node in enumerate(self.nodes) for name in node.output}
        self.producer.pop("", None)
        self.inputs = {value.name for value in graph.input}
        # An initializer that is also an input is only a default, which a caller may override.
        self.weights = {t.name: t for t in graph.initializer if t.name not in self.inputs}
        self.types: MutableMapping[str, int] = ChainMap({}, outer.types) if outer else {}
        self.shapes: MutableMapping[str, Shape | None] = ChainMap({}, outer.shapes) if outer else {}
        self.scalars: MutableMapping[str, Scalar | None] = (
            ChainMap({}, outer.scalars) if outer else {}
        )
        for name, element_type, shape in declared(typed):
            self.types[name], self.shapes[name] = element_type, shape
        spread_types(self.nodes, self.types, opset)
        self._check_order()
        self._find_scalars()
        self.inner: dict[int, list[Scope]] = {
            k: [
                Scope(body, typed_body, opset, path, self)
                for body, typed_body in zip(subgraphs(node), subgraphs(typed.node[k]), strict=True)
            ]
            for k, node in enumerate(self.nodes)
            if self.operators[k] in _CONTROL_FLOW
        }

    @classmethod
    def of(cls, model: ModelProto, path: Path) -> "Scope":
        """The main graph of the model read from `path`."""
        return cls(model.graph, annotated(model), opset_of(model), path, None)

    def is_pointwise(self, k: int) -> bool:
        """Whether node k computes each element, a float or a truth value, from the same element."""
        node = self.nodes[k]
        if self.operators[k] in CASTS:
            given, made = self.types.get(node.input[0]), self.types.get(node.output[0])
            return made in FLOATS or made == given == TensorProto.BOOL
        if not is_elementwise(node):
            return False
        return self.types.get(node.output[0]) in (*FLOATS, TensorProto.BOOL)

    def taken_branch(self, k: int) -> "Scope | None":
        """If node k is an If on a constant, and the branch that it takes is all pointwise: that."""
        node = self.nodes[k]
        if self.operators[k] != "If" or len(node.output) != 1:
            return None
        if (condition := self.scalars.get(node.input[0])) is None:
            return None
        first = next(item.name for item in node.attribute if item.HasField("g"))
        branch = self.inner[k][(first == "then_branch") != bool(condition.value)]
        plain = all(
            operator == "Constant" or (branch.is_pointwise(n) and not branch.constant_rank(n))
            for n, operator in enumerate(branch.operators)
        )
        return branch if plain else None

    def operands(self, k: int) -> list[str]:
        """The inputs whose values node k uses: CastLike takes only the type of its second."""
        names = list(self.nodes[k].input)
        return names[:1] if self.operators[k] == "CastLike" else names

    def variables(self, k: int) -> list[str]:
        """The tensors that give node k its values or its shape; for a decided If, its branch's."""
        if branch := self.taken_branch(k):
            read = (name for n in range(len(branch.nodes)) for name in branch.variables(n))
            return [name for name in read if name not in branch.producer]
        names = (s.like if (s := self.scalars.get(name)) else name for name in self.operands(k))
        return list(filter(None, names))

    def meaning(self, k: int, known: dict[str, Expr]) -> Expr | None:
        """What node k computes, from the expressions of its variables."""
        if branch := self.taken_branch(k):
            return branch.follow(range(len(branch.nodes)), known).get(branch.graph.output[0].name)
        args = [
            constant(scalar.value) if (scalar := self.scalars.get(name)) else known.get(name)
            for name in self.operands(k)
        ]
        if any(arg is None and name for arg, name in zip(args, self.operands(k), strict=True)):
            return None
        if self.operators[k] in CASTS:
            return args[0]
        return expression_of(self.nodes[k], args, self.opset)

    def follow(self, nodes: Iterable[int], known: dict[str, Expr]) -> dict[str, Expr]:
        """The known expressions and those of the nodes' outputs; none if a node has no meaning."""
        known = dict(known)
        for k in nodes:
            if self.operators[k] != "Constant":
                if (expr := self.meaning(k, known)) is None:
                    return {}
                known[self.nodes[k].output[0]] = expr
        return known

    def array(self, name: str) -> AnyArray | None:
        """The values of one of this graph's constants."""
        tensor = self.weights.get(name)
        if tensor is None or tensor.data_type == TensorProto.STRING:
            return None
        if uses_external_data(tensor):
            stored, tensor = tensor, TensorProto()
            tensor.CopyFrom(stored)
            read_external(tensor, self.path)
        try:
            return numpy_helper.to_array(tensor)
        except (TypeError, ValueError) as error:
            raise RelucError(
                f"the values of {name!r} in {self.path} do not match its shape and type; "
                "export the model again"
            ) from error

    def all_scopes(self) -> Iterator["Scope"]:
        """This scope and every one inside it, innermost first."""
        for bodies in self.inner.values():
            for body in bodies:
                yield from body.all_scopes()
        yield self

    def _check_order(self) -> None:
        for k, node in enumerate(self.nodes):
            for name in node.input:
                if self.producer.get(name, -1) >= k:
                    raise RelucError(
                        f"{self.path} is not a valid ONNX model: {name!r} is used before it is "
                        "computed; sort its nodes topologically"
                    )

    def _find_scalars(self) -> None:
        self.scalars.update(dict.fromkeys(self.inputs))
        for name in self.weights:
            self.scalars[name] = self._stored_scalar(name)
        for k, node in enumerate(self.nodes):
            if self.operators[k] == "Constant":
                if (tensor := _tensor_of(node)) is not None:
                    self.weights[node.output[0]] = tensor
                    self.scalars[node.output[0]] = self._stored_scalar(node.output[0])
            elif self.operators[k] in ("IsInf", "IsNaN"):
                if (scalar := self.scalars.get(node.input[0])) and math.isfinite(scalar.value):
                    self.scalars[node.output[0]] = scalar._replace(value=0.0)
            elif self.operators[k] in FILLS:
                self.scalars[node.output[0]] = self._filled_scalar(node)
            elif self.is_pointwise(k) and not self.variables(k):
                self.scalars[node.output[0]] = self._computed_scalar(k)

    def _stored_scalar(self, name: str) -> Scalar | None:
        values = self.array(name) if math.prod(self.weights[name].dims) == 1 else None
        if values is None or np.iscomplexobj(values):
            return None
        return Scalar(float(values.item()), values.ndim)

    def _filled_scalar(self, node: NodeProto) -> Scalar | None:
        k = self.producer.get(node.input[-1])
        if k is None or self.operators[k] != "Shape" or self.nodes[k].attribute:
            return None
        like = self.nodes[k].input[0]
        if self.types.get(like) not in FLOATS or self.types.get(node.output[0]) not in FLOATS:
            return None
        if node.op_type == "ConstantOfShape":
            return Scalar(fill_of(node), 0, like)
        scalar = self.scalars.get(node.input[0])
        return scalar._replace(like=like) if scalar and not scalar.like else None

    def _computed_scalar(self, k: int) -> Scalar | None:
        expr = self.meaning(k, {})
        if expr is None:
            return None
        dtype = helper.tensor_dtype_to_np_dtype(self.types[self.nodes[k].output[0]])
        with np.errstate(all="ignore"):
            value = np.asarray(evaluate_expr(expr, {})).astype(dtype)
        return Scalar(float(value), self.constant_rank(k))

    def constant_rank(self, k: int) -> int:
        """The highest rank among node k's scalar constants."""
        scalars = filter(None, map(self.scalars.get, self.operands(k)))
        return max((scalar.rank for scalar in scalars), default=0)


class Names:
    """A source of prefixes with which no name in the model begins."""

    def __init__(self, model: ModelProto) -> None:
        names: list[str] = []
        for graph in all_graphs(model):
            for node in graph.node:
                names += (node.name, *node.output)
            if isinstance(graph, GraphProto):
                names += (value.name for value in (*graph.input, *graph.value_info))
                names += (tensor.name for tensor in graph.initializer)
                names += (tensor.values.name for tensor in graph.sparse_initializer)
        # Protobuf hands over as bytes what is not UTF-8.
        if bytes in map(type, names):
            raise RelucError("the model has a name that is not text; export it again")
        self._taken = {name.partition("/")[0] for name in names}
        self._count = 0

    def prefix(self) -> str:
        while (stem := f"reluc{self._count}") in self._taken:
            self._count += 1
        self._taken.add(stem)
        return f"{stem}/"


def opset_of(model: ModelProto) -> int:
    """The version of ONNX's own operators; 0 if the model imports none."""
    return max((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), default=0)


def fill_of(node: NodeProto) -> float:
    """The value of a ConstantOfShape node."""
    return next((float(numpy_helper.to_array(item.t).item()) for item in node.attribute), 0.0)


def _tensor_of(node: NodeProto) -> TensorProto | None:
    """A Constant node's value, unless it is sparse or text."""
    attribute = node.attribute[0]
    value = helper.get_attribute_value(attribute)
    if isinstance(value, TensorProto):
        return value
    if attribute.type in (attribute.FLOAT, attribute.FLOATS):
        return numpy_helper.from_array(np.array(value, np.float32))
    if attribute.type in (attribute.INT, attribute.INTS):
        return numpy_helper.from_array(np.array(value, np.int64))
    return None
