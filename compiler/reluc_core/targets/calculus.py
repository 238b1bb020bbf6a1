"""Exact rewriting of expressions: writing out definitions, and derivatives.

Both bring in ops that formulas cannot spell:

- `pick(c, a, b)`: `where`, for branches that only need to be right where c is not 0.
- `either(c, a, b)`: a and b are equal; a is the better spelling for large c, b for small.
- `atleast(a, c)`: a, which is known to be no less than c.
- `about(c)`: a constant whose nearest float64 is c.
- `kink(c)`: an impulse, of any positive height, where c changes sign; else 0.
- `rough(s)`: anything at all on an interval where s is not constant; else 0.
"""

import operator
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache

from reluc_core.targets.catalogue import COMPOSITES, PRIMITIVES
from reluc_core.targets.expr import Expr, X, call, constant, nodes, substitute

ZERO, ONE = constant(0), constant(1)
_EXACT = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv}


@lru_cache(maxsize=256)
def expanded(root: Expr) -> Expr:
    """The same function in primitives only, spelled so that it overflows and cancels less."""
    new: dict[Expr, Expr] = {}
    for node in nodes(root):
        args = [new[arg] for arg in node.args]
        if composite := COMPOSITES.get(node.op):
            body = substitute(expanded(composite.definition), {X: args[0]})
            new[node] = body if composite.least is None else call("atleast", body, composite.least)
        else:
            new[node] = _respelled(_folded(node.op, *args)) if args else node
    return new[root]


@lru_cache(maxsize=256)
def defined(root: Expr) -> Expr:
    """The same function in the few primitives that have no definition, for exact arithmetic."""
    new: dict[Expr, Expr] = {}
    for node in nodes(expanded(root)):
        args = [new[arg] for arg in node.args]
        definition = PRIMITIVES[node.op].definition if node.op in PRIMITIVES else None
        if definition is not None:
            new[node] = substitute(_written_out(definition), {X: args[0]})
        else:
            new[node] = call(node.op, *args) if args else node
    return new[expanded(root)]


@lru_cache(maxsize=len(PRIMITIVES))
def _written_out(definition: Expr) -> Expr:
    for node in reversed(nodes(definition)):
        inner = PRIMITIVES[node.op].definition if node.op in PRIMITIVES else None
        if inner is not None:
            replacement = substitute(inner, {X: node.args[0]})
            return _written_out(substitute(definition, {node: replacement}))
    return definition


def _folded(op: str, *args: Expr) -> Expr:
    """The op on its arguments, as one constant if that is exact."""
    values = [arg.value for arg in args if isinstance(arg.value, float)]
    if op == "neg" and values:
        return constant(-values[0])
    if op in _EXACT and len(values) == 2:
        try:
            exact = _EXACT[op](*map(Fraction, values))
            if float(exact) == exact:
                return constant(float(exact))
        except (ArithmeticError, ValueError):
            pass
    return call(op, *args)


def _respelled(node: Expr) -> Expr:
    if not node.args:
        return node
    first, last = node.args[0], node.args[-1]
    match node.op, first.op, last.op:
        case "mul", _, _ if first is last:
            return first**2
        case "div", "var", _ if first is last:
            return ONE
        case "sqrt", "pow", _ if first.args[1] is constant(2):
            return call("abs", first.args[0])
        case "pow", "e", _:
            return call("exp", last)
        case "sub", "exp", _ if last is ONE:
            return call("expm1", *first.args)
        case "sub", _, "exp" if first is ONE:
            return -call("expm1", *last.args)
        case "log", "sigmoid", _:
            return -call("softplus", _negated(first.args[0]))
        case "log1p", "exp", _:
            return call("softplus", *first.args)
        case "log", _, _ if term := _beside_one(first):
            return _respelled(call("log1p", term))
        case "div", _, _ if (term := _beside_one(last)) and term.op == "exp":
            if first is term:
                return call("sigmoid", *term.args)
            return _times(first, call("sigmoid", _negated(term.args[0])))
        case "add", _, _ if (term := _beside_one(node)) and term.op == "erf":
            return call("erfc", _negated(term.args[0]))
        case "add", _, _ if (term := _beside_one(node)) and term.op == "tanh":
            return 2 * call("sigmoid", 2 * term.args[0])
    return node


