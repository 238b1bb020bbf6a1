"""The table form as ONNX nodes, and reading it back."""

import math
from dataclasses import replace

import numpy as np
from onnx import ModelProto, NodeProto, numpy_helper

from reluc_core.arrays import DTYPES, AnyArray
from reluc_core.errors import RelucError
from reluc_exporters.forms import arithmetic_type
from reluc_exporters.lookup import Lookup, TablePieces
from reluc_exporters.onnx.nodes import Nodes, element_type

# A search this long covers more knots than a network may have pieces.
_MOST_STEPS = 24


def table(nodes: Nodes, lookup: Lookup, dtype: str, x: str) -> str:
    """The look-up on each element of x. `read_table` knows stored files by these very nodes."""
    flat = nodes.reshape(x, -1)
    if dtype != lookup.dtype:
        flat = nodes.cast(flat, lookup.dtype)
    inside = _clip(nodes, flat, "span", (lookup.low, lookup.high), lookup.dtype)
    k = _cell(nodes, lookup, inside)
    owners = nodes.constant("owners", lookup.owners, "int32")
    knots = nodes.constant("knots", lookup.padded_knots, lookup.dtype)
    values = nodes.constant("values", lookup.values.reshape(-1, 2), lookup.dtype)
    slopes = nodes.constant("slopes", lookup.slopes.reshape(-1, 2), lookup.dtype)
    if lookup.steps:
        k = _search(nodes, lookup, knots, nodes.add("GatherElements", owners, k), inside)
    else:
        # A runtime does this once, on loading, and then cells index the lines directly.
        knots, values, slopes = (nodes.add("Gather", a, owners) for a in (knots, values, slopes))
    knot = nodes.add("GatherElements", knots, k)
    offset = nodes.add("Sub", inside if lookup.flat_tails else flat, knot)
    side = _above(nodes, offset, nodes.constant("zero", 0, lookup.dtype))
    line = nodes.add("Add", nodes.add("Add", k, k), side)
    value, slope = (
        nodes.add("GatherElements", nodes.reshape(a, -1), line) for a in (values, slopes)
    )
    y = nodes.add("Add", value, nodes.add("Mul", slope, offset))
    if lookup.kept_range:
        y = _clip(nodes, y, "range", lookup.kept_range, lookup.dtype)
    if dtype != lookup.dtype:
        y = nodes.cast(y, dtype)
    return nodes.reshape_like(y, x)


def _cell(nodes: Nodes, lookup: Lookup, inside: str) -> str:
    scaled = nodes.add("Mul", inside, nodes.constant("scale", lookup.scale, lookup.dtype))
    shift = nodes.constant("shift", lookup.shift, "int32")
    cell = nodes.add("Add", nodes.cast(scaled, "int32"), shift)
    # NaN becomes an arbitrary integer, and one index out of bounds would fail the whole batch.
    ends = (0, len(lookup.owners) - 1)
    if nodes.opset >= 12:
        return _clip(nodes, cell, "cell", ends, "int32")
    return nodes.cast(_clip(nodes, nodes.cast(cell, "float32"), "cell", ends, "float32"), "int32")


def _search(nodes: Nodes, lookup: Lookup, knots: str, k: str, inside: str) -> str:
    for stride in lookup.strides:
        step = nodes.constant("stride", stride, "int32")
        knot = nodes.add("GatherElements", knots, nodes.add("Add", k, step))
        passed = _above(nodes, inside, knot)
        k = nodes.add("Add", k, passed if stride == 1 else nodes.add("Mul", passed, step))
    return k


def _above(nodes: Nodes, tensor: str, bound: str) -> str:
    """1 where the tensor is above the bound, else 0."""
    return nodes.cast(nodes.add("Greater", tensor, bound), "int32")


def _clip(nodes: Nodes, tensor: str, role: str, ends: tuple[float, float], dtype: str) -> str:
    low, high = (nodes.constant(role, end, dtype) for end in ends)
    if dtype == "float32":
        return nodes.add("Clip", tensor, low, high)
    # onnxruntime's Clip is slow for integers, and at opset 11 it has none for float64.
    return nodes.add("Min", nodes.add("Max", tensor, low), high)


def read_table(model: ModelProto) -> TablePieces | None:
    """The pieces of a model whose nodes are those that `table` writes, or None for any other.

    They come from the weights. If the cells no longer lead to the knots, the slack is infinite.
    """
    graph = model.graph
    opsets = [entry.version for entry in model.opset_import if not entry.domain]
    one_of_each = len(graph.input) == len(graph.output) == len(opsets) == 1
    if not one_of_each or all(node.op_type != "GatherElements" for node in graph.node):
        return None
    try:
        dtype = {element_type(d): d for d in DTYPES}[graph.input[0].type.tensor_type.elem_type]
        stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        lookup = _stored_lookup(stored, arithmetic_type(dtype))
        nodes = Nodes("", opsets[0])
        table(nodes, lookup, dtype, graph.input[0].name)
    except (KeyError, IndexError, TypeError, ValueError, OverflowError):
        return None
    expected = nodes.finish(graph.output[0].name)
    if list(map(_meaning, expected.nodes)) != list(map(_meaning, graph.node)):
        return None
    intact = lookup.finds_every_piece() and all(
        np.array_equal(stored.get(tensor.name, ()), numpy_helper.to_array(tensor))
        for tensor in expected.initializers
    )
    if intact:
        return lookup.pieces()
    knots, order = np.unique(lookup.knots, return_index=True)
    values, slopes = (a.reshape(-1, 2)[order].ravel() for a in (lookup.values, lookup.slopes))
    pieces = replace(lookup, knots=knots, values=values, slopes=slopes).pieces()
    return replace(pieces, stray=np.full_like(pieces.x, math.inf))


def _stored_lookup(stored: dict[str, AnyArray], dtype: str) -> Lookup:
    """The table in a model's constants; a Python error if they are not those of one."""

    def flat(name: str, kind: str = dtype) -> AnyArray:
        return stored[name].astype(kind, casting="no").ravel()

    steps = sum(f"stride{k}" in stored for k in range(1, _MOST_STEPS + 1))
    padded, scale = flat("knots1"), flat("scale1")
    knots = padded[: len(padded) - (2**steps - 1)]
    values, slopes = (flat(name).reshape(2 * len(knots)) for name in ("values1", "slopes1"))
    if not all(np.isfinite(a).all() for a in (knots, values, slopes, scale)):
        raise RelucError("the model's table holds a number that is not finite; export it again")
    kept = (flat("range1").item(), flat("range2").item()) if "range1" in stored else None
    owners = flat("owners1", "int32").astype(np.intp)
    return Lookup(knots, values, slopes, scale.item(), owners, steps, kept)


def _meaning(node: NodeProto) -> tuple[object, ...]:
    return node.domain, node.op_type, list(node.input), list(node.output), list(node.attribute)
