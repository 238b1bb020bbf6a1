"""Inputs to run a model on: the user's, or generated ones."""

import math
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from onnx import GraphProto, TensorProto, ValueInfoProto, helper

from reluc_core.arrays import AnyArray
from reluc_core.errors import RelucError
from reluc_exporters.onnx.rewrite.tensors import FLOATS, shape_of

Feeds = dict[str, AnyArray]
Limits = Mapping[str, tuple[AnyArray, AnyArray]]
"""The lowest and highest values of an input, in shapes that broadcast to it."""

# A dense network gets many rows; anything with larger rows, such as an image, a batch of two.
_MANY_ROWS, _FEW_ROWS = 1024, 2
_SMALL_ROW = 1024
# The size of other free axes: a short sentence, or an image that survives five halvings.
_FREE_AXIS = 32
_MOST_ELEMENTS = 2**26


def required_inputs(graph: GraphProto) -> list[ValueInfoProto]:
    defaults = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in defaults]


def read_feeds(data: Any, graph: GraphProto, option: str) -> list[Feeds]:
    """Batches from an array, a dict of arrays, a .npy or .npz file, or a list of any of these."""
    data = list(data) if isinstance(data, Iterator) else data
    several = isinstance(data, list | tuple) and all(
        isinstance(item, Mapping | np.ndarray | str | os.PathLike) for item in data
    )
    if several and not data:
        raise RelucError(f"{option} is empty; give at least one batch")
    return [_batch(item, graph, option) for item in (data if several else [data])]


def generated_feeds(graph: GraphProto, limits: Limits) -> list[Feeds]:
    """Seeded inputs to try in turn, since a model may not take every size it declares free.

    Floats are standard normal, or lie within their limits. Integers are 0 or 1, and masks all 1.
    """
    values = required_inputs(graph)
    if any(v.type.tensor_type.elem_type in (0, TensorProto.STRING) for v in values):
        return []
    small = all(
        value.type.tensor_type.elem_type in FLOATS
        and math.prod(_shape(value, 1, _FREE_AXIS)) <= _SMALL_ROW
        for value in values
    )
    attempts = []
    for sizes in ((_MANY_ROWS if small else _FEW_ROWS, _FREE_AXIS), (_FREE_AXIS,) * 2, (1, 1)):
        shapes = [_shape(value, *sizes) for value in values]
        if shapes not in attempts and sum(map(math.prod, shapes)) <= _MOST_ELEMENTS:
            attempts.append(shapes)
    return [_drawn(values, shapes, limits) for shapes in attempts]


def _shape(value: ValueInfoProto, rows: int, free: int) -> tuple[int, ...]:
    shape = shape_of(value)
    if shape is None:
        return (rows,)
    return tuple((free if k else rows) if size is None else size for k, size in enumerate(shape))


def _drawn(values: list[ValueInfoProto], shapes: list[tuple[int, ...]], limits: Limits) -> Feeds:
    random = np.random.default_rng(0)
    feeds = {}
    for value, shape in zip(values, shapes, strict=True):
        drawn: AnyArray
        if value.type.tensor_type.elem_type in FLOATS:
            low, high = limits.get(value.name, (-np.inf, np.inf))
            drawn = np.clip(random.standard_normal(shape), low, high)
            if np.isfinite(low).all() and np.isfinite(high).all():
                share = random.random(shape)
                drawn = low * (1 - share) + high * share
        else:
            ones = "mask" in value.name.lower() or math.prod(shape) == 1
            drawn = random.integers(int(ones), 2, shape)
        with np.errstate(over="ignore"):
            feeds[value.name] = np.asarray(drawn).astype(_dtype(value))
    return feeds


def _batch(data: Any, graph: GraphProto, option: str) -> Feeds:
    if isinstance(data, str | os.PathLike):
        data = _load(data)
    required = [value.name for value in required_inputs(graph)]
    if isinstance(data, Mapping) and list(data) == ["arr_0"]:
        data = data["arr_0"]  # how np.savez names an array that was given no name
    arrays = data if isinstance(data, Mapping) else dict.fromkeys(required[:1], data)
    values = {value.name: value for value in graph.input}
    if not set(required) <= arrays.keys() <= values.keys():
        given = f"arrays named {list(arrays)}" if arrays is data else "one array"
        raise RelucError(
            f"{option} holds {given}, but the model takes {required}; "
            "give one array for each input, under its name"
        )
    return {name: _converted(array, values[name], option) for name, array in arrays.items()}


def _load(path: str | os.PathLike[str]) -> AnyArray | Feeds:
    try:
        with open(path, "rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise RelucError(
            f"cannot read {path}: {error.strerror}; name a .npy or .npz file"
        ) from error
    except (EOFError, MemoryError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise RelucError(
            f"{path} is not a .npy or .npz file of plain arrays; write it with numpy.savez"
        ) from error


def _converted(data: Any, value: ValueInfoProto, option: str) -> AnyArray:
    try:
        array = np.asarray(data)
        if value.type.tensor_type.elem_type == TensorProto.STRING:
            return array.astype(object)
        with np.errstate(over="ignore"):
            array = array.astype(_dtype(value), order="C", casting="same_kind")
    except (KeyError, TypeError, ValueError) as error:
        raise RelucError(
            f"{option} for {value.name!r} is not an array that suits "
            f"{helper.printable_value_info(value)}; convert it"
        ) from error
    shape = shape_of(value)
    if shape is not None and (
        len(shape) != array.ndim
        or any(size not in (None, given) for size, given in zip(shape, array.shape, strict=True))
    ):
        raise RelucError(
            f"{option} has the shape {array.shape}, but the model takes "
            f"{helper.printable_value_info(value)}; reshape it, or give several batches"
        )
    return array


def _dtype(value: ValueInfoProto) -> np.dtype[Any]:
    return helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
