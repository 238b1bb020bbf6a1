"""The generated Python and C as people use them."""

import ast
import runpy
import subprocess
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from reluc_exporters.c import write as c
from reluc_exporters.c.names import identifier
from support.exports import STRICT, compiled, gelu, needs_gcc, run_file, skipping_network

FORMS = ["network", "table"]
HOSTILE = '\'""" */ /* ??/\n#error\nraise SystemExit\r\0 \u2028\udcff é $x {y} coding: rot13 \\'


@pytest.fixture
def net():
    return compiled("gelu", tol=1e-3, dtype="float32")


def forward_of(net, folder, form=None):
    net.save(folder / "1 odd-name.py", form)
    return runpy.run_path(str(folder / "1 odd-name.py"))["forward"]


@pytest.mark.parametrize("form", FORMS)
def test_forward_takes_any_shape_and_leaves_its_input_alone(tmp_path, net, form):
    forward = forward_of(net, tmp_path, form)
    block = np.random.default_rng(0).normal(size=(3, 4, 5)).astype(np.float32)
    block.flags.writeable = False
    for x in (0.5, 2, [1, -1], np.zeros((2, 0)), block, block.T):
        y = forward(x)
        assert (y.shape, y.dtype) == (np.shape(x), np.float32)
        assert_allclose(y, gelu(x), rtol=0, atol=1e-3)


@pytest.mark.parametrize("form", FORMS)
def test_forward_keeps_the_digits_of_a_float64_input(tmp_path, form):
    net = compiled("(x - 100000)^2", (100_000, 100_001), tol=1e-3)
    x = np.linspace(100_000, 100_001, 1001)
    assert_allclose(forward_of(net, tmp_path, form)(x), (x - 1e5) ** 2, rtol=0, atol=1e-3)


@pytest.mark.parametrize("form", FORMS)
def test_forward_needs_little_memory_beside_its_result(tmp_path, net, form):
    forward, x = forward_of(net, tmp_path, form), np.zeros(10**6, np.float32)
    tracemalloc.start()
    forward(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes + 2**21


def test_forward_names_a_wrong_number_of_inputs(tmp_path):
    with pytest.raises(ValueError, match="must have length 3"):
        forward_of(skipping_network(), tmp_path)(np.zeros((3, 2)))


@pytest.mark.parametrize("suffix", [".py", ".onnx", pytest.param(".h", marks=needs_gcc)])
def test_a_targets_text_stays_text(tmp_path, net, suffix):
    path = tmp_path / f"f{suffix}"
    replace(net, claim=replace(net.claim, target=HOSTILE), variables=(HOSTILE,)).save(path)
    assert_allclose(run_file(path, np.float32([1])), gelu(1), rtol=0, atol=1e-3)


def test_the_module_imports_only_numpy(tmp_path, net):
    net.save(tmp_path / "f.py")
    tree = ast.parse((tmp_path / "f.py").read_text())
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    assert list(map(ast.unparse, imports)) == ["import numpy as np"]


NAMES = {
    "gelu": "gelu",
    "x": "x",
    "n": "n",
    "my-act 2": "my_act_2",
    "3d": "reluc_3d",
    "int": "reluc_int",
    "exp": "reluc_exp",
    "tanhf": "reluc_tanhf",
    "size_t": "reluc_size_t",
    "größe": "gr__e",
    "_Bool": "reluc_Bool",
}


@needs_gcc
@pytest.mark.parametrize("form", FORMS)
def test_any_file_name_gives_code_that_compiles_beside_the_c_library(tmp_path, net, form):
    assert {stem: identifier(stem) for stem in NAMES} == NAMES
    for stem in NAMES:
        c.write(net, tmp_path / f"{stem}.h", form)
    includes = "".join(f'#include "{stem}.h"\n' for stem in NAMES) * 2
    total = " + ".join(f"{name}(1.0f)" for name in NAMES.values())
    (tmp_path / "main.c").write_text(
        f"#include <math.h>\n#include <stdio.h>\n{includes}"
        "int main(void) {\n"
        "    float a[70] = {0};\n    a[3] = a[69] = 1;\n    gelu_array(a, a, 70);\n"
        f'    return printf("%f %f %f", ({total}) / {len(NAMES)}, a[3], a[69]) < 0;\n}}\n'
    )
    subprocess.run(["gcc", *STRICT, "main.c", "-o", "main"], cwd=tmp_path, check=True)
    printed = subprocess.run(["./main"], cwd=tmp_path, check=True, capture_output=True).stdout
    assert_allclose(np.array(printed.split(), float), gelu([1, 1, 1]), rtol=0, atol=1e-3)


@needs_gcc
@pytest.mark.parametrize(
    ("form", "pieces", "loop"),
    [("network", 16, "f_one(copy"), ("network", 1024, "+= weight"), ("table", 16, "y[i] = f_line")],
)
def test_gcc_vectorises_the_inner_loop(tmp_path, form, pieces, loop):
    c.write(compiled("tanh", pieces=pieces), tmp_path / "f.h", form)
    source = '#include "f.h"\nvoid run(float *x, float *y, size_t n) { f_array(x, y, n); }'
    command = ["gcc", "-O3", "-fopt-info-vec-optimized", "-xc", "-c", "-"]
    done = subprocess.run(command, input=source, cwd=tmp_path, capture_output=True, text=True)
    if "unknown argument" in done.stderr:
        pytest.skip("this gcc is another compiler")
    lines = (tmp_path / "f.h").read_text().splitlines()
    # Counting from 0, the body's number is that of the `for` above it.
    header = max(k for k, line in enumerate(lines) if loop in line)
    assert f"f.h:{header}:" in done.stderr
