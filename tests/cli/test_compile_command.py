import json
import math
import subprocess
import sys

import pytest

from reluc.cli import main


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def reported(capsys, *words):
    assert main([*words, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_the_report_and_the_files(tmp_path, capsys):
    words = "compile exp(x) --domain 0 1 --pieces 10 --plot a.png"
    assert main([*words.split(), "-o", "a.onnx", "-o", "a.py", "-o", "a.json"]) == 0
    report = capsys.readouterr().out
    for part in ("10 pieces", "Theorem 2", "6.2", "1.699", " 30 -> ", "onnxruntime"):
        assert part in report
    assert {file.name for file in tmp_path.iterdir()} == {"a.onnx", "a.py", "a.json", "a.png"}


@pytest.mark.parametrize(
    ("formula", "ends", "domain"),
    [
        ("-x^2", ["-1e-3", "2*pi"], [-1e-3, 2 * math.pi]),
        ("exp(x)", ["-inf", "0"], ["-inf", 0]),
        ("-hardswish(x)", ["-pi", "-1"], [-math.pi, -1]),
    ],
)
def test_words_that_begin_with_a_minus(capsys, formula, ends, domain):
    result = reported(capsys, "compile", formula, "--domain", *ends, "--tol", "0.01")
    assert result["domain"] == domain and result["error"] <= 0.01


def test_a_table_with_named_columns(tmp_path, capsys):
    rows = (f"{x};7;{abs(x) / 2}".replace(".", ",") for x in range(-5, 6))
    (tmp_path / "v.csv").write_text("\n".join(["in;other;out", *rows]))
    result = reported(capsys, "compile", "v.csv", "--columns", "in", "out", "--tol", "1e-4")
    assert (result["pieces"], result["domain"]) == (2, [-5, 5])


def test_sweep_writes_its_rows(tmp_path, capsys):
    words = "sweep exp(x) --domain 0 1 --pieces 4,8 --topologies compact -o s.csv --plot s.svg"
    result = reported(capsys, *words.split())
    assert [row["pieces"] for row in result["rows"]] == [4, 8]
    assert {file.name for file in tmp_path.iterdir()} == {"s.csv", "s.svg"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("exp(x) --domain 1 0 --pieces 2", "reversed"),
        ("exp(x) --domain 0 nan --pieces 2", "nan"),
        ("exp(x) --domain 0 1", "exactly one"),
        ("exp(x) --domain 0 1 --pieces two", "pieces"),
        ("exp(x) --domain 0 1 --pieces 2 --bogus", "--bogus"),
        ("exp(x) --domain 0 1 --pieces 2 -o net.txt", ".txt"),
        ("exp(x) --domain 0 1 --pieces 2 -o absent/net.py", "absent"),
        ("exp(x) --domain 0 1 --pieces 2 --plot net.doc", ".png"),
        ("exp(x) --domain 0 1 --pieces 100000 --no-optimize", "2 GB"),
        ("exp(x) --domain 0 1 --tol 1e-12", "float64"),
        ("exp(x) --domain -inf inf --tol 0.1", "asymptote"),
        ("expp(x) --domain 0 1 --pieces 2", "exp"),
        ("__import__('os').getcwd() --domain 0 1 --pieces 2", "formula"),
        ("ln(x) --domain -1 1 --pieces 2", "finite"),
        ("9**9**9**9 --domain 0 1 --pieces 2", ""),
        ("x*y --domain x=0:1 --domain x=0:2 --tol 0.1", "two ranges"),
    ],
)
def test_bad_input_gets_one_line_and_no_file(tmp_path, capsys, words, message):
    assert main(["compile", *words.split(), "-o", "net.onnx"]) == 2
    out, err = capsys.readouterr()
    assert not out and err.count("\n") == 1 and message in err
    assert not list(tmp_path.iterdir())


def test_running_out_of_memory_gets_one_line(monkeypatch, capsys):
    def exhausted(*_, **__):
        raise MemoryError

    monkeypatch.setattr("reluc.compiling.compile", exhausted)
    assert main(["compile", "gelu", "--pieces", "4"]) == 2
    assert "not enough memory" in capsys.readouterr().err


def test_a_reader_may_stop_early():
    command = [sys.executable, "-m", "reluc", "compile", "relu", "--pieces", "2"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.parametrize(
    ("words", "unwanted"),
    [
        ("compile --help", {"numpy"}),
        ("compile exp(x) --domain 0 1 --pieces 10 -o a.onnx", {"numba", "networkx", "matplotlib"}),
    ],
)
def test_a_command_loads_only_what_it_needs(words, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "reluc", *words.split()]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert not unwanted & {line.split("|")[-1].strip() for line in log.splitlines()}
