"""Following the input line through a one-input ReLU graph, a stage at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from reluc_core.arrays import AnyArray, Indices, Mask
from reluc_core.domain import Domain
from reluc_core.errors import RelucError
from reluc_core.ir.bundle import Bundle
from reluc_core.ir.graph import Graph
from reluc_core.ir.precision import LONG, Precision
from reluc_core.ir.stages import Stage, stages
from reluc_core.ir.sums import Sums
from reluc_core.ir.tails import tails
from reluc_core.progress import task

# A stretch of the line is halved when a stage would hold more values than this. Few values stay
# in the cache, but a large layer needs many to repay the handling of its weights.
_FEWEST_HELD, _MOST_HELD = 2**17, 2**22
# Halving is no help where the values are due to many rows, each with fewer knots than this.
_KNOTS_A_ROW = 32
# Halves have equally many knots, so one stretch tells roughly how many pieces all have. The
# estimate alone refuses a network only when it is this many times the limit.
_ESTIMATE_MARGIN = 64


class TooManyPieces(RelucError):
    """The graph has more pieces than may be extracted."""


class _Rows(NamedTuple):
    """Some of a graph's values, and a polyline for each."""

    values: Indices
    bundle: Bundle

    def where(self, kept: Mask) -> list["_Rows"]:
        """The kept rows as one part, or as none if there are none."""
        if kept.all():
            return [self]
        rows = np.flatnonzero(kept)
        return [_Rows(self.values[rows], self.bundle.take(rows))] if len(rows) else []


@dataclass(frozen=True, eq=False)
class _Stretch:
    """A part of the domain, with the values that stages from `stage` on still need."""

    stage: int
    rows: _Rows
    waiting: list[_Rows]  # for the last stage alone; copying them at each would be quadratic
    open_ends: Mask
    halvings: int


class Trace:
    """Iterates over `(stage, its sums)`, on one stretch of the domain after another, left first.

    The input is held at the ends of a finite domain. With `forgiving`, growing terms that cancel up
    to the noise in their weights count as level, and the sums' error bounds lose their meaning.
    """

    def __init__(
        self,
        graph: Graph,
        domain: Domain,
        wanted: Mask,
        most_pieces: int,
        precision: Precision = LONG,
        forgiving: bool = False,
    ) -> None:
        self.stages = stages(graph, wanted)
        self.operations = self.values = 0  # multiplications and values, so far
        self._domain, self._most_pieces, self._precision = domain, most_pieces, precision
        self._read_last = np.isin(np.arange(len(wanted)), self.stages[-1].sources)
        self._busy_until = np.full(len(wanted), -1)
        for k, stage in enumerate(self.stages[:-1]):
            self._busy_until[stage.sources] = k
        self._rates = tails(self.stages, domain, precision, forgiving).rates

    def __iter__(self) -> Iterator[tuple[Stage, Bundle]]:
        pending, pieces = [self._whole()], 0
        with task("extracting pieces", total=1.0) as progress:
            while pending:
                stretch, most = pending.pop(), 0
                while stretch.stage < len(self.stages):
                    job = self._job(stretch)
                    most = max(most, len(job.knots) - 1)
                    self._check(pieces + most, most << stretch.halvings)
                    if self._crowded(job):
                        stretch, right = self._halves(stretch, job.knots)
                        pending.append(right)
                        most //= 2
                        continue
                    self.operations += job.operations
                    self.values += job.held
                    sums = job.compute(self._rates[job.stage.units] * stretch.open_ends)
                    yield job.stage, sums
                    progress.done += 0.5**stretch.halvings / len(self.stages)
                    stretch = self._advance(stretch, sums)
                pieces += most

    def _whole(self) -> _Stretch:
        ends = sorted({end for end in self._domain if math.isfinite(end)})
        x = self._precision.of(ends or [_nearest_knot(self.stages[0])])
        line = Bundle.single(x, x, self._rates[0])
        return _Stretch(0, _Rows(np.array([0]), line), [], np.isinf(self._domain), 0)

    def _job(self, stretch: _Stretch) -> Sums:
        stage, (values, bundle) = self.stages[stretch.stage], stretch.rows
        if not np.array_equal(values, stage.sources):
            order = np.argsort(values, kind="stable")
            bundle = bundle.take(order[np.searchsorted(values[order], stage.sources)])
        return Sums(stage, bundle, self._precision)

    def _check(self, counted: int, estimated: int) -> None:
        if max(counted, estimated // _ESTIMATE_MARGIN) > self._most_pieces:
            raise TooManyPieces(
                f"the network has more than {self._most_pieces:,} pieces on {self._domain}, "
                "which is the limit; take a narrower domain"
            )

    def _crowded(self, job: Sums) -> bool:
        room = min(max(2 * len(job.stage.weights), _FEWEST_HELD), _MOST_HELD)
        rows = len(job.sources) + len(job.stage.units)
        return job.held > max(room, _KNOTS_A_ROW * rows) and len(job.knots) > _KNOTS_A_ROW

    def _halves(self, stretch: _Stretch, knots: AnyArray) -> list[_Stretch]:
        values, bundle = _joined([stretch.rows, *stretch.waiting])
        halves = bundle.halves(knots[[len(knots) // 2]], self._precision)
        return [
            _Stretch(stretch.stage, _Rows(values, half), [], ends, stretch.halvings + 1)
            for half, ends in zip(halves, np.diag(stretch.open_ends), strict=True)
        ]

    def _advance(self, stretch: _Stretch, sums: Bundle) -> _Stretch:
        k, stage, last = stretch.stage, self.stages[stretch.stage], len(self.stages) - 1
        if k == last:
            return replace(stretch, stage=k + 1)
        live, waiting = [], stretch.waiting
        new = _Rows(stage.units, sums.relu(self._precision) if stage.relu else sums)
        for rows in (stretch.rows, new):
            busy = self._busy_until[rows.values] > k
            live += rows.where(busy)
            waiting += rows.where(~busy & self._read_last[rows.values])
        if k + 1 == last:
            live, waiting = live + waiting, []
        return replace(stretch, stage=k + 1, rows=_joined(live), waiting=waiting)


def _joined(parts: list[_Rows]) -> _Rows:
    if len(parts) == 1:
        return parts[0]
    values, bundles = zip(*parts, strict=True)
    return _Rows(np.concatenate(values), Bundle.join(*bundles))


def _nearest_knot(first: Stage) -> float:
    """Where to pin the input on the whole line. Anywhere but at a knot would add a false one."""
    knots = -first.bias / first.weights
    knots = knots[np.isfinite(knots)]
    return float(knots[np.argmin(np.abs(knots))]) if len(knots) else 0.0
