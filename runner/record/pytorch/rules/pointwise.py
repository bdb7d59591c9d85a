"""Arithmetic, comparisons and activations."""

from functools import partial, reduce
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.errors import require
from nd4py.runner.record.calls import Operand, Recorded
from nd4py.runner.record.pytorch.rules.operands import derived, promoted, typed
from nd4py.runner.record.pytorch.rules.table import RULES, Calls, call, rule

# An ATen op, and ours if it has another name.
_UNARY = """
    abs acos acosh asin asinh atan atanh ceil cos cosh digamma erf erfc exp exp2 expm1 floor lgamma
    log log10 log1p log2 neg reciprocal rsqrt sign sgn=sign sin sinh sqrt tan tanh trunc relu
    sigmoid silu mish hardswish log_sigmoid_forward=log_sigmoid
"""
_BINARY = """
    mul=multiply maximum minimum atan2=tf_atan2 copysign hypot fmod remainder=mod
    floor_divide=floordiv igamma igammac bitwise_and bitwise_or bitwise_xor
    bitwise_left_shift=shift_bits __lshift__=shift_bits bitwise_right_shift=rshift_bits
    __rshift__=rshift_bits
"""
_COMPARISONS = "eq=equals ne=not_equals gt=greater ge=greater_equal lt=less le=less_equal"
_PREDICATES = """
    isnan isinf logical_not=boolean_not logical_and=boolean_and logical_or=boolean_or
    logical_xor=boolean_xor
"""
_OF_BOOLS = {
    "add": "boolean_or", "maximum": "boolean_or", "bitwise_or": "boolean_or",
    "multiply": "boolean_and", "minimum": "boolean_and", "bitwise_and": "boolean_and",
    "bitwise_xor": "boolean_xor", "bitwise_not": "boolean_not",
}  # fmt: skip
# Autograd's own calls, for where no gradient op covers them: in place on a view, above all.
_GRADIENTS = "silu_backward=silu_bp mish_backward=mish_bp hardswish_backward=hardswish_bp"


def arithmetic(op: str, out: Operand, *values: Any, **args: Any) -> Recorded:
    op = _OF_BOOLS.get(op, op) if out.dtype == dtypes.BOOL else op
    return call(op, *promoted(out.dtype, *values), **args)


def _unary(op: str, x: Operand, out: Operand) -> Calls:
    return arithmetic(op, out, x)


def _binary(op: str, x: Any, other: Any, out: Operand) -> Calls:
    return arithmetic(op, out, x, other)


def _comparison(op: str, x: Operand, other: Any) -> Calls:
    """As in PyTorch, a scalar takes the array's dtype, unless only the scalar is a float."""
    both = [x, other if isinstance(other, Operand) else Operand.of(np.asarray(other))]
    floats = [one for one in both if dtypes.is_float(one.dtype)]
    deciding = floats or [one for one in both if one.dtype != dtypes.BOOL] or both
    arrays = [one for one in deciding if one.shape] or deciding[:1]
    return call(op, *promoted(reduce(dtypes.promote, [one.dtype for one in arrays]), x, other))


def _predicate(op: str, x: Operand, other: Operand | None = None) -> Calls:
    return call(op, x, other)


def _gradient(op: str, x: Operand, y: Operand) -> Calls:
    return call(op, y, x)


for _names, _rule in (
    (f"{_UNARY} bitwise_not", _unary),
    (_BINARY, _binary),
    (_COMPARISONS, _comparison),
    (_PREDICATES, _predicate),
    (_GRADIENTS, _gradient),
):
    for _theirs, _, _ours in (word.partition("=") for word in _names.split()):
        RULES[_theirs] = partial(_rule, _ours or _theirs)


@rule("add")
def _add(x: Any, other: Any, out: Operand, alpha: Any = 1) -> Calls:
    if alpha == 1:
        return arithmetic("add", out, x, other)
    return arithmetic("axpy", out, other, x, alpha=alpha)


@rule("sub")
def _subtract(x: Any, other: Any, out: Operand, alpha: Any = 1) -> Calls:
    return arithmetic("subtract", out, x, other) if alpha == 1 else _add(x, other, out, -alpha)


