"""The interval on which to fit a region that cannot be fitted on the whole line."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice

import numpy as np

from reluc_core.domain import WHOLE_LINE, Box, Domain
from reluc_core.errors import RelucError
from reluc_core.ir.ranges import sum_ranges
from reluc_core.proof.range import value_range
from reluc_core.targets.expr import Expr
from reluc_core.targets.formula import Formula
from reluc_exporters.onnx.rewrite.dense import Dense, NotDense
from reluc_exporters.onnx.rewrite.regions import MOST_NODES, Region, Stages, joined
from reluc_exporters.onnx.rewrite.scope import Scope

# Other data will stray past what calibration saw, so its range grows by this share at each end.
_MARGIN = 0.1


@dataclass
class Ranges:
    """What the user has said of the tensors' values."""

    main: Scope
    dense: Dense
    default: Domain | None
    named: Mapping[str, Domain]  # by tensor, or by the operator that reads it
    seen: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # in calibration
    box: Box | None = None
    proved: set[tuple[str, Domain]] = field(default_factory=set)  # those that assume nothing

    def __call__(self, region: Region) -> Iterator[Domain]:
        """The intervals to try for the region's source, best first."""
        scope, source = region.scope, region.source
        readers = (scope.operators[k] for k in region.nodes if source in scope.operands(k))
        if name := next((name for name in (source, *readers) if name in self.named), None):
            yield self.named[name]
            return
        stages = Stages(scope)
        for domain in (_clipped(next(stages.behind(source), None)), self._boxed(region)):
            if domain:
                self.proved.add((source, domain))
                yield domain
        if scope is self.main and source in self.seen:
            yield from _around(*self.seen[source])
        if self.default:
            behind = list(islice(stages.behind(source), MOST_NODES))
            if domain := _image(joined(behind).expr, self.default) if behind else self.default:
                yield domain

    def _boxed(self, region: Region) -> Domain | None:
        if self.box is None or region.scope is not self.main:
            return None
        try:
            graph = self.dense.read([region.source]).graph
        except NotDense:
            return None  # something other than dense layers lies between the box and the region
        low, high = (ends[-graph.outputs :] for ends in sum_ranges(graph, self.box))
        return _interval(float(np.min(low)), float(np.max(high)))


def _clipped(stage: Region | None) -> Domain | None:
    if stage is None or stage.operators != ("Clip",):
        return None
    domain = _image(stage.expr, WHOLE_LINE)
    return domain if domain and domain.finite else None


def _around(low: float, high: float) -> Iterator[Domain]:
    """The range with a margin that does not cross zero, where many functions end; then without."""
    margin = _MARGIN * ((high - low) or abs(high) or 1)
    wide_low = max(low - margin, low / 2) if low >= 0 else low - margin
    wide_high = min(high + margin, high / 2) if high < 0 else high + margin
    if math.isfinite(margin):
        yield from filter(None, (_interval(wide_low, wide_high), _interval(low, high)))


@lru_cache(maxsize=4096)
def _image(expr: Expr, domain: Domain) -> Domain | None:
    try:
        return _interval(*value_range(Formula(expr, "a region's input"), domain))
    except RelucError:
        return None


def _interval(low: float, high: float) -> Domain | None:
    return Domain(low, high) if low < high else None
