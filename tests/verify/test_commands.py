import json
import shutil

import numpy as np
import pytest

import reluc
from reluc.cli import main
from support.foreign import SINEXP, TRAINED, forward, write_chain

# On [-1, 1]: neurons that bend at 0 and 1/2, one that is never on, and one that always is.
IDLE = [([[1.0], [1.0], [1.0], [1.0]], [0.0, -0.5, -2.0, 2.0]), ([[1.0, -3.0, 1.0, 1.0]], [0.0])]


@pytest.fixture(autouse=True)
def beside_the_trained_network(models, tmp_path, monkeypatch):
    shutil.copy(models / TRAINED, tmp_path / "net.onnx")
    monkeypatch.chdir(tmp_path)


def reported(capsys, code, *words):
    assert main([*words, "--json"]) == code
    return json.loads(capsys.readouterr().out)


def test_verify_exits_by_its_verdict(capsys):
    words = ["verify", "net.onnx", "--against", SINEXP, "--domain", "-3", "3", "--tol"]
    assert reported(capsys, 0, *words, "0.5")["status"] == "proved"
    failed = reported(capsys, 1, *words, "1e-3")
    x = failed["counterexample"]
    assert abs(reluc.load("net.onnx")(x) - np.sin(3 * x) * np.exp(-(x**2) / 4)) > 1e-3
    assert main([*words, "1e-3"]) == 1
    assert f"x = {x}" in capsys.readouterr().out
    assert "no file" in reported(capsys, 2, "verify", "missing.onnx")["message"]


def test_compress_writes_only_its_outputs(tmp_path, capsys):
    original = (tmp_path / "net.onnx").read_bytes()
    words = ["compress", "net.onnx", "--domain", "-3", "3", "--tol", "0.01"]
    result = reported(capsys, 0, *words, "-o", "small.onnx", "-o", "small.json")
    assert result["original"]["neurons"] == 128 and result["neurons"] <= 20
    assert (tmp_path / "net.onnx").read_bytes() == original
    assert (
        main(["verify", "small.onnx"])
        == main(["verify", "small.json", "--against", "net.onnx"])
        == 0
    )
    assert main([*words, "-o", "net.onnx"]) == 0
    assert reluc.load("net.onnx").neurons <= 20


def test_inspect(tmp_path, capsys):
    write_chain(tmp_path / "idle.onnx", IDLE)
    result = reported(capsys, 0, "inspect", "idle.onnx", "--domain", "-1", "1", "--plot", "a.png")
    assert [result[key] for key in ("pieces", "piece_bound", "dead", "always_on")] == [3, 8, 1, 1]
    assert [layer["units"] for layer in result["layers"]] == [4, 1]
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    everywhere = reluc.inspect("idle.onnx")
    assert (everywhere.pieces, everywhere.dead, everywhere.always_on) == (5, 0, 0)


def test_a_bound_on_the_pieces_that_no_json_reader_could_hold(tmp_path, capsys):
    write_chain(tmp_path / "deep.onnx", [([[1.0]], [0.0])] * 1100)
    assert reported(capsys, 0, "inspect", "deep.onnx")["piece_bound"] == "inf"


def test_inspect_counts_the_pieces_that_sampling_sees():
    layers, x = reluc.load("net.onnx").layers, np.linspace(-3, 3, 100001)[:, None]
    signs = np.hstack([forward(layers[:k], x) > 0 for k in (1, 2)])
    found = reluc.inspect("net.onnx", (-3, 3))
    assert found.pieces == 1 + np.count_nonzero(np.diff(signs, axis=0))
    assert (found.dead, found.always_on) == ((~signs).all(axis=0).sum(), signs.all(axis=0).sum())
    assert "16,384" in str(found)


def test_inspect_a_smooth_network_of_several_inputs(models):
    found = reluc.inspect(models / "mlp_tanh_4-32-32-2_legacy.onnx")
    assert found.pieces is None and "4 inputs, 2 outputs" in str(found)
    assert [layer.activation for layer in found.layers] == ["tanh(x)", "tanh(x)", "linear"]
