"""The dense network in a model, read as a graph."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

from onnx import ModelProto, ValueInfoProto
from onnx.external_data_helper import uses_external_data

from reluc_core.errors import RelucError
from reluc_core.ir.graph import Graph
from reluc_exporters.onnx.files import all_tensors, read_external
from reluc_exporters.onnx.read.ports import Port, coarsest_dtype, ports_of
from reluc_exporters.onnx.read.trace import Trace, trace
from reluc_exporters.onnx.rewrite.feeds import required_inputs
from reluc_exporters.onnx.rewrite.fitting import cause_of
from reluc_exporters.onnx.rewrite.regions import Region
from reluc_exporters.onnx.rewrite.scope import Scope
from reluc_exporters.onnx.rewrite.tensors import count_weights

# What turns a network's scores into a decision. The dense network ends before these.
_HEADS = {"Softmax", "LogSoftmax", "Hardmax", "ArgMax", "ArgMin", "TopK", "ZipMap"}
# What exporters put after a decision, to give it its type and its labels.
_LABELLING = {"ArrayFeatureExtractor", "Cast", "Flatten", "Identity", "Reshape", "Squeeze"}
# Past these sizes a bound takes longer than the rewrite, so it is worked out only on request.
_MOST_WEIGHTS, _MOST_NODES, _MOST_FEATURES = 10**7, 2000, 10**4

FREE_ROWS = "the size of its input's last axis is not fixed"


class NotDense(Exception):
    """Why a model cannot be treated as a dense network, as a clause."""


@contextmanager
def _as_not_dense() -> Iterator[None]:
    try:
        yield
    except RelucError as refusal:
        raise NotDense(cause_of(refusal)) from None


class Dense:
    """The part of a model before any Softmax or other decision."""

    def __init__(self, model: ModelProto, scope: Scope) -> None:
        self._scope = scope
        self.tail: set[int] = set()  # the decisions, and the nodes after them
        variable = {value.name for value in required_inputs(model.graph)}
        decided: set[str] = set()
        ends = [output.name for output in model.graph.output]
        for k, node in enumerate(scope.nodes):
            if node.op_type in _HEADS or not decided.isdisjoint(node.input):
                self.tail.add(k)
                decided.update(node.output)
                ends += node.input
            elif not variable.isdisjoint(node.input):
                variable.update(node.output)
        computed = variable - scope.inputs
        self.outputs = [name for name in dict.fromkeys(ends) if name in computed]
        self._source = model

    def score_tolerance(self, output_tol: float) -> float:
        """How far the scores may move. A Softmax moves by less, and a LogSoftmax up to twice."""
        tail = {self._scope.nodes[k].op_type for k in self.tail}
        if others := tail - _HEADS - _LABELLING:
            raise NotDense(f"the model goes on after its decision, with {min(others)}")
        return output_tol / 2 if "LogSoftmax" in tail else output_tol

    @property
    def is_large(self) -> bool:
        return (
            len(self._scope.nodes) > _MOST_NODES
            or count_weights(self._source) > _MOST_WEIGHTS
            or sum(port.features for port in self.ports) > _MOST_FEATURES
        )

    @cached_property
    def ports(self) -> list[Port]:
        with _as_not_dense():
            return ports_of(self._source)

    @property
    def has_fixed_rows(self) -> bool:
        """Whether the model says how many values a row of each input holds."""
        shapes = (self._scope.shapes[port.name] for port in self.ports)
        return all(shape is not None and (len(shape) < 2 or shape[-1]) for shape in shapes)

    @property
    def dtype(self) -> str:
        return coarsest_dtype(self.ports)

    @cached_property
    def _loaded(self) -> ModelProto:
        """A copy of the model that holds its weights."""
        model = ModelProto()
        model.CopyFrom(self._source)
        for tensor in filter(uses_external_data, all_tensors(model)):
            read_external(tensor, self._scope.path)
        return model

    def read(self, tensors: Sequence[str], regions: Iterable[Region] = ()) -> Trace:
        """The graph that computes these tensors, with one layer for each of the regions."""
        scope = self._scope
        # The reader takes a free last axis to have size 1, which only pointwise nodes cannot tell.
        if not self.has_fixed_rows and not all(
            scope.is_pointwise(k) or name == "Constant" for k, name in enumerate(scope.operators)
        ):
            raise NotDense(FREE_ROWS)
        del self._loaded.graph.output[:]
        self._loaded.graph.output.extend(ValueInfoProto(name=name) for name in tensors)
        with _as_not_dense():
            return trace(self._loaded, {r.output: (r.source, r.expr) for r in regions})

    def widths(self, graph: Graph) -> list[int]:
        """How many of the graph's outputs belong to each output tensor."""
        others = [self.read([name]).graph.outputs for name in self.outputs[:-1]]
        return [*others, graph.outputs - sum(others)]
