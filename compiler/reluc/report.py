"""What `compile` tells people and programs about a network."""

import math
from collections.abc import Iterable, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from typing import TYPE_CHECKING, Any

import numpy as np

from reluc_core.compiled import Claim, Compiled
from reluc_core.fit.result import Fit
from reluc_core.lowering.candidate import Candidate, Wishes
from reluc_core.proof.theorems import corollary_1, theorem_2

if TYPE_CHECKING:
    from reluc.saving import Saved

Row = tuple[str, str]
Steps = Sequence[tuple[str, int]]
_MOST_PIECES_FOR_STEPS = 1000  # the passes are run for the report only while they take no time
_DIGITS = 5
_MOST_RANGES = 8
_LONGEST_LABEL = 200
_MEASURES = {"max": "error", "mean": "mean error", "mean-square": "mean squared error"}


def aligned(rows: Iterable[Sequence[str]]) -> str:
    """Rows of cells as text in columns."""
    table = list(rows)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)


def bound_text(value: float, *, lower: bool = False) -> str:
    """A bound in five digits, rounded so that it still holds."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    outward = Context(prec=_DIGITS, rounding=ROUND_FLOOR if lower else ROUND_CEILING)
    return f"{float(outward.create_decimal(repr(float(value)))):.{_DIGITS - 1}e}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(label: str) -> str:
    """A label from a file may be of any length and hold terminal control codes."""
    start = "".join(c if c.isprintable() else "?" for c in label[:_LONGEST_LABEL])
    return start + "..." * (len(label) > _LONGEST_LABEL)


def network_rows(net: Compiled) -> list[Row]:
    graph = net.graph
    rows = [("target", _target_text(net, net.claim))] if net.claim else []
    if net.fit:
        rows += _fit_rows(net, net.fit)
    size = (
        f"{counted(graph.neurons, 'neuron')} in {counted(graph.depth, 'hidden layer')}, "
        f"width {graph.width:,}, {counted(graph.parameters, 'parameter')}, {net.dtype}"
    )
    rows.append(("network", f"{net.topology}: {size}" if net.topology else size))
    if len(net.steps) > 1:
        rows.append(("neurons", _steps_text(net.steps)))
    elif steps := _papers_steps(net):
        rows.append(("neurons", f"{_steps_text(steps)} in the paper's fixed-depth network"))
    if net.alternatives:
        rows.append(("others", ", ".join(f"{name} {cost}" for name, cost in net.alternatives)))
    if net.claim:
        rows.append(("bound", _claim_text(net.claim)))
    return rows


def _papers_steps(net: Compiled) -> Steps:
    """What the passes make of the paper's network, for a convex fit that went another way."""
    fit = net.fit
    if not (fit and fit.curvature and "fixed-depth" in dict(net.alternatives)):
        return ()
    if fit.pieces > _MOST_PIECES_FOR_STEPS:
        return ()
    wishes = Wishes(dtype=net.dtype, outside=net.outside)
    return Candidate(fit, "fixed-depth", wishes).lowered.steps


def _steps_text(steps: Steps) -> str:
    return " -> ".join(f"{name} {count:,}" for name, count in steps)


def saved_rows(files: "Iterable[Saved]") -> list[Row]:
    return [("wrote", f"{file.path}: {_check_text(file)}") for file in files]


def _check_text(file: "Saved") -> str:
    if file.deviation is None:
        return file.runner
    return f"largest deviation {file.deviation:.2e} in {file.runner}"


def _target_text(net: Compiled, claim: Claim) -> str:
    label = printable(claim.target)
    if net.box is None:
        return label
    if len(net.box) == 1:
        return f"{label} on {net.box[0]}"
    if len(net.box) > _MOST_RANGES and len(set(net.box)) == 1:
        return f"{label} for every input in {net.box[0]}"
    ranges = [f"{name} in {ends}" for name, ends in zip(net.variables, net.box, strict=True)]
    return f"{label} for {', '.join(ranges[:_MOST_RANGES])}" + ", ..." * (
        len(ranges) > _MOST_RANGES
    )


def _fit_rows(net: Compiled, fit: Fit) -> list[Row]:
    kind = "relative error" if fit.constraints.relative else "error"
    summary = (
        f"{counted(fit.pieces, 'piece')}, {kind} {bound_text(fit.error)} "
        f"({'proved' if fit.proved else 'sampled'}); "
        f"no fit of that size beats {bound_text(fit.lower_bound, lower=True)}"
    )
    rows = [("fit", summary)]
    if fit.piece_errors is not None and fit.pieces > 1:
        rows.append(("Theorem 1", f"piece errors differ by {np.ptp(fit.piece_errors):.1e}"))
    if bounds := theorem_2(fit):
        rows.append(("Theorem 2", _between(bounds, "least error of these pieces")))
    if bounds := corollary_1(fit, net.graph.neurons, net.graph.depth):
        rows.append(("Corollary 1", _between(bounds, "least error of these neurons")))
    return rows


def _between(bounds: tuple[float, float], subject: str) -> str:
    return f"{bound_text(bounds[0], lower=True)} <= {subject} <= {bound_text(bounds[1])}"


def _claim_text(claim: Claim) -> str:
    return (
        f"{'relative ' * claim.relative}{_MEASURES[claim.norm]} <= {bound_text(claim.error)}: "
        f"{bound_text(claim.error - claim.rounding)} {'proved' if claim.proved else 'not proved'}, "
        f"plus {claim.rounding:.1e} measured for rounding"
    )


def network_data(net: Compiled, files: "Iterable[Saved]" = ()) -> dict[str, Any]:
    """The report as plain data. Every key is always present."""
    claim, fit, graph = net.claim, net.fit, net.graph
    ranges = net.box and dict(zip(net.variables, net.box, strict=True))
    return {
        "target": claim and claim.target,
        "domain": net.box[0] if net.box and len(net.box) == 1 else ranges,
        "error": claim and claim.error,
        "rounding": claim and claim.rounding,
        "proved": bool(claim and claim.proved),
        "norm": claim and claim.norm,
        "relative": bool(claim and claim.relative),
        "pieces": fit and fit.pieces,
        "fit_error": fit and fit.error,
        "lower_bound": fit and fit.lower_bound,
        "theorem_2": fit and theorem_2(fit),
        "corollary_1": fit and corollary_1(fit, graph.neurons, graph.depth),
        "topology": net.topology,
        "dtype": net.dtype,
        "neurons": graph.neurons,
        "depth": graph.depth,
        "width": graph.width,
        "parameters": graph.parameters,
        "steps": [{"name": name, "neurons": count} for name, count in net.steps],
        "alternatives": dict(net.alternatives),
        "files": [
            {"path": str(file.path), "runner": file.runner, "deviation": file.deviation}
            for file in files
        ],
    }
