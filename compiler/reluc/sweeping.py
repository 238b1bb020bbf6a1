"""Error against size and speed, for each topology."""

import csv
import timeit
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import asdict, astuple, dataclass, fields, replace
from typing import Any

import numpy as np

from reluc.arguments import read_choice, read_count
from reluc.files import PathLike, staged
from reluc.plots import figure
from reluc.report import aligned
from reluc.targets import target_and_domain
from reluc_core.arrays import read_dtype
from reluc_core.compiled import Compiled
from reluc_core.errors import RelucError
from reluc_core.fit.optimal import fit_target
from reluc_core.fit.result import Fit
from reluc_core.limits import MAX_PIECES
from reluc_core.lowering.candidate import Wishes
from reluc_core.lowering.choose import compile_fit
from reluc_core.progress import task
from reluc_core.proof.theorems import theorem_2
from reluc_core.topologies.lower import TOPOLOGIES

_PIECES = (4, 8, 16, 32, 64, 128, 256)
_TIMED_INPUTS = 10_000
_MOST_TIMED_VALUES = 10**7  # a wide network is timed on fewer inputs, to bound its memory
_SAMPLES_A_PIECE = 32


@dataclass(frozen=True)
class SweepRow:
    topology: str
    pieces: int
    neurons: int
    depth: int
    parameters: int
    error: float  # the bound for the exported file
    fit_error: float
    uniform_error: float  # of interpolating at as many even knots; sampled
    theorem_2_lower: float | None
    theorem_2_upper: float | None
    nanoseconds: float  # for each input, in onnxruntime on one thread


@dataclass(frozen=True)
class Sweep(Sequence[SweepRow]):
    """The rows of a sweep. Prints as a table."""

    title: str
    rows: tuple[SweepRow, ...]
    skipped: dict[str, str]  # why a topology is missing at some or all sizes

    def __getitem__(self, index: Any) -> Any:
        return self.rows[index]

    def __len__(self) -> int:
        return len(self.rows)

    def __str__(self) -> str:
        def cell(value: object) -> str:
            return (
                f"{value:.4g}" if isinstance(value, float) else str("-" if value is None else value)
            )

        table = aligned([_COLUMNS, *([*map(cell, astuple(row))] for row in self.rows)])
        notes = (f"skipped {name}: {reason}" for name, reason in self.skipped.items())
        return "\n".join([self.title, table, *notes])

    def save(self, path: PathLike) -> None:
        """Write the rows as CSV."""
        with staged(path) as [draft], draft.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([_COLUMNS, *map(astuple, self.rows)])

    def plot(self, path: PathLike) -> None:
        """Draw the error against pieces, neurons, parameters and time, on log-log axes."""
        with figure(path, rows=2, columns=2, sharey=True, figsize=(10, 7.5)) as grid:
            for axes, column in zip(grid.flat, _PLOTTED, strict=True):
                for name in dict.fromkeys(row.topology for row in self.rows):
                    rows = [row for row in self.rows if row.topology == name]
                    axes.plot(*_curve(rows, column, "error"), "o-", markersize=3, label=name)
                axes.set(xlabel=_PLOTTED[column])
                if any(row.error > 0 and row.neurons > 0 for row in self.rows):
                    axes.set(xscale="log", yscale="log")
            each_size = sorted(self.rows, key=lambda row: row.pieces)
            for column, style in _REFERENCES.items():
                if curve := _curve(each_size, "pieces", column):
                    grid[0, 0].plot(*curve, style, linewidth=1, label=column.replace("_", " "))
            grid[0, 0].legend(fontsize="small")
            grid[0, 0].figure.supylabel("error bound")
            grid[0, 0].figure.suptitle(self.title[:100], parse_math=False)

    def data(self) -> dict[str, Any]:
        return asdict(self)


_COLUMNS = [field.name for field in fields(SweepRow)]
_PLOTTED = {
    "pieces": "pieces",
    "neurons": "neurons",
    "parameters": "parameters",
    "nanoseconds": "nanoseconds an input in onnxruntime",
}
_REFERENCES = {"uniform_error": "k-.", "theorem_2_upper": "k--", "theorem_2_lower": "k:"}


