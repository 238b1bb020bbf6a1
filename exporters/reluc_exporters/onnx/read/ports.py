"""How a model's input and output tensors hold rows of numbers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from reluc_core.arrays import AnyArray, Floats
from reluc_core.errors import RelucError
from reluc_core.limits import MAX_TRACED_VALUES

FLOAT_TYPES: dict[int, str] = {
    onnx.TensorProto.FLOAT16: "float16",
    onnx.TensorProto.FLOAT: "float32",
    onnx.TensorProto.DOUBLE: "float64",
}


@dataclass(frozen=True)
class Port:
    """One input tensor. Its free axes count rows; with none, so does the first of several axes."""

    name: str
    dtype: str
    sizes: tuple[int | None, ...]  # None along the axes that count rows
    fixed_rows: int | None  # the one batch size that the model takes, if it has one

    @property
    def features(self) -> int:
        return math.prod(size for size in self.sizes if size is not None)

    def tensor(self, rows: AnyArray, counts: Sequence[int] = ()) -> AnyArray:
        """`[N, features]` in this port's shape, with the given sizes of the free axes."""
        free = [axis for axis, size in enumerate(self.sizes) if size is None]
        counts = counts or [len(rows), *[1] * len(free)][: len(free)]
        stacked = rows.reshape(*counts, *(size for size in self.sizes if size is not None))
        return np.moveaxis(stacked, range(len(free)), free)


def ports_of(model: onnx.ModelProto) -> list[Port]:
    weights = {tensor.name for tensor in model.graph.initializer}
    ports = [_port(value) for value in model.graph.input if value.name not in weights]
    if not ports:
        raise RelucError("the model has no input; export it with one")
    if len({port.fixed_rows for port in ports}) > 1:
        raise RelucError("the model's inputs differ in batch size; export them with the same one")
    if sum(port.features for port in ports) * (ports[0].fixed_rows or 1) > MAX_TRACED_VALUES:
        raise RelucError(f"the model's input has more than {MAX_TRACED_VALUES:,} values; shrink it")
    return ports


def _port(value: onnx.ValueInfoProto) -> Port:
    tensor = value.type.tensor_type
    if tensor.elem_type not in FLOAT_TYPES:
        raise RelucError(
            f"the input {value.name!r} is not a tensor of float16, float32 or float64; "
            "export the model with one of those"
        )
    dtype = FLOAT_TYPES[tensor.elem_type]
    if not tensor.HasField("shape"):
        return Port(value.name, dtype, (None, 1), None)
    sizes = [dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim]
    if sizes.count(None) > 1 and sizes[-1] is None:
        # A free last axis is either more rows or one feature, and size 1 suits both.
        sizes[-1] = 1
    if None in sizes:
        return Port(value.name, dtype, tuple(sizes), None)
    if len(sizes) > 1:
        return Port(value.name, dtype, (None, *sizes[1:]), sizes[0])
    return Port(value.name, dtype, tuple(sizes), 1)


def row_runner(model: onnx.ModelProto) -> Callable[[AnyArray], Floats]:
    """The model in a real runtime, as a function from `[N, inputs]` to `[N, outputs]`."""
    from reluc_exporters.onnx.runtime import session

    ports, running = ports_of(model), session(model)
    cuts = np.cumsum([port.features for port in ports])[:-1]

    def run_batch(x: AnyArray) -> AnyArray:
        feeds = {
            port.name: np.asarray(port.tensor(part), port.dtype, order="C")
            for port, part in zip(ports, np.split(x, cuts, axis=1), strict=True)
        }
        outputs = [y.reshape(len(x), -1) for y in running.run(None, feeds)]
        return outputs[0] if len(outputs) == 1 else np.hstack(outputs)

    def run(x: AnyArray) -> Floats:
        size = ports[0].fixed_rows or len(x)
        batches = x if size == len(x) else np.resize(x, (len(x) + -len(x) % size, x.shape[1]))
        parts = [run_batch(batch) for batch in np.split(batches, len(batches) // size)]
        return np.concatenate(parts, dtype=np.float64)[: len(x)]

    return run
