"""A model is traced at one batch size, so what it computes must not depend on that size."""

from typing import Any

import numpy as np
from onnx import NodeProto

from reluc_exporters.onnx.read.arrays import MOVES
from reluc_exporters.onnx.read.tensors import NO_ROW, Traced, Unreadable, Value

_PICKING = ("Gather", "Pad", "Slice", "Split")
_SHAPING = ("ConstantOfShape", "Expand", "Reshape", "Tile")


class BatchSize:
    """Lets the size steer shapes, but never become a weight or choose among features."""

    def __init__(self) -> None:
        self._sized: set[str] = set()  # the constants that depend on it
        self._row_axes: dict[str, Any] = {}  # for each result of `Shape`, which of its entries do

    def follow(self, node: NodeProto, args: list[Any], attributes: dict[str, Any]) -> None:
        name, is_sized = node.op_type, [source in self._sized for source in node.input]
        if name == "Shape" and isinstance(args[0], Traced):
            part = slice(attributes.get("start"), attributes.get("end"))
            self._row_axes[node.output[0]] = _row_axes(args[0])[part]
        if name in ("Shape", "Size"):
            self._sized.update(node.output)
        elif not any(is_sized):
            return
        elif any(isinstance(arg, Traced) for arg in args):
            _check_use(name, args, is_sized)
        elif name in ("Gather", "Slice") and node.input[0] in self._row_axes:
            picked = MOVES[name](self._row_axes[node.input[0]], *args[1:], **attributes)
            self._sized.update(node.output if picked.any() or any(is_sized[1:]) else ())
        elif name not in _SHAPING or (is_sized[0] and name != "ConstantOfShape"):
            self._sized.update(node.output)


def _row_axes(tensor: Traced) -> Any:
    return np.array([np.diff(tensor.rows, axis=axis).any() for axis in range(tensor.rows.ndim)])


def _check_use(name: str, args: list[Value], is_sized: list[bool]) -> None:
    sized = [arg for arg, is_one in zip(args, is_sized, strict=True) if is_one]
    if any(isinstance(arg, Traced) or arg.dtype.kind not in "iu" for arg in sized):
        raise Unreadable("computes with the size of the batch")
    data = args[0]
    if name in _PICKING and isinstance(data, Traced) and np.ptp(data.ids[data.rows != NO_ROW]):
        raise Unreadable("picks features by the size of the batch")
