"""The `chain` form: a dense network's activations folded into its layers."""

import math
from dataclasses import dataclass

import numpy as np
from onnx import ModelProto, NodeProto

from reluc_core.compose.propagate import storage_moves
from reluc_core.compose.substitute import Replaced, substitute
from reluc_core.domain import WHOLE_LINE, Box, Domain
from reluc_core.ir.evaluate import evaluate
from reluc_core.ir.graph import Graph
from reluc_core.proof.rounding import measure_rounding
from reluc_exporters.check import Trial
from reluc_exporters.onnx.emit import emit
from reluc_exporters.onnx.nodes import element_type
from reluc_exporters.onnx.read.ports import Port, ports_of
from reluc_exporters.onnx.rewrite.checks import check_fragment
from reluc_exporters.onnx.rewrite.dense import (
    TYPICAL,
    Bound,
    Dense,
    NotDense,
    own_rounding,
    probes,
    room_for,
)
from reluc_exporters.onnx.rewrite.fitting import DEFAULT_TOLERANCES
from reluc_exporters.onnx.rewrite.plan import Plan
from reluc_exporters.onnx.rewrite.scope import Names
from reluc_exporters.onnx.rewrite.splice import Parts, retain, set_nodes
from reluc_exporters.onnx.rewrite.tensors import annotated

# A finer fit rounds a little more than the last, so each new try leaves this much more room.
_ROOM = 1.1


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
    smooth = (region for region, fitted in plan.replaced.values() if not fitted.exact)
    traced, dtype = dense.read(dense.outputs, smooth), dense.dtype
    spent = before = own_rounding(traced.graph, box, dtype)
    while True:
        if output_tol is None:
            made = substitute(traced.graph, box, tol=tol or DEFAULT_TOLERANCES[dtype], dtype=dtype)
        else:
            room = room_for(output_tol, spent)
            made = substitute(traced.graph, box, output_tol=room, dtype=dtype)
        holds, proved = box, made.bounds + made.stored
        if not np.isfinite(made.stored).all():
            # A rounded weight on an unbounded value is an unbounded error, however small its share.
            holds = tuple(map(_bounded, box or (WHOLE_LINE,) * made.graph.inputs))
            proved = made.bounds + storage_moves(made.unrounded, holds, dtype)
        x = probes(made.graph, box, dtype)
        own = measure_rounding(made.graph, x, dtype).max(axis=0)
        if output_tol is None or (proved + before + own).max() <= output_tol:
            break
        spent = _ROOM * np.maximum(spent, before + own + np.maximum(proved - room, 0))
    y = evaluate(made.graph, x)
    by_layer = {part.layer: part for part in made.parts}
    return Chain(
        graph=made.graph,
        trial=Trial(x, y, y - own, y + own, np.ones(len(x), bool)),
        bounds=dense.bounds(made.graph, proved, before + own),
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
    ports, parts, prefix = ports_of(model), Parts(names), names.prefix()
    before = _into_rows(ports, parts)
    source = before[-1].output[0] if before else ports[0].name
    after = _out_of_rows(f"{prefix}y", model, dense, dense.widths(chain.graph), parts)
    output, opset = f"{prefix}y" if after else dense.outputs[0], plan.scope.opset
    fragment = emit(
        chain.graph, dense.dtype, "chain", input=source, output=output, prefix=prefix, opset=opset
    )
    check_fragment(fragment, source, opset, chain.trial, dense.dtype, "the chain")
    parts.weights += fragment.initializers
    needed, tail = {value.name for value in model.graph.output}, []
    for node in reversed(plan.scope.nodes):
        if needed.intersection(node.output).difference(dense.outputs):
            needed.update(node.input)
            tail.append(node)
    # Weights that were also listed as inputs are folded away, and can no longer be overridden.
    needed.update(port.name for port in ports)
    retain(model.graph.input, lambda value: value.name in needed)
    set_nodes(model.graph, [*before, *fragment.nodes, *after, *reversed(tail)], needed)
    parts.add_weights_to(model)


def _into_rows(ports: list[Port], parts: Parts) -> list[NodeProto]:
    """Nodes that lay the inputs side by side as `[N, features]`, unless they are that already."""
    nodes, columns = [], []
    for port in ports:
        if None in port.sizes[port.sizes.count(None) :]:
            raise NotDense(f"the input {port.name!r} has a free axis after a fixed one")
        if port.sizes != (None, port.features):
            nodes.append(parts.node("Reshape", port.name, parts.weight([-1, port.features])))
        columns.append(port.name if port.sizes == (None, port.features) else nodes[-1].output[0])
    return [*nodes, parts.node("Concat", *columns, axis=1)] if len(ports) > 1 else nodes


def _out_of_rows(
    rows: str, model: ModelProto, dense: Dense, widths: list[int], parts: Parts
) -> list[NodeProto]:
    """Nodes that give each output its columns, shape and type, unless the rows have them."""
    typed, first = annotated(model), ports_of(model)[0]
    described = {value.name: value.type.tensor_type for value in (*typed.value_info, *typed.output)}
    nodes: list[NodeProto] = []
    for name, width, end in zip(dense.outputs, widths, np.cumsum(widths), strict=True):
        steps: list[NodeProto] = []

        def add(op_type: str, *inputs: str, steps: list[NodeProto] = steps, **more: int) -> None:
            steps.append(
                parts.node(op_type, steps[-1].output[0] if steps else rows, *inputs, **more)
            )

        if len(widths) > 1:
            add("Slice", *map(parts.weight, ([end - width], [end], [1])))
        sizes = [dim.dim_value or -1 for dim in described[name].shape.dim]
        if described[name].HasField("shape") and (len(sizes) != 2 or sizes[1] not in (width, -1)):
            shape = _shape_nodes(name, sizes, first, parts)
            nodes += shape
            add(
                "Reshape", shape[-1].output[0] if shape else parts.weight(np.array(sizes, np.int64))
            )
        if described[name].elem_type != element_type(dense.dtype):
            add("Cast", to=described[name].elem_type)
        if steps:
            steps[-1].output[0] = name
        nodes += steps
    return nodes


def _shape_nodes(name: str, sizes: list[int], port: Port, parts: Parts) -> list[NodeProto]:
    """Nodes that take an output's free axes from the input, if it has more than one."""
    free = port.sizes.count(None)
    if sizes.count(-1) <= 1:
        return []
    if -1 in sizes[free:]:
        raise NotDense(f"the shape of {name!r} is not known")
    shape = parts.node("Shape", port.name)
    leading = parts.node("Slice", *shape.output, parts.weight([0]), parts.weight([free]))
    fixed = parts.weight(np.array(sizes[free:], np.int64))
    return [shape, leading, parts.node("Concat", *leading.output, fixed, axis=0)]
