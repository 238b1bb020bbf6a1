"""Subgraphs that are an elementwise function of one tensor and scalar constants.

Walking back from a tensor, every path now and then runs through a single earlier tensor. The nodes
between two such tensors are a stage, and a region is a run of stages. In `x * sigmoid(x) * 2` the
stages are `x * sigmoid(x)` and the doubling.
"""

import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial, reduce
from typing import NamedTuple

from reluc_core.targets.expr import Expr, X, call, substitute
from reluc_exporters.onnx.rewrite.scope import CASTS, Scope
from reluc_exporters.onnx.rewrite.tensors import FLOATS

MOST_NODES = 48
"""Twice the longest spelling of an activation. The cap keeps the search linear in the nodes."""

# Attention masks add or select -1e4, -1e9 or a format's lowest number; activations never do.
_MASK_SIZE = 1e4
_SELECTORS = ("Where", "Max", "Min")
_AFFINE = ("Identity", "Add", "Sub", "Neg", "Sum", "Mean", *CASTS)
# Comparisons with 0, by whether they hold on the negative side.
_SIGN_TESTS = {
    True: (call("where", -X, 1, 0), call("where", X, 0, 1)),
    False: (call("where", X, 1, 0), call("where", -X, 0, 1)),
}


@dataclass(frozen=True, eq=False)
class Region:
    scope: Scope
    nodes: tuple[int, ...]  # in the graph's order; the last one computes the output
    source: str
    expr: Expr  # the output, with the source as x

    @property
    def output(self) -> str:
        return str(self.scope.nodes[self.nodes[-1]].output[0])

    @cached_property
    def bending(self) -> tuple[int, ...]:
        """The nodes that are not affine."""
        return tuple(k for k in self.nodes if not is_affine(self.scope, k))

    @cached_property
    def operators(self) -> tuple[str, ...]:
        """The distinct operators of the nodes that are not affine."""
        return tuple(dict.fromkeys(self.scope.operators[k] for k in self.bending))

    @property
    def types(self) -> tuple[int, int]:
        """The element types of the source and the output."""
        return self.scope.types[self.source], self.scope.types[self.output]

    @property
    def added_rank(self) -> int:
        """The rank to which its constants may broadcast the source; 0 if they cannot."""
        rank = max(map(self.scope.constant_rank, self.nodes))
        return rank if rank > len(self.scope.shapes.get(self.source) or ()) else 0


def is_affine(scope: Scope, k: int) -> bool:
    """Whether the pointwise node k is an affine function of its variables."""
    operator = scope.operators[k]
    if operator == "Mul":
        return any(map(scope.scalars.get, scope.operands(k)))
    if operator == "Div":
        return scope.scalars.get(scope.nodes[k].input[1]) is not None
    return operator in _AFFINE


def is_mask(scope: Scope, k: int) -> bool:
    """Whether node k selects a number that stands for infinity, or computes with infinity."""
    scalars = filter(None, map(scope.scalars.get, scope.operands(k)))
    limit = _MASK_SIZE if scope.operators[k] in _SELECTORS else math.inf
    return scope.operators[k] != "Clip" and not all(abs(s.value) < limit for s in scalars)


class Leak(NamedTuple):
    """A PRelu whose slope is a tensor, so that it is no function of one value."""

    source: str
    slope: str


def leak_at(scope: Scope, k: int) -> Leak | None:
    """Node k as a PRelu, or as the end of `Where(x < 0, slope * x, x)` in any order."""
    if scope.operators[k] == "PRelu":
        return Leak(*scope.nodes[k].input)
    if scope.operators[k] != "Where":
        return None
    condition, yes, no = scope.nodes[k].input
    for source, product, negative in ((no, yes, True), (yes, no, False)):
        test, mul = scope.producer.get(condition), scope.producer.get(product)
        if test is None or mul is None or scope.operators[mul] != "Mul":
            continue
        factors, truth = list(scope.nodes[mul].input), scope.meaning(test, {source: X})
        if source in factors and truth in _SIGN_TESTS[negative] and not scope.constant_rank(test):
            factors.remove(source)
            return Leak(source, *factors)
    return None


class Stages:
    """The stages of one graph, each found once."""

    def __init__(self, scope: Scope) -> None:
        self._ending_at = cache(partial(_stage, scope))

    def behind(self, tensor: str) -> Iterator[Region]:
        """The stages that lead to a tensor, from the last backwards."""
        while stage := self._ending_at(tensor):
            yield stage
            tensor = stage.source


def joined(stages: Sequence[Region]) -> Region:
    """The region made of consecutive stages, given from the last backwards."""
    if len(stages) == 1:
        return stages[0]
    nodes = tuple(k for stage in reversed(stages) for k in stage.nodes)
    expr = _composed(tuple(stage.expr for stage in stages))
    return Region(stages[0].scope, nodes, stages[-1].source, expr)


@lru_cache(maxsize=4096)
def _composed(exprs: tuple[Expr, ...]) -> Expr:
    return reduce(lambda inner, outer: substitute(outer, {X: inner}), reversed(exprs))


def _stage(scope: Scope, output: str) -> Region | None:
    """Undo the latest node until one float tensor is all that the rest depends on."""
    if scope.types.get(output) not in FLOATS:
        return None
    nodes: list[int] = []
    waiting, seen = [(-scope.producer.get(output, -1), output)], {output}
    while waiting and len(nodes) < MOST_NODES:
        k = -heapq.heappop(waiting)[0]
        if k < 0 or is_mask(scope, k):
            return None
        # An If by itself stays, and has its branches rewritten.
        if not (scope.is_pointwise(k) or (nodes and scope.taken_branch(k))):
            return None
        nodes.append(k)
        for name in set(scope.variables(k)) - seen:
            seen.add(name)
            heapq.heappush(waiting, (-scope.producer.get(name, -1), name))
        if len(waiting) == 1 and scope.types.get(source := waiting[0][1]) in FLOATS:
            expr = scope.follow(reversed(nodes), {source: X}).get(output)
            return None if expr is None else Region(scope, tuple(reversed(nodes)), source, expr)
    return None
