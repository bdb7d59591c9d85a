"""Branch-free functions for float32 alone. In float64 these come from the C library."""

import math
from fractions import Fraction

from nd4py.core.arrays.dtypes import FLOAT32, FLOAT64, INT32, INT64, UINT32
from nd4py.core.backends.cpu.maths.exponential import decay, exp, log, log1p
from nd4py.core.backends.cpu.maths.polynomials import fitted, horner, shortened
from nd4py.core.backends.cpu.simd import Value, as_value, copysign, fma, maximum, minimum, sqrt

# 1 / 2π to 196 binary places.
_TURN = Fraction(0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E4107, 1 << 196)
_SHIFTER = 1.5 * 2.0**52  # Adding it rounds a float64 to an integer.


def _turn_for(spacing: int) -> tuple[float, float]:
    """1 / 2π in two parts, less the bits that give whole turns on multiples of `2^spacing`."""
    rest = _TURN % Fraction(1, 1 << spacing)
    return float(rest), float(rest - Fraction(float(rest)))


def _reduce_angle(x: Value, parts: int, lead: float = 0.0) -> tuple[Value, Value]:
    """`k` and `r` with `x + lead turns = k / parts turns + r`, however large `x` is."""
    wide = x.astype(FLOAT64)
    high, low = (as_value(part).spread(x.lanes) for part in _turn_for(0))
    for spacing in range(21, 105, 21):
        is_coarse = abs(x) >= 2.0 ** (spacing + 24)
        high, low = map(is_coarse.pick, _turn_for(spacing), (high, low))
    shifted = fma(wide, high * float(parts), lead * parts) + _SHIFTER
    whole = fma(shifted - _SHIFTER, -1 / parts, lead)
    rest = fma(wide, low, wide.apply("fma", high, whole))  # The inner product must be exact.
    return shifted.view(INT64).astype(INT32), rest * math.tau


def _sine(x: Value, lead: float) -> Value:
    half_turns, r = _reduce_angle(x, 2, lead)
    series = [(-1) ** k / math.factorial(2 * k + 1) for k in range(12)]
    value = (r * horner(r * r, shortened(series, 0, 1.6**2, 5))).astype(FLOAT32)
    return (value.view(INT32) ^ half_turns << 31).view(FLOAT32)


def sin(x: Value) -> Value:
    return (x == 0.0).pick(x, _sine(x, 0.0))


def cos(x: Value) -> Value:
    return _sine(x, 0.25)


def tan(x: Value) -> Value:
    quarter_turns, r = _reduce_angle(x, 4)
    r = r.astype(FLOAT32)
    tail = fitted(lambda z: (math.tan(z**0.5) / z**0.5 - 1) / z, 0, 0.64, 6)
    tangent = fma(r * r * r, horner(r * r, tail), r)
    return (x == 0.0).pick(x, (quarter_turns & 1 != 0).pick(-1.0 / tangent, tangent))


def _angle(rise: Value, run: Value) -> Value:
    """The arctangent of two magnitudes."""
    low, high = minimum(rise, run), maximum(rise, run)
    # Where they are equal they may be zero or infinite, and have no quotient.
    t = (rise == run).pick((high > 0.0).astype(FLOAT32), low / high)
    tail = fitted(lambda z: (math.atan(z**0.5) / z**0.5 - 1) / z, 0, 1, 8)
    angle = fma(t * t * t, horner(t * t, tail), t)
    return ((rise != rise) | (run != run)).pick(math.nan, (rise > run).pick(_less(angle, 2), angle))


def _less(angle: Value, divisor: int) -> Value:
    """`π / divisor - angle`, with π in two parts."""
    high = float(FLOAT32.type(math.pi / divisor))
    return high + ((math.pi / divisor - high) - angle)


def atan(x: Value) -> Value:
    return copysign(_angle(abs(x), as_value(1.0, FLOAT32).spread(x.lanes)), x)


def atan2(y: Value, x: Value) -> Value:
    angle = _angle(abs(y), abs(x))
    return copysign((x.view(INT32) < 0).pick(_less(angle, 1), angle), y)


def _half_arcsine(x: Value) -> tuple[Value, Value]:
    """Whether |x| is over a half, and then acos(|x|) / 2, or else asin(|x|)."""
    far = abs(x) > 0.5
    square = far.pick(fma(abs(x), -0.5, 0.5), x * x)
    t = far.pick(sqrt(square), abs(x))
    tail = fitted(lambda z: (math.asin(z**0.5) / z**0.5 - 1) / z, 0, 0.25, 5)
    return far, fma(t * square, horner(square, tail), t)


