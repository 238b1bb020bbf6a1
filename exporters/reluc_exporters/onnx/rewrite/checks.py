"""Running each network by itself, the model for its ranges, and both models side by side."""

import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, TensorProto, helper

from reluc_core.compiled import Compiled
from reluc_core.errors import RelucError
from reluc_core.progress import task
from reluc_exporters.check import judge, trial_of
from reluc_exporters.onnx.emit import Fragment
from reluc_exporters.onnx.nodes import element_type
from reluc_exporters.onnx.rewrite.feeds import Feeds
from reluc_exporters.onnx.rewrite.scope import Names, Scope
from reluc_exporters.onnx.rewrite.storage import write_model
from reluc_exporters.onnx.rewrite.tensors import FLOATS
from reluc_exporters.onnx.runtime import Session, reference_session, session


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


def require_loadable(path: Path, complaint: str) -> None:
    """Accept a model that fails the checker only if onnxruntime takes it, as it does its own."""
    try:
        session(path, optimize=False)
    except RelucError:
        raise RelucError(
            f"{path} is not a valid ONNX model ({complaint}); export it again"
        ) from None


def check_fragment(net: Compiled, fragment: Fragment, source: str, opset: int) -> None:
    """Run the nodes that are about to be spliced in against the network's claim."""
    ends = [
        [helper.make_tensor_value_info(name, element_type(net.dtype), [None, width])]
        for name, width in (
            (source, net.graph.inputs),
            (fragment.nodes[-1].output[0], net.graph.outputs),
        )
    ]
    graph = helper.make_graph(fragment.nodes, "network", *ends, fragment.initializers)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", opset)])
    running = _open(model)
    label = f"the network for {net.claim.target}" if net.claim else "the chain"
    judge(trial_of(net), lambda x: running.run({source: x})[0], net.dtype, label)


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
        write_model(_with_extremes(model, tensors), scope.path, path, "probe.data")
        running, seen = _open(path), []
        for feeds in batches:
            seen.append(running.run(feeds))
            progress.done += 1
    extremes = np.reshape(seen, (len(batches), -1, 2))
    lows, highs = np.fmin.reduce(extremes[..., 0]), np.fmax.reduce(extremes[..., 1])
    return dict(zip(tensors, zip(lows.tolist(), highs.tolist(), strict=True), strict=True))


def compare(
    original: Path, draft: Path, outputs: Sequence[str], batches: Sequence[Feeds], given: bool
) -> Comparison:
    """Run both files on all of the user's batches, or on the first generated one that works."""
    with task("running both models"):
        try:
            runner, expected = _run_original(original, batches, given)
        except _NotRun as reason:
            return Comparison({}, str(reason))
        running = _open(draft, like=runner)
        largest = dict.fromkeys(outputs, 0.0)
        for feeds, before in expected:
            for name, a, b in zip(outputs, before, running.run(feeds), strict=True):
                largest[name] = max(largest[name], _difference(a, b))
    runners = " and ".join(dict.fromkeys([runner, running.name]))
    return Comparison(largest, f"{runners}, {'given' if given else 'generated'} inputs")


class _NotRun(Exception):
    """The original model cannot be run here, so there is nothing to compare with."""


def _run_original(
    path: Path, batches: Sequence[Feeds], given: bool
) -> tuple[str, list[tuple[Feeds, list[Any]]]]:
    """The runtime's name, and each batch with its outputs. Only one model is loaded at a time."""
    try:
        running = _open(path)
    except RelucError as refusal:
        raise _NotRun(refusal) from None
    if given:
        return running.name, [(feeds, running.run(feeds)) for feeds in batches]
    for feeds in batches:
        try:
            return running.name, [(feeds, running.run(feeds))]
        except RelucError:
            continue
    raise _NotRun("no inputs that suit the model could be generated; give some")


def _open(model: ModelProto | Path, like: str = "") -> Session:
    """Without the optimiser, which is slow on large graphs and would run other nodes than these."""
    try:
        return session(model, optimize=False)
    except RelucError as refusal:
        if like == "onnxruntime":
            raise
        # The model's opset may be newer than onnxruntime knows.
        try:
            return reference_session(model)
        except RelucError:
            raise refusal from None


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
    probe, names = ModelProto(), Names(model)
    probe.CopyFrom(model)
    del probe.graph.output[:]
    for tensor in tensors:
        for op_type in ("ReduceMin", "ReduceMax"):
            prefix = names.prefix()
            extreme, wide = f"{prefix}extreme", f"{prefix}wide"
            probe.graph.node.append(helper.make_node(op_type, [tensor], [extreme], keepdims=0))
            probe.graph.node.append(
                helper.make_node("Cast", [extreme], [wide], to=TensorProto.DOUBLE)
            )
            probe.graph.output.append(helper.make_tensor_value_info(wide, TensorProto.DOUBLE, []))
    return probe
