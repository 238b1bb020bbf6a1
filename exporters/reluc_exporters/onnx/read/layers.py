"""The ONNX operators that compute on traced tensors, other than expressions of one tensor.

Each function takes the tracer and the operator's inputs in order, then its attributes by name.
"""

from collections.abc import Callable
from functools import partial, reduce
from operator import itemgetter
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from reluc_core.targets.expr import X, call, constant
from reluc_exporters.onnx.operators import expression_of
from reluc_exporters.onnx.read.tensors import Traced, Tracer, Unreadable, Value, finite

_RELU = call("relu", X)
# onnxruntime's fused operators were written against this opset's activations and their defaults.
_FUSED_OPSET = 13


def _swapped(tracer: Tracer, value: Value) -> Value:
    return tracer.rearranged(value, lambda a: a if a.ndim == 1 else a.swapaxes(-1, -2))


def _matmul(tracer: Tracer, a: Value, b: Value, /) -> Value:
    if not isinstance(a, Traced):
        product = _matmul(tracer, _swapped(tracer, b), _swapped(tracer, a))
        return product if min(a.ndim, len(b.shape)) == 1 else _swapped(tracer, product)
    weight = finite(b)
    if weight.ndim == 1:
        return tracer.rearranged(tracer.weigh(a, weight[:, None]), lambda y: y[..., 0])
    if weight.ndim <= len(a.shape) and set(weight.shape[:-2]) <= {1}:
        weight = weight.reshape(weight.shape[-2:])
    return tracer.weigh(a, weight)


def _scaled(tracer: Tracer, value: Value, factor: float) -> Value:
    return value if factor == 1 else tracer.multiply(tracer.lift(value), np.array(factor))


def _fused_matmul(
    tracer: Tracer, a: Value, b: Value, /, alpha: float = 1, transA: int = 0, transB: int = 0
) -> Value:
    a = _swapped(tracer, a) if transA else a
    b = _swapped(tracer, b) if transB else b
    if not isinstance(a, Traced) and not isinstance(b, Traced):
        raise Unreadable("multiplies two constant matrices, which would round")
    return _scaled(tracer, _matmul(tracer, a, b), alpha)