@rule("rsub")
def _subtract_from(x: Operand, other: Any, out: Operand, alpha: Any = 1) -> Calls:
    return _subtract(other, x, out, alpha)


@rule("div")
def _divide(x: Operand, other: Any, out: Operand, rounding_mode: str | None = None) -> Calls:
    op = {None: "divide", "floor": "floordiv", "trunc": "truncatediv"}[rounding_mode]
    return arithmetic(op, out, x, other)


@rule("pow")
def _power(x: Any, exponent: Any, out: Operand) -> Calls:
    if isinstance(exponent, Operand):
        return arithmetic("pow", out, x, exponent)
    if op := {2: "square", 0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal"}.get(exponent):
        return arithmetic(op, out, x)
    return arithmetic("pow", out, x, typed(exponent, out.dtype)._replace(exact=True))


def _scaled_sum(
    op: str, term: Any, x: Operand, tensor1: Operand, tensor2: Operand, out: Operand, value: Any = 1
) -> Calls:
    require(not isinstance(value, Operand), "takes its factor as a tensor")
    shape = np.broadcast_shapes(tensor1.shape, tensor2.shape)
    part = derived(out.dtype, shape, term, tensor1, tensor2)
    return [arithmetic(op, out, tensor1, tensor2), arithmetic("axpy", out, part, x, alpha=value)]


RULES["addcmul"] = partial(_scaled_sum, "multiply", np.multiply)
RULES["addcdiv"] = partial(_scaled_sum, "divide", np.divide)


@rule("lerp")
def _lerp(x: Operand, end: Operand, weight: Any, out: Operand) -> Calls:
    gap = derived(out.dtype, np.broadcast_shapes(x.shape, end.shape), np.subtract, end, x)
    first = arithmetic("subtract", out, end, x)
    if not isinstance(weight, Operand):
        return [first, arithmetic("axpy", out, gap, x, alpha=weight)]
    part = derived(out.dtype, out.shape, np.multiply, gap, weight)
    return [first, arithmetic("multiply", out, gap, weight), arithmetic("add", out, x, part)]


@rule("clamp clamp_min clamp_max")
def _clamp(x: Operand, out: Operand, min: Any = None, max: Any = None, other: Any = None) -> Calls:
    require(other is None, "is not known in this form")
    ends = {name: end for name, end in (("min", min), ("max", max)) if end is not None}
    if dtypes.is_float(out.dtype) and not any(isinstance(end, Operand) for end in ends.values()):
        return arithmetic("clipbyvalue", out, x, **ends)
    calls = []
    if min is not None:
        calls.append(arithmetic("maximum", out, x, min))
        x = derived(out.dtype, out.shape, np.maximum, x, typed(min, out.dtype))
    return calls if max is None else [*calls, arithmetic("minimum", out, x, max)]


@rule("round")
def _round(x: Operand, decimals: int = 0) -> Calls:
    require(decimals == 0, "rounds to decimals")
    return call("rint", x)


@rule("where")
def _where(x: Operand, y: Operand, other: Operand, out: Operand) -> Calls:
    return call("select", typed(x, dtypes.BOOL), *promoted(out.dtype, y, other))


@rule("masked_fill")
def _masked_fill(x: Operand, mask: Operand, value: Any) -> Calls:
    return call("select", mask, typed(value, x.dtype), x)


@rule("isposinf")
def _is_positive_infinity(x: Operand) -> Calls:
    return _comparison("equals", x, np.inf)


@rule("isneginf")
def _is_negative_infinity(x: Operand) -> Calls:
    return _comparison("equals", x, -np.inf)


@rule("gelu")
def gelu(x: Operand, approximate: str = "none") -> Calls:
    return call("gelu", x, approximate=approximate == "tanh")


@rule("gelu_backward")
def _gelu_gradient(x: Operand, y: Operand, approximate: str) -> Calls:
    return call("gelu_bp", y, x, approximate=approximate == "tanh")


@rule("hardtanh")
def _hardtanh(x: Operand, min_val: float, max_val: float) -> Calls:
    op = {(-1.0, 1.0): "hardtanh", (0.0, 6.0): "relu6"}.get((min_val, max_val))
    return call(op, x) if op else call("clipbyvalue", x, min=min_val, max=max_val)


@rule("hardsigmoid")
def _hardsigmoid(x: Operand) -> Calls:
    return call("hardsigmoid", x, divisor=6)


@rule("leaky_relu")
def _leaky_relu(x: Operand, negative_slope: float) -> Calls:
    return call("lrelu", x, alpha=negative_slope)


@rule("leaky_relu_backward")
def _leaky_relu_gradient(x: Operand, y: Operand, negative_slope: float) -> Calls:
    return call("lrelu_bp", y, x, alpha=negative_slope)


@rule("_prelu_kernel")
def _prelu(x: Operand, weight: Operand) -> Calls:
    return call("prelu", x, weight)


@rule("elu celu")
def _elu(x: Operand, alpha: float, scale: float = 1, input_scale: float | None = None) -> Calls:
    if np.allclose((alpha, scale, input_scale or 0), (1.6732632, 1.0507010, 1)):
        return call("selu", x)
    require(scale == (input_scale or 1 / alpha) == 1, "is scaled")
    return call("elu", x, alpha=alpha)


@rule("softplus")
def _softplus(x: Operand, beta: float, threshold: float) -> Calls:
    require(beta == 1 and threshold >= 20, "has a beta or a threshold of its own")
    return call("softplus", x)


@rule("threshold")
def _threshold(x: Operand, threshold: float, value: float) -> Calls:
    require(value == 0, "fills with another value than zero")
    return call("thresholdedrelu", x, threshold=threshold)


@rule("threshold_backward")
def _threshold_gradient(x: Operand, y: Operand, threshold: float) -> Calls:
    return call("relu_bp", y, x, cutoff=threshold)


@rule("tanh_backward")
def _tanh_gradient(x: Operand, output: Operand) -> Calls:
    return call("tanh_bp", _inverted(np.arctanh, output), x)


@rule("sigmoid_backward")
def _sigmoid_gradient(x: Operand, output: Operand) -> Calls:
    return call("sigmoid_bp", _inverted(lambda y: np.log(y / (1 - y)), output), x)


def _inverted(inverse: Any, output: Operand) -> Operand:
    """Autograd keeps the result of these, where our gradient ops take the input."""
    return derived(output.dtype, output.shape, lambda y: inverse(y).clip(-40, 40), output)


@rule("hardtanh_backward")
def _hardtanh_gradient(x: Operand, y: Operand, min_val: float, max_val: float) -> Calls:
    inside = derived(dtypes.BOOL, y.shape, lambda y: (min_val < y) & (y < max_val), y)
    return call("select", inside, x, typed(0, x.dtype))


@rule("native_dropout_backward")
def _dropout_gradient(x: Operand, mask: Operand, scale: float) -> Calls:
    return call("multiply", x, derived(x.dtype, mask.shape, lambda mask: mask * scale, mask))


@rule("nan_to_num")
def _without_nans(x: Operand, nan: Any, posinf: Any, neginf: Any) -> Calls:
    require(dtypes.is_float(x.dtype), "takes integers")
    largest = float(dtypes.finfo(x.dtype).max)
    is_clipped = posinf in (None, largest) and neginf in (None, -largest)
    require(is_clipped, "has values of its own for the infinities")
    nans = derived(dtypes.BOOL, x.shape, np.isnan, x)
    numbers = derived(x.dtype, x.shape, lambda x: np.where(np.isnan(x), nan or 0, x), x)
    replaced = [call("isnan", x), call("select", nans, typed(nan or 0, x.dtype), x)]
    return [*replaced, call("clipbyvalue", numbers, min=-largest, max=largest)]


@rule("glu")
def _glu(x: Operand, dim: int, out: Operand) -> Calls:
    half, gate = (
        derived(x.dtype, out.shape, lambda x, at=at: np.split(x, 2, dim)[at], x) for at in (0, 1)
    )
    shares = derived(x.dtype, out.shape, lambda gate: 1 / (1 + np.exp(-gate)), gate)
    return [call("sigmoid", gate), call("multiply", half, shares)]
