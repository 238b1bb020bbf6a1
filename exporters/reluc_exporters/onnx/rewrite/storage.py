"""Writing a model, with a copy of the external data that it still uses."""

import itertools
import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from google.protobuf.message import EncodeError  # type: ignore[import-untyped]
from onnx import ModelProto, TensorProto
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from reluc_core.errors import RelucError
from reluc_core.limits import MAX_ONNX_BYTES
from reluc_exporters.onnx.files import all_tensors, load_model

_CHUNK_BYTES = 2**24
# Runtimes map a large tensor into memory, which on Windows needs an offset divisible by 64 kB.
_ALIGNMENT = 2**16
_ALIGNED_FROM_BYTES = 2**20


def data_files(model: ModelProto, path: Path) -> set[Path]:
    """The files that hold the external data of the model read from `path`."""
    external = filter(uses_external_data, all_tensors(model))
    locations = {ExternalDataInfo(tensor).location for tensor in external}
    return {(path.parent / location).resolve() for location in locations}


def data_name(origin: Path, data: set[Path], output: Path) -> str:
    """A name for the output's data file: a free one, or that of the older output's own data.

    The original keeps its `data`, even if it is rewritten in place: a copy of the model may point
    at it, and two files cannot be replaced in one step.
    """
    if output.resolve() in data:
        raise RelucError(
            f"cannot write {output}: it holds the model's weights; choose another name"
        )
    outdated: set[Path] = set()
    if data:
        with suppress(RelucError):
            outdated = data_files(load_model(output, weights=False), output)
    outdated -= {*data, origin.resolve()}
    files = (Path(f"{output}{f'.{k}' if k else ''}.data") for k in itertools.count())
    return next(f.name for f in files if not os.path.lexists(f) or f.resolve() in outdated)


def write_model(model: ModelProto, origin: Path, path: Path, data: str) -> None:
    """Write the model read from `origin`, repointing its external tensors to the file `data`."""
    if external := list(filter(uses_external_data, all_tensors(model))):
        with (path.parent / data).open("wb") as file:
            for tensor in external:
                _move(tensor, origin.parent, file, data)
    too_large = RelucError(
        "the rewritten model would pass the 2 GB that an ONNX file can hold; "
        "save the original with external data"
    )
    try:
        content = model.SerializeToString(deterministic=True)
    except (EncodeError, ValueError) as error:
        raise too_large from error
    if len(content) > MAX_ONNX_BYTES:
        raise too_large
    path.write_bytes(content)


def _move(tensor: TensorProto, folder: Path, file: BinaryIO, location: str) -> None:
    info = ExternalDataInfo(tensor)
    with (folder / info.location).open("rb") as source:
        start = info.offset or 0
        length = source.seek(0, os.SEEK_END) - start if info.length is None else info.length
        if length >= _ALIGNED_FROM_BYTES:
            file.write(bytes(-file.tell() % _ALIGNMENT))
        offset = file.tell()
        source.seek(start)
        for done in range(0, length, _CHUNK_BYTES):
            file.write(source.read(min(_CHUNK_BYTES, length - done)))
    del tensor.external_data[:]
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))
