"""Opening an ONNX file and its external data, or refusing clearly."""

import os
import warnings
from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx.external_data_helper import (
    ExternalDataInfo,
    load_external_data_for_tensor,
    uses_external_data,
)

from reluc_core.errors import RelucError
from reluc_core.limits import MAX_ONNX_BYTES
from reluc_exporters.onnx.functions import subgraphs


def load_model(path: str | os.PathLike[str], *, weights: bool = True) -> onnx.ModelProto:
    """The model in a file. External data is checked, and with `weights` it is also read in.

    Without `weights`, external tensors still point into the model's folder, so that a model over
    2 GB can be edited.
    """
    path = Path(path)
    model = _parse(path)
    for tensor in filter(uses_external_data, all_tensors(model)):
        _check_external(tensor, path)
        if weights:
            read_external(tensor, path)
    return model


def read_external(tensor: onnx.TensorProto, path: Path) -> None:
    """Move an external tensor's bytes into it; `path` is the model's file."""
    try:
        with warnings.catch_warnings(action="ignore"):
            load_external_data_for_tensor(tensor, str(path.parent))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise RelucError(
            f"cannot read the external data of {tensor.name!r} in {path} ({error}); "
            "keep it in a plain file beside the model"
        ) from error


def all_graphs(model: onnx.ModelProto) -> Iterator[onnx.GraphProto | onnx.FunctionProto]:
    """The main graph, the local functions, and every branch and loop body inside them."""
    pending: list[onnx.GraphProto | onnx.FunctionProto] = [*model.functions, model.graph]
    while pending:
        graph = pending.pop()
        yield graph
        for node in graph.node:
            pending.extend(subgraphs(node))


def all_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Every initializer and tensor attribute, dense or sparse, at any depth."""
    for graph in all_graphs(model):
        sparse: list[onnx.SparseTensorProto] = []
        if isinstance(graph, onnx.GraphProto):
            yield from graph.initializer
            sparse.extend(graph.sparse_initializer)
        for node in graph.node:
            for attribute in node.attribute:
                yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
                if attribute.HasField("sparse_tensor"):
                    sparse.append(attribute.sparse_tensor)
        for tensor in sparse:
            yield from (tensor.values, tensor.indices)


def _parse(path: Path) -> onnx.ModelProto:
    if not os.path.isfile(path):
        raise RelucError(f"there is no file {path}; name an existing .onnx file")
    not_onnx = f"{path} is not an ONNX model, or is cut short; export or copy it again"
    try:
        if path.stat().st_size > MAX_ONNX_BYTES:
            raise RelucError(
                f"{path} is larger than the 2 GB that an ONNX file can hold; "
                "export it with external data"
            )
        model = onnx.load_model_from_string(path.read_bytes())
    except OSError as error:
        raise RelucError(f"cannot read {path}: {error.strerror}; fix that or copy it") from error
    except DecodeError as error:
        raise RelucError(not_onnx) from error
    # Protobuf has no signature, so other bytes can decode to a model with its fields missing.
    if not (model.ir_version > 0 and model.opset_import and model.graph.output):
        raise RelucError(not_onnx)
    return model


def _check_external(tensor: onnx.TensorProto, path: Path) -> None:
    about = f"{path} keeps {tensor.name!r} in external data"
    try:
        with warnings.catch_warnings(action="ignore"):
            info = ExternalDataInfo(tensor)
        file = (path.parent / info.location).resolve()
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        raise RelucError(f"{about}, but its place is garbled; export the model again") from error
    if not file.is_relative_to(path.parent.resolve()):
        raise RelucError(
            f"{about} at {info.location!r}, outside the model's folder; "
            "save the model with its data in a plain file beside it"
        )
    if not os.path.isfile(file):
        raise RelucError(f"{about}, but {info.location!r} is missing; put it beside the model")
    if file.stat().st_size < (info.offset or 0) + (info.length or 0):
        raise RelucError(f"{about}, but {info.location!r} is cut short; copy it again")
