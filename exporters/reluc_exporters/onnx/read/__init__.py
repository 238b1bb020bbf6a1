"""Reading an ONNX model into the IR, from its nodes and weights."""

import os
from dataclasses import dataclass

import onnx

from reluc_core.compiled import Compiled
from reluc_core.ir.graph import Graph
from reluc_exporters.onnx.files import load_model
from reluc_exporters.onnx.read.trace import trace


def graph_of(model: onnx.ModelProto) -> Graph:
    """What the model computes for one row of a batch."""
    return trace(model).graph
