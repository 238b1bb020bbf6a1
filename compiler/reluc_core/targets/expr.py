"""The expression tree that formulas, ONNX regions and smooth activations all become."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary


@dataclass(frozen=True, eq=False, repr=False)
class Expr:
    """One node. Equal trees are the same object, so `==` and hashing take constant time.

    `op` is "var" (named by `value`), "const" (equal to `value`), "add", "sub", "mul", "div",
    "pow", "neg", "where" (the second argument where the first is above zero, else the third), or
    the name of a function or constant in the catalogue. Build nodes with `variable`, `constant`,
    `call` and the arithmetic operators.
    """

    op: str
    args: tuple["Expr", ...]
    value: float | str | None

    def __add__(self, other: "Expr | float") -> "Expr":
        return call("add", self, other)

    def __radd__(self, other: float) -> "Expr":
        return call("add", other, self)

    def __sub__(self, other: "Expr | float") -> "Expr":
        return call("sub", self, other)

    def __rsub__(self, other: float) -> "Expr":
        return call("sub", other, self)

    def __mul__(self, other: "Expr | float") -> "Expr":
        return call("mul", self, other)

    def __rmul__(self, other: float) -> "Expr":
        return call("mul", other, self)

    def __truediv__(self, other: "Expr | float") -> "Expr":
        return call("div", self, other)

    def __rtruediv__(self, other: float) -> "Expr":
        return call("div", other, self)

    def __pow__(self, other: "Expr | float") -> "Expr":
        return call("pow", self, other)

    def __neg__(self) -> "Expr":
        return call("neg", self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _node, (self.op, self.args, self.value)


_nodes: WeakValueDictionary[tuple[Any, ...], Expr] = WeakValueDictionary()


def _node(op: str, args: tuple[Expr, ...], value: float | str | None) -> Expr:
    return _nodes.setdefault((op, args, value), Expr(op, args, value))


def variable(name: str) -> Expr:
    return _node("var", (), name)


def constant(value: float) -> Expr:
    # Adding zero turns -0.0 into 0.0, which shares its key.
    return _node("const", (), float(value) + 0.0)


def call(op: str, *args: Expr | float) -> Expr:
    return _node(op, tuple(a if isinstance(a, Expr) else constant(a) for a in args), None)


X = variable("x")


def nodes(root: Expr) -> list[Expr]:
    """Each distinct node once, after its arguments."""
    seen: dict[Expr, None] = {}
    stack = [(root, False)]
    while stack:
        node, ready = stack.pop()
        if ready:
            seen[node] = None
        elif node not in seen:
            stack.append((node, True))
            stack.extend((arg, False) for arg in reversed(node.args))
    return list(seen)


def variables(root: Expr) -> list[str]:
    """The names of the variables, in order of first use."""
    return [str(node.value) for node in nodes(root) if node.op == "var"]


def substitute(root: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    """The tree with each given node replaced."""
    new: dict[Expr, Expr] = {}
    for node in nodes(root):
        args = tuple(new[arg] for arg in node.args)
        new[node] = replacements.get(node) or _node(node.op, args, node.value)
    return new[root]
