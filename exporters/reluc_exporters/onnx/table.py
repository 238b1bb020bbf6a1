"""The table form as ONNX nodes, and reading it back."""

import numpy as np

from reluc_exporters.lookup import Lookup
from reluc_exporters.onnx.nodes import Nodes


def table(nodes: Nodes, lookup: Lookup, dtype: str, x: str) -> str:
    """The look-up applied to each element of x."""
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
    side = nodes.cast(nodes.add("Greater", inside, knot), "int32")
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
    cell = nodes.add(
        "Add", nodes.cast(scaled, "int32"), nodes.constant("shift", lookup.shift, "int32")
    )
    # NaN becomes an arbitrary integer, and one index out of bounds would fail the whole batch.
    ends = (0, len(lookup.owners) - 1)
    if nodes.opset >= 12:
        return _clip(nodes, cell, "cell", ends, "int32")
    return nodes.cast(_clip(nodes, nodes.cast(cell, "float32"), "cell", ends, "float32"), "int32")


def _search(nodes: Nodes, lookup: Lookup, knots: str, k: str, inside: str) -> str:
    for stride in lookup.strides:
        step = nodes.constant("stride", stride, "int32")
        knot = nodes.add("GatherElements", knots, nodes.add("Add", k, step))
        passed = nodes.cast(nodes.add("Greater", inside, knot), "int32")
        k = nodes.add("Add", k, passed if stride == 1 else nodes.add("Mul", passed, step))
    return k


def _clip(nodes: Nodes, tensor: str, role: str, ends: tuple[float, float], dtype: str) -> str:
    low, high = (nodes.constant(role, end, dtype) for end in ends)
    if nodes.opset >= 12:
        return nodes.add("Clip", tensor, low, high)
    # onnxruntime has opset 11's Clip for float32 alone.
    return nodes.add("Min", nodes.add("Max", tensor, low), high)
