import os
from pathlib import Path

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# The suite runs one process a core, so BLAS threads would only compete with each other.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def models():
    """The folder of small models written by PyTorch, skl2onnx and onnxruntime."""
    return Path(__file__).parent / "models"
