"""Whole commands and whole compiles: start-up, the first run, and large sizes with their memory."""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np

import reluc
from harness import MODELS, RELUC, Row, duration, process, seconds

TRAINED = MODELS / "scalar_relu_1-64-64-1_sinexp_legacy.onnx"
SMALL = {
    "compile exp(x) --domain 0 1 --pieces 10 -o e.onnx -o e.py -o e.json": 2.5,
    "compile gelu --tol 1e-3 -o gelu.onnx": 4,
    "verify gelu.onnx": None,
    "inspect trained.onnx --domain -3 3": None,
    "compress trained.onnx --domain -3 3 --tol 0.01 -o small.onnx": None,
    "sweep exp(x) --domain 0 1": None,
}


def best_run(command, folder, repeats=5):
    return min(process(command, folder) for _ in range(repeats))


def small_commands(folder):
    (folder / "trained.onnx").write_bytes(TRAINED.read_bytes())
    elapsed, _ = best_run([*RELUC, "--help"], folder)
    yield Row("`reluc --help`", duration(elapsed), goal="≤ 0.3 s", met=elapsed <= 0.3)
    peer, _ = best_run([sys.executable, "-c", "import onnx, onnxruntime"], folder)
    for words, limit in SMALL.items():
        elapsed, memory = best_run([*RELUC, *words.split()], folder)
        yield Row(
            f"`reluc {words}`",
            f"{duration(elapsed)}, {memory:.0f} MB",
            f"{elapsed / peer:.1f}× importing onnx and onnxruntime ({duration(peer)})",
            f"≤ {limit}×" if limit else "",
            limit and elapsed <= limit * peer,
        )


def first_runs(folder):
    for words in ("compile gelu --tol 1e-3 -o a.onnx", "compile gelu --pieces 1000 -o a.onnx"):
        cold = os.environ | {"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=folder)}
        first, second = (process([*RELUC, *words.split()], folder, cold)[0] for _ in range(2))
        yield Row(f"`reluc {words}`, first run", duration(first), f"second: {duration(second)}")


def large_compiles(folder):
    cases = [(10**4, ""), (10**5, ""), (10**6, ""), (10**5, "--topology fixed-depth")]
    for pieces, options in [*cases, (10**5, "--dtype float64")]:
        words = f"compile exp(x) --domain 0 1 --pieces {pieces} -o a.onnx {options}".split()
        elapsed, memory = process([*RELUC, *words], folder)
        goal = ("≤ 10 s, ≤ 1 GB", elapsed <= 10 and memory <= 1024) if pieces == 10**5 else ()
        yield Row(f"`reluc {' '.join(words)}`", f"{duration(elapsed)}, {memory:.0f} MB", "", *goal)


def api_calls(folder):
    for target, domain, size in [
        ("mish", None, {"tol": 1e-3}),
        ("atan(3*x) + cos(x)", (-4, 7), {"pieces": 2000}),
        ("silu", None, {"neurons": 64}),
    ]:
        elapsed = seconds(lambda: reluc.compile(target, domain, **size))  # noqa: B023
        yield Row(f"`compile({target!r}, {domain}, **{size})`", duration(elapsed))
    x = np.linspace(0, 9, 10**6)
    np.savetxt(plain := folder / "plain.csv", np.c_[x, np.sin(x)], "%.9f", ",")
    commas = folder / "commas.csv"
    commas.write_text(plain.read_text().replace(",", ";").replace(".", ","))
    peer = seconds(lambda: np.loadtxt(plain, delimiter=","), 3)
    for name, path in (("plain numbers", plain), ("decimal commas", commas)):
        elapsed = seconds(lambda path=path: reluc.read_table(path), 3)
        yield Row(
            f"`read_table`, 10⁶ rows of {name}", duration(elapsed), f"np.loadtxt: {duration(peer)}"
        )


def rows():
    with tempfile.TemporaryDirectory() as folder:
        for group in (small_commands, first_runs, large_compiles, api_calls):
            yield from group(Path(folder))
