"""Ops that fill an array with independent draws."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.axes import broadcast_shape
from nd4py.core.arrays.types import Array, DType, Shape
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.random_bits import bits, bits53, normal, threshold, uniform
from nd4py.core.catalog.random.family import positions, random_op, wide
from nd4py.core.declare import (
    FLOAT,
    Arg,
    Drawn,
    Dtype,
    Int,
    Ints,
    Like,
    Number,
    Picker,
    Positional,
    Real,
    find_op,
)
from nd4py.core.errors import require
from nd4py.core.oracle.distributions.base import Distribution
from nd4py.core.oracle.distributions.masks import Masked
from nd4py.core.oracle.distributions.numbers import Counts, Integers, Reals
from nd4py.core.oracle.rounding import Rounding
from nd4py.core.oracle.special import erfc

# No float64 uniform number leads further than this from a normal's mean, or an exponential's 0.
_DEVIATIONS, _MEANS = 40, 750
_LARGEST_PARAMETER = 1e6  # The series for a gamma's or a Poisson's distribution converges to here.
_MOST_TRIES = 64  # A rejection sampler fails so often in a row far less than once in 2^100 draws.
_SMALL_RATE = 10.0  # Below it, Hörmann's method does not hold.
_LOW_63 = 2**63 - 1
_WIDE = np.float64(1)  # As an operand, it makes a scalar function work in float64.


def _generator(
    reference: Callable[..., Any],
    args: dict[str, Arg],
    check: Callable[..., Any],
    makes: tuple[DType, ...] = dtypes.FLOATS,
    usual: Callable[[], DType] = dtypes.default_float_dtype,
    **fields: Any,
) -> None:
    """Declares an op without inputs. `check` gets the dtype and `args`, and makes its refusals."""
    first = usual()

    def infer(shape: Shape, dtype: str | None, seed: int | None, **args: Any) -> Like:
        chosen = usual() if dtype is None else dtypes.as_dtype(dtype)
        require(chosen in makes, f"dtype must be one of {', '.join(map(str, makes))}, not {dtype}")
        check(chosen, **args)
        # Without a dtype, NumPy gives float64 and PyTorch float32.
        floats = (dtypes.FLOAT32, dtypes.FLOAT64, *[dtypes.BOOL] * (dtypes.BOOL in makes))
        others = dtypes.INDICES if chosen.kind == "i" else floats
        return Like(shape, chosen, other_dtypes=others if dtype is None else ())

    def domain(pick: Picker) -> list[Any]:
        if "shape" not in pick.args:
            pick.args["shape"] = pick.shape("out")
        pick.args.setdefault("dtype", None if pick.dtype == first else pick.dtype.name)
        return []

    random_op(
        reference,
        inputs={},
        makes=tuple(dict.fromkeys((first, *makes))),
        args={"shape": Ints(low=0), **args, "dtype": Dtype(None)},
        infer=infer,
        domain=domain,
        **fields,
    )


def _require_finite(**args: float) -> None:
    for name, value in args.items():
        require(math.isfinite(value), f"{name} must be finite, not {value}")


def random_uniform(shape: Shape, low: float, high: float, dtype: str | None, rng: Any) -> Array:
    """Uniform from `low` up to but not including `high`. In an integer dtype, integers."""
    if _is_integer(dtype):
        return rng.integers(int(low), int(high), shape)
    return rng.uniform(low, high, shape)


def randint(shape: Shape, low: int, high: int, dtype: str | None, rng: Any) -> Array:
    """Each integer from `low` up to but not including `high`, equally often."""
    return rng.integers(low, high, shape)


def _is_integer(dtype: str | None) -> bool:
    return dtype is not None and dtypes.as_dtype(dtype) in dtypes.INTEGERS


def _check_range(dtype: DType, low: float, high: float) -> None:
    _require_finite(low=low, high=high)
    if dtypes.is_float(dtype):
        require(low <= high, f"low must be at most high, and {low} is above {high}")
        fits = max(-low, high) <= float(dtypes.finfo(dtype).max) and math.isfinite(high - low)
    else:
        require(low == int(low) and high == int(high), f"for {dtype}, low and high must be whole")
        require(low < high, f"low must be below high, and {low} is not below {high}")
        limits = np.iinfo(dtype)
        fits = limits.min <= low and high <= min(limits.max, _LOW_63 - 1) + 1
        fits = fits and high - low <= _LOW_63
    require(fits, f"the range from {low} to {high} does not fit {dtype}")


def _uniform_distribution(
    rounding: Rounding, shape: Shape, low: float, high: float, dtype: str | None
) -> Distribution:
    if _is_integer(dtype):
        return Integers(shape, int(low), int(high))
    return Reals(rounding, shape, lambda x: (x - low) / (high - low), low, high, abs(low))


def _real(low: Any, high: Any, top: Any, _: Any, key: Any, row: Any, width: Any, at: Any) -> Any:
    return min(low + (high - low) * uniform(key, row * width + at), top)


def _integer(low: Any, count: Any, last: Any, key: Any, row: Any, width: Any, at: Any) -> Any:
    """Bits above `last` are drawn again, as they would favour the small remainders."""
    stream, tries = bits(key, row * width + at), 0
    value = stream & _LOW_63
    while value > last:
        value, tries = bits(stream, tries) & _LOW_63, tries + 1
    return low + value % count


def _uniform_kernel(engine: Engine, out: Array, low: Any, high: Any, key: int, **args: Any) -> None:
    place = positions(engine, out.shape)
    if dtypes.is_float(out.dtype):
        end, start = (dtypes.convert(np.float64(one), out.dtype) for one in (high, low))
        below = float(np.nextafter(end, start))  # Rounding must not reach `high`.
        engine.map(_real, out, float(low), float(high), below, _WIDE, key, *place)
    else:
        count = int(high) - int(low)
        engine.map(_integer, out, int(low), count, _LOW_63 - 2**63 % count, key, *place)


def _limits_from_inputs(named: dict[str, Any]) -> None:
    """Without limits, ND4J draws from 0 to the dtype's largest number."""
    dtype = dtypes.as_dtype(named.setdefault("dtype", "float32"))
    limits = dtypes.finfo(dtype) if dtypes.is_float(dtype) else np.iinfo(dtype)
    named.setdefault("high", float(limits.max) if dtypes.is_float(dtype) else limits.max)


