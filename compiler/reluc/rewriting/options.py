"""The arguments of `rewrite`, checked."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto

from reluc.arguments import read_box, read_choice, read_domain, shown
from reluc.files import check_writable
from reluc_core.domain import Box, Domain
from reluc_core.errors import RelucError
from reluc_exporters.onnx.operators import OPERATORS
from reluc_exporters.onnx.read.ports import ports_of
from reluc_exporters.onnx.rewrite.feeds import Limits
from reluc_exporters.onnx.rewrite.scope import Scope
from reluc_exporters.onnx.rewrite.selection import ACTIVATIONS, Selection


def read_paths(path: Any, output: Any) -> tuple[Path, Path]:
    for value, name in ((path, "the model"), (output, "the output")):
        if not isinstance(value, str | os.PathLike) or "\0" in str(value):
            raise RelucError(f"{name} is {shown(value)}, but must be a path; name a .onnx file")
    if Path(output).suffix.lower() != ".onnx":
        raise RelucError(f"cannot write {output}: a rewritten model is ONNX; end its name in .onnx")
    return Path(path), check_writable(output)


def read_selection(keep: Any, only: Any, clip: bool) -> Selection:
    selection = Selection(_read_names(keep, "keep"), _read_names(only, "only"), bool(clip))
    if both := selection.keep & selection.only:
        raise RelucError(f"{min(both)} is in both keep and only; take it out of one")
    return selection


def _read_names(value: Any, option: str) -> frozenset[str]:
    """Operators or activations in any case: a list of them, or one text with commas."""
    known = sorted({name.rpartition(":")[2].lower() for name in (*OPERATORS, *ACTIVATIONS)})
    words = () if value is None else value
    if isinstance(words, str) or not isinstance(words, Iterable):
        words = [words]
    names = (name.strip().lower() for word in words for name in str(word).split(","))
    return frozenset(read_choice(name, f"in {option}, the activation", known) for name in names)


def read_ranges(value: Any, scope: Scope) -> tuple[Domain | None, dict[str, Domain]]:
    """The range of every region's input, or else ranges by tensor or operator."""
    if not isinstance(value, Mapping):
        return None if value is None else read_domain(value, "the range"), {}
    known = {
        name
        for inner in scope.all_scopes()
        for k in range(len(inner.nodes))
        if inner.is_pointwise(k)
        for name in (inner.operators[k], *inner.variables(k))
    }
    for name in value.keys() - known:
        raise RelucError(
            f"a range is given for {shown(name)}, which is no elementwise operator of the model "
            "and no tensor that one reads; use a name as the model spells it"
        )
    return None, {name: read_domain(ends, f"the range of {name}") for name, ends in value.items()}


def read_input_box(value: Any, model: ModelProto) -> tuple[Box | None, Limits]:
    """A range for each input value, and the same in the shape of each input tensor."""
    if value is None:
        return None, {}
    ports = ports_of(model)
    if isinstance(value, Mapping) and value.keys() == {port.name for port in ports}:
        box = tuple(ends for port in ports for ends in read_box(value[port.name], port.features)[1])
    else:
        _, box = read_box(value, sum(port.features for port in ports))
    cuts = np.cumsum([port.features for port in ports])[:-1]
    parts = zip(ports, np.split(np.array(box).T, cuts, axis=1), strict=True)
    return box, {port.name: (port.tensor(ends[:1]), port.tensor(ends[1:])) for port, ends in parts}
