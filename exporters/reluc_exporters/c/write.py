"""The header around a network's or a table's code, with the two functions that users call."""

from pathlib import Path
from string import Template

import numpy as np

from reluc_core.compiled import Compiled
from reluc_exporters.c.names import identifier
from reluc_exporters.c.network import network
from reluc_exporters.c.table import table
from reluc_exporters.c.text import Words, real_type
from reluc_exporters.forms import arithmetic_type, is_scalar
from reluc_exporters.lookup import lookup_of
from reluc_exporters.source import summary_comment

# gcc vectorises a loop of known length even at -O2. A block of this size fills two vector
# registers of the widest kind.
_BLOCK_BYTES = 128

_HEADER = Template("""\
// $title, written by reluc. C99, with no library calls and no allocation.
$summary//
//   $signature
//   void ${name}_array(const $real *x, $real *y, size_t n)    $rows

#ifndef RELUC_${name}_H
#define RELUC_${name}_H

#include <stddef.h>
#include <stdint.h>

$body
static inline $signature
{
$call
}

static inline void ${name}_array(const $real *x, $real *y, size_t n)
{
    const size_t whole = n - n % $lanes;
    for (size_t i = 0; i < whole; i += $lanes)
        ${name}_block(x + i * $inputs, y + i * $outputs);
    for (size_t i = whole; i < n; i++)
        ${name}_one(x + i * $inputs, y + i * $outputs);
}

#endif
""")

_SCALAR = {
    "signature": "$real $name($real x)",
    "call": "    $real y;\n    ${name}_one(&x, &y);\n    return y;",
    "rows": "y may be x",
}
_ROWS = {
    "signature": "void $name(const $real x[$inputs], $real y[$outputs])",
    "call": "    ${name}_one(x, y);",
    "rows": "n rows, one after another",
}


def write(net: Compiled, path: Path, form: str) -> None:
    graph, dtype = net.graph, arithmetic_type(net.dtype)
    size = np.dtype(dtype).itemsize
    words: Words = {
        "name": identifier(path.stem),
        "real": real_type(dtype),
        "bits": f"uint{8 * size}_t",
        "inputs": graph.inputs,
        "outputs": graph.outputs,
    }
    lanes = _BLOCK_BYTES // size
    if form == "table":
        title, body = "A piecewise-linear function", table(lookup_of(net), words, lanes)
    else:
        title, (body, lanes) = "A ReLU network", network(graph, dtype, words, lanes)
    for key, text in (_SCALAR if is_scalar(graph) else _ROWS).items():
        words[key] = Template(text).substitute(words)
    summary = summary_comment(net, "//")
    text = _HEADER.substitute(words, title=title, summary=summary, body=body, lanes=lanes)
    path.write_text(text, encoding="ascii", newline="\n")
