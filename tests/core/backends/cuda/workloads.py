"""Calls that take each engine down each of its paths, with NumPy's answers.

Sizes are in warps and blocks, so the same calls cross the same edges on every device. Values are
small integers wherever they are summed, which makes any order of summing exact.
"""

import math

import numpy as np

from nd4py.core import dispatch
from nd4py.core.arrays import dtypes
from nd4py.core.backends.engine import Window
from nd4py.core.backends.folds import MAXIMUM, MINIMUM, PRODUCT, SUM
from nd4py.core.backends.word2vec import Steps, Tables
from nd4py.core.blocks.gguf import MXFP4, Q4_K
from nd4py.core.catalog.word2vec import reference as word2vec
from nd4py.core.declare import find_op
from nd4py.core.declare.call import bind

WORKLOADS = {}
F32 = dtypes.FLOAT32


def workload(function):
    WORKLOADS[function.__name__] = function
    return function


class Bench:
    """An engine, its sizes, and the results that it has given."""

    def __init__(self, engine, dtype=F32):
        self.engine, self.dtype, self.results = engine, np.dtype(dtype), []
        geometry = engine.device.geometry
        self.warp, self.block = geometry.warp, geometry.block
        self.tile = geometry.block * geometry.items
        self.rng = np.random.default_rng(0)

    def values(self, *shape, low=-4, high=4):
        return self.rng.integers(low, high + 1, shape).astype(self.dtype)

    def out(self, *shape, dtype=None):
        return self.engine.empty(shape, np.dtype(dtype or self.dtype))

    def want(self, got, wanted, close=False):
        self.results.append((got, dtypes.convert(wanted, got.dtype), close))

    def verify(self):
        assert self.results
        for number, (got, wanted, close) in enumerate(self.results):
            got = np.asarray(got)
            assert got.shape == wanted.shape, number
            if dtypes.is_float(got.dtype):
                margin = 16 * float(dtypes.finfo(got.dtype).eps) if close else 0
                got, wanted = got.astype(np.float64), wanted.astype(np.float64)
                scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
                np.testing.assert_allclose(got, wanted, 0, margin * scale, err_msg=f"#{number}")
            else:
                np.testing.assert_array_equal(got, wanted, err_msg=f"#{number}")


def wide(x):
    return x.astype(np.float64)


def scaled_sum(x, y, scale):
    return x * scale + y


def sum_and_sign(x, y):
    return x + y, x > y


def square(x):
    return x * x


def root_mean(total, count):
    return math.sqrt(total / count)


@workload
def map_broadcasts_strided_operands(b):
    x, y = b.values(b.tile + 3, 5)[::-1, ::2], b.values(3)
    b.engine.map(scaled_sum, out := b.out(*x.shape), x, y, 0.5)
    b.want(out, wide(x) * 0.5 + wide(y))


@workload
def map_writes_several_outputs(b):
    x, y = b.values(b.tile + 1), b.values(b.tile + 1)
    outs = [b.out(x.size), b.out(x.size, dtype=bool)]
    b.engine.map(sum_and_sign, outs, x, y)
    b.want(outs[0], wide(x) + wide(y))
    b.want(outs[1], x > y)


@workload
def aligned_arrays_move_in_packs(b):
    x, y = b.values(b.warp + 1, 8 * b.warp + 8), b.values(b.warp + 1, 1)
    b.engine.map(scaled_sum, out := b.out(*x.shape), x, y, 0.5)
    b.want(out, wide(x) * 0.5 + wide(y))
    b.engine.copy(out := b.out(*x.shape, dtype=np.int8), x)
    b.want(out, x)
    b.engine.reduce(SUM, out := b.out(len(x), 1), x)
    b.want(out, wide(x).sum(1, keepdims=True))
    b.engine.arg_reduce(MAXIMUM, out := b.out(len(x), 1, dtype=np.int64), x)
    b.want(out, wide(x).argmax(1, keepdims=True))


