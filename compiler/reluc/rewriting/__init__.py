"""Rewriting a whole ONNX model so that its activations are ReLUs."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from onnx import ModelProto

from reluc.arguments import read_choice, read_tol
from reluc.files import PathLike, staged
from reluc.rewriting.options import read_input_box, read_paths, read_ranges, read_selection
from reluc.rewriting.report import Replaced, Rewritten
from reluc_core.compose.substitute import Replaced as Part
from reluc_core.domain import WHOLE_LINE, Box
from reluc_core.errors import RelucError
from reluc_core.proof.promise import TAIL_ULPS
from reluc_exporters.onnx.emit import FORMS, OLDEST_OPSET
from reluc_exporters.onnx.files import load_model
from reluc_exporters.onnx.rewrite import checks
from reluc_exporters.onnx.rewrite.chain import build_chain, write_chain
from reluc_exporters.onnx.rewrite.dense import TYPICAL, Bound, Dense, NotDense, bound_spliced
from reluc_exporters.onnx.rewrite.expose import inline_functions, unfuse
from reluc_exporters.onnx.rewrite.feeds import generated_feeds, read_feeds
from reluc_exporters.onnx.rewrite.fitting import Fitter, label_of
from reluc_exporters.onnx.rewrite.plan import Plan, make_plans
from reluc_exporters.onnx.rewrite.ranges import Ranges
from reluc_exporters.onnx.rewrite.scope import Names, Scope, opset_of
from reluc_exporters.onnx.rewrite.splice import splice
from reluc_exporters.onnx.rewrite.storage import data_name, write_model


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
    data = data_name(model, path, output)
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

    job = _Job(model, plans, fitter, ranges, names, tol, output_tol)
    if not any(plan.replaced or plan.leaky for plan in plans):
        # Inlining and unfusing were for nothing, and are undone.
        model, outcome = load_model(path, weights=False), _Outcome((), (), "nothing was replaced")
    else:
        outcome = job.chained() if form == "chain" else job.spliced(form)

    comparison = checks.Comparison({}, "nothing was replaced")
    with staged(output) as [draft]:
        write_model(model, path, draft, data)
        if outcome.replaced:
            if valid:
                checks.require_valid(draft)
            batches = given or generated_feeds(model.graph, limits)
            comparison = checks.compare(path, draft, model.graph, batches, bool(given))
    return Rewritten(
        path=output,
        form=form,
        replaced=outcome.replaced,
        left=tuple(left for plan in plans for left in plan.left),
        bounds=outcome.bounds,
        bound_note=outcome.bound_note,
        differences=comparison.differences,
        difference_note=comparison.about,
    )


def _open(path: Path) -> tuple[ModelProto, bool]:
    """The model, without its external weights, and whether it passes ONNX's full check."""
    model = load_model(path, weights=False)
    if complaint := checks.checker_complaint(path):
        checks.require_loadable(path, complaint)
    if not opset_of(model):
        model.opset_import.add(domain="", version=OLDEST_OPSET)
    if opset_of(model) < OLDEST_OPSET:
        raise RelucError(
            f"{path} has opset {opset_of(model)}, but rewriting needs {OLDEST_OPSET} or newer; "
            "raise it with onnx.version_converter"
        )
    return model, not complaint


@dataclass(frozen=True)
class _Outcome:
    replaced: tuple[Replaced, ...]
    bounds: tuple[Bound, ...]
    bound_note: str


@dataclass(frozen=True)
class _Job:
    """A model and the plans for it. Either method edits the model."""

    model: ModelProto
    plans: list[Plan]
    fitter: Fitter
    ranges: Ranges
    names: Names
    tol: float | None
    output_tol: float | None

    def spliced(self, form: str) -> _Outcome:
        dense, box = self.ranges.dense, self.ranges.box
        bounds: tuple[Bound, ...] = ()
        try:
            self._check_boundable()
            bounds = bound_spliced(dense, self.plans[-1], self.fitter, box, self.output_tol)
            note = _where(box)
        except NotDense as reason:
            if self.output_tol is not None:
                raise RelucError(
                    f"output_tol needs a proved bound, but {reason}; use tol"
                ) from None
            note = str(reason)
        replaced = tuple(region for plan in self.plans for region in _listed(plan))
        splice(self.model, self.plans, form, self.names)
        return _Outcome(replaced, bounds, note)

    def chained(self) -> _Outcome:
        dense, box, plan = self.ranges.dense, self.ranges.box, self.plans[-1]
        try:
            dense.check_holds(self.plans)
            self._check_nothing_assumed()
            for left in plan.left:
                if plan.scope.producer[left.tensor] not in dense.tail:
                    raise NotDense(f"{left.function} at {left.tensor!r} stays ({left.reason})")
            chain = build_chain(dense, plan, box, self.tol, self.output_tol)
            replaced = _listed(plan)
            write_chain(self.model, dense, plan, chain, self.names)
        except NotDense as reason:
            raise RelucError(
                f"the chain form needs a dense network that is all ReLUs, but {reason}; "
                "use the elementwise form"
            ) from None
        folded = (_folded(region, chain.parts.get(region.tensor), box) for region in replaced)
        return _Outcome(tuple(folded), chain.bounds, _where(chain.box))

    def _check_boundable(self) -> None:
        dense = self.ranges.dense
        dense.check_holds(self.plans)
        self._check_nothing_assumed()
        if self.output_tol is not None and set(dense.decisions) - {"Softmax"}:
            raise NotDense(f"the model ends in {', '.join(dense.decisions)}")

    def _check_nothing_assumed(self) -> None:
        for region, fitted in self.plans[-1].replaced.values():
            domain = fitted.job.domain
            if domain != WHOLE_LINE and (region.source, domain) not in self.ranges.proved:
                raise NotDense(f"nothing proves that {region.source!r} stays in {domain}")


def _listed(plan: Plan) -> list[Replaced]:
    """The plan's replacements, in the graph's order."""
    listed = {
        k: Replaced(
            tensor=region.output,
            source=region.source,
            function=label_of(region.expr),
            operators=region.operators,
            domain=fitted.job.domain,
            pieces=fitted.pieces,
            neurons=fitted.net.graph.neurons,
            error=fitted.error,
            rounding=fitted.rounding,
            tail_ulps=TAIL_ULPS * fitted.sloped,
            exact=fitted.exact,
        )
        for k, (region, fitted) in plan.replaced.items()
    }
    for k in plan.leaky:
        (source, _), (tensor,) = plan.scope.nodes[k].input, plan.scope.nodes[k].output
        listed[k] = Replaced(
            tensor, source, "PRelu", ("PRelu",), WHOLE_LINE, 2, 2, 0.0, 0.0, 0, True
        )
    return [listed[k] for k in sorted(listed)]


def _folded(region: Replaced, part: Part | None, box: Box | None) -> Replaced:
    """The region as a chain holds it: fitted anew, and with its rounding in the model's bound."""
    region = replace(region, error=0.0, rounding=0.0, tail_ulps=0)
    if part is None:
        return region
    domain = None if box else region.domain
    return replace(
        region, domain=domain, pieces=part.pieces, neurons=part.neurons, error=part.error
    )


def _where(box: Box | None) -> str:
    if box is None:
        return f"for any input (rounding: for inputs in {TYPICAL})"
    return f"for inputs in {box[0]}" if len(set(box)) == 1 else "for inputs in the domain"
