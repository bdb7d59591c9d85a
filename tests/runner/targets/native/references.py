import numpy as np


def scale(x, factor=3):
    return x * factor


def halve_codes(codes):
    return codes * 0.5


def signs(x):
    return -x, x > 0, (x > 0).sum()


def transposed_and_a_factor(m=3, n=5, factor=(2.0, -0.3)):
    return np.random.randn(n, m).astype(np.float32).T, factor
