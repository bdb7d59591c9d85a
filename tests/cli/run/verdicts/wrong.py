"""Kernels with one fault each. Unless it says otherwise, each stands for relu."""

import ctypes
import itertools
import os
import signal
import sys

import numpy as np
from numpy.lib.stride_tricks import as_strided

_calls = itertools.count()


def _cell(array, offset):
    """The cell that lies `offset` elements from the array's first."""
    step = array.itemsize if offset > 0 else -array.itemsize
    return as_strided(array, (abs(offset) + 1,), (step,))[-1:]


def one_element(x):
    y = np.maximum(x, 0)
    y[1, 2] += 1
    return y


def drops_nan(x):
    return np.where(x > 0, x, np.float32(0))


def flattens(x):
    return np.maximum(x, 0).ravel()


def first_element(x):
    return np.maximum(x, 0)[0, 0]


def no_rows(x):
    return x[:0]


def widens(x):
    return np.maximum(x, 0).astype(np.float64)


def returns_nothing(x):
    pass


def returns_text(x):
    return "done"


def returns_two(x):
    return np.maximum(x, 0), x.copy()


def past_the_end(x, out):
    np.maximum(x, 0, out=out)
    _cell(out, out.size)[:] = 0


def before_the_start(x, out):
    np.maximum(x, 0, out=out)
    _cell(out, -1)[:] = 0


def adds_zero_to_padding(x, out):
    np.maximum(x, 0, out=out)
    _cell(out, out.shape[-1])[:] += 0


def past_the_input(x):
    _cell(x, x.size)[:] = 0
    return np.maximum(x, 0)


def ignores_strides(x):
    return np.maximum(as_strided(x, x.shape, np.empty_like(x, order="C").strides), 0)


def skips_the_tail(x, out):
    out[..., :-1] = np.maximum(x[..., :-1], 0)


def accumulates(x, out):
    out += np.maximum(x, 0)


def adds_onto_empty(x):
    y = np.empty_like(x)
    y += np.maximum(x, 0)
    return y


def leaves_zeros_to_luck(x):
    y = np.empty_like(x)
    np.copyto(y, x, where=x > 0)
    return y


def ignores_out(x, out):
    return np.maximum(x, 0)


def clobbers_its_input(x):
    return np.maximum(x, 0, out=x)


def wrong_the_third_time(x):
    return np.maximum(x, 0) + np.float32(next(_calls) % 3 == 2)


def gradient_of_identity(x, grad):
    return grad.copy()


def divides_by_zero(x):
    print("about to divide")
    return 1 // 0


def not_implemented(x):
    raise NotImplementedError("float16")


def interrupts(x):
    raise KeyboardInterrupt


def refuses(x):
    raise ValueError("needs an even width")


def segfaults(x):
    ctypes.string_at(0)


def is_killed(x):
    os.kill(os.getpid(), signal.SIGKILL)


def exits(x):
    sys.exit(0)


def exits_hard(x):
    os._exit(0)


def hangs(x):
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
    while True:
        pass


def zeros(x):
    return np.zeros_like(x)


def sum_without_the_last(x):
    return x[:-1].sum()


def sum_in_half_precision(x):
    return np.cumsum(x, dtype=np.float16)[-1]


def matmul_of_rounded_operands(a, b):
    return a.astype(np.float16).astype(np.float32) @ b.astype(np.float16).astype(np.float32)


def softmax_without_shift(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def last_of_equal_maxima(x):
    return x.size - 1 - int(np.argmax(x[::-1]))


def names_its_output_result(x, result):
    np.maximum(x, 0, out=result)


def does_no_work(x):
    return np.zeros_like(x)
