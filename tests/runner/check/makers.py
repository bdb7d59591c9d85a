"""Makers, with references and kernels for them."""

import os
import time

import numpy as np

from nd4py.runner.testing import keep


def segments(rows=3, longest=5, width=8, mode=("sum", "mean"), dtype=np.float32):
    lengths = np.random.randint(1, longest + 1, rows)
    offsets = np.concatenate([[0], lengths.cumsum()]).astype(np.int32)
    x = np.random.randn(offsets[-1], width).astype(dtype)
    return x, offsets, 0.5, keep(np.random.uniform(1, 2, width)).astype(dtype), mode


def pool(x, offsets, scale, gain, mode):
    sums = np.add.reduceat(x, offsets[:-1]) * gain * scale
    return sums / np.diff(offsets)[:, None] if mode == "mean" else sums


def pool_by_loop(x, starts, factor, gain, how):
    assert starts[0] == 0 and starts[-1] == len(x) and (np.diff(starts) > 0).all()
    assert ((gain >= 1) & (gain <= 2)).all()
    parts = np.split(x, starts[1:-1])
    return np.stack([getattr(part, how)(0) for part in parts]) * (gain * factor)


def pool_losing_a_column(x, starts, factor, gain, how):
    result = pool_by_loop(x, starts, factor, gain, how)
    result[:, 12:] *= how == "sum"
    return result


def pool_hiding_nan(x, starts, factor, gain, how):
    return pool_by_loop(np.where(np.isnan(x), 0, x), starts, factor, gain, how)


def heads(count=4, shared=2, width=16):
    assert count % shared == 0
    return np.random.randn(count, width), np.random.randn(shared, width)


def in_pairs(q, k):
    return (q * k.repeat(len(q) // len(k), 0)).reshape(len(q), -1, 2).sum(-1)


def square(n=30000):
    return [np.ones((n, n), np.float32)]


def layouts(m=3, n=4):
    base = keep(np.random.randn(m, 2 * n))
    return np.random.randn(n, m).T, base[:, n:], np.broadcast_to(np.random.randn(n), (m, n))


def add_three(a, b, c):
    return a + b + c


def rows_and_axis(m=3, n=4, axis=(-1, 0)):
    return np.random.randn(m, n).astype(np.float32), axis


def softmax_of_rows(x, dim):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def double(x):
    return x * 2


def wrong_when_long(x):
    return x * (2 if len(x) != 20_011 else 3)


def long(n=20_011):
    return np.random.randn(n)


def raises(n=4):
    raise KeyError("no table")


def hangs(n=4):
    time.sleep(600)


def exits(n=4):
    os._exit(3)


def returns_a_dict(n=4):
    return {"x": np.ones(n)}


def returns_an_object(n=4):
    return np.ones(n), object()


def returns_too_much(n=4):
    return np.ones(n), 2.5


def returns_complex(n=4):
    return np.ones(n, complex)


def spoilt_later(n=4):
    return np.ones(n) if n < 100 else None


def lacks_a_default(n):
    return np.ones(n)
