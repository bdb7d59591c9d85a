"""A counter-based generator, as scalar functions for every back end.

A draw is a hash of the call's key and the element's row-major position. So a seed gives the same
result in every layout, on any number of threads. The hash is SplitMix64's, in wrapping int64.
"""

import math
import secrets
from typing import Any

_GOLDEN = 0x9E3779B97F4A7C15 - 2**64
_FIRST, _SECOND = 0xBF58476D1CE4E5B9 - 2**64, 0x94D049BB133111EB - 2**64
# A right shift of an int64 repeats the sign, and these masks clear the copies.
_LOW_33, _LOW_34, _LOW_37, _LOW_53 = 2**33 - 1, 2**34 - 1, 2**37 - 1, 2**53 - 1
_STEP = 2.0**-53


def fresh_key() -> int:
    """The key of a call that has no seed."""
    return secrets.randbits(63)


def bits(key: Any, counter: Any) -> Any:
    """64 random bits. They serve as the key of a further stream too."""
    return _mixed(_mixed(key) + int(counter + 1) * _GOLDEN)


def _mixed(z: Any) -> Any:
    z = (z ^ ((z >> 30) & _LOW_34)) * _FIRST
    z = (z ^ ((z >> 27) & _LOW_37)) * _SECOND
    return z ^ ((z >> 31) & _LOW_33)


def bits53(key: Any, counter: Any) -> Any:
    return (bits(key, counter) >> 11) & _LOW_53


def uniform(key: Any, counter: Any) -> Any:
    """Above 0, and below 1 in float64. In float32 it may round to 1."""
    return float(bits53(key, counter) | 1) * _STEP


def normal(key: Any, counter: Any) -> Any:
    """By Box and Muller's transform."""
    radius = math.sqrt(-2.0 * math.log(uniform(key, 2 * counter)))
    return radius * math.cos(math.tau * uniform(key, 2 * counter + 1))


def threshold(probability: float) -> int:
    """`bits53` is below this with that probability."""
    return round(probability * 2**53)
