"""Bringing out the activations that local functions and fused operators hide."""

from onnx import ModelProto, NodeProto, defs, helper

from reluc_exporters.onnx.files import all_graphs
from reluc_exporters.onnx.functions import inlined
from reluc_exporters.onnx.operators import is_elementwise, operator_name
from reluc_exporters.onnx.rewrite.scope import Names, opset_of
from reluc_exporters.onnx.rewrite.selection import Selection

_RUNTIME = "com.microsoft"
# The operator and domain that are left once the activation attribute is taken away.
_HOSTS = {
    f"{_RUNTIME}::FusedGemm": ("Gemm", ""),
    f"{_RUNTIME}::FusedConv": ("Conv", ""),
    f"{_RUNTIME}::FusedMatMulActivation": ("FusedMatMul", _RUNTIME),
    f"{_RUNTIME}.nchwc::Conv": ("Conv", f"{_RUNTIME}.nchwc"),
}
_GATES = {"SwiGLU": "Swish", "GeGLU": "Gelu"}
_BIASED = {f"{_RUNTIME}::BiasGelu": "Gelu", f"{_RUNTIME}::FastGelu": "FastGelu"}
# What a convolution's `activation_params` stand for.
_PARAMETERS = {"LeakyRelu": ("alpha",), "Elu": ("alpha",), "HardSigmoid": ("alpha", "beta")}
_SMOOTH_INSIDE = ("Softmax", "LogSoftmax", "LSTM", "GRU", "RNN", "Attention", "FlexAttention")
_PLAIN = ("Identity", "Add", "Sub", "Neg", "Sum", "Mean", "Relu")


def inline_functions(model: ModelProto) -> ModelProto:
    """The model with each local function that may hold an activation written out where it is used.

    One function body can serve several dtypes and attribute values, which one network cannot.
    """
    return inlined(model, _may_bend)


def unfuse(model: ModelProto, selection: Selection, names: Names) -> None:
    """Split each fused operator whose activation is to be replaced."""
    opset = opset_of(model)
    # Rebuilding a graph copies the graphs inside it, so those go first.
    for graph in reversed(list(all_graphs(model))):
        nodes: list[NodeProto] = []
        for node in graph.node:
            split = _split(node, opset, names)
            nodes += (
                split if split and not selection.objection(n.op_type for n in split) else [node]
            )
        if len(nodes) > len(graph.node):
            del graph.node[:]
            graph.node.extend(nodes)


def hidden_activation(node: NodeProto) -> bool:
    """Whether a node that is no function of one value computes a smooth activation inside."""
    if node.op_type in _SMOOTH_INSIDE:
        return True
    if node.domain != _RUNTIME and not node.domain.startswith(f"{_RUNTIME}."):
        return node.op_type in _GATES
    fused = (item.s for item in node.attribute if item.name in ("activation", "activation_type"))
    return any(word in node.op_type for word in ("Gelu", "GLU", "Sigmoid", "Attention")) or any(
        name.lower() not in (b"", b"relu", b"none", b"identity") for name in fused
    )


def _may_bend(node: NodeProto) -> bool:
    return hidden_activation(node) or (is_elementwise(node) and node.op_type not in _PLAIN)


def _split(node: NodeProto, opset: int, names: Names) -> list[NodeProto] | None:
    """The nodes that a fused operator stands for, or None for any other."""
    operator, inputs = operator_name(node), list(filter(None, node.input))
    if operator in _HOSTS:
        return _split_host(node, opset, names)
    if operator in _GATES:
        gate = _node(_GATES[operator], inputs[:1], f"{names.prefix()}gate")
        gate.attribute.extend(node.attribute)
        return [gate, _node("Mul", [*gate.output, *inputs[1:]], node.output[0])]
    if operator in _BIASED and len(inputs) == 2:
        biased = _node("Add", inputs, f"{names.prefix()}biased")
        return [biased, _node(_BIASED[operator], [*biased.output], node.output[0], _RUNTIME)]
    return None


def _split_host(node: NodeProto, opset: int, names: Names) -> list[NodeProto] | None:
    settings = {
        item.name.removeprefix("activation_"): helper.get_attribute_value(item)
        for item in node.attribute
        if item.name.startswith("activation")
    }
    kind = settings.pop("activation", b"").decode(errors="replace")
    values, keys = settings.pop("params", ()), _PARAMETERS.get(kind, ())
    if kind in ("Relu", "Clip") or len(values) > len(keys) or not defs.has(kind, opset):
        return None
    prefix, (op_type, domain) = names.prefix(), _HOSTS[operator_name(node)]
    # Conv has no input for the tensor that FusedConv adds before its activation.
    own = 3 if (op_type, domain) == ("Conv", "") else len(node.input)
    host = _node(op_type, node.input[:own], f"{prefix}linear", domain)
    host.name = node.name
    host.attribute.extend(item for item in node.attribute if not item.name.startswith("activation"))
    nodes = [host]
    if added := list(filter(None, node.input[own:])):
        nodes.append(_node("Add", [*host.output, *added], f"{prefix}sum"))
    settings.update(zip(keys, values, strict=False))
    activation = helper.make_node(
        kind, nodes[-1].output, node.output, f"{prefix}{kind}", **settings
    )
    return [*nodes, activation] if is_elementwise(activation) else None


def _node(op_type: str, inputs: list[str], output: str, domain: str = "") -> NodeProto:
    return helper.make_node(op_type, inputs, [output], domain=domain or None)
