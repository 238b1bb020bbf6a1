"""Networks to export, and ways to run the files that share no code with reluc's own check."""

import ctypes
import runpy
import shutil
import subprocess
from functools import cache

import numpy as np
import onnxruntime
import pytest
from scipy.special import erf

import reluc
from reluc_core.compiled import Compiled
from reluc_core.ir.graph import Graph, Layer

STRICT = ["-std=c99", "-O2", "-Wall", "-Wextra", "-Werror", "-pedantic", "-Wshadow"]

needs_gcc = pytest.mark.skipif(shutil.which("gcc") is None, reason="there is no C compiler")

EVERY_FILE = [
    (".onnx", "chain"),
    (".onnx", "elementwise"),
    (".onnx", "pointwise"),
    (".onnx", "table"),
    (".py", "network"),
    (".py", "table"),
    pytest.param(".h", "network", marks=needs_gcc),
    pytest.param(".h", "table", marks=needs_gcc),
]

compiled = cache(reluc.compile)


def gelu(x):
    x = np.asarray(x, np.float64)
    return x / 2 * (1 + erf(x / np.sqrt(2)))


def skipping_network(inputs=3, outputs=2, width=4, dtype="float32"):
    """Someone else's network, with skip edges and a linear hidden layer."""
    random = np.random.default_rng(0)
    sizes, layers = [inputs], []
    plan = [(width, "relu", (0,)), (2, "linear", (0, 1)), (width, "relu", (1, 2))]
    for units, activation, sources in [*plan, (outputs, "linear", (0, 3))]:
        weight = random.normal(size=(units, sum(sizes[k] for k in sources)))
        layers.append(
            Layer(weight / np.sqrt(width), random.normal(size=units), activation, sources)
        )
        sizes.append(units)
    graph = Graph.from_layers(inputs, layers).stored_as(dtype)
    return reluc.Network.of(Compiled(graph, dtype, variables=tuple("xyz"[:inputs])))


def plain_network(pairs, dtype="float32"):
    return reluc.Network.of(Compiled(Graph.chain(pairs).stored_as(dtype), dtype))


def run_file(path, x, outputs=1):
    """A file's outputs for `[N]` or `[N, inputs]` inputs of its dtype."""
    rows = x.reshape(len(x), -1)
    if path.suffix == ".onnx":
        y = onnxruntime.InferenceSession(path).run(None, {"x": rows})[0]
    elif path.suffix == ".py":
        y = runpy.run_path(str(path))["forward"](rows)
    else:
        y = _run_header(path, rows.astype(np.promote_types(x.dtype, np.float32)), outputs)
    return y.ravel() if outputs == 1 else y


def _run_header(path, rows, outputs):
    real = "float" if rows.dtype == np.float32 else "double"
    source = path.with_suffix(".c")
    source.write_text(
        f'#include "{path.name}"\n'
        f"void run(const {real} *x, {real} *y, size_t n) {{ {path.stem}_array(x, y, n); }}\n"
    )
    library = path.with_suffix(".so")
    subprocess.run(["gcc", *STRICT, "-shared", "-fPIC", source, "-o", library], check=True)
    y = np.empty((len(rows), outputs), rows.dtype)
    ctypes.CDLL(library).run(rows.ctypes, y.ctypes, ctypes.c_size_t(len(rows)))
    return y
