"""A network as a Python module that needs only NumPy and defines `forward(x)`."""

import runpy
from collections.abc import Callable
from pathlib import Path

import numpy as np

from reluc_core.arrays import AnyArray
from reluc_core.compiled import Compiled
from reluc_core.ir.graph import Graph
from reluc_exporters.forms import arithmetic_type, dense_size, is_scalar, smaller_way
from reluc_exporters.lookup import Lookup, lookup_of
from reluc_exporters.source import check_size, digits, summary_comment, wrapped

# A chunk's values stay in a second-level cache, and NumPy's cost for each call is small beside it.
_VALUES_A_CHUNK = 2**17
_CHUNK_LIMITS = (16, 16384)
# Python compiles a literal at several hundred bytes a number, so long arrays are given as text.
_LONGEST_LITERAL = 4096
_LONGEST_INLINE = 64  # characters

_MODULE = '''\
"""{title}, written by reluc. Call `forward(x)`."""

{summary}
import numpy as np

DTYPE = np.{dtype}
CHUNK = {chunk}  # inputs taken at a time, which bounds the working memory

{body}

{forward}'''

_SCALAR_FORWARD = '''\
def forward(x):
    """The function of each element of x, in the shape of x."""
    x = np.asarray(x)
    flat = x.reshape(-1)
    y = np.empty(flat.shape, DTYPE)
    work = np.result_type(x, np.{arithmetic})  # an input with more digits keeps them
    with np.errstate(over="ignore", invalid="ignore"):
        for start in range(0, len(flat), CHUNK):
            chunk = flat[start : start + CHUNK].astype(work, copy=False)
            y[start : start + CHUNK] = _evaluate(chunk[None])[0]
    return y.reshape(x.shape)[()]
'''

_ROWS_FORWARD = '''\
def forward(x):
    """Map an array of shape [..., {inputs}] to one of shape [..., {outputs}]."""
    x = np.asarray(x)
    if x.shape[-1:] != ({inputs},):
        raise ValueError(f"x has shape {{x.shape}}, but its last axis must have length {inputs}")
    rows = x.reshape(-1, {inputs})
    y = np.empty((len(rows), {outputs}), DTYPE)
    work = np.result_type(x, np.{arithmetic})  # an input with more digits keeps them
    with np.errstate(over="ignore", invalid="ignore"):
        for start in range(0, len(rows), CHUNK):
            chunk = rows[start : start + CHUNK].astype(work, copy=False)
            y[start : start + CHUNK] = _evaluate(chunk.T).T
    return y.reshape(*x.shape[:-1], {outputs})
'''

_CHAIN = '''\
# Each layer is (weight, bias). A ReLU follows all but the last.
LAYERS = [
{layers}]


def _evaluate(h):
    """h has a row for each unit and a column for each input."""
    for k, (weight, bias) in enumerate(LAYERS, 1):
        h = weight * h if len(h) == 1 else weight @ h
        h += bias[:, None]
        if k < len(LAYERS):
            np.maximum(h, 0, out=h)
    return h
'''

_SKIPPING = '''\
# Each layer is (weight, bias, activation, sources), and reads the blocks named in sources.
# Block 0 is the input, and block k is the output of layer k, counting from 1.
LAYERS = [
{layers}]
LAST_READER = {{source: k for k, layer in enumerate(LAYERS, 1) for source in layer[3]}}


def _evaluate(x):
    """Each block has a row for each unit and a column for each input."""
    blocks = {{0: x}}
    for k, (weight, bias, activation, sources) in enumerate(LAYERS, 1):
        read = [blocks.pop(s) if LAST_READER[s] == k else blocks[s] for s in sources]
        h = weight @ np.concatenate(read) + bias[:, None]
        blocks[k] = np.maximum(h, 0) if activation == "relu" else h
    return blocks[len(LAYERS)]
'''

