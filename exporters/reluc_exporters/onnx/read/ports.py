"""How a model's input and output tensors hold rows of numbers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from reluc_core.arrays import AnyArray, epsilon
from reluc_core.errors import RelucError
from reluc_core.ir.graph import Graph
from reluc_core.limits import MAX_TRACED_VALUES
from reluc_exporters.onnx.runtime import session

# onnxruntime holds a layer's values for a whole batch; this many stay in a processor's cache.
_VALUES_A_BATCH = 2**17
# Past this many nodes, onnxruntime's optimiser takes far longer than the runs it would speed up.
_MOST_OPTIMIZED_NODES = 1000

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
        stacked = rows.reshape([*counts, *(size for size in self.sizes if size is not None)])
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


def coarsest_dtype(ports: Sequence[Port]) -> str:
    return max((port.dtype for port in ports), key=epsilon)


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


def row_runner(model: onnx.ModelProto, graph: Graph) -> tuple[str, Callable[[AnyArray], AnyArray]]:
    """A real runtime's name, and the model in it as a map from `[N, inputs]` to `[N, outputs]`."""
    optimize = len(model.graph.node) <= _MOST_OPTIMIZED_NODES
    ports, loaded = ports_of(model), session(model, threads=1, optimize=optimize)
    cuts = np.cumsum([port.features for port in ports])[:-1]
    fixed = ports[0].fixed_rows
    step = fixed or max(16, _VALUES_A_BATCH // max(graph.sizes))

    def run_batch(x: AnyArray) -> AnyArray:
        batch = np.resize(x, (fixed, x.shape[1])) if fixed else x
        feeds = {
            port.name: np.asarray(port.tensor(part), port.dtype, order="C")
            for port, part in zip(ports, np.split(batch, cuts, axis=1), strict=True)
        }
        outputs = loaded.run(feeds)
        if sum(y.size for y in outputs) != len(batch) * graph.outputs:
            raise RelucError("the model drops or adds rows in a large batch; export it again")
        return np.hstack([y.reshape(len(batch), -1)[: len(x)] for y in outputs])

    def run(x: AnyArray) -> AnyArray:
        return np.concatenate([run_batch(x[k : k + step]) for k in range(0, len(x), step)])

    return loaded.name, run
