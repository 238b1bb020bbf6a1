"""What a real runtime makes of a network: on probes, or on every number of the domain."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from reluc.loading import Opened
from reluc.verifying.comparing import STORED_SHARE, Comparison
from reluc.verifying.gaps import misses
from reluc.verifying.question import Question
from reluc_core.arrays import AnyArray, Floats, largest
from reluc_core.domain import Domain
from reluc_core.ir.evaluate import evaluate
from reluc_core.progress import task
from reluc_core.proof.promise import tail_allowance

# One batch's float64 temporaries stay in a processor's cache; a job is worth a thread's wake-up.
_BATCH, _JOB = 2**15, 2**21


@dataclass(frozen=True)
class Run:
    count: int = 0
    deviation: float = 0.0  # the most that the runtime added; in a mean norm, that mean
    doubtful: bool = False  # whether that was ever more than the tolerance has room for
    worst: tuple[float, tuple[float, ...]] = (0.0, ())  # of those, the largest real error, and x

    def __or__(self, other: "Run") -> "Run":
        return Run(
            self.count + other.count,
            max(self.deviation, other.deviation),
            self.doubtful or other.doubtful,
            max(self.worst, other.worst),
        )


class Trial:
    """Runs a network. Where it strays by more than some `room`, its real error is worked out."""

    def __init__(self, question: Question, comparison: Comparison) -> None:
        self._question, self._comparison = question, comparison
        self._dtype = question.subject.net.dtype
        self.runner, self._run = _runtime(question.subject)

    def on(self, x: Floats, room: float) -> Run:
        """Numbers of the dtype in the domain, as `[N, inputs]`."""
        if not len(x):
            return Run()
        with np.errstate(all="ignore"):
            y, exact, allowance = self._run(x), self._comparison.exact(x), self.allowance(x)
            drift = misses(y, exact, (1 - STORED_SHARE) * allowance, self._question.relative)
            if np.any(allowance):
                # Nothing is promised where a sloped tail leaves the format's own range.
                drift[np.abs(exact) + allowance > largest(self._dtype)] = -np.inf
            if self._question.norm != "max":
                mean = float(np.mean(drift**self._question.power) ** (1 / self._question.power))
                return Run(len(x), mean, mean > room)
            run, suspects = Run(len(x), float(drift.max(initial=0))), (drift > room).any(axis=1)
            return run | self._real(x[suspects], y[suspects], room) if suspects.any() else run

    def near(self, point: tuple[float, ...], room: float) -> Run:
        """The numbers of the dtype that are nearest to a point."""
        low, high = np.array(self._question.box).T
        with np.errstate(over="ignore"):
            at = np.array([point]).astype(self._dtype)
            beside = [np.nextafter(at, at.dtype.type(end)) for end in (-np.inf, np.inf)]
        x = np.vstack([at, *beside], dtype=np.float64)
        return self.on(x[np.all(np.isfinite(x) & (low <= x) & (x <= high), axis=1)], room)

    def on_everything(self, room: float) -> Run:
        """Every finite number of the dtype in a one-input domain."""
        unsigned = f"u{np.dtype(self._dtype).itemsize}"

        def on_bits(job: range) -> Run:
            batches = np.arange(job.start, job.stop, dtype=unsigned).view(self._dtype)[:, None]
            starts = range(0, len(job), _BATCH)
            runs = (self.on(batches[k : k + _BATCH].astype(np.float64), room) for k in starts)
            return reduce(Run.__or__, runs)

        jobs, total = list(_bit_patterns(self._question.box[0], self._dtype)), Run()
        pool = ThreadPoolExecutor(os.cpu_count())
        try:
            with task(f"running every {self._dtype}", sum(map(len, jobs))) as progress:
                for run in pool.map(on_bits, jobs):
                    total |= run
                    progress.done = total.count
        finally:
            pool.shutdown(cancel_futures=True)
        return total

    def allowance(self, x: Floats) -> Floats | float:
        """What the promise forgives at `[N, inputs]`."""
        shape, domain = self._comparison.shape, self._question.box[0]
        if shape is None or domain.finite or self._question.relative or not np.isfinite(x).all():
            return 0.0
        return tail_allowance(shape, domain, self._dtype, x)

    def _real(self, x: Floats, y: AnyArray, room: float) -> Run:
        relative, allowance = self._question.relative, self.allowance(x)
        walls = [wall(x) for wall in self._comparison.walls]
        errors = np.max([misses(y, f, allowance, relative) for f in walls], axis=0)
        doubtful = True
        if self._twin:
            # Rounding that both share, as two exports of one model do, does not part them.
            other = self._twin(x)
            errors = np.minimum(errors, misses(y, other, allowance, relative))
            shared = self._comparison.exact(x) + (other - walls[0])
            doubtful = bool(np.any((y != other) & (misses(y, shared, 0.0, relative) > room)))
        worst = int(errors.max(axis=1).argmax())
        return Run(0, 0.0, doubtful, (float(errors[worst].max()), tuple(x[worst].tolist())))

    @cached_property
    def _twin(self) -> Callable[[Floats], AnyArray] | None:
        other = self._question.reference
        return _runtime(other)[1] if isinstance(other, Opened) else None


def _runtime(opened: Opened) -> tuple[str, Callable[[Floats], AnyArray]]:
    graph, dtype = opened.net.graph, opened.net.dtype
    if opened.reading is None:
        return f"NumPy in {dtype}", lambda x: evaluate(graph, x, dtype)
    from reluc_exporters.onnx.read.ports import row_runner

    return row_runner(opened.reading.model, graph)


def _bit_patterns(domain: Domain, dtype: str) -> Iterator[range]:
    """Ranges of the bits of the format's finite numbers in the domain, both zeros included."""
    size = np.dtype(dtype).itemsize
    for sign, (low, high) in enumerate([domain, (-domain.high, -domain.low)]):
        ends = np.clip([low, high], 0, largest(dtype))
        nearest = np.abs(ends).astype(dtype)
        first, last = (
            nearest.view(f"u{size}").astype(np.int64) + (sign << (8 * size - 1))
        ).tolist()
        inside = range(first + (float(nearest[0]) < low), last + (float(nearest[1]) <= high))
        yield from (inside[k : k + _JOB] for k in range(0, len(inside), _JOB))
