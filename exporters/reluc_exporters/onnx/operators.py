"""What each elementwise ONNX operator computes, as an expression.

A truth value is an expression that is 1 or 0. Types, casts and broadcasting are the caller's.
"""

import operator
from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import Any

from onnx import NodeProto, defs, helper

from reluc_core.arrays import largest
from reluc_core.targets.expr import Expr, call, constant

_TRUE, _FALSE = constant(1), constant(0)
# Exporters write a missing bound of Clip as the largest float32, or as infinity.
_NO_BOUND = largest("float32")
_CATALOGUED = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor HardSwish Log Log1p "
    "Mish Neg Relu Round Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh"
)


def _choose(truth: Expr, yes: Expr, no: Expr) -> Expr:
    """`yes` where `truth` is 1, else `no`, branching on the comparison itself where possible."""
    if truth.op == "const":
        return yes if truth.value else no
    if truth.op == "where" and set(truth.args[1:]) == {_TRUE, _FALSE}:
        test, above, _ = truth.args
        return call("where", test, *((yes, no) if above is _TRUE else (no, yes)))
    return call("where", truth, yes, no)


def _not(truth: Expr) -> Expr:
    return _choose(truth, _FALSE, _TRUE)


def _greater(a: Expr, b: Expr) -> Expr:
    return call("where", a if b is _FALSE else -b if a is _FALSE else a - b, _TRUE, _FALSE)


def _scaled(factor: float, x: Expr) -> Expr:
    return x if factor == 1 else factor * x


def _elu(x: Expr, alpha: float) -> Expr:
    if alpha == 1:
        return call("elu", x)
    return call("relu", x) + alpha * call("expm1", call("min", x, 0))


def _leaky(x: Expr, slope: Expr | float) -> Expr:
    return call("relu", x) - slope * call("relu", -x)


def _clip(x: Expr, low: Expr | float | None = None, high: Expr | float | None = None) -> Expr:
    for name, bound in (("max", low), ("min", high)):
        value = bound.value if isinstance(bound, Expr) else bound
        if bound is not None and not (isinstance(value, float) and abs(value) >= _NO_BOUND):
            x = call(name, x, bound)
    return x


def _gelu(x: Expr, approximate: bytes = b"none") -> Expr | None:
    name = {b"none": "gelu", b"tanh": "gelu_tanh"}.get(approximate)
    return None if name is None else call(name, x)


def _swish(x: Expr, alpha: float) -> Expr:
    return call("silu", x) if alpha == 1 else x * call("sigmoid", alpha * x)


def _shrink(x: Expr, bias: float, lambd: float) -> Expr:
    return call("where", -lambd - x, x + bias, call("where", x - lambd, x - bias, 0))


def _catalogued(name: str) -> Callable[..., Expr]:
    return lambda x: call(name, x)


def _folded(name: str) -> Callable[..., Expr]:
    return lambda *args: reduce(lambda a, b: call(name, a, b), args)


# Each takes the operator's inputs in order, then its attributes by name.
_MEANINGS: dict[str, Callable[..., Expr | None]] = {
    **{name: _catalogued(name.lower()) for name in _CATALOGUED.split()},
    "Identity": lambda x: x,
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
    "Pow": operator.pow,
    "Reciprocal": lambda x: 1 / x,
    "Sum": _folded("add"),
    "Mean": lambda *args: _folded("add")(*args) / len(args),
    "Max": _folded("max"),
    "Min": _folded("min"),
    "Clip": lambda x, *bounds, min=None, max=None: _clip(x, *(bounds or (min, max))),
    "LeakyRelu": lambda x, alpha: _leaky(x, alpha),
    "PRelu": _leaky,
    "HardSigmoid": lambda x, alpha, beta: _clip(alpha * x + beta, 0, 1),
    "ThresholdedRelu": lambda x, alpha: call("where", x - alpha, x, 0),
    "Shrink": _shrink,
    "Elu": _elu,
    "Selu": lambda x, alpha, gamma: _scaled(gamma, _elu(x, alpha)),
    "Celu": lambda x, alpha: (
        _elu(x, 1)
        if alpha == 1
        else call("relu", x) + call("min", alpha * call("expm1", x / alpha), 0)
    ),
    "Gelu": _gelu,
    "Swish": _swish,
    "Greater": _greater,
    "Less": lambda a, b: _greater(b, a),
    "GreaterOrEqual": lambda a, b: _not(_greater(b, a)),
    "LessOrEqual": lambda a, b: _not(_greater(a, b)),
    "Equal": lambda a, b: call("where", call("abs", a - b), _FALSE, _TRUE),
    "Not": _not,
    "And": lambda a, b: _choose(a, b, _FALSE),
    "Or": lambda a, b: _choose(a, _TRUE, b),
    "Xor": lambda a, b: _choose(a, _not(b), b),
    "Where": _choose,
    "com.microsoft::Gelu": _gelu,
    "com.microsoft::BiasGelu": lambda x, bias: call("gelu", x + bias),
    "com.microsoft::FastGelu": lambda x, bias=None: call(
        "gelu_tanh", x if bias is None else x + bias
    ),
    "com.microsoft::QuickGelu": lambda x, alpha=1.702: _swish(x, alpha),
}

OPERATORS = tuple(_MEANINGS)


def operator_name(node: NodeProto) -> str:
    """The operator, with its domain in front unless that is ONNX's own."""
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}::{node.op_type}"


def is_elementwise(node: NodeProto) -> bool:
    """Whether `expression_of` knows the node's operator."""
    return operator_name(node) in _MEANINGS


def expression_of(node: NodeProto, args: Sequence[Expr | None], opset: int) -> Expr | None:
    """The node's output in terms of its inputs, or None for any other kind of node.

    `args` has one entry for each input of the node, None where an optional input is left out.
    """
    name = operator_name(node)
    if name not in _MEANINGS:
        return None
    attributes = {item.name: helper.get_attribute_value(item) for item in node.attribute}
    try:
        return _MEANINGS[name](*args, **{**_defaults(name, opset), **attributes})
    except TypeError:
        # The node has an input or attribute that this meaning does not cover.
        return None


@cache
def _defaults(name: str, opset: int) -> dict[str, Any]:
    if not defs.has(name, opset):
        return {}
    return {
        key: helper.get_attribute_value(attribute.default_value)
        for key, attribute in defs.get_schema(name, opset).attributes.items()
        if attribute.default_value.type
    }
