"""Each general engine against NumPy, on both sides of the size at which it changes its code."""

import itertools

import numpy as np
import pytest

from nd4py.core import ops
from nd4py.core.arrays import dtypes
from nd4py.core.backends import folds
from nd4py.core.backends.cpu.runtime import memory
from nd4py.core.backends.cpu.runtime.threads import using_threads
from nd4py.core.backends.engine import load_engine
from tests.core.backends.cpu.arrays import Stored, random_shape, random_values

engine = load_engine("cpu")
_SIZES = [1, 50, 3000, *[40_000] * 5, 1_500_000]
_USUAL = [dtypes.FLOAT32] * 4 + [dtypes.FLOAT64, dtypes.FLOAT16]


@pytest.fixture(params=["sample", pytest.param("sweep", marks=pytest.mark.exhaustive)])
def trials(request):
    """Generators, each with a shape, and one or two threads."""

    def each():
        for seed in range(9) if request.param == "sample" else range(9, 300):
            rng = np.random.default_rng(seed)
            with using_threads(1 + seed % 2):
                yield rng, random_shape(rng, _SIZES[seed % len(_SIZES)])

    return each()


def _pick(rng, options):
    return options[rng.integers(len(options))]


def _stored(rng, values):
    return Stored(rng, np.asarray(values), dense=rng.random() < 0.6)


def _run(rng, wanted, dtype, launch):
    out = _stored(rng, np.ones(wanted.shape, dtype))
    launch(out.array)
    return out.take()


def _assert_exact(got, wanted):
    np.testing.assert_array_equal(
        got.astype(float), dtypes.convert(wanted, got.dtype).astype(float)
    )


def test_copy(trials):
    for rng, shape in trials:
        dtype = _pick(rng, dtypes.ALL)
        x = _stored(rng, random_values(rng, shape, dtype)).array
        x = np.broadcast_to(x[:1], shape) if rng.random() < 0.15 else x
        to = _pick(rng, [dtype, dtype, _pick(rng, dtypes.ALL)])
        _assert_exact(_run(rng, x, to, lambda out, x=x: engine.copy(out, x)), x)


@pytest.mark.parametrize("shape", [(2, 2, 93, 101), (8, 3, 41, 37), (7, 19, 17, 18)], ids=str)
def test_reorders_between_the_layouts(shape):
    rng, values = np.random.default_rng(0), np.arange(np.prod(shape), dtype="f4").reshape(shape)
    for of, to in itertools.permutations(
        [(0, 1, 2, 3), (0, 2, 3, 1), (2, 3, 1, 0), (1, 2, 3, 0)], 2
    ):
        out = Stored(rng, -values, dense=True, order=to)
        engine.copy(out.array, Stored(rng, values, dense=True, order=of).array)
        _assert_exact(out.take(), values)


@pytest.mark.parametrize("axes", [(0, 2, 1), (1, 0, 2)])
@pytest.mark.parametrize("shift", [0, 1])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_reorder_that_writes_past_the_caches(axes, shift, dtype):
    x = np.arange(64 * 48 * 1104, dtype=dtype).reshape(48, 64, 1104).transpose(axes)
    out = memory.empty((x.size + 1,), x.dtype)[shift : shift + x.size].reshape(x.shape)
    engine.copy(out, x)
    assert np.array_equal(out, x)


@pytest.mark.parametrize("shape", [(13, 29, 61, 71), (16, 32, 56, 56), (2, 3, 512, 521)], ids=str)
def test_reorders_that_outgrow_the_caches(shape):
    test_reorders_between_the_layouts(shape)


def test_map(trials):
    for rng, shape in trials:
        dtype = _pick(rng, [*_USUAL, dtypes.INT16])
        narrow = [size if rng.random() < 0.6 else 1 for size in shape]
        x, y = (_stored(rng, random_values(rng, one, dtype)).array for one in (shape, narrow))
        wanted = x.astype(float) * y + 3

        def launch(out, x=x, y=y):
            engine.map(lambda x, y, z: x * y + z, out, x, y, 3)

        _assert_exact(_run(rng, wanted, dtype, launch), wanted)


def _with_nans(rng, shape, dtype):
    values = random_values(rng, shape, dtype)
    if dtypes.is_float(dtype):
        values.flat[rng.integers(values.size, size=rng.integers(3))] = np.nan
    return _stored(rng, values).array


def _some_axes(rng, shape):
    return tuple(axis for axis in range(len(shape)) if rng.random() < 0.5)


