"""Expression trees flattened into a list of steps, to be run in any kind of arithmetic."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from reluc_core.targets.expr import Expr, call, nodes

Number = TypeVar("Number")


class Program(Generic[Number]):
    """Computes several trees at once, sharing their common nodes.

    `rules` gives each op's meaning; its "const" turns a float into a number. Whatever depends on
    no variable is computed once, here.
    """

    def __init__(self, roots: Sequence[Expr], rules: Mapping[str, Callable[..., Number]]) -> None:
        order = nodes(call("all", *roots))[:-1]
        place = {node: k for k, node in enumerate(order)}
        last_user = {arg: node for node in order for arg in node.args} | dict.fromkeys(roots)
        self._results = [place[root] for root in roots]
        self._inputs = [(place[node], str(node.value)) for node in order if node.op == "var"]
        self._start: list[Any] = [None] * len(order)
        self._steps = []
        with np.errstate(all="ignore"):
            for k, node in enumerate(order):
                args = [place[arg] for arg in node.args]
                if any(self._start[arg] is None for arg in args):
                    spent = [place[arg] for arg in node.args if last_user[arg] is node]
                    self._steps.append((k, rules[node.op], args, spent))
                elif node.op == "const":
                    self._start[k] = rules["const"](node.value)
                elif node.op != "var":
                    self._start[k] = rules[node.op](*(self._start[arg] for arg in args))

    def run(self, inputs: Mapping[str, Number]) -> list[Number]:
        """The value of each root. The caller decides what NumPy does about overflow."""
        values = self._start.copy()
        for k, name in self._inputs:
            values[k] = inputs[name]
        for k, rule, args, spent in self._steps:
            values[k] = rule(*[values[arg] for arg in args])
            for arg in spent:
                values[arg] = None
        return [values[k] for k in self._results]
