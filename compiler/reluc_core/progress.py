"""Long work announces itself here; whoever owns a terminal may watch."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass
class Task:
    """One stretch of work. The worker raises `done` towards `total`, if that is known."""

    label: str
    total: float | None = None
    done: float = 0


_running: ContextVar[list[Task] | None] = ContextVar("running_tasks", default=None)


@contextmanager
def task(label: str, total: float | None = None) -> Iterator[Task]:
    """Announce work for as long as the block runs. Nearly free when nobody watches."""
    running = _running.get()
    if running is None:
        running = []
    running.append(Task(label, total))
    try:
        yield running[-1]
    finally:
        running.pop()


@contextmanager
def watched() -> Iterator[list[Task]]:
    """The live list of tasks running inside the block, outermost first."""
    running: list[Task] = []
    token = _running.set(running)
    try:
        yield running
    finally:
        _running.reset(token)
