"""Networks as other tools write them, and an evaluation of them that owes nothing to reluc."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from onnx import numpy_helper

TRAINED = "scalar_relu_1-64-64-1_sinexp_legacy.onnx"
SINEXP = "sin(3*x)*exp(-x^2/4)"


def write_model(path, body, signature="(float[N,1] x) => (float[N,1] y)", opset=17, **weights):
    """A model from ONNX's text syntax. Lists of floats become float32 initializers."""
    imports = f'"" : {opset}, "ai.onnx.ml" : 1, "com.microsoft" : 1'
    text = f"<ir_version: 8, opset_import: [{imports}]> model {signature} {{ {body} }}"
    model = onnx.parser.parse_model(text)
    for name, value in weights.items():
        array = np.asarray(value)
        if array.dtype == np.float64 and "double" not in signature:
            array = array.astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    onnx.save(model, path)
    return path


def write_chain(path, layers, activation="Relu", kind="float"):
    """Gemm layers from (weight, bias) pairs, with an activation between them."""
    steps, weights, value = [], {}, "x"
    for k, (weight, bias) in enumerate(layers):
        weights |= {f"w{k}": np.asarray(weight, float), f"b{k}": np.asarray(bias, float)}
        last = k == len(layers) - 1
        steps.append(f"{'y' if last else f'z{k}'} = Gemm <transB = 1> ({value}, w{k}, b{k})")
        steps += [] if last else [f"h{k} = {activation}(z{k})"]
        value = f"h{k}"
    inputs, outputs = np.shape(layers[0][0])[1], len(layers[-1][1])
    signature = f"({kind}[N,{inputs}] x) => ({kind}[N,{outputs}] y)"
    return write_model(path, "\n".join(steps), signature, **weights)


def random_layers(sizes, seed=0):
    """Float32 weights in float64 arrays, as PyTorch would start them."""
    random = np.random.default_rng(seed)
    return [
        tuple(
            (random.uniform(-1, 1, shape) * (3 / fan) ** 0.5).astype(np.float32).astype(float)
            for shape in ((size, fan), size)
        )
        for fan, size in zip(sizes, sizes[1:], strict=False)  # noqa: RUF007
    ]


def forward(layers, x):
    """A ReLU chain on `[N, inputs]`, in float64."""
    for weight, bias in layers[:-1]:
        x = np.maximum(x @ np.transpose(weight) + bias, 0)
    return x @ np.transpose(layers[-1][0]) + layers[-1][1]


def in_onnxruntime(path, x):
    """The outputs side by side, for rows `[N, inputs]` fed to the one input."""
    session = onnxruntime.InferenceSession(path)
    (port,) = session.get_inputs()
    dtype = {"tensor(float)": "float32", "tensor(double)": "float64"}.get(port.type, "float16")
    rows = np.asarray(x, dtype).reshape(len(x), *(port.shape[1:] if port.shape else [1]))
    outputs = session.run(None, {port.name: rows})
    return np.hstack([y.reshape(len(x), -1) for y in outputs]).astype(float)


def alter_weight(path, factor=1.5):
    """Scale the largest weight in the last of a file's several-valued float initializers."""
    model = onnx.load(path)
    bodies = [a.g for node in model.graph.node for a in node.attribute if a.HasField("g")]
    tensors = [tensor for graph in (model.graph, *bodies) for tensor in graph.initializer]
    floats = [t for t in tensors if numpy_helper.to_array(t).dtype.kind == "f"]
    tensor = ([t for t in floats if np.prod(t.dims) > 2] or floats[:-1])[-1]
    array = numpy_helper.to_array(tensor).copy()
    array.flat[np.abs(array).argmax()] *= factor
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    onnx.save(model, path)


def strip_metadata(path):
    model = onnx.load(path)
    del model.metadata_props[:]
    onnx.save(model, path)
