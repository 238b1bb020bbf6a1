import onnx
import pytest

import reluc


@pytest.fixture
def rewritten(tmp_path):
    """Save a model as `original`, and rewrite it to the report's `path`."""

    def rewrite(model, **options):
        onnx.save(model, rewrite.original)
        return reluc.rewrite(rewrite.original, tmp_path / "relu.onnx", **options)

    rewrite.original = tmp_path / "original.onnx"
    return rewrite
