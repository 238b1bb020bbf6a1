"""Running each network by itself, the model for its ranges, and both models side by side."""

import math
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, TensorProto, helper

from reluc_core.arrays import AnyArray
from reluc_core.errors import CheckFailed, RelucError
from reluc_core.progress import task
from reluc_exporters.check import Trial, judge
from reluc_exporters.onnx.emit import Fragment
from reluc_exporters.onnx.nodes import Nodes, element_type
from reluc_exporters.onnx.rewrite.feeds import Feeds
from reluc_exporters.onnx.rewrite.scope import Names, Scope, opset_of
from reluc_exporters.onnx.rewrite.storage import write_model
from reluc_exporters.onnx.rewrite.tensors import FLOATS
from reluc_exporters.onnx.runtime import Session, reference_session, session

# onnxruntime's time to load a graph grows faster than its nodes, and past this it dominates.
_MOST_NODES_RUN_UNASKED = 2 * 10**5


@dataclass(frozen=True)
class Comparison:
    """The two models on the same inputs. It is a measurement, and bounds nothing."""

    differences: dict[str, float]  # the largest in each output; empty if they could not be run
    about: str  # what ran them on what, or why they could not be run


def checker_complaint(path: Path) -> str | None:
    """What ONNX's full check has against the file."""
    try:
        with task("checking the model"):
            onnx.checker.check_model(path, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        return " ".join(str(error).split())
    return None


def require_valid(draft: Path) -> None:
    if complaint := checker_complaint(draft):
        raise CheckFailed(f"the rewritten model is invalid ({complaint}), so nothing was written")


def require_loadable(path: Path, complaint: str) -> None:
    """Accept a model that fails the checker only if onnxruntime takes it, as it does its own."""
    try:
        session(path, optimize=False)
    except RelucError:
        raise RelucError(
            f"{path} is not a valid ONNX model ({complaint}); export it again"
        ) from None


def check_fragment(
    fragment: Fragment, source: str, opset: int, trial: Trial, dtype: str, label: str
) -> None:
    """Run the nodes that are about to be spliced in against what is claimed of them."""
    inputs, outputs = (
        [helper.make_tensor_value_info(name, element_type(dtype), [None, None])]
        for name in (source, fragment.nodes[-1].output[0])
    )
    graph = helper.make_graph(fragment.nodes, "network", inputs, outputs, fragment.initializers)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", opset)])
    running = _open(model, graph)
    judge(trial, lambda x: running.run({source: x})[0], dtype, label)


def calibrate(
    model: ModelProto, scope: Scope, batches: Sequence[Feeds]
) -> dict[str, tuple[float, float]]:
    """The lowest and highest value of each tensor that a pointwise node of the main graph reads."""
    read = (scope.variables(k) for k in range(len(scope.nodes)) if scope.is_pointwise(k))
    tensors = sorted({name for names in read for name in names if scope.types.get(name) in FLOATS})
    if not tensors:
        return {}
    with tempfile.TemporaryDirectory() as folder, task("calibrating", len(batches)) as progress:
        path = Path(folder, "probe.onnx")
        try:
            write_model(_with_extremes(model, tensors), scope.path, path, "probe.data")
        except OSError as error:
            raise RelucError(
                f"calibration needs a copy of the model in {folder}: {error.strerror}; "
                "point TMPDIR at a place with room"
            ) from error
        running, seen = _open(path, model.graph), []
        for feeds in batches:
            seen.append(running.run(feeds))
            progress.done += 1
    extremes: AnyArray = np.array(seen).reshape(len(batches), -1, 2)
    lows, highs = np.fmin.reduce(extremes[..., 0]), np.fmax.reduce(extremes[..., 1])
    return dict(zip(tensors, zip(lows.tolist(), highs.tolist(), strict=True), strict=True))


def compare(
    original: Path, draft: Path, graph: GraphProto, batches: Sequence[Feeds], given: bool
) -> Comparison:
    """Run both files on all of the user's batches, or on the first generated one that works."""
    if not given and len(graph.node) > _MOST_NODES_RUN_UNASKED:
        return Comparison({}, "a model this large is slow to load; give inputs to compare anyway")
    with task("running both models"):
        try:
            before = _open(original, graph)
        except RelucError as refusal:
            return Comparison({}, str(refusal))
        expected = (
            [(feeds, before.run(feeds)) for feeds in batches] if given else _first(before, batches)
        )
        if not expected:
            return Comparison({}, "no inputs that suit the model could be generated; give some")
        runner = before.name
        del before  # so that only one model's weights are in memory
        after = (
            session(draft, optimize=False) if runner == "onnxruntime" else reference_session(draft)
        )
        largest = {value.name: 0.0 for value in graph.output}
        for feeds, outputs in expected:
            for value, a, b in zip(graph.output, outputs, after.run(feeds), strict=True):
                largest[value.name] = max(largest[value.name], _difference(a, b))
    return Comparison(largest, f"{runner}, {'given' if given else 'generated'} inputs")


def _first(running: Session, batches: Sequence[Feeds]) -> list[tuple[Feeds, list[AnyArray]]]:
    for feeds in batches:
        with suppress(RelucError):
            return [(feeds, running.run(feeds))]
    return []


def _open(model: ModelProto | Path, graph: GraphProto) -> Session:
    """Without the optimiser, which is slow on large graphs and would run other nodes than these."""
    # onnxruntime neither takes nor returns NumPy arrays of bfloat16.
    if any(
        v.type.tensor_type.elem_type == TensorProto.BFLOAT16 for v in (*graph.input, *graph.output)
    ):
        return reference_session(model)
    try:
        return session(model, optimize=False)
    except RelucError as refusal:
        # The model's opset may be newer than onnxruntime knows.
        with suppress(RelucError):
            return reference_session(model)
        raise refusal


def _difference(a: Any, b: Any) -> float:
    """The largest difference between two outputs, wherever the first is finite."""
    if isinstance(a, dict):
        a, b = list(a.values()), list(b.values())
    if isinstance(a, list):
        return max(map(_difference, a, b), default=0.0) if len(a) == len(b) else math.inf
    a, b = np.asarray(a), np.asarray(b)
    if a.shape != b.shape or a.dtype.kind in "OSUc":
        return 0.0 if np.array_equal(a, b) else math.inf
    a, b = a.astype(np.float64), b.astype(np.float64)
    with np.errstate(all="ignore"):
        gaps = np.abs(a - b)[np.isfinite(a)]
    return float(np.where(np.isnan(gaps), np.inf, gaps).max(initial=0))


def _with_extremes(model: ModelProto, tensors: Sequence[str]) -> ModelProto:
    """A copy of the model whose outputs are each tensor's minimum and maximum."""
    probe, nodes = ModelProto(), Nodes(Names(model).prefix(), opset_of(model))
    probe.CopyFrom(model)
    del probe.graph.output[:]
    for tensor in tensors:
        for operator in ("ReduceMin", "ReduceMax"):
            extreme = nodes.cast(nodes.add(operator, tensor, keepdims=0), "float64")
            probe.graph.output.append(
                helper.make_tensor_value_info(extreme, TensorProto.DOUBLE, [])
            )
    probe.graph.node.extend(nodes.fragment.nodes)
    return probe
