"""Small ONNX models written as text, and an independent way to run them."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime

from reluc_exporters.onnx.files import all_graphs

SMOOTH = {
    *("Celu", "Elu", "Erf", "Exp", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Log", "Mish"),
    *("PRelu", "Selu", "Sigmoid", "Softplus", "Softsign", "Swish", "Tanh", "Pow", "Where", "Div"),
    *("BiasGelu", "FastGelu", "QuickGelu", "FusedGemm", "FusedConv"),
}


def parse(body, signature="(float[N] x) => (float[N] y)", *, opset=17, after="", **weights):
    """A model from its nodes. Keywords become initializers, float32 unless they are arrays."""
    imports = f'"": {opset}, "com.microsoft": 1, "local": 1'
    text = f"<ir_version: 10, opset_import: [{imports}]> main {signature} {{ {body} }} {after}"
    model = onnx.parser.parse_model(text)
    for name, values in weights.items():
        array = (
            values if isinstance(values, np.ndarray | np.integer) else np.array(values, np.float32)
        )
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def run(path, **feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options).run(None, feeds)


def operators(path):
    """How often each operator occurs, at any depth."""
    model = onnx.load(path, load_external_data=False)
    return Counter(node.op_type for graph in all_graphs(model) for node in graph.node)


def assert_all_relu(path, allowed=()):
    onnx.checker.check_model(path, full_check=True)
    assert SMOOTH & operators(path).keys() <= set(allowed)
    model = onnx.load(path, load_external_data=False)
    read = {name for graph in all_graphs(model) for node in graph.node for name in node.input}
    assert {tensor.name for tensor in model.graph.initializer} <= read
