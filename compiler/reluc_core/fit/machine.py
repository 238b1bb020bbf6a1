"""Runs the corridor kernel: compiled by numba, or interpreted while that is the quicker way."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np

from reluc_core.arrays import Floats
from reluc_core.fit import kernel
from reluc_core.progress import task

# Python walks about this many vertices in the time that numba takes to load.
_WORTH_INTERPRETING = 400_000
_allowance: ContextVar[int] = ContextVar("vertices_to_interpret", default=0)


@contextmanager
def quick_start() -> Iterator[None]:
    """For a process that will fit little: put off loading numba until it would pay.

    Both ways do the same arithmetic, so results do not change.
    """
    token = _allowance.set(_WORTH_INTERPRETING)
    try:
        yield
    finally:
        _allowance.reset(token)


def run_kernel(
    x: Floats, floor: Floats, ceiling: Floats, left: kernel.End, right: kernel.End, most: int
) -> tuple[int, Floats]:
    """The number of links, or more than `most`; and a row of `kernel.LINK_FIELDS` for each."""
    # Each link passes a vertex.
    links = np.empty(min(most, len(x)) * kernel.LINK_FIELDS)
    hull_size = 2 * len(x) + 2
    # A search runs the kernel some twenty times, so do not begin what cannot be finished.
    if len(x) <= min(_allowance.get(), _WORTH_INTERPRETING // 20):
        _allowance.set(_allowance.get() - len(x))
        walls = x.tolist(), floor.tolist(), (-ceiling).tolist()
        count = kernel.fewest_links(*walls, left, right, [0] * hull_size, [0] * hull_size, links)
    else:
        _allowance.set(0)
        # numba compiles anew for an array that is read-only or strided.
        x, floor = (np.require(row, requirements=("C", "W")) for row in (x, floor))
        count = _compiled()(x, floor, -ceiling, left, right, *np.empty((2, hull_size)), links)
    return count, links.reshape(-1, kernel.LINK_FIELDS)


@cache
def _compiled() -> Callable[..., int]:
    with task("compiling the fitter (once after installing)"):
        import numba
        from numba.extending import register_jitable

        # The kernel allocates nothing, so it can do without reference counts.
        options: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
        for helper in (kernel.push, kernel.tangent, kernel.slide, kernel.extend):
            register_jitable(**options)(helper)
        row, end = "float64[::1]", "UniTuple(float64, 3)"
        signature = f"intp({row}, {row}, {row}, {end}, {end}, {row}, {row}, {row})"
        try:
            jit = numba.njit(signature, cache=True, nogil=True, **options)
            compiled: Callable[..., int] = jit(kernel.fewest_links)
        except (RuntimeError, OSError):  # no folder can take the cache, not even the user's own
            compiled = numba.njit(signature, nogil=True, **options)(kernel.fewest_links)
        return compiled
