"""The record of a network in an ONNX model's metadata."""

import json

from onnx import ModelProto, helper

from reluc_core.compiled import Compiled
from reluc_core.ir.graph import Graph
from reluc_exporters.fields import parse_object
from reluc_exporters.record import from_record, summary, to_record

_RECORD = "reluc.record"


def write_record(model: ModelProto, net: Compiled) -> None:
    """The summary is for people; only the record is read back."""
    entries = {f"reluc.{key}": text for key, text in summary(net).items()}
    record = json.dumps(to_record(net), allow_nan=False, separators=(",", ":"))
    helper.set_model_props(model, {**entries, _RECORD: record})


def read_record(model: ModelProto, graph: Graph) -> Compiled | None:
    """The graph with what the model claims of it, or None if reluc did not write the model."""
    for entry in model.metadata_props:
        if entry.key == _RECORD:
            return from_record(parse_object(entry.value, f"the model's {_RECORD} metadata"), graph)
    return None
