"""Saving a network: write each file as a draft, run it, and only then let the files appear."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from reluc.files import PathLike, check_writable, staged
from reluc_core.arrays import AnyArray
from reluc_core.compiled import Compiled
from reluc_core.errors import RelucError
from reluc_core.ir.evaluate import evaluate
from reluc_core.progress import task
from reluc_exporters import json, numpy
from reluc_exporters.c.run import find_compiler, run_header
from reluc_exporters.c.write import write as write_header
from reluc_exporters.check import Forward, judge, trial_of
from reluc_exporters.forms import arithmetic_type, require_relu

# The forms of each format, the default first. Source code has one network form for any shape.
_SOURCE_FORMS = ("network", "chain", "elementwise", "table")
_FORMS = {
    ".onnx": ("chain", "network", "elementwise", "pointwise", "table"),
    ".py": _SOURCE_FORMS,
    ".h": _SOURCE_FORMS,
    ".json": ("network", "chain", "elementwise"),
}
# onnxruntime holds a layer's values for a whole batch; this many stay in a processor's cache.
_VALUES_A_BATCH = 2**20
# Past this many layers, onnxruntime's optimiser takes far longer than the check it would speed up.
_MOST_OPTIMIZED_LAYERS = 500


@dataclass(frozen=True)
class Saved:
    """A file that was written, and how it did when it was run."""

    path: Path
    runner: str  # what ran it
    deviation: float | None  # the largest seen, from the fit or else the graph; None if not run


def check_outputs(paths: Sequence[PathLike], form: str | None = None) -> None:
    """Refuse a suffix, form or place that cannot be written, before any work is spent."""
    for path in paths:
        if not isinstance(path, str | os.PathLike) or "\0" in str(path):
            raise RelucError(f"cannot write {path!r}: it is not a path; name a file such as f.onnx")
        if _suffix(path) not in _FORMS:
            raise RelucError(
                f"cannot write {path}: its suffix names no format; use one of {', '.join(_FORMS)}"
            )
        check_writable(path)
    # A .json file always holds the network and its pieces, so beside others it ignores the form.
    for suffix in [s for s in map(_suffix, paths) if s != ".json"] or map(_suffix, paths):
        if form is not None and form not in _FORMS[suffix]:
            raise RelucError(
                f"a {suffix} file has no form {form!r}; use one of {', '.join(_FORMS[suffix])}"
            )


def save(
    net: Compiled, paths: Sequence[PathLike], *, form: str | None = None, opset: int | None = None
) -> list[Saved]:
    """Write the network to each path, in the format of its suffix: all of the files, or none."""
    check_outputs(paths, form)
    if not paths:
        return []
    require_relu(net.graph)
    with staged(*paths) as drafts:
        for draft in drafts:
            with task(f"writing {draft.name}"):
                _write(net, draft, form or "network", opset)
        trial = trial_of(net)
        saved = []
        for path, draft in zip(paths, drafts, strict=True):
            with task(f"checking {draft.name}"):
                runners = _runners(net, draft, form)
                deviations = [
                    judge(trial, forward, net.dtype, f"{path}, run by {name},")
                    for name, forward in runners.items()
                ]
            runner = " and ".join(runners) or "not run (no working C compiler found)"
            saved.append(Saved(Path(path), runner, max(deviations, default=None)))
    return saved


def _suffix(path: PathLike) -> str:
    return Path(path).suffix.lower()


def _write(net: Compiled, draft: Path, form: str, opset: int | None) -> None:
    match _suffix(draft):
        case ".onnx":
            from reluc_exporters.onnx.write import DEFAULT_OPSET, write

            form = "chain" if form == "network" else form
            write(net, draft, form, DEFAULT_OPSET if opset is None else opset)
        case ".py":
            numpy.write(net, draft, form)
        case ".h":
            write_header(net, draft, form)
        case _:
            json.write(net, draft)


def _runners(net: Compiled, draft: Path, form: str | None) -> dict[str, Forward]:
    """The draft as a function, under the name of each program that is to run it."""
    match _suffix(draft):
        case ".onnx":
            return _onnx_runners(net, draft, form)
        case ".py":
            return {"NumPy": numpy.load_forward(draft)}
        case ".h":
            compiler = find_compiler()
            if compiler is None:
                return {}
            return {Path(compiler).name: partial(run_header, compiler, draft, net)}
        case _:
            graph = json.read(draft).graph
            return {"reluc": lambda x: evaluate(graph, x, net.dtype)}


def _onnx_runners(net: Compiled, draft: Path, form: str | None) -> dict[str, Forward]:
    from reluc_exporters.onnx.runtime import Session, reference_session, session

    # A pointwise model has nodes for each weight where the others have them for each layer.
    steps = net.graph.weight.nnz if form == "pointwise" else len(net.graph.sizes)
    model = draft.read_bytes()  # onnxruntime opens only paths that are valid UTF-8
    sessions = [session(model, threads=1, optimize=steps <= _MOST_OPTIMIZED_LAYERS)]
    # onnxruntime carries float16 in float32 from node to node, which hides most of its rounding.
    if net.dtype != arithmetic_type(net.dtype):
        sessions.append(reference_session(model))
    widest = 1 if form == "table" else max(net.graph.sizes)
    batch = max(16, _VALUES_A_BATCH // widest)

    def in_batches(loaded: Session) -> Forward:
        def forward(x: AnyArray) -> AnyArray:
            starts = range(0, len(x), batch)
            return np.concatenate([loaded.run({"x": x[k : k + batch]})[0] for k in starts])

        return forward

    return {loaded.name: in_batches(loaded) for loaded in sessions}
