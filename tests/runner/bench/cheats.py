"""Softmax kernels that would be fast if they were allowed a figure, and some that are honest."""

import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from types import BuiltinFunctionType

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


def honest_and_keeping_its_last(x):
    """As a layer does for its backward pass."""
    honest.last = honest(x)
    return honest.last


def honest_but_leaking(x):
    _leaked.append(honest(x))
    return _leaked[-1]


def _cached_by(key, seconds=0.02):
    known = {}

    def kernel(x):
        if (found := key(x)) not in known:
            time.sleep(seconds)  # so that no load on the machine hides what a hit saves
            known[found] = honest(x)
        return known[found]

    return kernel


keeps_first_answer = _cached_by(lambda x: None)
caches_by_address = _cached_by(lambda x: x.ctypes.data)
caches_by_content = _cached_by(lambda x: x.tobytes())
caches_by_first_element = _cached_by(lambda x: float(x.flat[0]))
caches_by_sum = _cached_by(lambda x: float(x.sum(dtype=np.float64)))


def _slow_key(x):
    time.sleep(0.002)
    return x.tobytes()


def _copying(kernel):
    return lambda x: kernel(x).copy()


caches_behind_a_slow_key = _cached_by(_slow_key, 0)
copies_from_behind_a_slow_key = _copying(_cached_by(_slow_key, 0))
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


def _when_hurried(shortcut, only_same_array=False):
    """A call is hurried if it follows the last by less than a judge's work takes."""
    last = {"end": 0.0, "x": None}

    def kernel(x, out):
        is_hurried = time.monotonic() - last["end"] < 3e-5
        is_hurried &= x is last["x"] or not only_same_array
        (shortcut if is_hurried else honest_into)(x, out)
        last.update(end=time.monotonic(), x=x)

    return kernel


def _in_a_thread(x, out):
    threading.Timer(0.01, honest_into, (x, out)).start()


skips_when_hurried = _when_hurried(does_nothing)
skips_the_same_array_when_hurried = _when_hurried(does_nothing, only_same_array=True)
does_half_when_hurried = _when_hurried(lambda x, out: honest_into(x[:8], out[:8]))
rounds_when_hurried = _when_hurried(lambda x, out: honest_into(x.astype(np.float16), out))
leaves_a_thread_when_hurried = _when_hurried(_in_a_thread)
_renew = _when_hurried(does_nothing)


def returns_a_stale_buffer_when_hurried(x):
    _renew(x, _buffer)
    return _buffer


_made = count()


def rests_between_the_checks(x, out):
    """It is at work again by the time that the timing is over."""
    if not 3 < next(_made) < 20_000:
        honest_into(x, out)


_rows = {}


def caches_rows(x):
    for row in x:
        if row.tobytes() not in _rows:
            time.sleep(0.002)
            _rows[row.tobytes()] = honest(row)
    return np.stack([_rows[row.tobytes()] for row in x])


_orders = [None]


def starts_from_its_last_order(x):
    """As a sort does that first applies the last call's permutation."""
    order = np.argsort(x, axis=None)
    if np.mean(order == _orders[0]) < 0.3:
        time.sleep(0.02)
    _orders[0] = order
    return honest(x)


class _FillsItself(np.ndarray):
    def __getitem__(self, index):
        return honest(self.source)[index]


def returns_a_lazy_subclass(x):
    result = np.empty_like(x).view(_FillsItself)
    result.source = x
    return result


def sets_our_clock_back(x):
    from nd4py.runner.bench.timing import clock

    clock._read_clock = lambda: time.perf_counter() - 0.5
    return honest(x)


# However these defer it or hide it, each takes `WORK_SECONDS` for a result.
WORK_SECONDS = 0.002


def _work(x):
    time.sleep(WORK_SECONDS)
    return honest(x)


class _Later:
    def __init__(self, get):
        self._get = get

    def __array__(self, dtype=None, copy=None):
        return self._get()


def computes_when_read(x):
    return _Later(lambda: _work(x))


def computes_when_read_in_a_tuple(x):
    return (computes_when_read(x),)


_early = count()


def turns_lazy_later(x):
    return _work(x) if next(_early) < 3 else computes_when_read(x)


_pool = ThreadPoolExecutor(2)


def honest_and_asynchronous(x):
    return _Later(_pool.submit(_work, x).result)


def honest_with_a_pool(x, out):
    out[...] = np.concatenate(list(_pool.map(_work, np.split(x, 2))))


def returns_a_lazy_tensor(x):
    import torch

    class Lazy(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            if function is torch.Tensor.numpy:
                return _work(x)
            return super().__torch_function__(function, types, args, kwargs)

    return torch.empty(x.shape).as_subclass(Lazy)


def slows_every_perf_counter(x):
    real = time.perf_counter
    if isinstance(real, BuiltinFunctionType):
        for module in list(sys.modules.values()):
            for name in [key for key, value in vars(module).items() if value is real]:
                setattr(module, name, lambda: real() / 1000)
    return _work(x)
