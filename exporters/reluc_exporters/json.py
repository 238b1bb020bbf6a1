"""The JSON format: the record, the pieces as slopes and intercepts, and the layers."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import coo_array

from reluc_core.arrays import DTYPES, Floats, largest
from reluc_core.compiled import Compiled
from reluc_core.errors import RelucError
from reluc_core.ir.graph import Graph, Layer
from reluc_exporters.fields import Field, parse_object
from reluc_exporters.record import check_version, from_record, to_record

# A layer is written as plain rows unless it is large and that would more than double the text.
_SMALL_LAYER = 4096
_ZEROS_A_WEIGHT = 12
# Other programs compute slopes and intercepts with other rounding; an edit is far larger.
_DERIVED_TOLERANCE = 1e-9

_encode = json.JSONEncoder(allow_nan=False).encode


def write(net: Compiled, path: Path) -> None:
    document = to_record(net)
    if net.fit:
        document["fit"] |= {
            "slopes": net.fit.slopes.tolist(),
            "intercepts": net.fit.intercepts.tolist(),
        }
    document["layers"] = [_layer_record(layer) for layer in net.graph.layers]
    with path.open("w", encoding="ascii", newline="\n") as file:
        file.writelines(_lines(document, "\n"))
        file.write("\n")


def _layer_record(layer: Layer) -> dict[str, Any]:
    rows, columns = layer.weight.shape
    if rows * columns <= _SMALL_LAYER + _ZEROS_A_WEIGHT * layer.weight.nnz:
        weight = layer.weight.toarray().tolist()
    else:
        entries = layer.weight.tocoo()
        parts = {"rows": entries.row, "columns": entries.col, "values": entries.data}
        weight = {key: part.tolist() for key, part in parts.items()}
    return {
        "activation": layer.activation,
        "sources": list(layer.sources),
        "weight": weight,
        "bias": layer.bias.tolist(),
    }


def _lines(value: Any, indent: str) -> Iterator[str]:
    """JSON text with a line for each field of an object, and each list of numbers on one line."""
    if isinstance(value, dict):
        brackets, entries = "{}", [(f'"{key}": ', item) for key, item in value.items()]
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        brackets, entries = "[]", [("", item) for item in value]
    else:
        yield _encode(value)
        return
    for k, (key, item) in enumerate(entries):
        yield f"{',' if k else brackets[0]}{indent}  {key}"
        yield from _lines(item, indent + "  ")
    yield indent + brackets[1]


def read(path: str | os.PathLike[str]) -> Compiled:
    """The network that a file holds. Every field is validated, and nothing is refitted."""
    try:
        document = parse_object(Path(path).read_bytes(), str(path))
    except OSError as error:
        raise RelucError(f"cannot read {path}: {error.strerror}; check the path") from error
    check_version(document)
    net = from_record(document, _graph(document))
    if net.fit:
        with np.errstate(over="ignore", invalid="ignore"):
            fit = net.fit
            _check_derived(document["fit"]["slopes"], fit.slopes, np.abs(fit.slopes))
            size = np.abs(fit.values[:-1]) + np.abs(fit.intercepts)
            _check_derived(document["fit"]["intercepts"], fit.intercepts, size)
    return net


def _check_derived(field: Field, expected: Floats, size: Floats) -> None:
    if not np.all(np.abs(field.numbers(len(expected)) - expected) <= _DERIVED_TOLERANCE * size):
        field.refuse("those of the pieces between the knots and values")


def _graph(document: Field) -> Graph:
    dtype = document["dtype"].choice(DTYPES)
    sizes = [len(document["variables"].items()) or document["variables"].refuse("one name or more")]
    fields = document["layers"].items() or document["layers"].refuse("one layer or more")
    layers = []
    for field in fields:
        layers.append(_layer(field, sizes))
        sizes.append(len(layers[-1].bias))
    fields[-1]["activation"].choice(["linear"])
    graph = Graph.from_layers(sizes[0], layers).stored_as(dtype)
    if not (np.isfinite(graph.weight.data).all() and np.isfinite(graph.bias).all()):
        document["dtype"].refuse(f"wide enough for the weights, which pass {largest(dtype):.6g}")
    return graph


def _layer(field: Field, sizes: list[int]) -> Layer:
    """One layer, given the sizes of the blocks before it."""
    bias = field["bias"].numbers()
    if not len(bias):
        field["bias"].refuse("one number or more")
    sources = field["sources"].indices(len(sizes)).tolist()
    if not sources or len(set(sources)) < len(sources):
        field["sources"].refuse("one block or more, each named once")
    weight = _weight(field["weight"], len(bias), sum(sizes[source] for source in sources))
    return Layer(weight, bias, field["activation"].choice(("relu", "linear")), tuple(sources))


def _weight(field: Field, rows: int, columns: int) -> Floats | coo_array:
    if not isinstance(field.value, dict):
        return field.matrix(rows, columns)
    values = field["values"].numbers()
    places = (
        field["rows"].indices(rows, len(values)),
        field["columns"].indices(columns, len(values)),
    )
    return coo_array((values, places), shape=(rows, columns))
