"""Where a model's values may be infinite, or lead to a pole. Both need more than a close fit."""

import math

from reluc_exporters.onnx.rewrite.scope import Scope, fill_of

# Operators that move or pool values, and so hand on a zero or an infinity.
_CARRIERS = {
    *("Cast", "Concat", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity"),
    *("Pad", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum", "Reshape", "ScatterElements"),
    *("ScatterND", "Slice", "Split", "Squeeze", "Tile", "TopK", "Transpose", "Trilu", "Unsqueeze"),
}
# The operand at which an operator has a pole at zero.
_POLES = {"Log": 0, "Reciprocal": 0, "Div": 1}
_KEEP_ZERO = _CARRIERS | {"Add", "Mul", "Sum", "Sqrt"}


def near_pole(scope: Scope) -> set[str]:
    """The tensors whose zero would make a logarithm or a quotient blow up."""
    found: set[str] = set()
    for node, operator in zip(reversed(scope.nodes), reversed(scope.operators), strict=True):
        if operator in _POLES:
            found.add(node.input[_POLES[operator]])
        elif operator in _KEEP_ZERO and not found.isdisjoint(node.output):
            found.update(node.input)
    return found


def maybe_infinite(scope: Scope) -> set[str]:
    """The tensors, at any depth, that a mask of infinities or a logarithm of zero may reach."""
    found: set[str] = set()
    _spread_infinity(scope, found)
    return found


def _spread_infinity(scope: Scope, found: set[str]) -> None:
    found.update(name for name in scope.weights if _is_infinite(scope, name))
    for k, (node, operator) in enumerate(zip(scope.nodes, scope.operators, strict=True)):
        reached = not found.isdisjoint(node.input)
        for body in scope.inner.get(k, ()):
            found.update(body.inputs if reached else ())
            _spread_infinity(body, found)
            reached = reached or any(value.name in found for value in body.graph.output)
        if operator == "ConstantOfShape":
            reached = math.isinf(fill_of(node))
        elif not (operator in _CARRIERS or k in scope.inner or scope.is_pointwise(k)):
            continue
        if reached or operator == "Log":
            found.update(node.output)


def _is_infinite(scope: Scope, name: str) -> bool:
    scalar = scope.scalars.get(name)
    return scalar is not None and math.isinf(scalar.value)
