"""External data, rewriting in place, and bad input."""

import shutil

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import reluc
from support.onnx_text import assert_all_relu, parse, run

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(50, 4)).astype(np.float32)


def external_model(path, location):
    """Gemm, Tanh, Gemm, with even its scalar and an unused weight in external data."""
    shapes = {"w": (4, 300), "unused": 5000, "v": (300, 2)}
    weights = {name: RANDOM.normal(size=size).astype(np.float32) for name, size in shapes.items()}
    body = "h = Gemm(x, w) k = Mul(h, half) t = Tanh(k) y = Gemm(t, v)"
    model = parse(body, "(float[N,4] x) => (float[N,2] y)", half=0.5, **weights)
    onnx.save(model, path, save_as_external_data=True, location=location, size_threshold=0)
    return run(path, x=X)


@pytest.mark.parametrize("form", ["elementwise", "pointwise"])
def test_external_data_moves_to_another_folder(tmp_path, form):
    here, there = tmp_path / "here", tmp_path / "there"
    here.mkdir()
    there.mkdir()
    expected = external_model(here / "a.onnx", "weights.bin")
    report = reluc.rewrite(here / "a.onnx", there / "b.onnx", form=form)
    shutil.rmtree(here)
    assert sorted(path.name for path in there.iterdir()) == ["b.onnx", "b.onnx.data"]
    assert (there / "b.onnx.data").stat().st_size == 4 * (4 * 300 + 300 * 2)
    assert_all_relu(report.path)
    assert_allclose(run(report.path, x=X), expected, rtol=0, atol=report.bound)


@pytest.mark.parametrize("output", ["a.onnx", "b.onnx"])
def test_the_originals_data_is_never_overwritten(tmp_path, output):
    expected = external_model(tmp_path / "a.onnx", f"{output}.data")
    shutil.copy(tmp_path / "a.onnx", tmp_path / "backup.onnx")
    report = reluc.rewrite(tmp_path / "a.onnx", tmp_path / output)
    reluc.rewrite(report.path, report.path)
    assert_all_relu(report.path)
    assert_allclose(run(report.path, x=X), expected, rtol=0, atol=report.bound)
    assert_array_equal(run(tmp_path / "backup.onnx", x=X), expected)


def test_in_place_names_the_old_data_and_copies_it_only_once(tmp_path):
    external_model(path := tmp_path / "a.onnx", "weights.bin")
    assert reluc.rewrite(path, path).unused_files == (tmp_path.resolve() / "weights.bin",)
    files = sorted(tmp_path.iterdir())
    assert not reluc.rewrite(path, path).unused_files
    assert sorted(tmp_path.iterdir()) == files


def test_only_the_older_outputs_own_data_is_overwritten(tmp_path):
    external_model(tmp_path / "a.onnx", "weights.bin")
    (tmp_path / "b.onnx.data").write_text("another model's")
    for _ in range(3):
        reluc.rewrite(tmp_path / "a.onnx", tmp_path / "b.onnx")
    assert (tmp_path / "b.onnx.data").read_text() == "another model's"
    assert len(list(tmp_path.glob("b.onnx.*"))) == 2


def test_an_old_model_with_nothing_to_replace_says_so(rewritten):
    assert "nothing to replace" in str(rewritten(parse("y = Relu(x)", opset=7)))


def test_the_data_file_is_refused_as_the_output(tmp_path):
    external_model(tmp_path / "a.onnx", "weights.onnx")
    with pytest.raises(reluc.RelucError, match="holds the model's weights"):
        reluc.rewrite(tmp_path / "a.onnx", tmp_path / "weights.onnx")


def test_a_second_rewrite_finds_nothing_and_names_never_clash(rewritten, tmp_path):
    model = parse(
        "s = Sigmoid(x) f = Flatten<axis=0>(s) y = Tanh(f)", "(float[N] x) => (float[1,N] y)"
    )
    first = rewritten(model, only="Tanh")
    second = reluc.rewrite(first.path, tmp_path / "second.onnx")
    assert_all_relu(second.path)
    third = reluc.rewrite(second.path, tmp_path / "third.onnx")
    assert not third.replaced
    assert third.path.read_bytes() == second.path.read_bytes()


def test_the_same_input_gives_the_same_bytes(rewritten):
    model = parse("y = Softsign(x)")
    assert rewritten(model).path.read_bytes() == rewritten(model).path.read_bytes()


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (parse("y = Tanh(nowhere)"), {}, "not a valid ONNX model"),
        (parse("y = Tanh(t) t = Tanh(x)"), {}, "not a valid ONNX model"),
        (parse("t = Tanh(x) y = Add(t, k)", k=np.int64(1)), {}, "not a valid ONNX model"),
        (parse("y = Tanh(x)", opset=7), {}, "opset 7.*8 or newer"),
        (parse("y = Tanh(x)", opset=9), {"form": "table"}, "opset 9.*11 or newer"),
        (parse("y = Tanh(x)"), {"tol": 1e-9}, "finer than float32"),
        (parse("y = Tanh(x)", "(float16[N] x) => (float16[N] y)"), {"tol": 1e-4}, "than float16"),
        (parse("y = Tanh(x)", "(bfloat16[N] x) => (bfloat16[N] y)"), {"tol": 1e-3}, "bfloat16"),
        (parse("y = Tanh(x)"), {"tol": 0}, "above 0"),
        (parse("y = Tanh(x)"), {"tol": 1, "output_tol": 1}, "given together"),
        (parse("y = Tanh(x)"), {"form": "tabel"}, "did you mean table"),
        (parse("y = Tanh(x)"), {"keep": "Tahn"}, "did you mean tan"),
        (parse("y = Tanh(x)"), {"keep": "tanh", "only": "Tanh"}, "both keep and only"),
        (parse("y = Exp(x)"), {"range": (1, 0)}, "reversed"),
        (parse("y = Exp(x)"), {"range": {"Log": (0, 1)}}, "'Log'"),
        (parse("y = Tanh(x)"), {"inputs": {"z": X[0]}}, r"takes \['x'\]"),
        (parse("y = Tanh(x)"), {"inputs": X}, r"shape \(50, 4\)"),
        (parse("y = Tanh(x)"), {"inputs": ["a", "b"]}, "cannot read a"),
        (parse("y = Tanh(x)"), {"inputs": __file__}, "not a .npy or .npz"),
    ],
)
def test_bad_input_writes_nothing(rewritten, tmp_path, model, options, message):
    with pytest.raises(reluc.RelucError, match=message):
        rewritten(model, **options)
    assert list(tmp_path.iterdir()) == [rewritten.original]


def test_a_cut_file_leaves_the_old_output(models, tmp_path):
    (tmp_path / "cut.onnx").write_bytes((models / "act_tanh_legacy_op17.onnx").read_bytes()[:300])
    (tmp_path / "out.onnx").write_text("old")
    with pytest.raises(reluc.RelucError, match="not an ONNX model"):
        reluc.rewrite(tmp_path / "cut.onnx", tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx").read_text() == "old"
