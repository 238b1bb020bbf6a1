"""Random formulas, and an evaluator in mpmath that shares nothing with reluc's own."""

import operator

import mpmath as mp

from reluc_core.targets.expr import X, call, constant, nodes
from reluc_core.targets.formula import Formula
from reluc_core.targets.syntax import parse_formula


def formula(text):
    return Formula(parse_formula(text))


def _erfc(x):
    # mpmath gives up far out, where the first term of the series is right to every digit kept.
    return mp.erfc(x) if abs(x) < 1e30 else 2 * (x < 0) + mp.exp(-x * x) / (x * mp.sqrt(mp.pi))


def _softplus(x):
    return mp.log1p(mp.exp(x))


def _hardsigmoid(x):
    return max(0, min(1, x / 6 + 0.5))


def _gelu_tanh(x):
    return x / (1 + mp.exp(-2 * mp.sqrt(2 / mp.pi) * (x + 0.044715 * x**3)))


_SAME = "exp expm1 log log1p log10 sqrt sign floor ceil sin cos tan asin acos atan sinh cosh tanh"
REFERENCE = {
    **{name: getattr(mp, name) for name in [*_SAME.split(), "asinh", "acosh", "atanh", "erf"]},
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "pow", "abs")},
    "div": operator.truediv,
    "max": max,
    "min": min,
    "pi": lambda: +mp.pi,
    "e": lambda: +mp.e,
    "where": lambda condition, yes, no: yes if condition > 0 else no,
    "log2": lambda x: mp.log(x, 2),
    "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
    "round": mp.nint,
    "erfc": _erfc,
    "relu": lambda x: max(x, 0),
    "sigmoid": lambda x: 1 / (1 + mp.exp(-x)),
    "softplus": _softplus,
    "softsign": lambda x: x / (1 + abs(x)),
    "logsigmoid": lambda x: -_softplus(-x),
    "gelu": lambda x: x * _erfc(-x / mp.sqrt(2)) / 2,
    "gelu_tanh": _gelu_tanh,
    "silu": lambda x: x / (1 + mp.exp(-x)),
    "mish": lambda x: x * mp.tanh(_softplus(x)),
    "elu": lambda x: x if x > 0 else mp.expm1(x),
    "selu": lambda x: 1.0507009873554805 * (x if x > 0 else 1.6732632423543772 * mp.expm1(x)),
    "hardsigmoid": _hardsigmoid,
    "hardswish": lambda x: x * _hardsigmoid(x),
}


def exact(expr, x):
    """The value at mpmath's working precision; None where there is no real, finite one."""
    known = {X: mp.mpf(x)}
    for node in nodes(expr):
        if node.op == "const":
            known[node] = mp.mpf(node.value)
        elif node is not X:
            try:
                value = mp.mpmathify(REFERENCE[node.op](*(known[arg] for arg in node.args)))
            except ZeroDivisionError:
                return None
            if isinstance(value, mp.mpc) or not mp.isfinite(value):
                return None
            known[node] = value
    return known[expr]


def exact_line(shape, x):
    """A polyline's value, with no rounding of its slopes."""
    k = int(shape.knots.searchsorted(x))
    if k in (0, len(shape.knots)):
        end, slope = (0, shape.left_slope) if k == 0 else (-1, shape.right_slope)
        return shape.values[end] + slope * (mp.mpf(x) - shape.knots[end])
    a, b, p, q = map(mp.mpf, (*shape.knots[k - 1 : k + 1], *shape.values[k - 1 : k + 1]))
    return p + (q - p) * (mp.mpf(x) - a) / (b - a)


def random_expr(random, functions, depth):
    """A tree in x. `random` is a `random.Random`."""
    number = constant(random.choice([1, 2, -1, 0.5, 3, round(random.uniform(-3, 3), 2)]))
    if depth == 0:
        return random.choice([X, X, X * number, X + number])
    first = random_expr(random, functions, depth - 1)
    second = random.choice([number, random_expr(random, functions, random.randrange(depth))])
    kind = random.random()
    if kind < 0.45:
        return call(random.choice(functions), first)
    if kind < 0.55:
        return first ** random.choice([2, 3, 4, -1, -2, 0.5, 1.5, 0.3])
    if kind < 0.58:
        return call("where", X - number, first, second)
    op = random.choice(["add", "sub", "mul", "mul", "div", "div", "max", "min"])
    return call(op, *random.sample([first, second], 2))