@pytest.mark.parametrize(
    ("fold", "oracle"), [(folds.SUM, np.sum), (folds.MAXIMUM, np.max)], ids=["sum", "max"]
)
def test_reduce(trials, fold, oracle):
    for rng, shape in trials:
        x = _with_nans(rng, shape, _pick(rng, [*_USUAL, dtypes.INT32]))
        term = _pick(rng, [None, None, lambda x: x + x])
        wanted = oracle(x.astype(float) * (2 if term else 1), _some_axes(rng, shape), keepdims=True)

        def launch(out, x=x, term=term):
            engine.reduce(fold, out, x, term=term)

        _assert_exact(_run(rng, wanted, x.dtype, launch), wanted)


@pytest.mark.parametrize("kept", [(1, 1), (1, 1001)])
def test_threads_fold_pieces_of_few_results(kept):
    rng = np.random.default_rng(0)
    x, y = (random_values(rng, shape, dtypes.FLOAT32) for shape in ((6001, 1001), (6001, 1)))
    out = np.empty(kept, np.float32)
    with using_threads(3):
        engine.reduce(
            folds.SUM, out, x, y, 2.0, term=lambda x, y, z: x * y + z, finish=lambda sum, n: sum - n
        )
    _assert_exact(out, (x.astype(float) * y + 1).sum((0, 1)[: kept.count(1)], keepdims=True))


def test_a_long_float32_sum_keeps_growing():
    for shape, kept in (((1 << 25, 1), (1, 1)), ((1 << 25, 4), (1, 4))):
        out = np.empty(kept, np.float32)
        engine.reduce(folds.SUM, out, np.broadcast_to(np.ones(kept, np.float32), shape))
        assert (out == 1 << 25).all()


@pytest.mark.parametrize(
    ("fold", "oracle"), [(folds.MAXIMUM, np.argmax), (folds.MINIMUM, np.argmin)], ids=["max", "min"]
)
def test_arg_reduce(trials, fold, oracle):
    for rng, shape in trials:
        x = _with_nans(rng, shape, _pick(rng, [*_USUAL, dtypes.UINT8, dtypes.INT64]))
        x.flat[rng.integers(x.size, size=4)] = [20, 20, 0 if x.dtype.kind == "u" else -20, 20]
        wanted = oracle(x.astype(float), _pick(rng, [None, *range(x.ndim)]), keepdims=True)
        got = _run(rng, wanted, dtypes.INT64, lambda out, x=x: engine.arg_reduce(fold, out, x))
        _assert_exact(got, wanted)


@pytest.mark.parametrize(
    "shape", [(2100, 17), (531, 64), (141, 250), (17, 4097), (2, 70_001)], ids=str
)
@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
def test_extremes_of_rows_with_ties_infinities_and_nans(shape, dtype):
    rng = np.random.default_rng(0)
    x = rng.integers(-40, 1, shape).astype(dtype)
    if x.dtype.kind == "f":
        x[:, ::2] *= np.where(x[:, ::2], 1, -1)  # Zeros of both signs are equal.
        x[1::7], x[2::7], x[3::7, -1] = -np.inf, np.inf, np.nan
        x[::5, rng.integers(shape[1], size=3)] = np.nan, -np.nan, np.inf
    values, positions = np.empty((len(x), 1), dtype), np.empty((len(x), 1), np.int64)
    for fold, extreme, where in (
        (folds.MAXIMUM, x.max, x.argmax),
        (folds.MINIMUM, x.min, x.argmin),
    ):
        engine.reduce(fold, values, x)
        engine.arg_reduce(fold, positions, x)
        _assert_exact(values, extreme(1, keepdims=True))
        _assert_exact(positions, where(1, keepdims=True))


def test_scan(trials):
    for rng, shape in trials:
        x = _stored(rng, random_values(rng, shape, _pick(rng, [*_USUAL, dtypes.INT32]))).array
        exclusive = bool(rng.integers(2))
        wanted = x.astype(float).cumsum(-1) - x * exclusive

        def launch(out, x=x, exclusive=exclusive):
            engine.scan(folds.SUM, out, x, exclusive)

        _assert_exact(_run(rng, wanted, x.dtype, launch), wanted)


def _assert_close(got, wanted, floor):
    unit = float(dtypes.finfo(got.dtype).eps)
    rtol = max(unit, (1e-4 if got.itemsize < 8 else 1e-12) * max(1, got.shape[-1] / 2000))
    np.testing.assert_allclose(
        got.astype(float), wanted, rtol, max(floor * rtol, 1e-7 * (got.itemsize == 2))
    )


def test_softmax(trials):
    for rng, shape in trials:
        x, log = _with_nans(rng, shape, _pick(rng, _USUAL)), bool(rng.integers(2))
        weights = np.exp(x.astype(float))
        wanted = (np.log if log else np.asarray)(weights / weights.sum(-1, keepdims=True))
        got = _run(rng, wanted, x.dtype, lambda out, x=x, log=log: engine.softmax(out, x, log))
        _assert_close(got, wanted, floor=log)


