"""What `rewrite` did, for people and for programs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from reluc.report import Row, aligned, bound_text, counted
from reluc_core.domain import WHOLE_LINE, Domain
from reluc_exporters.onnx.rewrite.bounds import Bound
from reluc_exporters.onnx.rewrite.plan import Left

# The text stays readable for a model with thousands of regions; the fields hold them all.
_MOST_GROUPS = 40
_MOST_NAMES = 12
# Below the rounding of any value that a model computes with.
_NEGLIGIBLE = 1e-30


@dataclass(frozen=True)
class Replaced:
    """A region that is now a ReLU network."""

    tensor: str  # its output
    source: str  # its input
    function: str
    operators: tuple[str, ...]
    pieces: int
    neurons: int  # for each element; in a chain, for the whole layer
    domain: Domain | None = WHOLE_LINE  # where `error` holds; None for what the input box leads to
    error: float = 0.0  # the bound on its output for the same input, `rounding` included
    rounding: float = 0.0  # the part of `error` that is measured; the rest is proved
    tail_ulps: int = 0  # how many ulps of its output a sloped infinite tail adds to `error`
    exact: bool = True  # whether the function is piecewise linear, so that only rounding is left


@dataclass(frozen=True, repr=False)
class Rewritten:
    path: Path
    form: str
    replaced: tuple[Replaced, ...]
    left: tuple[Left, ...]
    bounds: tuple[Bound, ...]  # empty unless the model is a dense network
    bound_note: str  # for which inputs the bounds hold, or why there are none
    differences: Mapping[str, float]  # the largest seen in each output; empty if not run
    difference_note: str  # what ran the two models on which inputs, or why nothing did
    frozen: tuple[str, ...]  # weights that were also inputs, until a chain folded them in
    unused_files: tuple[Path, ...]  # the old data of a model that was rewritten in place

    @property
    def bound(self) -> float | None:
        """How far any output of a dense network can move."""
        return max((bound.error for bound in self.bounds), default=None)

    @property
    def difference(self) -> float | None:
        """The largest difference seen in any output."""
        return max(self.differences.values(), default=None)

    def data(self) -> dict[str, Any]:
        """The report as plain data. Every key is always present."""
        return {
            "path": str(self.path),
            "form": self.form,
            "replaced": [dict(vars(region)) for region in self.replaced],
            "left": [dict(vars(region)) for region in self.left],
            "bound": self.bound,
            "bounds": [{**asdict(bound), "error": bound.error} for bound in self.bounds],
            "bound_note": self.bound_note,
            "difference": self.difference,
            "differences": dict(self.differences),
            "difference_note": self.difference_note,
            "frozen": list(self.frozen),
            "unused_files": list(map(str, self.unused_files)),
        }

    def __str__(self) -> str:
        rows = _grouped("replaced", ((_replaced_text(r), r.tensor) for r in self.replaced))
        rows = rows or [("replaced", "nothing to replace in this model")]
        rows += _grouped("left", ((f"{_title(r)}: {r.reason}", r.tensor) for r in self.left))
        if self.replaced:
            rows += [*self._bound_rows(), *self._difference_rows()]
        rows += _grouped("folded", (("a weight that is an input no more", n) for n in self.frozen))
        rows += _capped([("unused", f"{file}, the old data") for file in self.unused_files])
        state = f"in {self.form} form" if self.replaced else "unchanged"
        rows.append(("wrote", f"{self.path}, {state}"))
        # Names come from the file, and may hold terminal control codes.
        return aligned((a, "".join(c if c.isprintable() else "?" for c in b)) for a, b in rows)

    def __repr__(self) -> str:
        return f"<Rewritten {self.path}: {len(self.replaced)} replaced, {len(self.left)} left>"

    def _bound_rows(self) -> list[Row]:
        rows = [
            (
                "bound",
                f"{bound.tensor} moves by <= {bound_text(bound.error)} {self.bound_note}: "
                f"{_parts(max(bound.proved), max(bound.rounding))}",
            )
            for bound in self.bounds
        ]
        return rows or [("bound", f"none for the whole model: {self.bound_note}")]

    def _difference_rows(self) -> list[Row]:
        rows = [
            ("measured", f"{name} differs by up to {difference:.2e} ({self.difference_note})")
            for name, difference in self.differences.items()
        ]
        return _capped(rows) or [("measured", f"nothing: {self.difference_note}")]


def _title(region: Replaced | Left) -> str:
    spelled = ", ".join(region.operators)
    return (
        spelled if spelled.lower() == region.function.lower() else f"{region.function} ({spelled})"
    )


def _replaced_text(region: Replaced) -> str:
    where = {None: "its range", WHOLE_LINE: "the whole line"}.get(region.domain, region.domain)
    size = f"{counted(region.pieces, 'piece')}, {counted(region.neurons, 'neuron')}"
    error = f"error <= {bound_text(region.error)}"
    error += f" ({_parts(region.error - region.rounding, region.rounding)})"
    if region.exact:
        error = "exact" + f", but for rounding of {region.error:.1e}" * (region.error > _NEGLIGIBLE)
    if region.tail_ulps:
        error += f"; {region.tail_ulps} ulps more on a sloped tail"
    return f"{_title(region)} on {where}: {size}, {error}"


def _parts(proved: float, rounding: float) -> str:
    measured = f", plus {rounding:.1e} measured for rounding"
    return f"{bound_text(proved)} proved{measured}" if rounding else "proved"


def _grouped(heading: str, entries: Iterable[tuple[str, str]]) -> list[Row]:
    """Each distinct text once, above the tensors that it is about."""
    groups = defaultdict(list)
    for text, tensor in entries:
        groups[text].append(tensor)
    rows = []
    for text, tensors in groups.items():
        more = f" and {len(tensors) - _MOST_NAMES:,} more" * (len(tensors) > _MOST_NAMES)
        rows.append((heading, f"{len(tensors):,} x {text}"))
        rows.append(("", f"  at {', '.join(tensors[:_MOST_NAMES])}{more}"))
    return _capped(rows)


def _capped(rows: list[Row]) -> list[Row]:
    if len(rows) <= 2 * _MOST_GROUPS:
        return rows
    return [*rows[: 2 * _MOST_GROUPS], ("", "and more; --json lists them all")]
