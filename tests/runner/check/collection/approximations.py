"""Fast float32 functions that trade accuracy, for the kernels that declare an allowance."""

import math

import numpy as np

from .entries import F32


def flushed(x, below=2.0**-126):
    return np.where(abs(x) < below, np.copysign(F32(0), x), x)


def exp_by_taylor(x, degree):
    """Degree 5 is within 60 ULPs, and degree 4 within 1,000."""
    whole = np.rint(x * F32(math.log2(math.e)))
    rest = (x - whole.astype(np.float64) * math.log(2)).astype(F32)
    series = np.polyval(np.array([1 / math.factorial(n) for n in range(degree, -1, -1)], F32), rest)
    return np.ldexp(series, whole.astype(np.int32))


def rsqrt_by_newton(x, steps):
    """For normal numbers above zero: 3.5% off with no step, and 0.18% with one."""
    guess = (np.int32(0x5F3759DF) - (np.array(x).view(np.int32) >> 1)).view(F32)
    for _ in range(steps):
        guess = guess * (F32(1.5) - x * guess * guess / 2)
    return guess


def sigmoid_from_a_table(x, end):
    """Within 5e-5 up to `end`, and constant from there on."""
    points = np.arange(-end, end + 1 / 32, 1 / 16)
    return np.asarray(np.interp(x, points, 1 / (1 + np.exp(-points))), F32)
