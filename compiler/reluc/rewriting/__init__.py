"""Rewriting a whole ONNX model so that its activations are ReLUs."""

from pathlib import Path
from typing import Any

from onnx import ModelProto

from reluc.arguments import read_choice, read_tol
from reluc.files import PathLike, staged
from reluc.rewriting.job import Job, Outcome
from reluc.rewriting.options import read_input_box, read_paths, read_ranges, read_selection
from reluc.rewriting.report import Rewritten
from reluc_core.errors import RelucError
from reluc_exporters.onnx.emit import FORMS, OLDEST_OPSET
from reluc_exporters.onnx.files import load_model
from reluc_exporters.onnx.rewrite import checks
from reluc_exporters.onnx.rewrite.dense import Dense
from reluc_exporters.onnx.rewrite.expose import inline_functions, unfuse
from reluc_exporters.onnx.rewrite.feeds import generated_feeds, read_feeds
from reluc_exporters.onnx.rewrite.fitting import Fitter
from reluc_exporters.onnx.rewrite.plan import make_plans
from reluc_exporters.onnx.rewrite.ranges import Ranges
from reluc_exporters.onnx.rewrite.scope import Names, Scope, opset_of
from reluc_exporters.onnx.rewrite.storage import data_files, data_name, write_model

# Expand came with this opset, and broadcasting one before. Only a table needs more.
_OLDEST_FOR_RELUS = 8
_NOTHING = "nothing was replaced"


def rewrite(
    path: PathLike,
    output: PathLike,
    *,
    tol: float | None = None,
    form: str | None = None,
    output_tol: float | None = None,
    keep: Any = None,
    only: Any = None,
    clip: bool = False,
    domain: Any = None,
    range: Any = None,
    calibration: Any = None,
    inputs: Any = None,
) -> Rewritten:
    """Replace the activations of the ONNX model at `path` with ReLUs, and write it to `output`.

    Args:
        tol: the largest error of each activation; by default 1e-3, or more in 16-bit formats.
        form: "elementwise" (the default), "chain", "pointwise" or "table".
        output_tol: in place of `tol`, how far any output of a dense network may move.
        keep: operators or activations, such as "Tanh" or "gelu", to leave as they are.
        only: the operators or activations to replace, if not all.
        clip: whether to turn `Clip` into ReLUs too.
        domain: the range of the model's inputs: one `(low, high)` for all, or one for each.
        range: the values that enter functions with no straight asymptotes, such as `Exp`:
            `(low, high)`, or a dict of them by operator or tensor name.
        calibration: inputs from which to take those ranges.
        inputs: inputs on which to compare the two models. Like `calibration`, an array, a dict of
            arrays, a .npy or .npz file, or a list of these.
    """
    path, output = read_paths(path, output)
    form = "elementwise" if form is None else read_choice(form, "form", FORMS)
    if tol is not None and output_tol is not None:
        raise RelucError("tol and output_tol were given together; give one of them")
    tol = None if tol is None else read_tol(tol)
    output_tol = None if output_tol is None else read_tol(output_tol, "output_tol")
    selection = read_selection(keep, only, clip or form == "chain")

    model, valid = _open(path)
    old_data = data_files(model, path)
    data = data_name(path, old_data, output)
    in_place = output.exists() and output.samefile(path)
    box, limits = read_input_box(domain, model)
    examples = [] if calibration is None else read_feeds(calibration, model.graph, "calibration")
    given = examples if inputs is None else read_feeds(inputs, model.graph, "inputs")

    model = inline_functions(model)
    names = Names(model)
    unfuse(model, selection, names)
    scope = Scope.of(model, path)
    ranges = Ranges(scope, Dense(model, scope), *read_ranges(range, scope), box=box)
    if examples:
        ranges.seen = checks.calibrate(model, scope, examples)
    # The pointwise form is for accelerators, and promises them no Cast.
    fitter = Fitter(tol, widen=form != "pointwise")
    plans = make_plans(scope, selection, fitter, ranges)

    outcome, comparison = Outcome((), (), _NOTHING), checks.Comparison({}, _NOTHING)
    if any(plan.replaced or plan.leaky for plan in plans):
        _check_opset(path, scope.opset, form)
        job = Job(model, plans, ranges, names, output_tol)
        outcome = job.chained(tol) if form == "chain" else job.spliced(form, fitter)
        with staged(output) as [draft]:
            write_model(model, path, draft, data)
            if valid:
                checks.require_valid(draft)
            batches = given or generated_feeds(model.graph, limits)
            comparison = checks.compare(path, draft, model.graph, batches, bool(given))
    elif not in_place:
        with staged(output) as [draft]:
            # Inlining and unfusing were for nothing, so this starts afresh.
            write_model(load_model(path, weights=False), path, draft, data)
    return Rewritten(
        path=output,
        form=form,
        replaced=outcome.replaced,
        left=tuple(left for plan in plans for left in plan.left),
        bounds=outcome.bounds,
        bound_note=outcome.bound_note,
        differences=comparison.differences,
        difference_note=comparison.about,
        frozen=tuple(sorted(scope.inputs - {value.name for value in model.graph.input})),
        unused_files=tuple(sorted(old_data)) if in_place and outcome.replaced else (),
    )


def _open(path: Path) -> tuple[ModelProto, bool]:
    """The model, without its external weights, and whether it passes ONNX's full check."""
    model = load_model(path, weights=False)
    if complaint := checks.checker_complaint(path):
        checks.require_loadable(path, complaint)
    if not opset_of(model):
        model.opset_import.add(domain="", version=OLDEST_OPSET)
    return model, not complaint


def _check_opset(path: Path, opset: int, form: str) -> None:
    oldest = OLDEST_OPSET if form == "table" else _OLDEST_FOR_RELUS
    if opset < oldest:
        raise RelucError(
            f"{path} has opset {opset}, but the {form} form needs {oldest} or newer; "
            "raise it with onnx.version_converter"
        )
