"""What a real runtime makes of a network: on probes, or on every number of the domain."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from reluc.comparing import STORED_SHARE, Comparison, Question, misses
from reluc.loading import Opened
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
    deviation: float = 0.0  # the most that the runtime added to the exact network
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
    """Runs a network. Where it strays by more than `room`, its real error is worked out."""

    def __init__(self, question: Question, comparison: Comparison, room: float) -> None:
        self._question, self._comparison, self._room = question, comparison, room
        self._dtype = question.subject.net.dtype
        self.runner, self._run = _runtime(question.subject)

    def on_probes(self) -> Run:
        """The comparison's probes, and the numbers of the dtype nearest to its worst input."""
        low, high = np.array(self._question.box).T
        with np.errstate(over="ignore"):
            at = np.array([self._comparison.gap.worst_x]).astype(self._dtype)
            steps = [np.nextafter(at, at.dtype.type(end)) for end in (-np.inf, np.inf)]
        x = np.vstack([self._comparison.probes, at, *steps])
        return self._check(x[np.all(np.isfinite(x) & (low <= x) & (x <= high), axis=1)])

    def on_everything(self) -> Run:
        """Every finite number of the dtype in a one-input domain."""
        jobs = list(_bit_patterns(self._question.box[0], self._dtype))
        total = Run()
        pool = ThreadPoolExecutor(os.cpu_count())
        try:
            with task(f"running every {self._dtype}", sum(map(len, jobs))) as progress:
                for run in pool.map(self._check_patterns, jobs):
                    total |= run
                    progress.done = total.count
        finally:
            pool.shutdown(cancel_futures=True)
        return total

    def allowance(self, x: Floats) -> Floats | float:
        """What the promise forgives at `[N, inputs]`."""
        shape, domain = self._comparison.shape, self._question.box[0]
        if shape is None or domain.finite or self._question.relative:
            return 0.0
        return tail_allowance(shape, domain, self._dtype, x)

    def _check_patterns(self, patterns: range) -> Run:
        unsigned = f"u{np.dtype(self._dtype).itemsize}"
        batches = (patterns[k : k + _BATCH] for k in range(0, len(patterns), _BATCH))
        numbers = (np.arange(bits.start, bits.stop, dtype=unsigned) for bits in batches)
        runs = (self._check(bits.view(self._dtype)[:, None].astype(np.float64)) for bits in numbers)
        return reduce(Run.__or__, runs)

    def _check(self, x: Floats) -> Run:
        if not len(x):
            return Run()
        with np.errstate(all="ignore"):
            y, exact, allowance = self._run(x), self._comparison.exact(x), self.allowance(x)
            drift = misses(y, exact, (1 - STORED_SHARE) * allowance, self._question.relative)
            if np.any(allowance):
                # Nothing is promised where a sloped tail leaves the format's own range.
                drift[np.abs(exact) + allowance > largest(self._dtype)] = -np.inf
            suspects = np.any(drift > self._room, axis=1)
            run = Run(len(x), float(drift.max(initial=0)))
            return run | self._real_error(x[suspects], y[suspects]) if suspects.any() else run

    def _real_error(self, x: Floats, y: AnyArray) -> Run:
        relative, allowance = self._question.relative, self.allowance(x)
        walls = [wall(x) for wall in self._comparison.walls]
        errors = np.max([misses(y, f, allowance, relative) for f in walls], axis=0)
        doubtful = True
        if self._twin:
            # Rounding that both networks share, as two exports of one model do, parts them by nothing.
            other = self._twin(x)
            errors = np.minimum(errors, misses(y, other, allowance, relative))
            shared = self._comparison.exact(x) + (other - walls[0])
            doubtful = bool(np.any((y != other) & (misses(y, shared, 0.0, relative) > self._room)))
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

    return row_runner(opened.reading.model, 1 if opened.reading.table else max(graph.sizes))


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
