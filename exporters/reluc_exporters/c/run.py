"""Running a header, by building a small program around it with the machine's C compiler."""

import os
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from reluc_core.arrays import AnyArray
from reluc_core.compiled import Compiled
from reluc_core.errors import CheckFailed
from reluc_exporters.c.names import identifier
from reluc_exporters.c.text import real_type
from reluc_exporters.forms import arithmetic_type

# The header gets a translation unit of its own, so that no library name can meet the header's.
_CALLER = """\
#include "network.h"
void reluc_check_(const {real} *x, {real} *y, size_t n) {{ {name}_array(x, y, n); }}
"""

_MAIN = """\
#include <stdio.h>
void reluc_check_(const {real} *x, {real} *y, size_t n);
static {real} x[{rows} * {inputs}], y[{rows} * {outputs}];
int main(void)
{{
    FILE *in = fopen("x", "rb"), *out = fopen("y", "wb");
    if (!in || !out || fread(x, sizeof x, 1, in) != 1)
        return 1;
    reluc_check_(x, y, {rows});
    return fwrite(y, sizeof y, 1, out) != 1 || fclose(out);
}}
"""


def find_compiler() -> str | None:
    """The first C compiler on the path that can build a program which runs here."""
    found = map(shutil.which, ("cc", "gcc", "clang"))
    return next((compiler for compiler in found if compiler and _works(compiler)), None)


@cache
def _works(compiler: str) -> bool:
    with tempfile.TemporaryDirectory(prefix="reluc-") as folder:
        Path(folder, "main.c").write_text("#include <stdio.h>\nint main(void) { return 0; }\n")
        return _build_and_run(compiler, folder, "main.c") is None


def run_header(compiler: str, header: Path, net: Compiled, x: AnyArray) -> AnyArray:
    """Map `[N, inputs]` to `[N, outputs]` with the header's array function."""
    dtype = arithmetic_type(net.dtype)
    words = {
        "name": identifier(header.stem),
        "real": real_type(dtype),
        "rows": len(x),
        "inputs": net.graph.inputs,
        "outputs": net.graph.outputs,
    }
    with tempfile.TemporaryDirectory(prefix="reluc-") as folder:
        shutil.copyfile(header, Path(folder, "network.h"))
        Path(folder, "caller.c").write_text(_CALLER.format_map(words))
        Path(folder, "main.c").write_text(_MAIN.format_map(words))
        x.astype(dtype).tofile(Path(folder, "x"))
        if complaint := _build_and_run(compiler, folder, "caller.c", "main.c"):
            raise CheckFailed(
                f"{header.name} could not be run ({complaint}), so nothing was written; "
                "try another name or form"
            )
        return np.fromfile(Path(folder, "y"), dtype).reshape(len(x), -1)


def _build_and_run(compiler: str, folder: str, *sources: str) -> str | None:
    """What went wrong, or None."""
    program = os.path.join(folder, "check.exe")
    try:
        for command in ([compiler, "-std=c99", "-O2", "-o", program, *sources], [program]):
            done = subprocess.run(command, cwd=folder, capture_output=True, errors="replace")
            if done.returncode:
                return " ".join(done.stderr.split())[:200] or f"exit status {done.returncode}"
    except OSError as error:
        return str(error)
    return None
