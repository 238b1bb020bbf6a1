"""Exported files at run time, on one thread, beside what people would use in their place."""

import ctypes
import runpy
import shutil
import subprocess
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

import reluc
from harness import RELUC, Row, duration, process, seconds
from reluc_exporters.onnx.runtime import session

MANY = 10**6
X = np.random.default_rng(0).normal(0, 2, MANY).astype(np.float32)

MEMORY = """
import sys, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
model, x = onnxruntime.InferenceSession(sys.argv[1], options), numpy.ones(10**6, "float32")
model.run(None, {"x": x[: int(sys.argv[2])]})
"""

C_CALLER = """
#include <math.h>
#include "f.h"
void exported(const float *x, float *y, size_t n) { f_array(x, y, n); }
void with_erff(const float *x, float *y, size_t n)
{
    for (size_t i = 0; i < n; i++)
        y[i] = 0.5f * x[i] * (1.0f + erff(x[i] * 0.70710678f));
}
"""


@cache
def gelu(pieces):
    return reluc.compile("gelu", pieces=pieces)


def each(run, count=MANY):
    """Seconds for each of `count` inputs."""
    x, calls = X[:count], 1 if count == MANY else 100
    return seconds(lambda: [run(x) for _ in range(calls)]) / calls / count


def in_onnxruntime(model):
    loaded = session(model, threads=1)
    return lambda x: loaded.run({"x": x[:, None]})


def saved(net, path, form=None):
    return net.save(path, form).path


def faster(case, ours, peer_name, theirs, goal=None):
    peer = f"{peer_name} {duration(theirs)}"
    ratio, word = (theirs / ours, "faster") if ours < theirs else (ours / theirs, "slower")
    result = f"{duration(ours)}, {ratio:.3g}× {word}"
    return Row(case, result, peer, f"≥ {goal}×" if goal else "", goal and theirs / ours >= goal)


def elementwise_rows(folder):
    for pieces, goal in ((16, 2), (256, 8)):
        obvious = reluc.compile("gelu", (-8, 8), pieces=pieces, topology="shallow")
        theirs = in_onnxruntime(saved(obvious, folder / "obvious.onnx"))
        ours = in_onnxruntime(saved(gelu(pieces), folder / "f.onnx", "elementwise"))
        for count in (MANY, 1000, 1):
            case = f"ONNX elementwise, {pieces} pieces, per input in a batch of {count:,}"
            times = each(ours, count), "one hidden layer", each(theirs, count)
            yield faster(case, *times, goal if count == MANY else None)
    path = saved(gelu(1024), folder / "f.onnx", "elementwise")
    idle, busy = (process([sys.executable, "-c", MEMORY, path, n])[1] for n in (1, MANY))
    case = "ONNX elementwise, 1,024 pieces, working memory on 1,000,000 inputs"
    yield Row(case, f"{busy - idle:.0f} MB", goal="≤ 100 MB", met=busy - idle <= 100)


def native_gelu():
    x, y = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in "xy")
    graph = helper.make_graph([helper.make_node("Gelu", ["x"], ["y"])], "gelu", x, y)
    return onnx.ModelProto(graph=graph, ir_version=9, opset_import=[helper.make_opsetid("", 20)])


def table_rows(folder):
    native = in_onnxruntime(native_gelu())
    for pieces, count in ((16, MANY), (256, MANY), (4096, MANY), (256, 1000), (256, 1)):
        table = in_onnxruntime(saved(gelu(pieces), folder / "f.onnx", "table"))
        ours, theirs = each(table, count), each(native, count)
        goal = ("≤ 6×", ours <= 6 * theirs) if count == MANY else ()
        case = f"ONNX table, {pieces:,} pieces, per input in a batch of {count:,}"
        result = f"{duration(ours)}, {ours / theirs:.3g}× its time"
        yield Row(case, result, f"native Gelu {duration(theirs)}", *goal)
    crowded = reluc.compile("sqrt(abs(x))", (-8, 8), pieces=256)
    table = in_onnxruntime(saved(crowded, folder / "f.onnx", "table"))
    yield Row("ONNX table, 256 crowded pieces of sqrt|x|, each input", duration(each(table)))


def interp(pieces):
    return partial(np.interp, xp=gelu(pieces).fit.knots, fp=gelu(pieces).fit.values)


def numpy_rows(folder):
    forward = runpy.run_path(saved(gelu(256), folder / "f.py", "table"))["forward"]
    for count in (MANY, 1000, 1):
        case = f"NumPy table, 256 pieces, per input in a batch of {count:,}"
        times = each(forward, count), "np.interp", each(interp(256), count)
        yield faster(case, *times, 2 if count == MANY else None)


def c_functions(net, folder, form):
    saved(net, folder / "f.h", form)
    (folder / "f.c").write_text(C_CALLER)
    library = folder / f"{form}.so"
    subprocess.run(
        ["gcc", "-O2", "-shared", "-fPIC", folder / "f.c", "-o", library, "-lm"], check=True
    )
    loaded, y = ctypes.CDLL(library), np.empty_like(X)

    def call(function, x):
        function(x.ctypes, y.ctypes, ctypes.c_size_t(len(x)))

    return partial(call, loaded.exported), partial(call, loaded.with_erff)


def c_rows(folder):
    table, erff = c_functions(gelu(256), folder, "table")
    case = "C table, 256 pieces, gcc -O2, per input in a batch of {:,}"
    yield faster(case.format(MANY), each(table), "np.interp", each(interp(256)), 10)
    yield faster(case.format(MANY), each(table), "GELU by erff", each(erff), 5)
    yield faster(case.format(1000), each(table, 1000), "GELU by erff", each(erff, 1000))
    network, _ = c_functions(gelu(23), folder, "network")
    yield faster(
        "C network, 23 pieces, gcc -O2, each input", each(network), "GELU by erff", each(erff)
    )


def saving_rows(folder):
    large = reluc.compile("exp(x)", (0, 1), pieces=10**5, dtype="float64")
    for suffix in (".onnx", ".py", ".json", ".h"):
        path = folder / f"f{suffix}"
        few, many = (seconds(partial(net.save, path), 3, 1.0) for net in (gelu(23), large))
        case = f"write and check a {suffix} file, 23 and 100,000 pieces"
        yield Row(case, f"{duration(few)} and {duration(many)}")
    outputs = [word for suffix in (".onnx", ".py", ".h") for word in ("-o", f"g{suffix}")]
    elapsed, peak = process(
        [*RELUC, "compile", "gelu", "--tol", "1e-3", "--form", "table", *outputs], folder
    )
    yield Row("reluc compile gelu, as three table files", f"{duration(elapsed)}, {peak:.0f} MB")


def rows():
    groups = [elementwise_rows, table_rows, numpy_rows, saving_rows]
    if shutil.which("gcc"):
        groups.insert(3, c_rows)
    with tempfile.TemporaryDirectory() as folder:
        for group in groups:
            yield from group(Path(folder))
