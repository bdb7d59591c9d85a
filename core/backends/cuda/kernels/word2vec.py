"""`skipgram` and `cbow`. Each step sees all earlier ones, so one warp runs them in order.

A lane owns the same columns of every row, and lanes meet only to add up a dot product.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import DType
from nd4py.core.backends.cuda.arrays import DeviceArray, empty
from nd4py.core.backends.cuda.conversions import decoder, encoder, rounding
from nd4py.core.backends.cuda.device import Geometry, Kernel
from nd4py.core.backends.cuda.kernels.teams import Team, bits_for, folding
from nd4py.core.backends.cuda.primitives import device_function
from nd4py.core.backends.cuda.views import View, by_rows, flat
from nd4py.core.backends.folds import add
from nd4py.core.backends.word2vec import INCREMENT, MAX_EXP, MULTIPLIER

_MULTIPLIER, _INCREMENT = np.uint64(MULTIPLIER), np.uint64(INCREMENT)
_SHIFT, _TOP_BIT, _TOP_RANGE = np.uint64(16), np.uint64(2**63), np.uint64(2**48)


class _Sizes(NamedTuple):
    steps: int
    words: int
    width: int
    window: int
    path: int
    rounds: int
    sigmoids: int
    negatives: int
    infers: int
    locks: int
    trained: int
    """How many of a window's last columns are trained, or -1 where each step says."""
    single: int
    bad_entry_ends_path: int


class _Model(NamedTuple):
    syn0: View
    syn1: View
    syn1_neg: View
    inference: View
    exp_table: View
    neg_table: View
    hidden: View
    error: View


class _Items(NamedTuple):
    context: View
    indices: View
    codes: View
    locked: View
    positive: View
    seeds: View
    trained: View
    alpha: View


def word2vec(steps: Any, tables: Any) -> None:
    syn0: DeviceArray = tables.syn0
    device, dtype, (words, width) = syn0.device, syn0.dtype, syn0.shape
    (count, window), path = steps.context.shape, steps.indices.shape[1]
    trained = window if steps.trained is None else -1 if steps.trained.size else 0
    lookups = tables.exp_table.size, tables.neg_table.size
    flags = tables.inference.size, steps.locked.size, trained, steps.single
    numbers = count, words, width, window, path, steps.rounds, *lookups, *flags
    sizes = _Sizes(*map(int, (*numbers, steps.bad_entry_ends_path)))

    # An array that is not used may be anything, so one that fits stands in for it.
    weights = [syn0, tables.syn1 if path else syn0, tables.syn1_neg if steps.rounds else syn0]
    scratch = empty(device, (2, width), dtype)
    inference = tables.inference if sizes.infers else scratch
    looked_up = flat(inference), flat(tables.exp_table), flat(tables.neg_table, dtypes.FLOAT64)
    model = _Model._make((*map(by_rows, weights), *looked_up, *map(flat, scratch)))
    matrices = steps.context, steps.indices, steps.codes, steps.locked
    vectors = steps.positive, steps.seeds, steps.trained if trained < 0 else steps.positive
    integers = [by_rows(array, dtypes.INT64) for array in matrices]
    integers += [flat(array, dtypes.INT64) for array in vectors]
    items = _Items._make((*integers, flat(steps.alpha, dtypes.FLOAT64)))
    per_unit = tables.exp_table.size / (2 * MAX_EXP)
    scales = np.float32(per_unit), np.float64(dtypes.convert(per_unit, dtype))
    real = dtypes.working_dtype(dtype)
    kernel = _training_kernel(device.geometry, dtype, device.specialise(add, real))
    work = count * (window + path + steps.rounds + 1) * (width + device.geometry.warp)
    device.launch(kernel, 1, sizes, scales, model, items, work=work)


@device_function
def _draw(state: Any, sizes: Any, neg_table: Any) -> tuple[Any, Any]:
    """The generator's next state, and the row that it names."""
    state = state * _MULTIPLIER + _INCREMENT
    top = _TOP_RANGE - (state >> _SHIFT) if sizes.single and state >= _TOP_BIT else state >> _SHIFT
    word = neg_table[int(top % np.uint64(sizes.negatives))]
    if -1 < word < sizes.words:
        return state, int(word)
    return state, int(state % np.uint64(sizes.words - 1)) + 1