@pytest.mark.parametrize(
    "shape", [(3, 129, 250), (1, 1024, 1024), (1, 701, 2311), (2, 3, 9001)], ids=str
)
@pytest.mark.parametrize("log", [False, True])
def test_softmax_down_the_columns(shape, log):
    x = np.random.default_rng(0).standard_normal(shape, np.float32).swapaxes(1, 2)
    x[0, 1, -1], x[0, 2, 0], x[0, 3, 1], x[0, 4] = np.nan, -np.inf, np.inf, -np.inf
    with np.errstate(all="ignore"):
        weights = np.exp(x - x.astype(float).max(-1, keepdims=True))
        wanted = (np.log if log else np.asarray)(weights / weights.sum(-1, keepdims=True))
    engine.softmax(got := np.empty_like(x), x, log)
    _assert_close(got, wanted, floor=log)


def test_normalize(trials):
    for rng, shape in trials:
        dtype, center = _pick(rng, _USUAL), bool(rng.integers(2))
        x, gain, bias = (_with_nans(rng, one, dtype) for one in (shape, shape[-1:], shape[-1:]))
        gaps = x.astype(float) - center * x.astype(float).mean(-1, keepdims=True)
        wanted = gaps / np.sqrt((gaps * gaps).mean(-1, keepdims=True) + 0.5) * gain + bias

        def launch(out, operands=(x, gain, bias, 0.5, center)):
            engine.normalize(out, *operands)

        _assert_close(_run(rng, wanted, dtype, launch), wanted, floor=8)


@pytest.mark.parametrize("width", [1024, 1001])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_normalization_that_writes_past_the_caches(width, dtype):
    rng = np.random.default_rng(0)
    x, gain = rng.normal(size=(1600, width)).astype(dtype), rng.normal(size=width).astype(dtype)
    padded = np.full((1600, width + 3), 7, dtype)
    engine.normalize(padded[:, 1:-2], x, gain, None, 0.5, False)
    _assert_close(padded[:, 1:-2], x / np.sqrt((x * x).mean(1, keepdims=True) + 0.5) * gain, 8)
    assert (padded[:, [0, -2, -1]] == 7).all()


def _indices(rng, shape, length):
    leading = [size if rng.random() < 0.5 else 1 for size in shape[:-1]]
    return _stored(rng, rng.integers(-length, length, (*leading, shape[-1]))).array


def test_gather(trials):
    for rng, shape in trials:
        x = _stored(rng, random_values(rng, (*shape[:-1], 5), _pick(rng, dtypes.ALL))).array
        at = _indices(rng, shape, 5)
        wanted = np.take_along_axis(x, at, -1)
        got = _run(rng, wanted, x.dtype, lambda out, x=x, at=at: engine.gather(out, x, at))
        _assert_exact(got, wanted)


def test_scatter(trials):
    for rng, shape in trials:
        updates = _stored(rng, random_values(rng, shape, _pick(rng, _USUAL))).array
        at, wanted = _indices(rng, shape, 5), np.ones((*shape[:-1], 5))
        np.add.at(wanted, (*np.indices(shape, sparse=True)[:-1], at), updates.astype(float))

        def launch(out, at=at, updates=updates):
            engine.scatter(folds.SUM, out, at, updates)

        _assert_exact(_run(rng, wanted, updates.dtype, launch), wanted)


@pytest.mark.parametrize("dtype", ["i8", "i1", "u4"])
def test_gather_by_one_row_of_indices(dtype):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((37, 120), "f4")
    for spread in (1, 8, 9, 16, 17, 120):
        indices = np.append(rng.integers(spread, size=50), 119 - rng.integers(spread, size=51))
        indices[::3] -= 120 * (dtype != "u4")
        engine.gather(out := np.empty((37, 101), "f4"), x, indices.astype(dtype))
        assert np.array_equal(out, x[:, indices])


@pytest.mark.parametrize("width", [16, 27, 64, 125])
def test_gather_of_many_short_rows(width):
    rng = np.random.default_rng(0)
    x, indices = rng.standard_normal((2, 50, width), "f4"), rng.integers(-50, 50, 2101)
    assert np.array_equal(ops.gather(x, indices, axis=1), x[:, indices])


@pytest.mark.parametrize("length", [33, 256, 257, 5000])
def test_argsort_of_keys_of_every_span(length):
    rng = np.random.default_rng(0)
    x = rng.integers(2**64, size=(65, length), dtype="u8") >> np.arange(65, dtype="u8")[:, None]
    x[:, ::3] = x[:, :1]
    for wanted in (length, 33):
        engine.argsort(out := np.empty((len(x), wanted), "i8"), x)
        assert np.array_equal(out, x.argsort(kind="stable")[:, :wanted])


