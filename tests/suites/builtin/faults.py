"""Faults to plant in the `cpu` kernels, each with a built-in case that must catch it.

A fault takes the place of one function, and gets the sound one as its first argument. Most bend an
engine's operands, which needs no compilation. Those with `rebuilds` change the generated code.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nd4py.core.arrays import dtypes
from nd4py.core.backends.cpu.kernels import word2vec
from nd4py.core.backends.cpu.kernels.coding import threshold
from nd4py.core.backends.engine import load_engine
from nd4py.core.formats import flat_array
from nd4py.core.network import updates

CPU = load_engine("cpu")
NETWORK = "data-types/testDataTypesSimple[global=float32,network=float32]"


class Fault(NamedTuple):
    faulty: Callable[..., Any]
    owner: Any
    name: str
    case: str
    """The start of the id of the case that catches it."""
    kind: str
    rebuilds: tuple[Any, str] | None


FAULTS: list[Fault] = []


def fault(name, case, kind="mismatch", owner=CPU, rebuilds=None):
    return lambda faulty: FAULTS.append(Fault(faulty, owner, name, case, kind, rebuilds))


# ---- Matrix products


@fault("gemm", "declarable-ops/test_matmul_ccc")
def beta_ignored(sound, out, a, b, alpha=1, beta=0):
    sound(out, a, b, alpha, 0)


@fault("gemm", "declarable-ops/matmul with values that show a transposition")
def alpha_ignored(sound, out, a, b, alpha=1, beta=0):
    sound(out, a, b, 1, beta)


@fault("gemm", "declarable-ops/matmul with values that show a transposition[x=f,y=c,z=c]")
def an_operand_in_f_order_read_transposed(sound, out, a, b, *factors, **named):
    sound(out, a.ravel("K").reshape(a.shape), b, *factors, **named)


@fault("gemm", "declarable-ops/matmul across the edges of its tiles")
def the_tail_of_a_long_sum_skipped(sound, out, a, b, *factors, **named):
    whole = len(b) // 256 * 256 or len(b)
    sound(out, a[:, :whole], b[:whole], *factors, **named)


# ---- Element by element


@fault("map", "layouts/relu[dtype=float32,layout=bfyx,b=1,f=1,", "unwritten")
def the_tail_of_each_row_skipped(sound, function, out, x, *numbers):
    whole = out.shape[-1] // 8 * 8
    sound(function, out[..., :whole], x[..., :whole], *numbers)


@fault("map", "layouts/output padding[op=relu", "overrun")
def a_write_into_padding(sound, function, out, *operands):
    sound(function, out, *operands)
    as_strided(out, (out.shape[-1] + 1,), out.strides[-1:])[-1] = 0


@fault("map", "layouts/input padding[op=relu")
def a_read_of_padding(sound, function, out, x, *numbers):
    sound(function, out, as_strided(x, strides=out.strides), *numbers)


@fault("softmax", "layouts/softmax along each axis", "mutated-input")
def the_input_used_as_scratch(sound, out, x, *log, **named):
    x -= x.max(-1, keepdims=True)
    sound(out, x, *log, **named)


@fault("softmax", "declarable-ops/log_softmax does not underflow")
def the_logarithm_taken_of_the_softmax(sound, out, x, log):
    sound(out, x)
    with np.errstate(divide="ignore"):
        np.log(out, out=out)


@fault("arg_reduce", "declarable-ops/argmax takes the first maximum")
def the_last_maximum_wins(sound, fold, out, x):
    sound(fold, out, x[..., ::-1])
    out[...] = x.shape[-1] - 1 - out


@fault("copy", "data-types/cast from float64[to=float16]")
def a_cast_rounds_twice(sound, out, source):
    sound(out, dtypes.convert(source, dtypes.FLOAT32))


@fault("copy", "data-types/cast from float32[to=bfloat16]")
def bfloat16_is_truncated(sound, out, source):
    sound(out, (source.view(np.uint32) & 0xFFFF0000).view(np.float32))


# ---- Convolution, pooling and training


@fault("convolve", "layouts/counting fill through a convolution")
def the_bias_dropped(sound, out, x, w, bias, *geometry):
    sound(out, x, w, None, *geometry)


@fault("convolve_input_grad", NETWORK, "gradient")
def a_flipped_kernel_in_the_gradient(sound, grad_x, grad, w, *geometry):
    sound(grad_x, grad, w[..., ::-1, ::-1], *geometry)


@fault("convolve_weight_grad", NETWORK, "gradient")
def the_last_example_left_out_of_the_gradient(sound, grad_w, x, grad, *geometry):
    sound(grad_w, x[:-1], grad[:-1], *geometry)


@fault("pool", "declarable-ops/maxpool2d never takes the padding")
def pooling_pads_with_zeros(sound, fold, out, x, window):
    sound(fold, out, np.pad(x, [(0, 0), (0, 0), (0, 1), (0, 1)]), window)


@fault("max_pool_grad", NETWORK, "gradient")
def the_pooling_gradient_shared_by_the_window(sound, grad_x, x, grad, window):
    CPU.sum_pool_grad(grad_x, grad / 4, window)


@fault("map", NETWORK, "gradient")
def no_update_at_all(sound, function, out, *operands):
    if function is not updates._blend or out is not operands[0]:
        sound(function, out, *operands)


# ---- Gradient compression


@fault("encode_threshold", "declarable-ops/test_threshold_encode_boundary_2")
def a_value_equal_to_the_threshold_is_no_hit(sound, x, step, *others):
    return sound(x, float(np.nextafter(np.float32(step), np.inf)), *others)


@fault("encode_threshold", "declarable-ops/positions are row-major in any order[order=f]")
def positions_counted_in_memory_order(sound, x, *others):
    return sound(x.ravel("K"), *others)


@fault(
    "_entries",
    "declarable-ops/a ragged round trip of both signs[code=threshold]",
    owner=threshold,
    rebuilds=(threshold, "_encode"),
)
def the_vector_path_loses_the_sign(sound, first, sent, negative, lanes_in):
    return sound(first, sent, negative & ~negative, lanes_in)


@fault("decode_threshold", "declarable-ops/repeated entries apply each time")
def a_repeated_entry_applied_once(sound, out, entries, step):
    sound(out, np.unique(entries), step)


@fault("encode_bitmap", "declarable-ops/only negative values take a half step")
def no_half_step(sound, *operands):
    sound(*operands[:-1], 0.0)


# ---- Word2vec


@fault(
    "_sigmoid",
    "nlp/skipgram with a real sigmoid table",
    owner=word2vec._Step,
    rebuilds=(word2vec, "_train"),
)
def a_wrong_sigmoid_slot(sound, step, slot):
    return sound(step, slot + 1)


@fault("word2vec", "nlp/basic_sg_hs_test_2")
def the_tree_is_not_trained(sound, steps, tables):
    """It moves a weight by 5e-6, so ND4J's own tolerance would let this pass."""
    sound(steps, tables._replace(syn1=tables.syn1.copy()))


@fault("word2vec", "nlp/cbow with a real sigmoid table")
def locked_words_are_trained(sound, steps, tables):
    sound(steps._replace(locked=steps.locked[:, :0]), tables)


@fault("word2vec", "nlp/the single form draws its own slots")
def the_single_form_draws_as_a_batch(sound, steps, tables):
    sound(steps._replace(single=False), tables)


# ---- Variables


@fault("_read_numbers", "variables/f order, big-endian", owner=flat_array)
def the_byte_order_ignored(sound, buffer, info, dtype, byte_order):
    return sound(buffer, info, dtype, "<")


@fault("_number_bytes", "variables/Test_FlatVariableDataType_1", owner=flat_array)
def a_swapped_byte_order(sound, array, *others):
    return sound(array.byteswap(), *others)
