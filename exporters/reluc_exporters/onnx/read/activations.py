"""Applying an expression to a vector: as ReLUs if it is piecewise linear, else as an activation."""

from collections import Counter, defaultdict
from fractions import Fraction

import numpy as np
from scipy import sparse

from reluc_core.ir.build import Affine
from reluc_core.targets.expr import Expr, X, call, constant, nodes
from reluc_exporters.onnx.read.exact import ExactBuilder, constants

_ONE = constant(1)

Form = dict[Expr, Fraction]
"""A sum: the exact coefficient of 1, of `x` and of each hinge, which is a `relu` node."""


class Source:
    """A vector of affine functions, with what has been made from it, so that it is made once."""

    def __init__(self, builder: ExactBuilder, affine: Affine) -> None:
        self._builder = builder
        self.affine = affine
        self._results: dict[Expr, Source] = {X: self}
        self._first_unit: dict[Expr, int] = {}

    def hold(self) -> Affine:
        """Make this vector ready to be multiplied, for this reader and all later ones."""
        self.affine = self._builder.held(self.affine)
        return self.affine

    def through(self, expr: Expr) -> "Source":
        """The expression of each element."""
        if expr not in self._results:
            self._results[expr] = Source(self._builder, self._apply(expr))
        return self._results[expr]

    def _apply(self, expr: Expr) -> Affine:
        hinges: dict[Expr, Form] = {}
        form = _as_hinges(expr, hinges)
        if form is None:
            return self._builder.layer(self.affine, expr)
        if sum(X in part for part in (form, *hinges.values())) > 1:
            self.hold()
        depth: dict[Expr, int] = {}
        levels = defaultdict(list)
        for hinge, argument in hinges.items():
            if hinge not in self._first_unit:
                depth[hinge] = 1 + max((depth.get(term, 0) for term in argument), default=0)
                levels[depth[hinge]].append(hinge)
        for _, level in sorted(levels.items()):
            units = self._builder.layer(self._vectors([hinges[hinge] for hinge in level]))
            self._first_unit.update(zip(level, units.columns[:: len(self.affine)], strict=True))
        return self._vectors([form])

    def _vectors(self, forms: list[Form]) -> Affine:
        """Each form of each element, one form after another."""
        if forms == [{X: 1}]:
            return self.affine
        size = len(self.affine)
        result = constants(np.repeat([float(form.get(_ONE, 0)) for form in forms], size))
        terms = [
            (row, self._first_unit[term], float(weight))
            for row, form in enumerate(forms)
            for term, weight in form.items()
            if term.op == "relu"
        ]
        lanes = np.arange(size)
        if terms:
            rows, firsts, weights = (np.array(part) for part in zip(*terms, strict=True))
            columns, places = np.unique((firsts[:, None] + lanes).ravel(), return_inverse=True)
            entries = np.repeat(weights, size), ((rows[:, None] * size + lanes).ravel(), places)
            weight = sparse.csr_array(entries, shape=(len(result), len(columns)))
            result = Affine(columns, weight, result.bias)
        if any(X in form for form in forms):
            slopes = np.repeat([float(form.get(X, 0)) for form in forms], size)
            parts = slopes, np.tile(lanes, len(forms)), np.arange(len(slopes) + 1)
            sloped = self._builder.product(sparse.csr_array(parts), self.affine)
            result = self._builder.total(sloped, result)
        if any(float(weight) != weight for form in forms for weight in form.values()):
            return self._builder.rough(result)
        return result


def _as_hinges(expr: Expr, hinges: dict[Expr, Form]) -> Form | None:
    """The expression as a sum, with each hinge's argument put in `hinges`; None if it has none."""
    expr = _one_hinge_for_leaks(expr)
    order = nodes(expr)
    readers = Counter(arg for node in order for arg in node.args)
    forms: dict[Expr, Form] = {}
    for node in order:
        args = []
        for arg in node.args:
            # The last reader may change a form in place, which keeps a long sum linear in time.
            readers[arg] -= 1
            args.append(dict(forms[arg]) if readers[arg] else forms.pop(arg))
        form = _form(node, args, hinges)
        if form is None:
            return None
        forms[node] = form
    return forms[expr]


def _one_hinge_for_leaks(expr: Expr) -> Expr:
    """Write `relu(a) - k*relu(-a)`, a leaky ReLU, as `relu(a) + k*(a - relu(a))`."""
    new: dict[Expr, Expr] = {}
    for node in nodes(expr):
        args = [new[arg] for arg in node.args]
        new[node] = call(node.op, *args) if args else node
        if node.op == "sub" and args[0].op == "relu" and args[1].op == "mul":
            (inner,), (slope, mirrored) = args[0].args, args[1].args
            if mirrored is call("relu", -inner):
                new[node] = args[0] + slope * (inner - args[0])
    return new[expr]


def _form(node: Expr, args: list[Form], hinges: dict[Expr, Form]) -> Form | None:
    def hinge(argument: Expr, form: Form) -> Form:
        if _is_constant(form):
            return _sum({}, form, int(form.get(_ONE, 0) > 0))
        hinges[call("relu", argument)] = form
        return {call("relu", argument): Fraction(1)}

    match node.op, args:
        case "var", []:
            return {X: Fraction(1)}
        case "const", [] if isinstance(node.value, float):
            return _sum({}, {_ONE: Fraction(node.value)})
        case "add", [a, b]:
            return _sum(a, b) if len(a) > len(b) else _sum(b, a)
        case "sub", [a, b]:
            return _sum(a, b, -1)
        case "neg", [a]:
            return _sum({}, a, -1)
        case "mul", [a, b] if _is_constant(b):
            return _sum({}, a, b.get(_ONE, 0))
        case "mul", [a, b] if _is_constant(a):
            return _sum({}, b, a.get(_ONE, 0))
        case "div", [a, b] if b and _is_constant(b):
            return _sum({}, a, 1 / b[_ONE])
        case "relu", [a]:
            return hinge(node.args[0], a)
        case "abs", [a]:
            return _sum(_sum({}, a, -1), hinge(node.args[0], a), 2)
        case "max" | "min", [a, b]:
            # Starting from the constant, if there is one, leaves nothing that cancels far out.
            order = slice(None, None, -1 if _is_constant(a) else 1)
            (a, b), (first, second) = args[order], node.args[order]
            if node.op == "max":
                return _sum(hinge(first - second, _sum(a, b, -1)), b)
            return _sum(b, hinge(second - first, _sum(dict(b), a, -1)), -1)
        case "where", [test, yes, no] if not _is_constant(test):
            step = _sum(yes, no, -1)
            term = next(term for term in test if term is not _ONE)
            ratio = step.get(term, 0) / test[term]
            if step == _sum({}, test, ratio):
                return _sum(no, hinge(node.args[0], test), ratio)
    return None


def _sum(into: Form, other: Form, factor: Fraction | int = 1) -> Form:
    """Add a multiple of `other` to `into`, and return that."""
    for term, weight in other.items():
        into[term] = into.get(term, 0) + factor * weight
        if not into[term]:
            del into[term]
    return into


def _is_constant(form: Form) -> bool:
    return len(form) == (_ONE in form)