def _curve(rows: Iterable[SweepRow], across: str, up: str) -> list[tuple[float, ...]]:
    points = ((getattr(row, across), getattr(row, up)) for row in rows)
    return list(zip(*(point for point in points if point[1] is not None), strict=True))


def sweep(
    target: Any,
    domain: Any = None,
    *,
    pieces: Iterable[int] = _PIECES,
    topologies: Iterable[str] = TOPOLOGIES,
    executor: Executor | None = None,
    dtype: Any = "float32",
) -> Sweep:
    """Compile the target at each count of pieces in each topology, and time it in onnxruntime.

    The fits are made here, so the target need not be picklable; `executor` builds and times the
    networks. A topology that cannot hold a fit is skipped, with its reason.
    """
    counts = sorted({read_count(n, "pieces", most=MAX_PIECES) for n in _listed(pieces, "pieces")})
    choices = ("auto", *TOPOLOGIES)
    names = [read_choice(name, "topology", choices) for name in _listed(topologies, "topologies")]
    dtype = read_dtype(dtype)
    function, span = target_and_domain(target, domain)
    fits = {fit.pieces: fit for fit in (fit_target(function, span, pieces=n) for n in counts)}
    uniform = {n: _uniform_error(fit) for n, fit in fits.items()}
    jobs = [
        (replace(fit, target=None), Wishes(topology=name, dtype=dtype), uniform[n])
        for name in dict.fromkeys(names)
        for n, fit in fits.items()
    ]
    rows, skipped = [], dict[str, str]()
    with task("sweeping", len(jobs)) as progress:
        results = (executor.map if executor else map)(_measure, *zip(*jobs, strict=True))
        for (_, wishes, _), result in zip(jobs, results, strict=True):
            if isinstance(result, str):
                skipped.setdefault(wishes.topology, result)
            else:
                rows.append(result)
            progress.done += 1
    if not rows:
        raise RelucError(next(iter(skipped.values())))
    return Sweep(f"{function.label} on {span}, {dtype}", tuple(rows), skipped)


def _listed(value: Any, name: str) -> list[Any]:
    items = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not items:
        raise RelucError(f"{name} is empty, so there is nothing to sweep; give at least one")
    return items


def _uniform_error(fit: Fit) -> float:
    """The error of a plain look-up table with as many pieces, between the fit's own end knots."""
    assert fit.target is not None
    samples = max(_SAMPLES_A_PIECE, _TIMED_INPUTS // fit.pieces)
    x = np.linspace(fit.knots[0], fit.knots[-1], fit.pieces * samples + 1)
    y = fit.target(x)
    return float(np.abs(y - np.interp(x, x[::samples], y[::samples])).max())


def _measure(fit: Fit, wishes: Wishes, uniform_error: float) -> SweepRow | str:
    """One row, or the reason why there is none."""
    try:
        net = compile_fit(fit, wishes)
        nanoseconds = _nanoseconds(net, fit)
    except RelucError as refusal:
        return str(refusal)
    assert net.claim is not None
    graph, (lower, upper) = net.graph, theorem_2(fit) or (None, None)
    return SweepRow(
        wishes.topology,
        fit.pieces,
        graph.neurons,
        graph.depth,
        graph.parameters,
        net.claim.error,
        fit.error,
        uniform_error,
        lower,
        upper,
        nanoseconds,
    )


def _nanoseconds(net: Compiled, fit: Fit) -> float:
    from reluc_exporters.onnx.runtime import session
    from reluc_exporters.onnx.write import build_model

    count = min(_TIMED_INPUTS, _MOST_TIMED_VALUES // max(net.graph.width, 1))
    x = np.random.default_rng(0).uniform(fit.knots[0], fit.knots[-1], (count, 1)).astype(net.dtype)
    runtime = session(build_model(net), threads=1)
    feeds = {"x": x}
    return min(timeit.repeat(lambda: runtime.run(feeds), number=1, repeat=4)) / count * 1e9
