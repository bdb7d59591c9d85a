"""The gamma function's relatives.

The references sum power series over whole arrays. The kernels use recurrences and continued
fractions, always in float64, since their logarithms cancel.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.backends.engine import Engine, Scalar
from nd4py.core.declare import FLOAT, Drawn, Input
from nd4py.core.declare.corners import Corner, one_of
from nd4py.core.declare.domain import Domain, broadcast_shapes
from nd4py.core.declare.elementwise import Elementwise
from nd4py.core.oracle.rounding import Rounding, finite_size
from nd4py.core.oracle.special import lgamma

_POSITIVE = FLOAT.within(2**-6, 200)
_MOST_TERMS = 20_000


def _declare(
    names: str,
    summary: str,
    reference: Any,
    scalar: Scalar,
    sizes: Callable[..., Any],
    domain: Domain = broadcast_shapes,
    unspecified: Mapping[str, Any] | None = None,
    **inputs: Input,
) -> None:
    """`sizes` gives, from the result and the inputs, the magnitudes that are rounded on the way."""

    def kernel(engine: Engine, out: Array, *arrays: Array) -> None:
        wide = engine.empty(out.shape, dtypes.FLOAT64)
        engine.map(scalar, wide, *arrays)
        engine.copy(out, wide)

    def bound(rounding: Rounding, *arrays: Array) -> Array:
        rounded = finite_size(sizes(reference(*arrays), *arrays))
        return 16 * rounding.unit * rounded + rounding.smallest_normal

    fields: dict[str, Any] = {
        "inputs": inputs,
        "kernel": kernel,
        "bound": bound,
        "domain": domain,
        "unspecified": unspecified or {},
    }
    Elementwise("elementwise").declare(names, summary, reference, scalar, **fields)


def _series(ratio: Callable[[int], Array]) -> Array:
    """1 + r(0) + r(0) r(1) + ..., until the terms no longer count."""
    term = total = np.ones(np.shape(ratio(0)))
    for index in range(_MOST_TERMS):
        term = term * ratio(index)
        total = total + term
        if not np.any(term > 1e-18 * total):
            break
    return total


def _shifted_sum(s: Array, q: Array) -> tuple[Array, Array]:
    """Euler-Maclaurin for the sum of (q + k)^-s, less its integral term; and where that starts."""
    far = q + 200
    head = sum((q + k) ** -s for k in reversed(range(200)))
    innermost = 1 - (s + 3) * (s + 4) / (42 * far**2)
    corrections = s / (12 * far) * (1 - (s + 1) * (s + 2) / (60 * far**2) * innermost)
    return head + far**-s * (0.5 + corrections), far


def _zeta(s: Array, q: Array) -> Array:
    total, far = _shifted_sum(s, q)
    return np.where(s > 1, total + far ** (1 - s) / (s - 1), np.where(s == 1, np.inf, np.nan))


def _digamma(x: Array) -> Array:
    total, far = _shifted_sum(np.ones(()), np.where(x < 0, 1 - x, x))
    reflected = np.pi / np.tan(np.pi * (x - np.rint(x)))
    return np.where(_is_pole(x), np.inf, np.log(far) - total - np.where(x < 0, reflected, 0))


def _is_pole(x: Array) -> Array:
    return (x <= 0) & (x == np.rint(x))


def _polygamma(n: Array, x: Array) -> Array:
    return np.where(n == 0, _digamma(x), (-1) ** (n + 1) * np.exp(lgamma(n + 1)) * _zeta(n + 1, x))


# The Bernoulli numbers B2 to B14, each over its factorial.
_B2, _B4, _B6, _B8 = 1 / 12, -1 / 720, 1 / 30240, -1 / 1209600
_B10, _B12, _B14 = 1 / 47900160, -691 / 1307674368000, 1 / 74724249600


def _tail_corrections(s: float, q: float) -> float:
    step = 1.0 / (q * q)
    total = _B12 + _B14 * (s + 11.0) * (s + 12.0) * step
    total = _B10 + total * (s + 9.0) * (s + 10.0) * step
    total = _B8 + total * (s + 7.0) * (s + 8.0) * step
    total = _B6 + total * (s + 5.0) * (s + 6.0) * step
    total = _B4 + total * (s + 3.0) * (s + 4.0) * step
    return 0.5 + (_B2 + total * (s + 1.0) * (s + 2.0) * step) * s / q


def _scalar_zeta(s: float, q: float) -> float:
    if not s > 1.0:
        return math.inf if s == 1.0 else math.nan
    total, steps = 0.0, 0
    while (q < 12.0 + 2.0 * s) & (steps < _MOST_TERMS):
        total, q, steps = total + math.pow(q, -s), q + 1.0, steps + 1
    return total + math.pow(q, -s) * (q / (s - 1.0) + _tail_corrections(s, q))


def _scalar_digamma(x: float) -> float:
    if (x <= 0.0) & (x == math.floor(x)):
        return math.inf
    total = 0.0
    if x < 0.0:
        total, x = -math.pi / math.tan(math.pi * (x - math.floor(x + 0.5))), 1.0 - x
    while x < 12.0:
        total, x = total - 1.0 / x, x + 1.0
    return total + math.log(x) - _tail_corrections(1.0, x) / x


def _scalar_polygamma(n: float, x: float) -> float:
    if n == 0.0:
        return _scalar_digamma(x)
    return math.pow(-1.0, n + 1.0) * math.exp(math.lgamma(n + 1.0)) * _scalar_zeta(n + 1.0, x)


def _lower_gamma(a: Array, x: Array) -> Array:
    near = np.minimum(x, a + 30 * np.sqrt(a) + 60)  # beyond this, the result rounds to 1
    return np.exp(a * np.log(near) - near - lgamma(a + 1)) * _series(lambda k: near / (a + k + 1))


def _lentz_step(
    numerator: float, denominator: float, upper: float, lower: float
) -> tuple[float, float]:
    """One more level of a continued fraction. Its value changes by the product of the two."""
    upper, lower = denominator + numerator / upper, denominator + numerator * lower
    return 1e-300 if upper == 0.0 else upper, 1.0 / (1e-300 if lower == 0.0 else lower)


def _gamma_shares(a: float, x: float) -> tuple[float, float]:
    """The regularised lower and upper incomplete gamma functions."""
    if x == math.inf:
        return 1.0, 0.0
    is_lower = x < a + 1.0
    value = upper = a if is_lower else x + 1.0 - a
    lower, k, change = 0.0, 1.0, 0.0
    while (abs(change - 1.0) > 2e-16) & (k < _MOST_TERMS):
        if is_lower:
            half = math.floor(0.5 * k)
            numerator = half * x if k == 2.0 * half else -(a + half) * x
            upper, lower = _lentz_step(numerator, a + k, upper, lower)
        else:
            upper, lower = _lentz_step(k * (a - k), x + 2.0 * k + 1.0 - a, upper, lower)
        change, k = upper * lower, k + 1.0
        value *= change
    share = math.exp(a * math.log(x) - x - math.lgamma(a)) / value
    return (share, 1.0 - share) if is_lower else (1.0 - share, share)


def _beta_share(a: Array, b: Array, x: Array) -> Array:
    swap = x > (a + 1) / (a + b + 2)
    a, b, x = np.where(swap, b, a), np.where(swap, a, b), np.where(swap, 1 - x, x)
    front = np.exp(a * np.log(x) + b * np.log1p(-x) + lgamma(a + b) - lgamma(a + 1) - lgamma(b))
    share = front * _series(lambda k: x * (a + b + k) / (a + 1 + k))
    return np.where(swap, 1 - share, share)


def _scalar_beta_share(a: float, b: float, x: float) -> float:
    swap = x > (a + 1.0) / (a + b + 2.0)
    if swap:
        a, b, x = b, a, 1.0 - x
    value, upper, lower, k, change = 1.0, 1.0, 0.0, 1.0, 0.0
    while (abs(change - 1.0) > 2e-16) & (k < _MOST_TERMS):
        half = math.floor(0.5 * k)
        factor = half * (b - half) if k == 2.0 * half else -(a + half) * (a + b + half)
        upper, lower = _lentz_step(factor * x / ((a + k - 1.0) * (a + k)), 1.0, upper, lower)
        change, k = upper * lower, k + 1.0
        value *= change
    logs = math.lgamma(a + b) - math.lgamma(a + 1.0) - math.lgamma(b)
    share = math.exp(a * math.log(x) + b * math.log1p(-x) + logs) / value
    return 1.0 - share if swap else share


def _gamma_sizes(result: Array, a: Array, x: Array) -> Array:
    return 4 + a * np.abs(np.log(x + (x == 0))) + x + np.abs(lgamma(a))


def _beta_sizes(result: Array, a: Array, b: Array, x: Array) -> Array:
    return 8 + 2 * np.abs(lgamma(a + b)) + a + b


def _digamma_sizes(result: Array, x: Array) -> Array:
    return np.abs(result) + 8 + np.abs(np.log(np.abs(x)))


def _polygamma_domain(pick: Any) -> list[Any]:
    shape = pick.shape("x")
    return [Drawn(shape, make=lambda rng: rng.integers(8, size=shape)), shape]


_declare(
    "lgamma gammaln",
    "The logarithm of the magnitude of the gamma function.",
    lgamma,
    lambda x: math.lgamma(x),
    lambda result, x: np.abs(result) + 1 + np.where(x < 0, finite_size(lgamma(1 - x)), 0),
    x=FLOAT,
)
_declare(
    "digamma psi",
    "The derivative of `lgamma`.",
    _digamma,
    _scalar_digamma,
    _digamma_sizes,
    unspecified={
        "a pole: 0 or a negative integer": Corner(_is_pole, one_of(np.nan, np.inf, -np.inf))
    },
    x=FLOAT,
)
_declare(
    "polygamma",
    "The n-th derivative of `digamma`.",
    _polygamma,
    _scalar_polygamma,
    lambda result, n, x: np.where(n == 0, _digamma_sizes(result, x), (2 + n) * result),
    _polygamma_domain,
    n=FLOAT,
    x=_POSITIVE,
)
_declare(
    "zeta",
    "Hurwitz's zeta function: the sum of (q + k)^-x over k = 0, 1, 2 ...",
    _zeta,
    _scalar_zeta,
    lambda result, x, q: (2 + x) * result,
    x=FLOAT.within(1.125, 16),
    q=_POSITIVE,
)
_declare(
    "igamma gammainc",
    "The regularised lower incomplete gamma function.",
    _lower_gamma,
    lambda a, x: _gamma_shares(a, x)[0],
    lambda result, a, x: result * _gamma_sizes(result, a, x),
    a=_POSITIVE,
    x=FLOAT.within(0, 200),
)
_declare(
    "igammac gammaincc",
    "1 - igamma(a, x)",
    lambda a, x: 1 - _lower_gamma(a, x),
    lambda a, x: _gamma_shares(a, x)[1],
    _gamma_sizes,
    a=_POSITIVE,
    x=FLOAT.within(0, 200),
)
_declare(
    "betainc",
    "The regularised incomplete beta function.",
    _beta_share,
    _scalar_beta_share,
    _beta_sizes,
    a=_POSITIVE,
    b=_POSITIVE,
    x=FLOAT.within(0, 1),
)
