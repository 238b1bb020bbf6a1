"""The values of expressions in float64."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from reluc_core.arrays import Floats
from reluc_core.targets.calculus import expanded
from reluc_core.targets.catalogue import CONSTANTS, PRIMITIVES
from reluc_core.targets.expr import Expr
from reluc_core.targets.program import Program


def _where(condition: Floats, yes: Floats, no: Floats) -> Floats:
    return np.where(condition > 0, yes, np.where(condition <= 0, no, np.nan))


def power(base: Floats, exponent: Floats | float) -> Floats:
    """`base ** exponent`. NumPy raises negative numbers many times more slowly than others."""
    if np.ndim(exponent) or exponent in (-1, 2) or not float(exponent).is_integer():
        return base**exponent
    size = np.abs(base) ** exponent
    return np.copysign(size, base) if exponent % 2 else size


_RULES: dict[str, Callable[..., Any]] = {
    **{name: primitive.value for name, primitive in PRIMITIVES.items()},
    **{name: partial(np.float64, value) for name, value in CONSTANTS.items()},
    **dict.fromkeys(("where", "pick"), _where),
    **dict.fromkeys(("kink", "rough"), lambda _: np.float64(0)),
    **dict.fromkeys(("about", "atleast"), lambda value, *_: value),
    "const": np.float64,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "pow": power,
    "neg": operator.neg,
    "max": np.maximum,
    "min": np.minimum,
}


@lru_cache(maxsize=256)
def float_program(*roots: Expr) -> Program[Floats]:
    """The program of expanded trees in float64."""
    return Program(roots, _RULES)


def evaluate_expr(expr: Expr, inputs: Mapping[str, ArrayLike]) -> Floats:
    """Values in the shape that the inputs broadcast to; NaN or infinite where there is none."""
    arrays = {name: np.asarray(value, dtype=np.float64) for name, value in inputs.items()}
    with np.errstate(all="ignore"):
        (values,) = float_program(expanded(expr)).run(arrays)
    return filled(values, list(arrays.values()))


def filled(values: ArrayLike, inputs: Sequence[Floats]) -> Floats:
    """A result as an array of its own, in the shape of the inputs, which a constant lacks."""
    shape = inputs[0].shape if len(inputs) == 1 else np.broadcast_shapes(*(x.shape for x in inputs))
    if isinstance(values, np.ndarray) and values.shape == shape:
        return values.copy() if id(values) in map(id, inputs) else values
    return np.full(shape, values)