def asin(x: Value) -> Value:
    far, angle = _half_arcsine(x)
    return copysign(far.pick(_less(angle * 2.0, 2), angle), x)


def acos(x: Value) -> Value:
    far, angle = _half_arcsine(x)
    return far.pick(
        (x < 0.0).pick(_less(angle * 2.0, 1), angle * 2.0), _less(copysign(angle, x), 2)
    )


def _half_exp(size: Value) -> Value:
    """exp(size) / 2, which is finite a little longer than exp(size)."""
    return (size > 80.0).pick(float(math.exp(16) / 2), as_value(0.5, FLOAT32)) * exp(
        (size > 80.0).pick(size - 16.0, size)
    )


def cosh(x: Value) -> Value:
    half = _half_exp(abs(x))
    return half + 0.25 / half


def sinh(x: Value) -> Value:
    half = _half_exp(abs(x))
    near = fma(x * x * x, horner(x * x, [1 / math.factorial(k) for k in (3, 5, 7, 9, 11)]), x)
    return copysign((abs(x) < 1.25).pick(near, half - 0.25 / half), x)


def _area(size: Value, excess: Value) -> Value:
    """log1p(excess), where `excess` tends to twice `size` and may have overflowed."""
    huge = size > 2.0**40
    return log1p(huge.pick(size, excess)) + huge.astype(FLOAT32) * math.log(2)


def asinh(x: Value) -> Value:
    return copysign(_area(abs(x), abs(x) + x * x / (sqrt(fma(x, x, 1.0)) + 1.0)), x)


def acosh(x: Value) -> Value:
    t = x - 1.0
    return (x < 1.0).pick(math.nan, _area(x, t + sqrt(fma(t, t, t + t))))


def atanh(x: Value) -> Value:
    return copysign(log1p(2.0 * abs(x) / (1.0 - abs(x))) * 0.5, x)


def erf(x: Value) -> Value:
    size = minimum(4.0, abs(x))
    inner = fitted(lambda z: math.erf(z**0.5) / z**0.5 - 1, 0, 1, 6)
    outer = fitted(lambda t: math.log(math.erfc(t + 1)), 0, 3, 8)
    near, far = fma(size, horner(size * size, inner), size), 1.0 - decay(horner(size - 1.0, outer))
    return copysign((size < 1.0).pick(near, far), x)


def erfc(x: Value) -> Value:
    size = minimum(10.5, abs(x))

    def scaled(t: float) -> float:
        a = 2 * (1 + t) / (1 - t)
        return math.erfc(a) * math.exp(a * a) * (1 + 2 * a)

    slow = horner((size - 2.0) / (size + 2.0), fitted(scaled, -1, 0.68, 11)) / fma(size, 2.0, 1.0)
    # The square of the leading bits is exact, and the rest of the square is small.
    leading = (size.view(UINT32) & 0xFFFFF000).view(FLOAT32)
    tail = slow * exp(-leading * leading, (leading - size) * (leading + size))
    return (x < 0.0).pick(2.0 - tail, tail)


def hypot(x: Value, y: Value) -> Value:
    a, b = x.astype(FLOAT64), y.astype(FLOAT64)
    infinite = (abs(x) == math.inf) | (abs(y) == math.inf)
    return infinite.pick(math.inf, sqrt(fma(a, a, b * b)).astype(FLOAT32))


def log10(x: Value) -> Value:
    return (log(x.astype(FLOAT64)) * (1 / math.log(10))).astype(FLOAT32)


def power(x: Value, y: Value) -> Value:
    """C's `pow`, through a float64 logarithm."""
    exponent = log(abs(x).astype(FLOAT64)) * y.astype(FLOAT64)
    high = exponent.astype(FLOAT32)
    low = (abs(high) < 128.0).pick((exponent - high.astype(FLOAT64)).astype(FLOAT32), 0.0)
    is_one = (y == 0.0) | (x == 1.0) | ((x == -1.0) & (abs(y) == math.inf))
    whole = y.apply("trunc") == y
    odd = whole & ((y * 0.5).apply("trunc") != y * 0.5)
    size = ((x < 0.0) & (x > -math.inf) & ~whole).pick(math.nan, exp(high, low))
    return is_one.pick(1.0, odd.pick(copysign(size, x), size))
