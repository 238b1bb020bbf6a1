"""Writing, reading, running and editing ONNX models."""
