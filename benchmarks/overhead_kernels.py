"""Honest kernels for `overhead.py`: short ones that negate, and long ones that compute tanh."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import numpy as np
from numpy import negative

_pool = ThreadPoolExecutor(2)
_workspace = cache(np.empty)


def into(x, out):
    negative(x, out)


def returning(x):
    return negative(x)


def in_place(x):
    negative(x, x)


def with_a_workspace(x, out):
    np.copyto(out, np.tanh(x, _workspace(x.shape, x.dtype)))


def on_a_pool(x, out):
    list(_pool.map(np.tanh, np.split(x, 2), np.split(out, 2)))


def on_a_new_thread(x, out):
    thread = threading.Thread(target=np.tanh, args=(x, out))
    thread.start()
    thread.join()


class Deferred:
    def __init__(self, get):
        self._get = get

    def __array__(self, dtype=None, copy=None):
        return self._get()


def as_a_future(x):
    return Deferred(_pool.submit(np.tanh, x).result)


def when_read(x):
    return Deferred(partial(np.tanh, x))


@cache
def _jitted():
    import jax

    return jax.jit(jax.numpy.tanh)


def in_jax(x):
    return _jitted()(x)
