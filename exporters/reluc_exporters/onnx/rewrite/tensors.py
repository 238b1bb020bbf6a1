"""The element type and shape of each tensor, as far as the model reveals them."""

import math
from collections.abc import Iterator, MutableMapping, Sequence
from functools import cache

import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, defs

from reluc_exporters.onnx.files import all_tensors
from reluc_exporters.onnx.operators import is_elementwise

Shape = tuple[int | None, ...]
"""None along a free axis."""

FLOATS: dict[int, str] = {
    TensorProto.BFLOAT16: "bfloat16",
    TensorProto.FLOAT16: "float16",
    TensorProto.FLOAT: "float32",
    TensorProto.DOUBLE: "float64",
}

# Inference reads the values of shapes, axes and pads only, and none of those is this long.
_LONGEST_SHAPE = 64


def annotated(model: ModelProto) -> GraphProto:
    """A copy of the graph, without its weights, in which ONNX has inferred types and shapes."""
    graph = model.graph
    headers = [
        tensor
        if math.prod(tensor.dims) <= _LONGEST_SHAPE
        else TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims)
        for tensor in graph.initializer
    ]
    outline = ModelProto(
        ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions
    )
    outline.graph.initializer.extend(headers)
    for field in ("node", "input", "output", "value_info", "sparse_initializer"):
        getattr(outline.graph, field).extend(getattr(graph, field))
    try:
        return onnx.shape_inference.infer_shapes(outline).graph
    except onnx.shape_inference.InferenceError:
        # onnxruntime runs models whose own annotations contradict each other.
        return outline.graph


def declared(graph: GraphProto) -> Iterator[tuple[str, int, Shape | None]]:
    """The name, element type and shape, if known, of each tensor that the graph describes."""
    for value in (*graph.input, *graph.output, *graph.value_info):
        yield value.name, value.type.tensor_type.elem_type, shape_of(value)
    for tensor in graph.initializer:
        yield tensor.name, tensor.data_type, tuple(tensor.dims)


def shape_of(value: ValueInfoProto) -> Shape | None:
    kind = value.type.tensor_type
    if not kind.HasField("shape"):
        return None
    sizes = (dim.dim_value if dim.HasField("dim_value") else -1 for dim in kind.shape.dim)
    return tuple(size if size >= 0 else None for size in sizes)


def count_weights(model: ModelProto) -> int:
    return sum(math.prod(tensor.dims) for tensor in all_tensors(model))


def spread_types(nodes: Sequence[NodeProto], types: MutableMapping[str, int], opset: int) -> None:
    """Fill in the types that an operator ties to a known one, against the flow of data too.

    ONNX's inference only runs forwards, and stops at the first operator that it does not know.
    """
    untyped = [node for node in nodes if not all(map(types.get, (*node.input, *node.output)))]
    groups = [group for node in untyped for group in _tied(node, opset)]
    for group in (*groups, *reversed(groups), *groups):
        if known := next(filter(None, map(types.get, group)), None):
            types.update({name: known for name in group if not types.get(name)})


def _tied(node: NodeProto, opset: int) -> list[list[str]]:
    """Groups of the node's tensors that have the same type."""
    if node.domain not in ("", "ai.onnx"):
        return [[*node.input, *node.output]] if is_elementwise(node) else []
    groups: dict[str, list[str]] = {}
    for names, formal in zip((node.input, node.output), _letters(node.op_type, opset), strict=True):
        for k, name in enumerate(names):
            if name and formal and (letter := formal[min(k, len(formal) - 1)]):
                groups.setdefault(letter, []).append(name)
    return list(groups.values())


@cache
def _letters(op_type: str, opset: int) -> tuple[list[str], list[str]]:
    """The type variable of each formal input and output; empty where types may be mixed."""
    if not defs.has(op_type, opset):
        return [], []
    schema = defs.get_schema(op_type, opset)
    inputs, outputs = (
        [formal.type_str if formal.is_homogeneous else "" for formal in formals]
        for formals in (schema.inputs, schema.outputs)
    )
    return inputs, outputs