def _beside_one(node: Expr) -> Expr | None:
    """The u of `1 + u` or `u + 1`."""
    return node.args[node.args[0] is ONE] if node.op == "add" and ONE in node.args else None


def _negated(a: Expr) -> Expr:
    return a.args[0] if a.op == "neg" else _folded("neg", a)


def _plus(a: Expr, b: Expr) -> Expr:
    return b if a is ZERO else a if b is ZERO else _folded("add", a, b)


def _minus(a: Expr, b: Expr) -> Expr:
    return _negated(b) if a is ZERO else a if b is ZERO else _folded("sub", a, b)


def _times(a: Expr, b: Expr) -> Expr:
    if ZERO in (a, b):
        return ZERO
    if b is constant(-1):
        return _negated(a)
    return b if a is ONE else a if b is ONE else a**2 if a is b else _folded("mul", a, b)


def _over(a: Expr, b: Expr) -> Expr:
    return a if a is ZERO or b is ONE else _folded("div", a, b)


def derivative(root: Expr, rates: Mapping[Expr, Expr]) -> Expr:
    """The derivative of an expanded tree, given each variable's. It holds across kinks too."""
    known = dict(rates)
    for node in nodes(root):
        if node not in known:
            inner = [known[arg] for arg in node.args]
            varies = node.op == "rough" or any(rate is not ZERO for rate in inner)
            known[node] = _chain_rule(node, inner) if varies else ZERO
    return known[root]


def _chain_rule(node: Expr, rates: list[Expr]) -> Expr:
    a, b, da, db = node.args[0], node.args[-1], rates[0], rates[-1]
    match node.op:
        case "add":
            return _plus(da, db)
        case "sub":
            return _minus(da, db)
        case "neg":
            return _negated(da)
        case "mul":
            return _plus(_times(da, b), _times(a, db))
        case "div":
            return _over(_minus(da, _times(node, db)), b)
        case "pow":
            return _power_rule(node, da, db)
        case "max":
            return call("pick", _minus(a, b), da, db)
        case "min":
            return call("pick", _minus(a, b), db, da)
        case "atleast":
            return da
        case "rough":
            return node
        case "kink":
            return call("rough", node)
        case "where":
            return call("where", a, *rates[1:]) + call("rough", call("where", a, 1, 0))
        case "pick":
            impulse = _times(call("kink", a), _times(da, _minus(node.args[1], b)))
            return _plus(ZERO if rates[1] is db is ZERO else call("pick", a, *rates[1:]), impulse)
    rule = PRIMITIVES[node.op].derivative
    if rule is None:
        return call("rough", node)
    return _times(substitute(rule, {X: a, -X: _negated(a)}), da)


def _power_rule(node: Expr, base_rate: Expr, exponent_rate: Expr) -> Expr:
    base, exponent = node.args
    if exponent_rate is not ZERO:
        growth = _times(exponent_rate, call("log", base))
        return _times(node, _plus(growth, _times(exponent, _over(base_rate, base))))
    lower = _folded("sub", exponent, ONE)
    power = ONE if lower is ZERO else base if lower is ONE else base**lower
    slope = _times(_times(exponent, base_rate), power)
    if isinstance(exponent.value, float) and exponent.value.is_integer():
        return slope
    # A fractional power ends where its base turns negative, however smooth it is until then.
    return slope + call("rough", call("kink", base))


@lru_cache(maxsize=256)
def with_derivatives(expr: Expr, unit: float = 1.0) -> tuple[Expr, Expr, Expr]:
    """A formula in x, expanded, with its first two derivatives per `unit` of x."""
    first = derivative(expanded(expr), {X: constant(unit)})
    return expanded(expr), first, derivative(first, {X: constant(unit)})
