"""What `math`, the built-ins and the operators mean inside a scalar function on the CPU."""

import math
import operator
from collections.abc import Callable
from functools import cache, partial, reduce
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from nd4py.core.arrays.dtypes import BOOL, FLOAT32, FLOAT64, INT64, UINT64
from nd4py.core.arrays.types import DType
from nd4py.core.backends.cpu.maths import exponential, single
from nd4py.core.backends.cpu.simd import Value, Variable, as_value, loop, staged
from nd4py.core.backends.cpu.simd.values import builder
from nd4py.core.backends.cpu.tiling.conversion import convert

_INSTRUCTIONS = "ceil copysign fabs floor sqrt trunc"
_EXPONENTIAL = "exp expm1 log log1p log2 tanh"
_SINGLE = "acos acosh asin asinh atan atan2 atanh cos cosh erf erfc hypot log10 sin sinh tan"
_C_ONLY = "cbrt exp2 fmod lgamma nextafter remainder"


def _from_c(name: str, *operands: Value) -> Value:
    kind = operands[0].ir.type
    if operands[0].dtype == FLOAT32:
        name += "f"
    signature = ir.FunctionType(kind, [kind] * len(operands))
    function = cgutils.get_or_insert_function(builder().module, signature, name)
    function.attributes.add("readnone")
    function.attributes.add("nounwind")
    return Value(builder().call(function, [one.ir for one in operands]), operands[0].dtype)


def _single_or_c(name: str, generate: Callable[..., Value], *operands: Value) -> Value:
    return generate(*operands) if operands[0].dtype == FLOAT32 else _from_c(name, *operands)


def _instruction(name: str, first: Value, *others: Value) -> Value:
    return first.apply(name, *others)


_pow = partial(_single_or_c, "pow", single.power)
_ON_FLOATS: dict[Any, Callable[..., Value]] = {
    **{getattr(math, name): partial(_instruction, name) for name in _INSTRUCTIONS.split()},
    **{getattr(math, name): getattr(exponential, name) for name in _EXPONENTIAL.split()},
    **{getattr(math, n): partial(_single_or_c, n, getattr(single, n)) for n in _SINGLE.split()},
    **{getattr(math, name): partial(_from_c, name) for name in _C_ONLY.split()},
    math.gamma: partial(_from_c, "tgamma"),
    math.pow: _pow,
    math.isnan: lambda x: x != x,
    math.isinf: lambda x: abs(x) == math.inf,
    math.isfinite: lambda x: abs(x) < math.inf,
    round: partial(_instruction, "rint"),
}
_KEEP_INTEGERS = (math.ceil, math.floor, math.trunc, round)


def _common(real: DType, operands: tuple[Any, ...], floating: bool = False) -> list[Value]:
    """The operands in one type. Beside a float, an integer becomes that float."""
    values = [as_value(operand) for operand in operands]
    kinds = {value.dtype for value in values}
    if floating or kinds & {FLOAT32, FLOAT64}:
        dtype = FLOAT64 if FLOAT64 in kinds else FLOAT32 if FLOAT32 in kinds else real
    else:
        dtype = UINT64 if UINT64 in kinds else INT64
    return [value.astype(dtype) for value in values]


def _extreme(beats: Callable[[Value, Value], Value], real: DType, *operands: Any) -> Value:
    """As in Python, the first stays unless a later one beats it."""
    bools = all(as_value(operand).dtype == BOOL for operand in operands)
    best = reduce(lambda a, b: beats(b, a).pick(b, a), _common(real, operands))
    return best.astype(BOOL) if bools else best


def _divmod(real: DType, *operands: Any) -> tuple[Value, Value]:
    """NumPy's floored division, which never traps."""
    a, b = _common(real, operands)
    if a.dtype.kind == "f":
        rest = _from_c("fmod", a, b)
        lowers = (rest != 0.0) & ((rest < 0.0) != (b < 0.0))
        whole = ((a - rest) / b).apply("rint") - lowers.astype(a.dtype)
        whole = (whole == 0.0).pick(whole.apply("copysign", a / b), whole)
        rest = (rest == 0.0).pick(rest.apply("copysign", b), lowers.pick(rest + b, rest))
        return (b == 0.0).pick(a / b, whole), rest
    negates = (b == -1) & (a.dtype == INT64)
    divisor = ((b == 0) | negates).pick(1, b)
    whole, rest = negates.pick(-a, a // divisor), a % divisor
    lowers = (rest != 0) & ((rest < 0) != (divisor < 0))
    return (b == 0).pick(0, whole - lowers.astype(a.dtype)), lowers.pick(rest + divisor, rest)


def _shift(left: bool, real: DType, value: Any, count: Any) -> Value:
    """As in NumPy, a count out of range shifts every bit out."""
    (value,), count = _common(real, (value,)), as_value(count).astype(UINT64)
    within = (count & 63).astype(value.dtype)
    if left:
        return (count < 64).pick(value << within, 0)
    return (count < 64).pick(value >> within, value >> 63 >> 1)


def _power(real: DType, base: Any, exponent: Any) -> Value:
    x, y = _common(real, (base, exponent))
    if type(exponent) is int and 1 <= exponent <= 4:
        return reduce(operator.mul, [x] * exponent)
    if x.dtype.kind == "f":
        return _pow(x, y)
    result, factor = Variable(as_value(1, x.dtype)), Variable(x)
    for bit in loop(0, 64 - y.apply("ctlz", as_value(False)).astype(INT64)):
        result.value = (y >> bit.astype(y.dtype) & 1 != 0).pick(
            result.value * factor.value, result.value
        )
        factor.value *= factor.value
    return ((y < 0) & (abs(x) != 1)).pick(0, result.value)


def _on_floats(function: Any, real: DType, *operands: Any) -> Value:
    if function in _KEEP_INTEGERS and as_value(operands[0]).dtype.kind != "f":
        return as_value(operands[0])
    return _ON_FLOATS[function](*_common(real, operands, floating=True))


def _int(real: DType, value: Any) -> Value:
    value = as_value(value)
    return value if value.dtype == UINT64 else convert(value, INT64)


_GENERATORS: dict[Any, Callable[..., Any]] = {
    **{function: partial(_on_floats, function) for function in _ON_FLOATS},
    abs: lambda real, value: abs(as_value(value)),
    int: _int,
    max: partial(_extreme, operator.gt),
    min: partial(_extreme, operator.lt),
    divmod: _divmod,
    pow: _power,
}
# Numba's own versions of these trap, raise or widen.
_OPERATORS: dict[Any, Callable[..., Any]] = {
    operator.floordiv: lambda *operands: _divmod(*operands)[0],
    operator.mod: lambda *operands: _divmod(*operands)[1],
    operator.lshift: partial(_shift, True),
    operator.rshift: partial(_shift, False),
    operator.pow: _power,
}


@cache
def functions(real: DType) -> dict[Any, Any]:
    """Each function and operator, and the one that takes its place."""
    return {name: _callable(one, real) for name, one in {**_GENERATORS, **_OPERATORS}.items()}


def _callable(generate: Callable[..., Any], real: DType) -> Any:
    def replacement(*operands: Any) -> Any:
        return generate(real, *operands)

    return staged(replacement)