def _gemm(
    tracer: Tracer,
    a: Value,
    b: Value,
    c: Value | None = None,
    /,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    if len(a.shape) != 2 or len(b.shape) != 2:
        raise Unreadable("needs two matrices")
    product = _fused_matmul(tracer, a, b, alpha, transA, transB)
    return product if c is None or not beta else tracer.add(product, _scaled(tracer, c, beta))


def _fused_gemm(tracer: Tracer, *args: Any, activation: bytes, **attributes: Any) -> Value:
    own = {key: attributes.pop(key) for key in list(attributes) if key.startswith("activation_")}
    settings = {key.removeprefix("activation_"): value for key, value in own.items()}
    node = helper.make_node(activation.decode(), ["x"], ["y"], **settings)
    return _activated(tracer, node, _gemm(tracer, *args, **attributes))


def _activated(tracer: Tracer, node: NodeProto, value: Value) -> Value:
    expr = expression_of(node, [X], _FUSED_OPSET)
    if expr is None:
        raise Unreadable(f"has the activation {node.op_type}, which reluc does not read")
    return tracer.apply(expr, value)


def _biased(name: str) -> Callable[..., Value]:
    return lambda tracer, x, bias, /: tracer.apply(call(name, X), tracer.add(x, bias))


def _maximum(tracer: Tracer, a: Value, b: Value, sign: int = 1) -> Value:
    """b + relu(a - b) or, with a negative sign, the minimum b - relu(b - a)."""
    a, b = (a, b) if isinstance(a, Traced) else (b, a)
    excess = tracer.subtract(*(a, b)[::sign])
    return tracer.add(tracer.apply(constant(sign) * _RELU, excess), b)


def _prelu(tracer: Tracer, x: Value, slope: Value, /) -> Value:
    positive = tracer.apply(_RELU, x)
    return tracer.add(positive, tracer.multiply(tracer.apply(X - _RELU, x), slope))


def _normalization(
    tracer: Tracer,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    /,
    epsilon: float = float(np.float32(1e-5)),
    momentum: float = 0,
    spatial: int = 1,
    training_mode: int = 0,
) -> Value:
    if training_mode or not spatial:
        raise Unreadable("normalises in training mode, or each place by itself")
    channels = (-1, *[1] * (len(x.shape) - 2))
    gain, shift, centre, spread = (
        finite(a).reshape(channels) for a in (scale, bias, mean, variance)
    )
    centred = tracer.subtract(x, centre)
    return tracer.add(tracer.scale_roughly(centred, gain / np.sqrt(spread + epsilon)), shift)


def _scaler(tracer: Tracer, x: Value, /, offset: Any = 0, scale: Any = 1) -> Value:
    return tracer.multiply(tracer.subtract(x, np.array(offset)), np.array(scale))


def _reduction(along_last: Callable[[Tracer, Value], Value]) -> Callable[..., Value]:
    """The operator that reduces any axes, from one that shortens the last axis to length 1."""

    def operator(
        tracer: Tracer,
        x: Value,
        /,
        axes: Any = None,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Value:
        if axes is None or not len(axes):
            axes = [] if noop_with_empty_axes else range(len(x.shape))
        reduced = sorted(np.arange(len(x.shape))[list(axes)])
        for axis in reduced:
            swap = partial(np.swapaxes, axis1=axis, axis2=-1)
            x = tracer.rearranged(along_last(tracer, tracer.rearranged(x, swap)), swap)
        return x if keepdims else tracer.rearranged(x, lambda a: a.squeeze(tuple(reduced)))

    return operator


def _total(tracer: Tracer, x: Value) -> Value:
    return tracer.weigh(x, np.ones((x.shape[-1], 1)))


def _mean(tracer: Tracer, x: Value) -> Value:
    return tracer.divide(_total(tracer, x), np.array(x.shape[-1]))


def _extreme(tracer: Tracer, x: Value, sign: int = 1) -> Value:
    """By a knock-out of halves, which share the middle element if there is one."""
    while (size := x.shape[-1]) > 1:
        first = tracer.rearranged(x, itemgetter(np.s_[..., : -(size // 2)]))
        second = tracer.rearranged(x, itemgetter(np.s_[..., size // 2 :]))
        x = _maximum(tracer, first, second, sign)
    return x


def _added(tracer: Tracer, *terms: Value) -> Value:
    return reduce(tracer.add, terms)


LAYERS: dict[str, Callable[..., Value]] = {
    "Add": lambda tracer, a, b, /: tracer.add(a, b),
    "Sub": lambda tracer, a, b, /: tracer.subtract(a, b),
    "Mul": lambda tracer, a, b, /: tracer.multiply(a, b),
    "Div": lambda tracer, a, b, /: tracer.divide(a, b),
    "Sum": _added,
    "Mean": lambda tracer, *terms: tracer.divide(_added(tracer, *terms), np.array(len(terms))),
    "Max": lambda tracer, *terms: reduce(lambda a, b: _maximum(tracer, a, b), terms),
    "Min": lambda tracer, *terms: reduce(lambda a, b: _maximum(tracer, a, b, -1), terms),
    "PRelu": _prelu,
    "MatMul": lambda tracer, a, b, /: _fused_matmul(tracer, a, b),
    "Gemm": _gemm,
    "ReduceSum": _reduction(_total),
    "ReduceMean": _reduction(_mean),
    "ReduceMax": _reduction(_extreme),
    "ReduceMin": _reduction(partial(_extreme, sign=-1)),
    "BatchNormalization": _normalization,
    "ai.onnx.ml::Scaler": _scaler,
    "com.microsoft::FusedGemm": _fused_gemm,
    "com.microsoft::FusedMatMul": _fused_matmul,
    "com.microsoft::BiasGelu": _biased("gelu"),
    "com.microsoft::FastGelu": _biased("gelu_tanh"),
}
