import sys

# `import openvino` sends an event through this package wherever it is installed. With the import
# made to fail, OpenVINO uses its own silent stub. tests/conftest.py silences onnxruntime.
sys.modules["openvino_telemetry"] = None