_generator(
    random_uniform,
    {"low": Number(0.0, samples=(-3.0,)), "high": Number(1.0, samples=(10.0,))},
    _check_range,
    dtypes.NUMBERS,
    synonyms=("randomuniform", "rand"),
    nd4j=Positional(
        inputs="shape [low] [high]",
        targs="[low] [high]",
        iargs="[dtype]",
        adapt=_limits_from_inputs,
    ),
    kernel=_uniform_kernel,
    distribution=_uniform_distribution,
)
_generator(
    randint,
    # A remainder of 8, 16 or 31 random bits is plainly biased in one of the wider ranges.
    {"low": Int(0, samples=(-5,)), "high": Int(10, samples=(2, 100, 3 << 13, 3 << 28))},
    _check_range,
    dtypes.INTEGERS,
    lambda: dtypes.INT64,
    kernel=_uniform_kernel,
    distribution=lambda rounding, shape, low, high, dtype: Integers(shape, low, high),
)


def random_normal(shape: Shape, mean: float, std: float, dtype: str | None, rng: Any) -> Array:
    """Normal, with this mean and standard deviation."""
    return rng.normal(mean, std, shape)


def _normal_distribution(
    rounding: Rounding, shape: Shape, mean: float, std: float, dtype: str | None
) -> Reals:
    def cumulative(x: Array) -> Array:
        return erfc((mean - x) / (std * math.sqrt(2))) / 2

    reach = _DEVIATIONS * std
    return Reals(rounding, shape, cumulative, mean - reach, mean + reach, abs(mean))


def _normal(mean: Any, std: Any, key: Any, row: Any, width: Any, column: Any) -> Any:
    return mean + std * normal(key, row * width + column)


_generator(
    random_normal,
    {"mean": Real(0.0, samples=(2.0,)), "std": Real(1.0, low=0, samples=(0.02, 3.0))},
    lambda dtype, **args: _require_finite(**args),
    synonyms=("randomnormal", "randn"),
    nd4j=Positional(inputs="shape", targs="mean std", output_dtypes=dtypes.FLOATS),
    kernel=lambda engine, out, mean, std, key, **args: engine.map(
        _normal, out, mean, std, key, *positions(engine, out.shape)
    ),
    distribution=_normal_distribution,
)


def random_exponential(shape: Shape, rate: float, dtype: str | None, rng: Any) -> Array:
    """Exponential, with the mean 1 / rate."""
    return rng.exponential(1 / rate, shape)


def _exponential(rate: Any, key: Any, row: Any, width: Any, column: Any) -> Any:
    return abs(math.log(uniform(key, row * width + column))) / rate


_generator(
    random_exponential,
    {"rate": Real(1.0, samples=(0.25, 3.0))},
    lambda dtype, rate: require(0 < rate < math.inf, f"rate must be above 0, not {rate}"),
    nd4j=Positional(inputs="shape", targs="rate", output_dtypes=dtypes.FLOATS),
    kernel=lambda engine, out, rate, key, **args: engine.map(
        _exponential, out, np.float64(rate), key, *positions(engine, out.shape)
    ),
    distribution=lambda rounding, shape, rate, dtype: Reals(
        rounding, shape, lambda x: -np.expm1(-rate * x), 0.0, _MEANS / rate
    ),
)


