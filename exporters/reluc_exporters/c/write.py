"""The header's text. Its loops have a fixed length, so that compilers vectorise them at -O2."""

from pathlib import Path
from string import Template

import numpy as np

from reluc_core.arrays import AnyArray
from reluc_core.compiled import Compiled
from reluc_core.errors import RelucError
from reluc_core.ir.graph import Graph
from reluc_core.limits import MAX_C_STACK_BYTES
from reluc_exporters.c.names import identifier
from reluc_exporters.forms import arithmetic_type, is_scalar, smaller_way, terms
from reluc_exporters.lookup import Lookup, lookup_of
from reluc_exporters.source import check_size, digits, summary_comment, wrapped

# One unit's sums for a block fill about half of SSE2's registers.
_BLOCK_BYTES = 128
# Blocks shrink to keep the stack under this size, which small devices can still spare.
_USUAL_STACK_BYTES = 2**15

_HEADER = Template("""\
// $title, written by reluc. C99, with no dependencies and no allocation.
$summary//
$usage

#ifndef RELUC_${name}_H
#define RELUC_${name}_H

#include <stddef.h>

$body
#endif
""")

_SCALAR_USAGE = Template("""\
//   $real $name($real x)
//   void ${name}_array(const $real *x, $real *y, size_t n)    y may be x""")

_ROWS_USAGE = Template("""\
//   void $name(const $real x[$inputs], $real y[$outputs])
//   void ${name}_array(const $real *x, $real *y, size_t n)    n rows, one after another""")

_NETWORK = Template("""\
// Unit u adds up the terms from starts[u] to starts[u + 1], each a weight times a slot's value.
// The inputs and then the units take the slots in turn, so a slot is reused once it is dead.
$arrays
$one
$block
$single
static inline void ${name}_array(const $real *x, $real *y, size_t n)
{
    const size_t whole = n - n % $lanes;
    for (size_t i = 0; i < whole; i += $lanes)
        ${name}_block(x + i * $inputs, y + i * $outputs);
    for (size_t i = whole; i < n; i++)
        ${name}_one(x + i * $inputs, y + i * $outputs);
}
""")

_UNITS = Template("""\
static inline void ${name}_$role(const $real *x, $real *y)
{
    $real slots[$slots][$lanes];
    for (size_t j = 0; j < $inputs; j++)
        for (size_t i = 0; i < $lanes; i++)
            slots[j][i] = x[i * $inputs + j];
    for (size_t u = 0; u < $units; u++) {
        $real sum[$lanes];
        for (size_t i = 0; i < $lanes; i++)
            sum[i] = ${name}_biases[u];
        for (size_t t = ${name}_starts[u]; t < ${name}_starts[u + 1]; t++) {
            const $real weight = ${name}_weights[t];
            const $real *value = slots[${name}_sources[t]];
            for (size_t i = 0; i < $lanes; i++)
                sum[i] += weight * value[i];
        }
        $real *unit = slots[($inputs + u) % $slots];
        if (${name}_is_relu[u])
            for (size_t i = 0; i < $lanes; i++)
                unit[i] = sum[i] < 0 ? 0 : sum[i];
        else
            for (size_t i = 0; i < $lanes; i++)
                unit[i] = sum[i];
    }
    for (size_t j = 0; j < $outputs; j++)
        for (size_t i = 0; i < $lanes; i++)
            y[i * $outputs + j] = slots[($first_output + j) % $slots][i];
}
""")

_SCALAR_SINGLE = Template("""\
static inline $real $name($real x)
{
    $real y;
    ${name}_one(&x, &y);
    return y;
}
""")

_ROWS_SINGLE = Template("""\
static inline void $name(const $real *x, $real *y)
{
    ${name}_one(x, y);
}
""")

_TABLE = Template("""\
// owners: for each cell of an even grid, a knot in or beside it.
// values and slopes: for each knot, the line to its left and then the line to its right.
$arrays
// NaN fails the first comparison, so it too finds a cell.
static inline $real ${name}_inside($real x)
{
    const $real above = x > $low ? x : $low;
    return above < $high ? above : $high;
}

static inline $real ${name}_line($real x, $real inside)
{
    int k = ${name}_owners[(int)(inside * $scale) + $shift];
$search    const $real knot = ${name}_knots[k];
    const int line = 2 * k + (inside > knot);
    $real y = ${name}_values[line] + ${name}_slopes[line] * (x - knot);
$clip    return y;
}

static inline $real $name($real x)
{
    return ${name}_line(x, ${name}_inside(x));
}

static inline void ${name}_array(const $real *x, $real *y, size_t n)
{
    const size_t whole = n - n % $lanes;
    for (size_t start = 0; start < whole; start += $lanes) {
        $real copy[$lanes], inside[$lanes];
        for (size_t i = 0; i < $lanes; i++) {
            copy[i] = x[start + i];
            inside[i] = ${name}_inside(copy[i]);
        }
        for (size_t i = 0; i < $lanes; i++)
            y[start + i] = ${name}_line(copy[i], inside[i]);
    }
    for (size_t i = whole; i < n; i++)
        y[i] = ${name}_line(x[i], ${name}_inside(x[i]));
}
""")


