"""Finding the one-variable regions of an ONNX model, and splicing ReLU networks in their place."""