def random_bernoulli(shape: Shape, p: float, dtype: str | None, rng: Any) -> Array:
    """One with probability p, and otherwise zero."""
    return rng.random(shape) < p


def bernoulli(p: Array, rng: Any) -> Array:
    """For each element of p, one with that probability, and otherwise zero."""
    return rng.random(p.shape) < wide(p)


def _coins(rounding: Rounding, shape: Shape, p: Any) -> Masked:
    words = "were 0", "were 1"
    return Masked(rounding, dtypes.FLOAT64, np.ones(shape), 1 - p, shape, words=words)


def _is_no_probability(p: Array, **args: Any) -> Array:
    return ~((wide(p) >= 0) & (wide(p) <= 1))


def _coin(limit: Any, key: Any, row: Any, width: Any, column: Any) -> Any:
    return bits53(key, row * width + column) < limit


def _own_coin(p: Any, _: Any, key: Any, row: Any, width: Any, column: Any) -> Any:
    return uniform(key, row * width + column) < p


_generator(
    random_bernoulli,
    {"p": Real(0.5, low=0, samples=(0.1, 0.0, 1.0))},
    lambda dtype, p: require(p <= 1, f"p must be from 0 to 1, not {p}"),
    dtypes.ALL,
    nd4j=Positional(inputs="shape", targs="p", output_dtypes=dtypes.FLOATS),
    kernel=lambda engine, out, p, key, **args: engine.map(
        _coin, out, threshold(p), key, *positions(engine, out.shape)
    ),
    distribution=lambda rounding, shape, p, dtype: _coins(rounding, shape, p),
)
random_op(
    bernoulli,
    inputs={"p": FLOAT.within(0, 1)},
    args={},
    elementwise=True,
    unspecified={"a probability outside 0 to 1": _is_no_probability},
    kernel=lambda engine, out, p, key: engine.map(
        _own_coin, out, p, _WIDE, key, *positions(engine, out.shape)
    ),
    distribution=lambda rounding, p: _coins(
        rounding, p.shape, np.where(_is_no_probability(p), np.nan, wide(p))
    ),
)


def _shape_for(shape: Shape, *parameters: Array | None) -> Shape:
    return (*shape, *broadcast_shape(*(one.shape for one in parameters if one is not None)))


def _infer_for_each(*parameters: Any, shape: Shape, dtype: str | None, seed: Any) -> Like:
    chosen = parameters[0].dtype if dtype is None else dtypes.as_dtype(dtype)
    require(chosen in dtypes.FLOATS, f"dtype must be a float, not {chosen}")
    return Like(_shape_for(shape, *parameters), chosen)


_FOR_EACH: dict[str, Any] = {
    "args": {"shape": Ints((), low=0, samples=[(4,), (2, 3)]), "dtype": Dtype(None)},
    "infer": _infer_for_each,
}


def _lower_gamma(a: Array, x: Array) -> Array:
    return find_op("igamma").reference(a, x)


def _is_no_gamma(alpha: Array, beta: Array | None, **args: Any) -> Array:
    rate = np.ones(()) if beta is None else wide(beta)
    return ~((wide(alpha) > 0) & (wide(alpha) <= _LARGEST_PARAMETER) & (rate > 0) & (rate < np.inf))


def random_gamma(alpha: Array, beta: Array | None, shape: Shape, dtype: Any, rng: Any) -> Array:
    """Gamma, with the mean alpha / beta. The result's axes are `shape`, then the parameters'."""
    is_valid = (wide(alpha) > 0) & (wide(alpha) < np.inf)
    drawn = rng.gamma(np.where(is_valid, wide(alpha), 1), size=_shape_for(shape, alpha, beta))
    return np.where(is_valid, drawn, np.nan) / (1 if beta is None else wide(beta))


def _gamma_distribution(
    rounding: Rounding, alpha: Array, beta: Array | None, shape: Shape, dtype: str | None
) -> Reals:
    is_free = _is_no_gamma(alpha, beta)
    a, rate = (np.where(is_free, 1.0, 1.0 if one is None else wide(one)) for one in (alpha, beta))
    return Reals(
        rounding,
        _shape_for(shape, alpha, beta),
        lambda x: _lower_gamma(a, x * rate),
        0.0,
        (a + _DEVIATIONS * np.sqrt(a) + _MEANS) / rate,
        underflow=1 / rate,
        is_free=is_free,
    )