@workload
def misaligned_arrays_do_not(b):
    whole = b.values(3, 33)
    moved = b.engine.asarray(whole)
    for part in (np.s_[0, 1:], np.s_[:, :32]):
        b.engine.copy(out := b.out(*whole[part].shape), moved[part])
        b.want(out, whole[part])


@workload
def copy_reorders(b):
    x = b.values(2, 2, 3, 2 * b.warp + 5)
    y = b.values(2, 2 * b.warp + 1, 2 * b.warp + 3)
    for source in (x.transpose(2, 3, 1, 0), y.transpose(0, 2, 1)[:, ::-1]):
        b.engine.copy(out := b.out(*source.shape), source)
        b.want(out, source)
    b.engine.copy(out := b.out(3, b.warp + 1), 7)
    b.want(out, np.full(out.shape, 7))


@workload
def reduce_along_and_across(b):
    long = 17 * b.tile + 3
    for shape, axes in [((2, long), 1), ((long, 3), 0), ((b.warp + 1, 3, 5), (0, 2)), ((3, 0), 1)]:
        x = b.values(*shape, low=-1, high=1)
        wanted = wide(x).sum(axes, keepdims=True)
        b.engine.reduce(SUM, out := b.out(*wanted.shape), x)
        b.want(out, wanted)


@workload
def reduce_with_term_and_finish(b):
    x = b.values(b.block + 1, b.warp + 1)
    b.engine.reduce(SUM, out := b.out(len(x), 1), x, term=square, finish=root_mean)
    b.want(out, np.sqrt((wide(x) ** 2).mean(1, keepdims=True)), close=True)


@workload
def arg_reduce_takes_the_first(b):
    x = b.values(3, 17 * b.tile + 1)
    x[1, [-1, -7]] = np.nan
    x[2] = np.where(np.arange(x.shape[1]) % 2, 0.0, -0.0)
    for fold, find in ((MAXIMUM, np.argmax), (MINIMUM, np.argmin)):
        b.engine.arg_reduce(fold, out := b.out(3, 1, dtype=np.int64), x)
        b.want(out, find(wide(x), 1, keepdims=True))


