"""The `chain` form: a dense network's activations folded into its layers."""

import math
from dataclasses import dataclass

import numpy as np
from onnx import ModelProto

from reluc_core.compose.propagate import storage_moves
from reluc_core.compose.substitute import Replaced, substitute
from reluc_core.domain import WHOLE_LINE, Box, Domain
from reluc_core.ir.evaluate import evaluate
from reluc_core.ir.graph import Graph
from reluc_core.proof.rounding import measure_rounding
from reluc_exporters.check import Trial
from reluc_exporters.onnx.emit import emit
from reluc_exporters.onnx.nodes import Nodes, element_type
from reluc_exporters.onnx.read.ports import Port
from reluc_exporters.onnx.rewrite.bounds import (
    ROOM,
    TYPICAL,
    Bound,
    by_output,
    own_rounding,
    probes,
    room_for,
)
from reluc_exporters.onnx.rewrite.checks import check_fragment
from reluc_exporters.onnx.rewrite.dense import FREE_ROWS, Dense, NotDense
from reluc_exporters.onnx.rewrite.fitting import DEFAULT_TOLERANCES
from reluc_exporters.onnx.rewrite.plan import Plan
from reluc_exporters.onnx.rewrite.scope import Names, Scope
from reluc_exporters.onnx.rewrite.splice import add_weights, retain, set_nodes
from reluc_exporters.onnx.rewrite.tensors import Shape


@dataclass(frozen=True)
class Chain:
    graph: Graph  # as stored
    trial: Trial
    bounds: tuple[Bound, ...]
    box: Box | None  # where the bounds hold
    parts: dict[str, Replaced]  # for the output of each region that is not lowered exactly


def build_chain(
    dense: Dense, plan: Plan, box: Box | None, tol: float | None, output_tol: float | None
) -> Chain:
    if not dense.has_fixed_rows:
        raise NotDense(FREE_ROWS)
    smooth = (region for region, fitted in plan.replaced.values() if not fitted.exact)
    traced, dtype = dense.read(dense.outputs, smooth), dense.dtype
    spent = before = own_rounding(traced.graph, box, dtype)
    while True:
        if output_tol is None:
            made = substitute(traced.graph, box, tol=tol or DEFAULT_TOLERANCES[dtype], dtype=dtype)
        else:
            room = room_for(output_tol, spent)
            made = substitute(traced.graph, box, output_tol=room, dtype=dtype)
        holds, proved, unproved = box, made.bounds + made.stored, before
        if not np.isfinite(made.stored).all():
            # A rounded weight on an unbounded value is an unbounded error, however small its share.
            holds = tuple(map(_bounded, box or (WHOLE_LINE,) * made.graph.inputs))
            # This leaves out the float64 arithmetic that built the weights, so it is no proof.
            proved, unproved = made.bounds, before + storage_moves(made.unrounded, holds, dtype)
        x = probes(made.graph, box, dtype)
        own = measure_rounding(made.graph, x, dtype).max(axis=0)
        if output_tol is None or (proved + unproved + own).max() <= output_tol:
            break
        spent = ROOM * np.maximum(spent, unproved + own + np.maximum(proved - room, 0))
    y = evaluate(made.graph, x)
    by_layer = {part.layer: part for part in made.parts}
    return Chain(
        graph=made.graph,
        trial=Trial(x, y, y - own, y + own, np.ones(len(x), bool)),
        bounds=by_output(dense, made.graph, proved, unproved + own),
        box=holds,
        parts={name: by_layer[k] for name, k in traced.layers.items() if k in by_layer},
    )


def _bounded(domain: Domain) -> Domain:
    low, high = domain
    return Domain(
        low if math.isfinite(low) else min(high, 0) + TYPICAL.low,
        high if math.isfinite(high) else max(low, 0) + TYPICAL.high,
    )


def write_chain(model: ModelProto, dense: Dense, plan: Plan, chain: Chain, names: Names) -> None:
    """Put the chain in the place of the model's dense part."""
    opset, prefix = plan.scope.opset, names.prefix()
    before, after = Nodes(names.prefix(), opset), Nodes(names.prefix(), opset)
    source = _into_rows(before, dense.ports)
    _out_of_rows(after, f"{prefix}y", dense, plan.scope, chain.graph)
    output = f"{prefix}y" if after.fragment.nodes else dense.outputs[0]
    layers = emit(
        chain.graph, dense.dtype, "chain", input=source, output=output, prefix=prefix, opset=opset
    )
    check_fragment(layers, source, opset, chain.trial, dense.dtype, "the chain")
    needed, tail = {value.name for value in model.graph.output}, []
    for node in reversed(plan.scope.nodes):
        if needed.intersection(node.output).difference(dense.outputs):
            needed.update(node.input)
            tail.append(node)
    # Weights that were also listed as inputs are folded away, and can no longer be overridden.
    needed.update(port.name for port in dense.ports)
    retain(model.graph.input, lambda value: value.name in needed)
    fragments = before.fragment, layers, after.fragment
    set_nodes(model.graph, [*(n for part in fragments for n in part.nodes), *tail[::-1]], needed)
    add_weights(model, [weight for part in fragments for weight in part.initializers])


def _into_rows(nodes: Nodes, ports: list[Port]) -> str:
    """The inputs side by side as `[N, features]`."""
    columns = []
    for port in ports:
        if None in port.sizes[port.sizes.count(None) :]:
            raise NotDense(f"the input {port.name!r} has a free axis after a fixed one")
        flat = port.sizes == (None, port.features)
        columns.append(port.name if flat else nodes.reshape(port.name, -1, port.features))
    return nodes.add("Concat", *columns, axis=1) if len(ports) > 1 else columns[0]


def _out_of_rows(nodes: Nodes, rows: str, dense: Dense, scope: Scope, graph: Graph) -> None:
    """Give each output its columns, shape and type, unless the rows have them."""
    widths = dense.widths(graph)
    for name, width, end in zip(dense.outputs, widths, np.cumsum(widths), strict=True):
        y, shape = rows, scope.shapes.get(name)
        if len(widths) > 1:
            y = nodes.add("Gather", y, nodes.constant("columns", range(end - width, end)), axis=1)
        if shape is not None and shape[1:] not in ((width,), (None,)):
            y = nodes.add("Reshape", y, _sizes(nodes, name, shape, dense.ports[0]))
        if scope.types[name] != element_type(dense.dtype):
            y = nodes.add("Cast", y, to=scope.types[name])
        if y != rows:
            nodes.finish(name)


def _sizes(nodes: Nodes, name: str, shape: Shape, port: Port) -> str:
    """A tensor that holds the shape. More than one free axis has to be taken from the input."""
    sizes, free = [size or -1 for size in shape], port.sizes.count(None)
    if sizes.count(-1) <= 1:
        return nodes.constant("shape", sizes)
    if -1 in sizes[free:]:
        raise NotDense(f"the shape of {name!r} is not known")
    leading = nodes.add(
        "Gather", nodes.add("Shape", port.name), nodes.constant("axes", range(free))
    )
    return nodes.add("Concat", leading, nodes.constant("shape", sizes[free:]), axis=0)
