"""Dividing a tolerance between the fits and floating point, whose part shows only afterwards."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from reluc_core.compose.menu import TooFine

T = TypeVar("T")

# Floating point is first allowed this share of the tolerance, then what it took and a margin.
_FIRST_RESERVE = 0.01
_MARGIN = 1.25
_ATTEMPTS = 4


class Attempt(NamedTuple, Generic[T]):
    result: T
    error: float
    floating: float  # the part of the error that is due to floating point


def within(tol: float, attempt: Callable[[float], Attempt[T]]) -> T | None:
    """The first result within `tol`, as the budget that `attempt` gets for its fits is lowered."""
    budget = (1 - _FIRST_RESERVE) * tol
    for _ in range(_ATTEMPTS):
        try:
            result, error, floating = attempt(budget)
        except TooFine:
            break
        if error <= tol:
            return result
        if not floating < tol:
            break
        budget = min(max(tol - _MARGIN * floating, (tol - floating) / 2), budget * tol / error)
    return None