@workload
def scan_in_parts(b):
    x = b.values(2, 17 * b.warp * b.tile // b.block + 3, low=-1, high=1)
    b.engine.scan(SUM, out := b.out(*x.shape), x)
    b.want(out, np.cumsum(wide(x), 1))
    y = b.values(4, b.warp + 1, low=1, high=2).T
    b.engine.scan(PRODUCT, out := b.out(*y.shape), y, True)
    b.want(out, np.cumprod(wide(y), 1) / wide(y))


def _widths(b):
    """Part of a warp, a block with few and with most registers, and too wide for registers.

    The even widths move in packs.
    """
    widest = b.engine.device.geometry.widest_block * 4 * b.tile // b.block
    return 3, b.tile + 8, widest - 1, widest, widest + 8


@workload
def softmax_of_every_width(b):
    for x in [*(b.values(3, width) for width in _widths(b)), b.values(b.warp + 3, b.warp + 1).T]:
        b.engine.softmax(out := b.out(*x.shape), x)
        b.want(out, np.exp(wide(x)) / np.exp(wide(x)).sum(1, keepdims=True), close=True)


@workload
def normalize_of_every_width(b):
    for width in _widths(b):
        x, gain, bias = b.values(3, width), b.values(width), b.values(width)
        b.engine.normalize(out := b.out(*x.shape), x, gain, bias, 0.5, True)
        centred = wide(x) - wide(x).mean(1, keepdims=True)
        scaled = centred / np.sqrt(wide(x).var(1, keepdims=True) + 0.5)
        b.want(out, scaled * wide(gain) + wide(bias), close=True)


@workload
def gemm_with_ragged_edges(b):
    side = 4 * math.isqrt(b.block)
    a, w, before = b.values(2, side + 1, 19), b.values(5, 19).T, b.values(2, side + 1, 5)
    b.engine.gemm(out := b.engine.asarray(before), a, w, 2, -1)
    b.want(out, 2 * wide(a) @ wide(w) - wide(before))


@workload
def gemm_with_large_tiles(b):
    side = math.isqrt(8 * b.engine.device.geometry.busy_threads) + 4 * math.isqrt(b.block) + 3
    a, w = b.values(side, 9), b.values(9, side)
    b.engine.gemm(out := b.out(side, side), a, w)
    b.want(out, wide(a) @ wide(w))


@workload
def blocks_are_decoded_as_they_are_read(b):
    blocks = MXFP4.random((3, MXFP4.nbytes), b.rng)
    b.engine.decode_blocks(out := b.out(3, MXFP4.size, dtype=F32), blocks, MXFP4)
    b.want(out, MXFP4.decode(blocks))
    x, packed = b.values(2, 2 * Q4_K.size), Q4_K.random((3, 2 * Q4_K.nbytes), b.rng)
    b.engine.gemm_blocks(out := b.out(2, 3), x, packed, Q4_K)
    b.want(out, wide(x) @ Q4_K.decode(packed).T, close=True)


def _reference(name, *arrays, **args):
    return dispatch.run(bind(find_op(name), [wide(x) for x in arrays], args), target="reference")


@workload
def convolve_and_its_gradients(b):
    x, w, bias = b.values(2, 4, 5, 4), b.values(2, 2, 2, 3), b.values(2)
    window = Window((2, 3), (2, 1), (1, 2), (1, 2))
    args = {"stride": (2, 1), "dilation": (1, 2), "padding": (1, 2), "groups": 2}
    [wanted] = _reference("conv2d", x, w, bias, weight_format="oihw", **args)
    b.engine.convolve(out := b.out(*wanted.shape), x, w, bias, window, 2)
    b.want(out, wanted)
    grad = b.values(*wanted.shape)
    wanted_x, wanted_w, _ = _reference("conv2d_bp", x, w, bias, grad, weight_format="oihw", **args)
    b.engine.convolve_input_grad(grad_x := b.out(*x.shape), grad, w, window, 2)
    b.engine.convolve_weight_grad(grad_w := b.out(*w.shape), x, grad, window, 2)
    b.want(grad_x, wanted_x)
    b.want(grad_w, wanted_w)


@workload
def pool_and_its_gradients(b):
    x, window = b.values(2, 2, 5, 4), Window((2, 2), (2, 1), (1, 1), (1, 0))
    args = {"kernel": (2, 2), "stride": (2, 1), "padding": (1, 0)}
    [wanted] = _reference("maxpool2d", x, **args)
    b.engine.pool(MAXIMUM, out := b.out(*wanted.shape), x, window)
    b.want(out, wanted)
    grad = b.values(*wanted.shape)
    b.engine.max_pool_grad(routed := b.out(*x.shape), x, grad, window)
    b.engine.sum_pool_grad(spread := b.out(*x.shape), grad, window)
    b.want(routed, _reference("maxpool2d_bp", x, grad, **args)[0])
    b.want(spread, 4 * _reference("avgpool2d_bp", x, grad, **args)[0])


@workload
def gather_and_scatter(b):
    x, indices = b.values(3, 7), b.rng.integers(-7, 7, (1, b.warp + 3))
    b.engine.gather(out := b.out(3, indices.size), x, indices)
    b.want(out, x[:, indices[0]])
    updates, summed, latest = b.values(3, indices.size), wide(x), x.copy()
    for column, place in enumerate(indices[0]):
        summed[:, place] += wide(updates[:, column])
        latest[:, place] = updates[:, column]
    for fold, wanted in ((SUM, summed), (None, latest)):
        b.engine.scatter(fold, out := b.engine.asarray(x), indices, updates)
        b.want(out, wanted)


@workload
def argsort_is_stable(b):
    x = b.values(2, b.block + 5)
    x[0, [1, 4]] = np.nan
    keys = np.nan_to_num(wide(x), nan=99)
    for descending, sign in ((False, 1), (True, -1)):
        b.engine.argsort(out := b.out(2, b.block, dtype=np.int64), x, descending)
        b.want(out, np.argsort(sign * keys, kind="stable")[:, : b.block])


def _coded(name, *arrays, **args):
    return dispatch.run(bind(find_op(name), [x.copy() for x in arrays], args), target="reference")


@workload
def threshold_coding(b):
    x = b.values(3, 3 * b.block * b.warp // 2 + 1)
    for limit in (x.size, b.warp + 1):
        residual, message = _coded("encode_threshold", x, threshold=3.0, boundary=limit)
        left = b.engine.asarray(x)
        b.results.append((b.engine.encode_threshold(left, 3.0, int(message[2]), limit), message, 0))
        b.want(left, residual)
    for entries in (message[4:], np.array([5, -2, 5, 5, 2, -1], np.int32)):
        header = np.array([entries.size, *message[1:4]], np.int32)
        b.engine.decode_threshold(out := b.engine.asarray(x), entries, 3.0)
        b.want(out, _coded("decode_threshold", x, np.concatenate([header, entries]))[0])


@workload
def bitmap_coding(b):
    x = b.values(2 * b.tile + 5)
    residual, wanted, moved = _coded("encode_bitmap", x, threshold=4.0)
    message, counter = b.out(wanted.size, dtype=np.int32), b.out(dtype=np.int32)
    b.engine.encode_bitmap(message, counter, left := b.engine.asarray(x), wanted[:4], 4.0, 2.0)
    b.engine.decode_bitmap(restored := b.out(x.size), residual, wanted[4:], 4.0, 2.0)
    for got, value in ((message, wanted), (counter, moved), (left, residual), (restored, x)):
        b.want(got, value)


@workload
def word2vec_steps(b):
    weights = [(wide(b.values(6, b.warp + 3)) / 16).astype(b.dtype) for _ in range(3)]
    sigmoids = np.linspace(0, 1, 12).astype(b.dtype)
    tables = Tables(*weights, np.empty(0, b.dtype), sigmoids, np.array([0, 1, 2, 3, 9], b.dtype))
    context, path = np.array([[0, -1, 3], [3, 3, 2]], "i4"), np.array([[2, 0], [-1, 4]], "i4")
    codes, locked = np.array([[1, 0], [0, 1]], "i1"), np.array([[0, 0, 1], [0, 0, 0]], "i4")
    per_step = np.array([1, 2], "i4"), np.array([0.125, 0.25]), np.array([20, -3])
    steps = Steps(context, path, codes, *per_step, locked, None, 3, False, False)
    moved = [
        type(group)(*(b.engine.asarray(a) if isinstance(a, np.ndarray) else a for a in group))
        for group in (steps, tables)
    ]
    b.engine.word2vec(*moved)
    word2vec.train(steps, tables)
    for got, wanted in zip(moved[1], weights, strict=False):
        b.want(got, wanted, close=True)


def hard_values(dtype):
    """Limits, ties and specials, as far as `dtype` can hold them."""
    floats = [0.0, -0.0, 0.5, -1.5, 255.9, 65519.9, 65520, 3e-8, 1e-40, 3.4e38, 1e300, 2.0**31]
    floats += [1 + 2**-8, 1 + 2**-8 + 2**-40, 1 + 2**-11 + 2**-40, 2.0**63, 2.0**64, np.inf, np.nan]
    integers = [0, 1, 127, 128, 257, 2**24 + 1, 2**31, 2**62 + 2**54 + 1, 2**63 - 1]
    values = np.array(floats if dtypes.is_float(dtype) else integers)
    return dtypes.convert(np.concatenate([values, -values]), dtype)


def cast(b, source, target):
    x = hard_values(source)
    b.engine.copy(out := b.out(x.size, dtype=target), x)
    b.want(out, x)
