"""A network as a whole ONNX file."""

from numbers import Integral
from pathlib import Path

from onnx import ModelProto, defs, helper

from reluc_core.compiled import Compiled
from reluc_core.errors import RelucError
from reluc_exporters.lookup import lookup_of
from reluc_exporters.onnx.emit import OLDEST_OPSET, emit
from reluc_exporters.onnx.metadata import write_record
from reluc_exporters.onnx.nodes import element_type

# Every reader tried takes these; onnx's own defaults are newer than onnxruntime loads.
DEFAULT_OPSET = 13
_OLDEST_IR = 8


def build_model(net: Compiled, form: str = "chain", opset: int = DEFAULT_OPSET) -> ModelProto:
    """The model, with input `x`, output `y` and the network's record as metadata."""
    newest = defs.onnx_opset_version()
    if not (isinstance(opset, Integral) and OLDEST_OPSET <= opset <= newest):
        raise RelucError(
            f"opset {opset!r} is not supported; use a whole number from {OLDEST_OPSET} to {newest}"
        )
    graph = net.graph
    lookup = lookup_of(net) if form == "table" else None
    nodes, initializers = emit(
        graph, net.dtype, form, input="x", output="y", prefix="", opset=opset, lookup=lookup
    )
    imports = [helper.make_opsetid("", int(opset))]
    model = ModelProto(
        ir_version=max(_OLDEST_IR, helper.find_min_ir_version_for(imports)),
        opset_import=imports,
        producer_name="reluc",
    )
    model.graph.name = form
    model.graph.node.extend(nodes)
    model.graph.initializer.extend(initializers)
    for ends, name, count in (
        (model.graph.input, "x", graph.inputs),
        (model.graph.output, "y", graph.outputs),
    ):
        # Leaving the shape out is ONNX's only way to say "any rank".
        shape = ["N", count] if form == "chain" else None
        ends.append(helper.make_tensor_value_info(name, element_type(net.dtype), shape))
    write_record(model, net)
    return model


def write(net: Compiled, path: Path, form: str, opset: int = DEFAULT_OPSET) -> None:
    path.write_bytes(build_model(net, form, opset).SerializeToString(deterministic=True))
