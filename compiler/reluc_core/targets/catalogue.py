"""Every named function, defined once: its values, its derivative and what bounds it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from reluc_core.arrays import Floats
from reluc_core.targets.expr import Expr, X, call, constant

Shape = Literal["rising", "falling", "even", "stairs", "sine", "cosine", "tangent"]


@dataclass(frozen=True)
class Primitive:
    """A function that floating-point arithmetic computes directly."""

    value: Callable[[Floats], Floats]
    shape: Shape  # "even" falls until 0 and then rises; "stairs" rises by exact steps
    derivative: Expr | None = None  # None for stairs
    definition: Expr | None = None  # in simpler functions, where cancellation does no harm
    domain: tuple[float, float] = (-math.inf, math.inf)
    span: tuple[float, float] = (-math.inf, math.inf)  # holds every value
    ulps: int = 4  # the error allowed for in `value`; the tests hold it to less
    underflows: bool = False  # whether `value` may give 0 for a positive result


@dataclass(frozen=True)
class Composite:
    """A function that is computed from its definition."""

    definition: Expr
    least: float | None = None  # just below its minimum, which intervals alone would not see


def _each(function: Callable[[float], float]) -> Callable[[Floats], Floats]:
    """Vectorise a function of `math`: importing scipy.special takes longer than most fits."""

    def vectorised(x: Floats) -> Floats:
        values = map(function, np.ravel(x).tolist())
        return np.fromiter(values, np.float64, np.size(x)).reshape(np.shape(x))

    return vectorised


def _f(name: str, *args: Expr | float) -> Expr:
    return call(name, *(args or (X,)))


CONSTANTS = {"pi": math.pi, "e": math.e}

_PI = call("pi")
_UNIT, _POSITIVE = (-1.0, 1.0), (0.0, math.inf)
_RIGHT_ANGLE = math.nextafter(math.pi / 2, 2)
_ANGLES = (-_RIGHT_ANGLE, _RIGHT_ANGLE)
_BELL = 2 / _f("sqrt", _PI) * _f("exp", -(X**2))
_ARC = 1 / _f("sqrt", (1 - X) * (1 + X))

PRIMITIVES = {
    "exp": Primitive(np.exp, "rising", _f("exp"), span=_POSITIVE, underflows=True),
    "expm1": Primitive(np.expm1, "rising", _f("exp"), _f("exp") - 1, span=(-1, math.inf)),
    "log": Primitive(np.log, "rising", 1 / X, domain=_POSITIVE),
    "log1p": Primitive(np.log1p, "rising", 1 / (1 + X), _f("log", 1 + X), domain=(-1, math.inf)),
    "log2": Primitive(np.log2, "rising", 1 / X / _f("log", 2), _f("log") / _f("log", 2), _POSITIVE),
    "log10": Primitive(
        np.log10, "rising", 1 / X / _f("log", 10), _f("log") / _f("log", 10), _POSITIVE
    ),
    "sqrt": Primitive(np.sqrt, "rising", 0.5 / _f("sqrt"), X**0.5, _POSITIVE, _POSITIVE, ulps=1),
    "cbrt": Primitive(
        np.cbrt,
        "rising",
        1 / (3 * _f("cbrt") ** 2),
        _f("sign") * _f("abs") ** (constant(1) / 3),
        ulps=8,
    ),
    "abs": Primitive(np.abs, "even", _f("pick", X, 1, -1), _f("pick", X, X, -X), ulps=0),
    "relu": Primitive(
        lambda x: np.maximum(x, 0.0), "rising", _f("pick", X, 1, 0), _f("max", X, 0), ulps=0
    ),
    "sign": Primitive(
        np.sign, "stairs", None, _f("where", X, 1, _f("where", -X, -1, 0)), span=_UNIT, ulps=0
    ),
    "floor": Primitive(np.floor, "stairs", ulps=0),
    "ceil": Primitive(np.ceil, "stairs", None, -_f("floor", -X), ulps=0),
    # Ties go to the even neighbour.
    "round": Primitive(
        np.rint, "stairs", None, _f("floor", X / 2 + 0.25) + _f("ceil", X / 2 - 0.25), ulps=0
    ),
    "sin": Primitive(np.sin, "sine", _f("cos"), span=_UNIT),
    "cos": Primitive(np.cos, "cosine", -_f("sin"), span=_UNIT),
    "tan": Primitive(np.tan, "tangent", 1 + _f("tan") ** 2, _f("sin") / _f("cos")),
    "asin": Primitive(
        np.arcsin,
        "rising",
        _ARC,
        2 * _f("atan", X / (1 + _f("sqrt", 1 - X**2))),
        _UNIT,
        _ANGLES,
    ),
    "acos": Primitive(
        np.arccos, "falling", -_ARC, _PI / 2 - _f("asin"), _UNIT, (0, 2 * _RIGHT_ANGLE)
    ),
    "atan": Primitive(np.arctan, "rising", 1 / (1 + X**2), span=_ANGLES),
    "sinh": Primitive(np.sinh, "rising", _f("cosh"), (_f("exp") - _f("exp", -X)) / 2),
    "cosh": Primitive(
        np.cosh, "even", _f("sinh"), (_f("exp") + _f("exp", -X)) / 2, span=(1, math.inf)
    ),
    "tanh": Primitive(
        np.tanh, "rising", 1 - _f("tanh") ** 2, 2 * _f("sigmoid", 2 * X) - 1, span=_UNIT
    ),
    "asinh": Primitive(
        np.arcsinh,
        "rising",
        1 / _f("sqrt", 1 + X**2),
        _f("pick", X, _f("log", X + _f("sqrt", 1 + X**2)), -_f("log", _f("sqrt", 1 + X**2) - X)),
    ),
    "acosh": Primitive(
        np.arccosh,
        "rising",
        1 / _f("sqrt", (X - 1) * (X + 1)),
        _f("log", X + _f("sqrt", X - 1) * _f("sqrt", X + 1)),
        (1, math.inf),
        _POSITIVE,
    ),
    "atanh": Primitive(
        np.arctanh, "rising", 1 / ((1 - X) * (1 + X)), _f("log", (1 + X) / (1 - X)) / 2, _UNIT
    ),
    "erf": Primitive(_each(math.erf), "rising", _BELL, 1 - _f("erfc"), span=_UNIT),
    "erfc": Primitive(_each(math.erfc), "falling", -_BELL, span=(0, 2), ulps=16, underflows=True),
    "sigmoid": Primitive(
        lambda x: 1 / (1 + np.exp(-x)),
        "rising",
        _f("sigmoid") * _f("sigmoid", -X),
        _f("either", X, 1 / (1 + _f("exp", -X)), _f("exp") / (1 + _f("exp"))),
        span=(0, 1),
        ulps=6,
        underflows=True,
    ),
    "softplus": Primitive(
        lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
        "rising",
        _f("sigmoid"),
        _f("either", X, X + _f("log", 1 + _f("exp", -X)), _f("log", 1 + _f("exp"))),
        span=_POSITIVE,
        ulps=10,
        underflows=True,
    ),
    "softsign": Primitive(
        lambda x: np.where(np.isinf(x), np.sign(x), x / (1 + np.abs(x))),
        "rising",
        (1 + _f("abs")) ** -2,
        X / (1 + _f("abs")),
        span=_UNIT,
    ),
    "elu": Primitive(
        lambda x: np.maximum(x, 0) + np.expm1(np.minimum(x, 0)),
        "rising",
        _f("exp", _f("min", X, 0)),
        _f("pick", X, X, _f("expm1")),
        span=(-1, math.inf),
    ),
}

_GELU_CUBIC = 2 * _f("sqrt", 2 / _PI) * (X + 0.044715 * X**3)
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772

# Each is spelled so that no two large terms cancel, however far out x is.
COMPOSITES = {
    "logsigmoid": Composite(-_f("softplus", -X)),
    "gelu": Composite(X * (0.5 * _f("erfc", X / -_f("sqrt", 2))), least=-0.169971208),
    "gelu_tanh": Composite(X * _f("sigmoid", _GELU_CUBIC), least=-0.170040751),
    "silu": Composite(X * _f("sigmoid"), least=-0.278464543),
    "mish": Composite(X * _f("tanh", _f("softplus")), least=-0.308843414),
    "selu": Composite(_SELU_SCALE * (_f("relu") + _SELU_ALPHA * _f("expm1", _f("min", X, 0)))),
    "hardsigmoid": Composite(_f("min", _f("relu", (X + 3) / 6), 1)),
    "hardswish": Composite(X * _f("hardsigmoid"), least=-0.375),
}

FUNCTIONS = (*PRIMITIVES, *COMPOSITES)
"""The names of the ops that take one argument."""

ALIASES = {
    "ln": "log",
    "fabs": "abs",
    "sgn": "sign",
    "logistic": "sigmoid",
    "expit": "sigmoid",
    "swish": "silu",
    "gelu_new": "gelu_tanh",
    "log_sigmoid": "logsigmoid",
    "hard_sigmoid": "hardsigmoid",
    "hard_swish": "hardswish",
    "maximum": "max",
    "minimum": "min",
    "power": "pow",
    "clamp": "clip",
    **{"arc" + name[1:]: name for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")},
}

SHORTHANDS: dict[str, Callable[..., Expr]] = {
    "pow": lambda a, b: a**b,
    "square": lambda a: a**2,
    "hypot": lambda a, b: _f("sqrt", a**2 + b**2),
    "clip": lambda a, low, high: _f("min", _f("max", a, low), high),
    "relu6": lambda a: _f("min", _f("relu", a), 6),
    "hardtanh": lambda a: _f("min", _f("max", a, -1), 1),
    "leaky_relu": lambda a, slope=0.01: _f("relu", a) + slope * _f("min", a, 0),
    "cot": lambda a: _f("cos", a) / _f("sin", a),
    "sec": lambda a: 1 / _f("cos", a),
    "csc": lambda a: 1 / _f("sin", a),
    "sech": lambda a: 1 / _f("cosh", a),
}
"""Names that the parser writes out in full."""
