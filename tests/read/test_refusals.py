"""What cannot be read for certain is refused by name."""

import contextlib

import numpy as np
import onnx
import pytest

import reluc
from reluc import RelucError
from reluc_exporters.onnx.files import load_model
from support.foreign import TRAINED, write_model


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("[squash] y = Softmax(x)", "the Softmax node 'squash' is not an operator"),
        ("y = com.microsoft.Relu(x)", "com.microsoft::Relu node 'y' is not an operator"),
        ("y = Gemm <broadcast = 1> (x, w)", "the attribute 'broadcast'"),
        ("y = Relu <leak = 0.1> (x)", "Relu node 'y' has an input or attribute"),
        ("h = Cast <to = 10> (x) y = Cast <to = 1> (h)", "rounds float32 to float16"),
        ("h = Cast <to = 7> (x) y = Cast <to = 1> (h)", "rounds float32 to int64"),
        ("y = MatMul(x, bad)", "MatMul node 'y' has a weight that is NaN"),
        ("y = Mul(x, endless)", "NaN or infinite"),
        ("y = Mul(x, unreal)", "not a real number"),
        ("y = Div(x, zero)", "divides by zero"),
        ("y = MatMul(x, wide)", r"multiplies 2 values by weights of shape \[3, 2\]"),
        ("y = MatMul(x, x)", "takes its weights from the model's input"),
        ("s = ReduceSum(x, first) y = Sub(x, s)", "ReduceSum node 's' mixes different rows"),
        ("y = Gemm <transA = 1> (x, w)", "mixes different rows"),
        ("s = Gather(x, first) y = Add(x, s)", "Gather node 's' picks rows"),
        ("y = Transpose(x)", "does not give each row"),
        ("y = Add(x, w)", "does not give each row"),
        ("n = Size(x) f = Cast <to = 1> (n) y = Div(x, f)", "the size of the batch"),
        ("y = Add(x, nothing)", "'nothing', which nothing before it makes"),
        ("k = ConstantOfShape(vast) y = Add(x, k)", "more than the limit"),
    ],
)
def test_nodes(tmp_path, body, message):
    weights = {
        "w": [[1.0, 2], [3, 4]],
        "wide": np.ones((3, 2)),
        "bad": [[1, np.nan], [0, 0]],
        "endless": np.inf,
        "unreal": np.ones(2, np.complex64),
        "zero": 0.0,
        "first": [0],
        "vast": [10**6, 10**6],
    }
    path = write_model(tmp_path / "m.onnx", body, "(float[N,2] x) => (float[N,2] y)", **weights)
    with pytest.raises(RelucError, match=message):
        reluc.load(path)


def test_integer_inputs(tmp_path):
    path = write_model(tmp_path / "m.onnx", "y = Relu(x)", "(int32[N] x) => (int32[N] y)")
    with pytest.raises(RelucError, match="'x' is not a tensor of float16"):
        reluc.load(path)


@pytest.mark.parametrize("keep", [0, 2, 100, 9000, -3])
def test_a_truncated_file(models, tmp_path, keep):
    (tmp_path / "m.onnx").write_bytes((models / TRAINED).read_bytes()[:keep])
    with pytest.raises(RelucError, match="not an ONNX model, or is cut short"):
        reluc.load(tmp_path / "m.onnx")


def test_files_of_other_kinds(tmp_path):
    (tmp_path / "m.onnx").write_text("x,y\n1,2\n")
    (tmp_path / "m.py").write_text("raise SystemExit")
    for name, message in [
        ("m.onnx", "not an ONNX"),
        ("m.py", "never runs"),
        ("no.onnx", "no file"),
    ]:
        with pytest.raises(RelucError, match=message):
            reluc.load(tmp_path / name)


@pytest.fixture
def external(models, tmp_path):
    (tmp_path / "model").mkdir()
    path = tmp_path / "model" / "m.onnx"
    onnx.save(onnx.load(models / TRAINED), path, save_as_external_data=True, location="m.data")
    return path


def test_external_data_can_stay_on_disk(external):
    tensors = load_model(external, weights=False).graph.initializer
    assert any(tensor.external_data and not tensor.raw_data for tensor in tensors)


@pytest.mark.parametrize("weights", [True, False])
def test_external_data_that_is_short_or_missing(external, weights):
    external.with_name("m.data").write_bytes(b"short")
    with pytest.raises(RelucError, match=r"'m\.data' is cut short"):
        load_model(external, weights=weights)
    external.with_name("m.data").unlink()
    with pytest.raises(RelucError, match=r"'m\.data' is missing"):
        load_model(external, weights=weights)


@pytest.mark.parametrize("how", ["relative", "absolute", "link"])
def test_external_data_outside_the_folder(external, tmp_path, how):
    outside = external.with_name("m.data").rename(tmp_path / "m.data")
    external.with_name("link").symlink_to(outside)
    model = onnx.load(external, load_external_data=False)
    for tensor in model.graph.initializer:
        for entry in tensor.external_data[:1]:
            entry.value = {"relative": "../m.data", "absolute": str(outside), "link": "link"}[how]
    external.write_bytes(model.SerializeToString())
    with pytest.raises(RelucError, match="outside the model's folder"):
        reluc.load(external)


def test_damaged_files_are_read_or_refused(models, tmp_path):
    """Nothing but a refusal may come of changing a few bytes."""
    random, path = np.random.default_rng(0), tmp_path / "m.onnx"
    seeds = [p.read_bytes() for p in sorted(models.iterdir()) if p.stat().st_size < 2200]
    tries, loaded = 500, 0
    for _ in range(tries):
        damaged = np.frombuffer(seeds[random.integers(len(seeds))], np.uint8).copy()
        places = random.integers(len(damaged), size=random.integers(1, 4))
        damaged[places] ^= 1 << random.integers(8, size=len(places), dtype=np.uint8)
        path.write_bytes(damaged.tobytes())
        with contextlib.suppress(RelucError):
            loaded += reluc.load(path).graph.outputs > 0
    assert 0 < loaded < tries


def test_a_feature_picked_by_the_size_of_the_batch(tmp_path):
    body = """s = Shape <end = 1> (x) alone = Equal(s, one) k = Cast <to = 7> (alone)
        n = Neg(x) both = Concat <axis = 1> (x, n) y = Gather <axis = 1> (both, k)"""
    with pytest.raises(RelucError, match="picks features by the size of the batch"):
        reluc.load(write_model(tmp_path / "m.onnx", body, one=[1]))


def test_a_complex_constant(tmp_path):
    path = write_model(tmp_path / "m.onnx", "w = Cast <to = 1> (c) y = Mul(x, w)", c=1j)
    with pytest.raises(RelucError, match="not a real number"):
        reluc.load(path)
