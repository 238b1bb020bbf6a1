"""Reading an ONNX model into the IR, from its nodes and weights."""
