"""Everything that an ONNX model says about the network in it."""

from dataclasses import dataclass

import onnx

from reluc_core.compiled import Compiled
from reluc_core.domain import WHOLE_LINE
from reluc_core.ir.graph import Graph
from reluc_exporters.lookup import TablePieces
from reluc_exporters.onnx.metadata import read_record
from reluc_exporters.onnx.read.ports import Port, ports_of
from reluc_exporters.onnx.read.trace import trace
from reluc_exporters.onnx.table import read_table


@dataclass(frozen=True)
class Reading:
    model: onnx.ModelProto
    ports: list[Port]
    graph: Graph
    record: Compiled | None  # the graph with what reluc claimed of it, if reluc wrote the model
    rounded: bool  # whether its linear layers hold constants, such as 1/3, that were rounded
    table: TablePieces | None  # of a model in `table` form, which has no neurons


def read_model(model: onnx.ModelProto) -> Reading:
    ports = ports_of(model)
    if table := read_table(model):
        from reluc_core.topologies.lower import Request, lower

        graph, rounded = lower(table.shape, "compact", Request(WHOLE_LINE)).graph, False
    else:
        traced = trace(model)
        graph, rounded = traced.graph, traced.rounded
    return Reading(model, ports, graph, read_record(model, graph), rounded, table)
