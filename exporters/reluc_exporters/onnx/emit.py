"""The one ONNX emitter, for whole files and for splicing into other models."""

from reluc_core.compiled import Compiled
from reluc_core.errors import RelucError
from reluc_core.ir.graph import Graph
from reluc_exporters.forms import require_relu, require_scalar
from reluc_exporters.lookup import Lookup, lookup_of
from reluc_exporters.onnx.elementwise import in_chunks, in_parts
from reluc_exporters.onnx.layers import DenseLayers, pointwise_layers
from reluc_exporters.onnx.nodes import Fragment, Nodes
from reluc_exporters.onnx.table import table

__all__ = ["FORMS", "OLDEST_OPSET", "Fragment", "emit"]

FORMS = ("chain", "elementwise", "pointwise", "table")
OLDEST_OPSET = 11


def emit(
    graph: Graph,
    dtype: str,
    form: str,
    *,
    input: str,
    output: str,
    prefix: str,
    opset: int,
    control_flow: bool = True,
    parts: int = 1,
    lookup: Lookup | None = None,
) -> Fragment:
    """Nodes that compute the graph from the tensor `input` into the tensor `output`.

    Every other name starts with `prefix`. The chain form maps `[N, inputs]` to `[N, outputs]`;
    the others take any shape. The table form uses `lookup`, or else the graph's own pieces.
    Without control flow, the elementwise form takes its input in `parts` slices, one after another,
    which keeps a large tensor's neurons in the cache at the price of that many times the nodes.
    """
    if form not in FORMS:
        raise RelucError(f"there is no ONNX form {form!r}; use one of {', '.join(FORMS)}")
    require_relu(graph)
    if form != "chain":
        require_scalar(graph, form)
    nodes = Nodes(prefix, opset)
    if form == "chain":
        DenseLayers(nodes, graph, dtype, transposed=False)(input)
    elif form == "elementwise" and control_flow:
        in_chunks(nodes, graph, dtype, input)
    elif form == "elementwise":
        in_parts(nodes, graph, dtype, input, parts)
    elif form == "pointwise":
        pointwise_layers(nodes, graph, dtype, input)
    else:
        table(nodes, lookup or lookup_of(Compiled(graph, dtype)), dtype, input)
    return nodes.finish(output)
