"""The ONNX operators that move elements about or compute constants, on NumPy arrays.

Each function takes the operator's inputs in order, then its attributes by name.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from reluc_core.arrays import AnyArray
from reluc_exporters.onnx.read.tensors import Unreadable, check_size, common_shape


def array_of(tensor: TensorProto | SparseTensorProto) -> AnyArray:
    if isinstance(tensor, TensorProto):
        return numpy_helper.to_array(tensor)
    check_size(*tensor.dims)
    values, places = array_of(tensor.values), array_of(tensor.indices)
    dense = np.zeros(tuple(tensor.dims), values.dtype)
    np.put(
        dense, places if places.ndim == 1 else np.ravel_multi_index(places.T, dense.shape), values
    )
    return dense


def _numbers(values: Any) -> tuple[int, ...]:
    return tuple(np.ravel(values).tolist())


def _reshape(data: AnyArray, shape: AnyArray, /, allowzero: int = 0) -> AnyArray:
    sizes = _numbers(shape)
    return data.reshape([n if n or allowzero else data.shape[k] for k, n in enumerate(sizes)])


def _flatten(data: AnyArray, /, axis: int = 1) -> AnyArray:
    return data.reshape(int(np.prod(data.shape[:axis])), -1)


def _squeeze(data: AnyArray, /, axes: Any = None) -> AnyArray:
    return data.squeeze(None if axes is None else _numbers(axes))


def _expand(data: AnyArray, shape: AnyArray, /) -> AnyArray:
    sizes = np.broadcast_shapes(data.shape, _numbers(shape))
    check_size(*sizes)
    return np.broadcast_to(data, sizes)


def _tile(data: AnyArray, repeats: AnyArray, /) -> AnyArray:
    check_size(data.size, *repeats)
    return np.tile(data, repeats)


def _slice(
    data: AnyArray, /, starts: Any, ends: Any, axes: Any = None, steps: Any = None
) -> AnyArray:
    axes = range(len(starts)) if axes is None else axes
    steps = [1] * len(starts) if steps is None else steps
    cuts = [slice(None)] * data.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Going backwards from before the first element, ONNX starts at it and Python does not.
        cuts[axis] = slice(max(int(start), -data.shape[axis]), int(end), int(step))
    return data[tuple(cuts)]


def _split(data: AnyArray, /, split: Any = None, axis: int = 0, *, num_outputs: int) -> Any:
    check_size(num_outputs, 1000)
    sizes = [-(-data.shape[axis] // num_outputs)] * num_outputs if split is None else split
    return np.split(data, np.cumsum(sizes)[:-1], axis)


def _gather(data: AnyArray, indices: AnyArray, /, axis: int = 0) -> AnyArray:
    check_size(data.size // data.shape[axis], indices.size)
    return np.asarray(data.take(indices, axis))


def _pad(
    data: AnyArray, fill: AnyArray, /, pads: Any, axes: Any = None, mode: bytes = b"constant"
) -> AnyArray:
    widths = np.zeros((data.ndim, 2), dtype=np.int64)
    widths[slice(None) if axes is None else axes] = np.reshape(pads, (2, -1)).T
    check_size(*(widths.sum(axis=1) + data.shape))
    if mode == b"constant":
        return np.pad(data, widths, constant_values=fill.item())
    return np.pad(data, widths, mode.decode())  # type: ignore[call-overload, no-any-return]


MOVES: dict[str, Callable[..., Any]] = {
    "Identity": lambda data, /: data,
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": _squeeze,
    "Unsqueeze": lambda data, /, axes: np.expand_dims(data, _numbers(axes)),
    "Transpose": lambda data, /, perm=None: data.transpose(perm),
    "Expand": _expand,
    "Tile": _tile,
    "Slice": _slice,
    "Split": _split,
    "Gather": _gather,
    "Pad": _pad,
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
}
"""Operators whose result is made of their data's elements."""


def _constant(
    *,
    value: Any = None,
    sparse_value: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> AnyArray:
    if value is not None or sparse_value is not None:
        return array_of(value or sparse_value)
    if value_float is not None or value_floats is not None:
        return np.array(value_floats or value_float, np.float32)
    return np.array(value_int if value_ints is None else value_ints, np.int64)


def _filled(shape: AnyArray, /, value: Any = None) -> AnyArray:
    fill = np.zeros((), np.float32) if value is None else array_of(value).reshape(())
    return _expand(fill, shape)


def _range(start: AnyArray, limit: AnyArray, delta: AnyArray, /) -> AnyArray:
    check_size((limit.item() - start.item()) // delta.item())
    return np.arange(start.item(), limit.item(), delta.item(), dtype=start.dtype)


def _divide(a: AnyArray, b: AnyArray) -> AnyArray:
    if a.dtype.kind not in "iu":
        return a / b
    if not b.all():
        raise Unreadable("divides by zero")
    return np.asarray((a - np.fmod(a, b)) // b)


def _elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
    def compute(*args: AnyArray) -> Any:
        common_shape(args)
        return function(*args)

    return compute


def _product(data: AnyArray, /, axes: Any = None, keepdims: int = 1) -> Any:
    return data.prod(None if axes is None else _numbers(axes), keepdims=bool(keepdims))


CONSTANTS: dict[str, Callable[..., Any]] = {
    "Constant": _constant,
    "ConstantOfShape": _filled,
    "Range": _range,
    "Cast": lambda data, /, to, saturate=1: data.astype(helper.tensor_dtype_to_np_dtype(to)),
    "ReduceProd": _product,
    "Mod": lambda a, b, /, fmod=0: _elementwise(np.fmod if fmod else np.mod)(a, b),
    "Neg": lambda a, /: -a,
    "Abs": lambda a, /: abs(a),
    "Relu": lambda a, /: np.maximum(a, 0),
    "Not": lambda a, /: ~a,
    "Sqrt": lambda a, /: np.sqrt(a),
    "Floor": lambda a, /: np.floor(a),
    "Ceil": lambda a, /: np.ceil(a),
    "Reciprocal": lambda a, /: 1 / a,
    "Add": _elementwise(lambda a, b: a + b),
    "Sub": _elementwise(lambda a, b: a - b),
    "Mul": _elementwise(lambda a, b: a * b),
    "Div": _elementwise(_divide),
    "Equal": _elementwise(lambda a, b: a == b),
    "Less": _elementwise(lambda a, b: a < b),
    "Greater": _elementwise(lambda a, b: a > b),
    "Where": _elementwise(lambda test, yes, no: np.where(test, yes, no)),
    "Max": _elementwise(lambda *args: reduce(np.maximum, args)),
    "Min": _elementwise(lambda *args: reduce(np.minimum, args)),
}
"""Operators on constants. IEEE 754 fixes each result, so it is the one that any runtime gets."""
