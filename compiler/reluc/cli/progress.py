"""A progress line on the terminal for work that turns out to be slow."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from reluc_core.progress import Task, watched

_QUIET_SECONDS = 1.0
_REFRESH_SECONDS = 0.1


@contextmanager
def progress_on_terminal() -> Iterator[None]:
    if not sys.stderr.isatty():
        yield
        return
    finished = threading.Event()
    with watched() as running:
        painter = threading.Thread(target=_paint, args=(running, finished), daemon=True)
        painter.start()
        try:
            yield
        finally:
            finished.set()
            painter.join()


def _paint(running: list[Task], finished: threading.Event) -> None:
    if finished.wait(_QUIET_SECONDS):
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as display:
        line = display.add_task("working", total=None)
        while not finished.wait(_REFRESH_SECONDS):
            tasks = list(running) or [Task("working")]
            counted = next((task for task in tasks if task.total), tasks[-1])
            display.tasks[0].total = counted.total
            label = ": ".join(task.label for task in tasks)
            display.update(line, description=label, completed=counted.done)