@cache
def _gains(dtype: DType) -> tuple[Any, Any]:
    """For a tree node and a sampled word: whether the row learns, and by how much."""
    real, rounded = dtypes.working_dtype(dtype), rounding(dtype)
    encode, decode = encoder(dtypes.FLOAT64, dtype), decoder(dtype, real)
    number = real.type
    edge, zero = number(MAX_EXP), number(0)

    @device_function
    def tree_gain(d: Any, label: Any, alpha: Any, table: Any, length: Any, scales: Any) -> Any:
        slot = rounded(d + edge) * number(scales[0])
        if not (-edge <= d < edge and slot < length):
            return False, zero
        return True, rounded(rounded(number(label) - table[int(slot)]) * decode(encode(alpha)))

    @device_function
    def sample_gain(d: Any, label: Any, alpha: Any, table: Any, length: Any, scales: Any) -> Any:
        slot = np.float64(rounded(d + edge)) * scales[1]
        if abs(d) > edge:
            sigmoid = number(d > zero)
        elif 0 <= slot < length:
            sigmoid = table[int(slot)]
        else:
            return False, zero
        return True, decode(encode(np.float64(rounded(number(label) - sigmoid)) * alpha))

    return tree_gain, sample_gain


@cache
def _visiting(geometry: Geometry, dtype: DType, add: Any, gain_of: Any) -> Any:
    real, rounded, warp = dtypes.working_dtype(dtype), rounding(dtype), geometry.warp
    zero, team = real.type(0), Team(bits_for(warp), 0)
    fold = folding(geometry, warp, add, real)

    def visit(table: Any, row: Any, label: Any, alpha: Any, shared: Any) -> None:
        sizes, scales, model = shared
        total = zero
        for column in range(cuda.threadIdx.x, sizes.width, warp):
            total += rounded(model.hidden[column] * table[row, column])
        d = rounded(fold(total, team))
        learns, gain = gain_of(d, label, alpha, model.exp_table, sizes.sigmoids, scales)
        if learns:
            for column in range(cuda.threadIdx.x, sizes.width, warp):
                weight = table[row, column]
                model.error[column] += rounded(gain * weight)
                if not sizes.infers:
                    table[row, column] = weight + rounded(gain * model.hidden[column])

    return device_function(visit)


@cache
def _training_kernel(geometry: Geometry, dtype: DType, add: Any) -> Kernel:
    warp, rounded, number = geometry.warp, rounding(dtype), dtypes.working_dtype(dtype).type
    visit_node, visit_word = (_visiting(geometry, dtype, add, gain) for gain in _gains(dtype))

    @device_function
    def begin(step: Any, sizes: Any, model: Any, items: Any) -> None:
        for column in range(cuda.threadIdx.x, sizes.width, warp):
            total, terms = number(0), 0
            for place in range(sizes.window):
                if items.context[step, place] >= 0:
                    total = rounded(total + model.syn0[items.context[step, place], column])
                    terms += 1
            if sizes.infers:
                total, terms = rounded(total + model.inference[column]), terms + 1
            model.hidden[column] = total / rounded(number(max(terms, 1)))
            model.error[column] = number(0)

    @device_function
    def end(step: Any, sizes: Any, model: Any, items: Any) -> None:
        trained = items.trained[step] if sizes.trained < 0 else sizes.trained
        for column in range(cuda.threadIdx.x, sizes.width, warp):
            if sizes.infers:
                model.inference[column] += model.error[column]
                continue
            for place in range(sizes.window - trained, sizes.window):
                row = items.context[step, place]
                if row >= 0 and not (sizes.locks and items.locked[step, place] == 1):
                    model.syn0[row, column] += model.error[column]

    def train(sizes: Any, scales: Any, model: Any, items: Any) -> None:
        shared = sizes, scales, model
        for step in range(sizes.steps):
            begin(step, sizes, model, items)
            for entry in range(sizes.path):
                node = items.indices[step, entry]
                if 0 <= node < sizes.words:
                    label = 1 - items.codes[step, entry]
                    visit_node(model.syn1, node, label, items.alpha[step], shared)
                elif sizes.bad_entry_ends_path:
                    break
            if sizes.rounds:
                positive, state = items.positive[step], np.uint64(items.seeds[step])
                visit_word(model.syn1_neg, positive, np.int64(1), items.alpha[step], shared)
                for _ in range(sizes.rounds):
                    state, row = _draw(state, sizes, model.neg_table)
                    if row != positive:
                        visit_word(model.syn1_neg, row, np.int64(0), items.alpha[step], shared)
            end(step, sizes, model, items)

    return Kernel(train, warp)
