"""The patches that stand in for a formula where plain evaluation fails."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from reluc_core.arrays import Floats, Indices
from reluc_core.domain import Domain
from reluc_core.errors import RelucError
from reluc_core.limits import MAX_SINGULARITIES
from reluc_core.proof.enclose import enclose_all
from reluc_core.proof.interval import UNDERFLOWED, Interval
from reluc_core.targets.calculus import expanded
from reluc_core.targets.enclosed import Patch
from reluc_core.targets.expr import Expr, call, nodes
from reluc_core.targets.values import float_program


class Mender:
    """Finds and keeps a formula's patches. Arb loads only once one is needed."""

    def __init__(self, expr: Expr) -> None:
        self._expr = expr
        self._patches: list[Patch] = []

    @property
    def seams(self) -> Floats:
        ends = np.unique([patch.stretch for patch in self._patches])
        return np.extract(np.isfinite(ends), ends)

    def covering(self, cells: Interval | Floats) -> Iterator[tuple[Patch, Indices]]:
        """Each patch that holds some of the cells or points, with their indices."""
        for patch in self._patches:
            (low, high), cells = patch.stretch, Interval.of(cells)
            if len(inside := np.flatnonzero((cells.low >= low) & (cells.high <= high))):
                yield patch, inside

    def uncovered(self, x: Floats, chosen: Indices) -> Indices:
        """Those of the chosen points that no patch holds."""
        for low, high in (patch.stretch for patch in self._patches):
            chosen = chosen[(x[chosen] < low) | (x[chosen] > high)]
        return chosen

    def mend(self, stretch: Domain) -> bool:
        """Patch a hole in the stretch or a tail that reaches it. Returns whether that is new."""
        if not stretch.finite:
            return self.mend_tail(1 if stretch.high == math.inf else -1)
        for cause, size in zip(self._causes, self._sizes(*stretch), strict=True):
            if size.low <= 0 <= size.high:
                from reluc_core.proof.patches import point_patch

                if self._keep(point_patch(self._expr, cause, stretch)):
                    return True
        return any(self.overflows(end) and self.mend_tail(1 if end > 0 else -1) for end in stretch)

    def mend_ends(self, domain: Domain) -> None:
        for end, other in (domain, domain[::-1]):
            if self._raises(end, divide="raise", invalid="raise"):
                self.mend(Domain(*sorted((end, math.nextafter(end, other)))))

    def mend_tail(self, direction: int) -> bool:
        from reluc_core.proof.patches import tail_patch

        return self._keep(tail_patch(self._expr, direction))

    def overflows(self, x: float) -> bool:
        """Whether a part of the formula overflows or underflows there."""
        if self._raises(x, over="raise", under="raise"):
            return True
        # erfc underflows without a word.
        return abs(x) > 1 and any(0 < size.magnitude < UNDERFLOWED for size in self._sizes(x, x))

    @cached_property
    def _causes(self) -> tuple[Expr, ...]:
        """The parts at whose zeros the formula may be singular."""
        causes = []
        for node in nodes(expanded(self._expr)):
            match node.op:
                case "div" | "log" | "log2" | "log10" | "sqrt" | "cbrt":
                    causes.append(node.args[-1])
                case "pow":
                    causes.append(node.args[0])
                case "log1p":
                    causes.append(1 + node.args[0])
                case "atanh":
                    causes += [1 + node.args[0], 1 - node.args[0]]
                case "tan":
                    causes.append(call("cos", *node.args))
        return tuple(dict.fromkeys(causes))

    def _sizes(self, low: float, high: float) -> list[Interval]:
        return enclose_all(self._causes, {"x": Interval(low, high)})

    def _raises(self, x: float, **faults: Any) -> bool:
        try:
            with np.errstate(all="ignore", **faults):
                float_program(expanded(self._expr)).run({"x": np.array([x])})
        except FloatingPointError:
            return True
        return False

    def _keep(self, patch: Patch | None) -> bool:
        if patch is None or any(patch.stretch == old.stretch for old in self._patches):
            return False
        if len(self._patches) == MAX_SINGULARITIES:
            raise RelucError(
                f"the formula has more than {MAX_SINGULARITIES} removable singularities in the "
                "domain, which is the limit; narrow the domain"
            )
        self._patches.append(patch)
        return True