def real_type(dtype: str) -> str:
    return "double" if dtype == "float64" else "float"


def write(net: Compiled, path: Path, form: str) -> None:
    graph, dtype = net.graph, arithmetic_type(net.dtype)
    words: dict[str, object] = {
        "name": identifier(path.stem),
        "real": real_type(dtype),
        "inputs": graph.inputs,
        "outputs": graph.outputs,
    }
    if form == "table":
        title, body = "A piecewise-linear function as a table", _table(lookup_of(net), words)
    else:
        title, body = "A ReLU network", _network(graph, dtype, words)
    usage = (_SCALAR_USAGE if is_scalar(graph) else _ROWS_USAGE).substitute(words)
    summary = summary_comment(net, "//")
    text = _HEADER.substitute(words, title=title, summary=summary, usage=usage, body=body)
    path.write_text(text, encoding="ascii", newline="\n")


def _network(graph: Graph, dtype: str, words: dict[str, object]) -> str:
    weight, units, size = terms(graph), len(graph.bias), np.dtype(dtype).itemsize
    check_size(graph, 2 * weight.nnz + 3 * units)
    readers = graph.inputs + np.repeat(np.arange(units), np.diff(weight.indptr))
    slots = max(int((readers - weight.indices).max()), graph.inputs, graph.outputs)
    if slots * size > MAX_C_STACK_BYTES:
        raise RelucError(
            f"the C code would hold {slots:,} values on the stack, past its limit of "
            f"{MAX_C_STACK_BYTES // 2**20} MB; {smaller_way(graph)}"
        )
    lanes = min(_BLOCK_BYTES // size, 2 ** (_USUAL_STACK_BYTES // (2 * slots * size)).bit_length())
    arrays = _arrays(
        words,
        starts=weight.indptr,
        sources=weight.indices % slots,
        weights=weight.data.astype(dtype),
        biases=graph.bias.astype(dtype),
        is_relu=np.repeat([int(kind == "relu") for kind in graph.activations], graph.sizes),
    )
    sizes = {**words, "slots": slots, "units": units, "first_output": graph.starts[-2]}
    return _NETWORK.substitute(
        words,
        arrays=arrays,
        one=_UNITS.substitute(sizes, role="one", lanes=1),
        block=_UNITS.substitute(sizes, role="block", lanes=lanes),
        single=(_SCALAR_SINGLE if is_scalar(graph) else _ROWS_SINGLE).substitute(words),
        lanes=lanes,
    )


def _table(lookup: Lookup, words: dict[str, object]) -> str:
    def number(value: float) -> str:
        return _literals(np.array([value], lookup.dtype))[0]

    arrays = _arrays(
        words,
        owners=lookup.owners,
        knots=lookup.padded_knots,
        values=lookup.values,
        slopes=lookup.slopes,
    )
    search = (
        f"    k += {stride} * (inside > {words['name']}_knots[k + {stride}]);\n"
        for stride in lookup.strides
    )
    clip = (
        f"    y = y {beyond} {number(end)} ? {number(end)} : y;\n"
        for beyond, end in zip("<>", lookup.kept_range or (), strict=False)
        if np.isfinite(end)
    )
    return _TABLE.substitute(
        words,
        arrays=arrays,
        low=number(lookup.low),
        high=number(lookup.high),
        scale=number(lookup.scale),
        shift=lookup.shift,
        search="".join(search),
        clip="".join(clip),
        lanes=_BLOCK_BYTES // lookup.knots.itemsize,
    )


def _arrays(words: dict[str, object], **arrays: AnyArray) -> str:
    return "".join(
        f"static const {words['real'] if values.dtype.kind == 'f' else _index_type(values)} "
        f"{words['name']}_{role}[{len(values)}] = {{\n"
        f"    {wrapped(_literals(values), ', ', '    ')}\n}};\n"
        for role, values in arrays.items()
    )


def _index_type(values: AnyArray) -> str:
    """The narrowest type that C promises will hold the values."""
    width = np.min_scalar_type(values.max()).itemsize
    return {1: "unsigned char", 2: "unsigned short"}.get(width, "unsigned long")


def _literals(values: AnyArray) -> list[str]:
    words = digits(values)
    return [f"{word}f" for word in words] if values.dtype == np.float32 else words