@pytest.mark.parametrize("dtype", ["f4", "f8", "i1", "u4", "i8"])
def test_sort_of_many_short_rows(dtype):
    rng = np.random.default_rng(0)
    for length in (1, 2, 3, 17, 100, 256, 1001):
        shape = (3, 4100 // length + 23, length)
        x = rng.integers(-(2**40), 2**40, shape).astype(dtype)
        assert np.array_equal(ops.sort(x), np.sort(x))
        assert np.array_equal(ops.sort(x.T, axis=0, descending=True), np.sort(x).T[::-1])
        assert np.array_equal(ops.sort(x[0], descending=True), np.sort(x[0])[:, ::-1])


def _awkward_rows(rng, length, dtype):
    """Noise, few values, one value, and runs up and down. All reach the dtype's limits."""
    if np.dtype(dtype).kind == "f":
        noise = np.append(rng.normal(size=length - 2), [np.inf, -np.inf]).astype(dtype)
    else:
        noise = rng.integers(256, size=length * np.dtype(dtype).itemsize, dtype="u1").view(dtype)
        noise[-2:] = np.iinfo(dtype).max, np.iinfo(dtype).min
    rising = np.sort(noise)
    few = rng.choice(noise[-4:], length)
    peak = np.append(rising[::2], rising[1::2][::-1])
    return np.stack([noise, few, np.full_like(noise, noise[-2]), rising, rising[::-1], peak])


@pytest.mark.parametrize("dtype", ["f4", "f8", "u4", "i8"])
def test_sort_of_long_rows(dtype):
    rng = np.random.default_rng(0)
    for length in (*range(24, 300), 4097, 100_003):
        x = np.tile(_awkward_rows(rng, length, dtype), (700 // length + 1, 1))
        assert np.array_equal(ops.sort(x), np.sort(x))
    assert np.array_equal(ops.sort(x.T.copy(), axis=0, descending=True), np.sort(x).T[::-1])


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "u1", "i4", "u8"])
def test_the_first_places_of_long_rows(dtype):
    rng = np.random.default_rng(0)
    for length, wanted in ((1024, 1), (1089, 16), (5003, 50)):
        x = _awkward_rows(rng, length, dtype)
        if x.dtype.kind == "f":
            x[:2, 5::400], x[:2, 7::500] = np.nan, -np.nan
            x[2] = rng.choice([0.0, -0.0], length)
        ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
        for descending in (False, True):
            engine.argsort(out := np.empty((len(x), wanted), "i8"), x, descending)
            due = (-ranks if descending else ranks).argsort(stable=True)
            assert np.array_equal(out, due[:, :wanted])


@pytest.mark.parametrize("shape", [(301, 20), (2, 5003)], ids=str)
@pytest.mark.parametrize("odd", [np.nan, -np.nan, -0.0])
def test_sort_in_vectors_is_stable(odd, shape):
    x = np.random.default_rng(0).integers(-1, 2, shape).astype("f4")
    x[-1, ::3] = odd
    assert ops.sort(x).tobytes() == np.take_along_axis(x, x.argsort(stable=True), -1).tobytes()


@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize("shape", [(300, 1117), (9000, 21)], ids=str)
@pytest.mark.parametrize("rare", [True, 0.25, 256, np.nan])
def test_any_and_all_of_large_arrays(shape, axis, rare):
    for place in [(), (0, 0), (-1, -1), (37, 20)]:
        is_rare = np.zeros(shape, bool)
        is_rare[place] = bool(place)
        for x in (np.where(is_rare, rare, False), np.where(is_rare, False, rare)):
            assert np.array_equal(ops.reduce_any(x, axis=axis), x.any(axis))
            assert np.array_equal(ops.reduce_all(x, axis=axis), x.all(axis))


def test_argsort(trials):
    for rng, shape in trials:
        x, descending = _with_nans(rng, shape, _pick(rng, dtypes.ALL)), bool(rng.integers(2))
        if dtypes.is_float(x.dtype) and rng.random() < 0.5:
            x *= dtypes.convert(rng.normal(size=shape), x.dtype)
        keys = np.nan_to_num(x.astype(float), nan=1e9) * (-1 if descending else 1)
        wanted = keys.argsort(-1, kind="stable")[..., : _pick(rng, [1, 5, 40, None, None])]

        def launch(out, x=x, descending=descending):
            engine.argsort(out, x, descending)

        _assert_exact(_run(rng, wanted, dtypes.INT64, launch), wanted)