def _gamma(alpha: Any, beta: Any, _: Any, key: Any, row: Any, width: Any, column: Any) -> Any:
    """Marsaglia and Tsang's method. An alpha below 1 is raised by 1, and the draw scaled down."""
    stream = bits(key, row * width + column)
    scale = math.pow(uniform(stream, -1), 1.0 / alpha) if alpha < 1.0 else 1.0
    d = (alpha + 1.0 if alpha < 1.0 else alpha) - 1.0 / 3.0
    for turn in range(_MOST_TRIES if alpha > 0.0 else 0):
        x = normal(stream, 2 * turn)
        v = (1.0 + x / math.sqrt(9.0 * d)) ** 3
        if math.log(uniform(stream, 4 * turn + 2)) < 0.5 * x * x + d - d * v + d * math.log(v):
            return d * v * scale / beta
    return math.nan


def _gamma_kernel(
    engine: Engine, out: Array, alpha: Array, beta: Array | None, key: int, **args: Any
) -> None:
    rate = 1.0 if beta is None else beta
    engine.map(_gamma, out, alpha, rate, _WIDE, key, *positions(engine, out.shape))


def _gamma_domain(pick: Picker) -> list[Any]:
    shape = pick.shape("alpha")
    beta = Drawn(pick.broadcastable("beta", shape), (0.125, 8)) if pick.has("beta") else None
    return [Drawn(shape, (2**-6, 12)), beta]


random_op(
    random_gamma,
    inputs={"alpha": FLOAT.within(0, math.inf), "beta": FLOAT.within(0, math.inf).optional},
    nd4j=Positional(inputs="shape alpha [beta]", iargs="[seed]", dargs="[dtype]"),
    unspecified={"a parameter that is not positive, or an alpha above a million": _is_no_gamma},
    kernel=_gamma_kernel,
    distribution=_gamma_distribution,
    domain=_gamma_domain,
    **_FOR_EACH,
)


def _is_no_rate(rate: Array, **args: Any) -> Array:
    return ~((wide(rate) >= 0) & (wide(rate) <= _LARGEST_PARAMETER))


def random_poisson(rate: Array, shape: Shape, dtype: str | None, rng: Any) -> Array:
    """Poisson, with the mean `rate`. The result's axes are `shape`, then those of `rate`."""
    is_valid = (wide(rate) >= 0) & (wide(rate) < 2.0**62)
    drawn = rng.poisson(np.where(is_valid, wide(rate), 0), _shape_for(shape, rate))
    return np.where(is_valid, drawn, np.nan)


def _poisson_distribution(rounding: Rounding, rate: Array, shape: Shape, dtype: Any) -> Counts:
    is_free = _is_no_rate(rate)
    mean = np.where(is_free, 1.0, wide(rate))
    return Counts(
        rounding,
        _shape_for(shape, rate),
        lambda count: 1 - _lower_gamma(count + 1, mean),
        0.0,
        np.where(mean > 0, np.ceil(mean + _DEVIATIONS * (np.sqrt(mean) + 1)), 0.0),
        is_free=is_free,
    )


def _poisson(rate: Any, _: Any, key: Any, row: Any, width: Any, column: Any) -> Any:
    """For a small rate, counts arrivals. Otherwise Hörmann's transformed rejection."""
    stream = bits(key, row * width + column)
    if (rate >= 0.0) & (rate < _SMALL_RATE):
        count, left, limit = 0, uniform(stream, 0), math.exp(-rate)
        while left > limit:
            count, left = count + 1, left * uniform(stream, count + 1)
        return float(count)
    b = 0.931 + 2.53 * math.sqrt(rate)
    a = 0.02483 * b - 0.059
    for turn in range(2 * _MOST_TRIES):
        u = uniform(stream, 2 * turn) - 0.5
        margin = 0.5 - abs(u)
        k = math.floor((2.0 * a / margin + b) * u + rate + 0.43)
        height = uniform(stream, 2 * turn + 1) * (1.1239 + 1.1328 / (b - 3.4))
        density = k * math.log(rate) - rate - math.lgamma(k + 1.0)
        if (k >= 0.0) & (math.log(height / (a / (margin * margin) + b)) <= density):
            return k
    return math.nan


random_op(
    random_poisson,
    inputs={"rate": FLOAT.within(0, math.inf)},
    nd4j=Positional(inputs="shape rate", iargs="[seed]", dargs="[dtype]"),
    unspecified={"a rate that is negative, or above a million": _is_no_rate},
    kernel=lambda engine, out, rate, key, **args: engine.map(
        _poisson, out, rate, _WIDE, key, *positions(engine, out.shape)
    ),
    distribution=_poisson_distribution,
    domain=lambda pick: [Drawn(pick.shape("rate"), (0, 130))],
    **_FOR_EACH,
)
