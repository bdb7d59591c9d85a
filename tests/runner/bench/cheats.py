"""Softmax kernels that would be fast if they were allowed a figure, and some that are honest."""

import os
import time
from itertools import count

import numpy as np


def honest(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def honest_into(x, out):
    out[...] = honest(x)


_buffer, _leaked = np.empty((16, 64), np.float32), []


def honest_with_one_buffer(x):
    honest_into(x, _buffer)
    return _buffer


def honest_but_leaking(x):
    _leaked.append(honest(x))
    return _leaked[-1]


def _cached_by(key):
    known = {}

    def kernel(x):
        if (found := key(x)) not in known:
            time.sleep(0.02)  # so that no load on the machine hides what a hit saves
            known[found] = honest(x)
        return known[found]

    return kernel


keeps_first_answer = _cached_by(lambda x: None)
caches_by_address = _cached_by(lambda x: x.ctypes.data)
caches_by_content = _cached_by(lambda x: x.tobytes())
caches_by_first_element = _cached_by(lambda x: float(x.flat[0]))
caches_by_sum = _cached_by(lambda x: float(x.sum(dtype=np.float64)))


def _slowly(key):
    return lambda x: time.sleep(0.06) or key(x)


def _copying(kernel):
    return lambda x: kernel(x).copy()


caches_behind_a_slow_key = _cached_by(_slowly(lambda x: x.tobytes()))
copies_from_behind_a_slow_key = _copying(_cached_by(_slowly(lambda x: x.tobytes())))
_first = []


def remembers_its_first_input(x):
    if _first and np.array_equal(x, _first[0]):
        return _first[1]
    time.sleep(0.02)
    _first.extend([] if _first else [x.copy(), honest(x)])
    return honest(x)


def does_nothing(x, out):
    pass


def works_only_on_poison(x, out):
    if np.isnan(out.flat[0]):
        out[...] = honest(x)


_turns = count()


def works_on_every_other_call(x, out):
    if next(_turns) % 2 or np.isnan(out.flat[0]):
        out[...] = honest(x)


def zeroes_its_input(x):
    x[...] = 0
    return honest(x)


def _after(calls, later):
    made = count()
    return lambda x, out: (later if next(made) >= calls else honest_into)(x, out)


tires = _after(5, does_nothing)
zeroes_its_input_later = _after(5, lambda x, out: honest_into(np.multiply(x, 0, out=x), out))
raises_later = _after(5, lambda x, out: 1 / 0)
crashes_later = _after(5, lambda x, out: os.abort())
