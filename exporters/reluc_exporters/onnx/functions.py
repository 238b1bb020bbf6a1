"""Writing a model's local functions out where they are called."""

from collections.abc import Callable, Iterator
from graphlib import CycleError, TopologicalSorter

import onnx
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto

from reluc_core.errors import RelucError

_Key = tuple[str, str]


def inlined(model: ModelProto, wanted: Callable[[NodeProto], bool] = lambda _: True) -> ModelProto:
    """The model without the functions that hold a wanted node, or call one that does."""
    if not model.functions:
        return model
    from onnx.inliner import inline_selected_functions

    model = ModelProto.FromString(model.SerializeToString())
    # The inliner passes over a function that imports another version of an opset, though in a
    # valid model its operators are the same in both.
    versions = {entry.domain: entry.version for entry in model.opset_import}
    for function in model.functions:
        for entry in function.opset_import:
            entry.version = versions.get(entry.domain, entry.version)
    try:
        # Callers go first, so that each call is in the main graph when its defaults are filled in.
        for level in reversed(_levels(model, wanted)):
            _fill_defaults(model)
            model = inline_selected_functions(model, level)
    except (CycleError, RuntimeError, onnx.checker.ValidationError) as error:
        raise RelucError(
            "the model's local functions cannot be inlined; export it without functions"
        ) from error
    return model


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    """The node's branches or body."""
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def nodes_in(graph: FunctionProto | GraphProto) -> Iterator[NodeProto]:
    """Its nodes at any depth."""
    for node in graph.node:
        yield node
        for body in subgraphs(node):
            yield from nodes_in(body)


def _levels(model: ModelProto, wanted: Callable[[NodeProto], bool]) -> list[list[_Key]]:
    """The functions to inline, each in a later level than those that it calls."""
    bodies: dict[_Key, list[NodeProto]] = {}
    for function in model.functions:
        bodies.setdefault((function.domain, function.name), []).extend(nodes_in(function))
    calls = {
        key: {(node.domain, node.op_type) for node in body} & bodies.keys()
        for key, body in bodies.items()
    }
    depth: dict[_Key, int] = {}
    for key in TopologicalSorter(calls).static_order():
        below = [depth[callee] for callee in calls[key] if callee in depth]
        if below or any(map(wanted, bodies[key])):
            depth[key] = max(below, default=-1) + 1
    return [[key for key in depth if depth[key] == level] for level in sorted({*depth.values()})]


def _fill_defaults(model: ModelProto) -> None:
    """ONNX's inliner ignores the defaults of a function's attributes, so each call states them."""
    defaults = {(f.domain, f.name, f.overload): f.attribute_proto for f in model.functions}
    for node in nodes_in(model.graph):
        given = {attribute.name for attribute in node.attribute}
        for attribute in defaults.get((node.domain, node.op_type, node.overload), ()):
            if attribute.name not in given:
                node.attribute.append(attribute)