_TABLE = """\
# For each cell of an even grid, a knot in or beside it.
OWNERS = {owners}
KNOTS = {knots}
# For each knot, the line to its left and then the line to its right.
VALUES = {values}
SLOPES = {slopes}


def _evaluate(x):
    inside = np.clip(x, {low!r}, {high!r})
    cell = (inside * {scale!r}).astype(np.intp)
    cell += {shift}
    k = OWNERS.take(cell, mode="clip")  # the cell of NaN is arbitrary
{search}    offset = {origin} - KNOTS.take(k, mode="clip")
    k += k
    k += offset > 0
    offset *= SLOPES.take(k, mode="clip")
    offset += VALUES.take(k, mode="clip")
    return {result}
"""

_SEARCH = """\
    for stride in {strides}:  # some cells hold several knots
        k += stride * (inside > KNOTS[stride:].take(k, mode="clip"))
"""


def write(net: Compiled, path: Path, form: str) -> None:
    graph, arithmetic = net.graph, arithmetic_type(net.dtype)
    if form == "table":
        # Callers pass float64 to a float32 network, and knots rounded to float32 would miss those.
        arithmetic = "float64"
        title, widest, body = "A piecewise-linear function", 1, _table(lookup_of(net, arithmetic))
    else:
        title, widest, body = "A ReLU network", max(graph.sizes), _network(graph, arithmetic)
    forward = _SCALAR_FORWARD if is_scalar(graph) else _ROWS_FORWARD
    text = _MODULE.format(
        title=title,
        summary=summary_comment(net, "#"),
        dtype=net.dtype,
        chunk=np.clip(_VALUES_A_CHUNK // widest, *_CHUNK_LIMITS),
        body=body,
        forward=forward.format(arithmetic=arithmetic, inputs=graph.inputs, outputs=graph.outputs),
    )
    path.write_text(text, encoding="ascii", newline="\n")


def load_forward(path: Path) -> Callable[[AnyArray], AnyArray]:
    """Run a module that `write` has just written, and return its `forward`."""
    forward: Callable[[AnyArray], AnyArray] = runpy.run_path(str(path))["forward"]
    return forward


def _network(graph: Graph, dtype: str) -> str:
    check_size(dense_size(graph), smaller_way(graph))
    chain, indent = graph.is_chain, " " * 8
    layers = []
    for layer in graph.layers:
        arrays = (layer.weight.toarray(), layer.bias)
        parts = [_array(array.astype(dtype), indent) for array in arrays]
        if not chain:
            parts += [f'"{layer.activation}"', str(layer.sources)]
        layers.append("    (\n" + "".join(f"{indent}{part},\n" for part in parts) + "    ),\n")
    return (_CHAIN if chain else _SKIPPING).format(layers="".join(layers))


def _table(lookup: Lookup) -> str:
    check_size(lookup.size)
    result = "offset"
    if lookup.kept_range:
        ends = (repr(end).replace("inf", "np.inf") for end in lookup.kept_range)
        result = f"np.clip(offset, {', '.join(ends)})"
    return _TABLE.format(
        owners=_array(lookup.owners.astype(np.int64)),
        knots=_array(lookup.padded_knots),
        values=_array(lookup.values),
        slopes=_array(lookup.slopes),
        low=lookup.low,
        high=lookup.high,
        scale=lookup.scale,
        shift=lookup.shift,
        search=_SEARCH.format(strides=lookup.strides) if lookup.steps else "",
        origin="inside" if lookup.flat_tails else "x",
        result=result,
    )


def _array(values: AnyArray, indent: str = "") -> str:
    """An expression for the array, whose later lines start with `indent`."""
    words, dtype, inner = digits(values), f"np.{values.dtype}", indent + "    "
    if values.size > _LONGEST_LITERAL:
        text = f'"""\n{inner}{wrapped(words, " ", inner)}\n{indent}"""'
        return f'np.fromstring({text}, {dtype}, sep=" ").reshape{values.shape}'
    if values.ndim == 2:
        width = values.shape[1]
        rows = (words[k : k + width] for k in range(0, len(words), width))
        words = [f"[{wrapped(row, ', ', inner + ' ')}]" for row in rows]
    items = wrapped(words, ", ", inner)
    if "\n" in items or len(items) > _LONGEST_INLINE:
        items = f"\n{inner}{items},\n{indent}"
    return f"np.array([{items}], {dtype})"
