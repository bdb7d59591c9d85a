"""C kernels that look as if they had memory faults, and have none."""

from functools import partial

from .entries import in_c
from .faulty_native import BYTES, LOOKUP, MATMUL, ONE, ROWS, TWO
from .references import scaled_sum

sound = partial(in_c, "sound_native.c")

ENTRIES = [
    sound("abs_copies_its_tail", "abs", call=ONE, alias=True),
    sound("abs_declares_its_overread", "abs", call=ONE, allow={"overread": 12}),
    sound("neg_needs_aligned_arrays", "neg", call=ONE, align=64),
    sound("sum_prefetches_past_the_end", "reduce_sum", call=ONE),
    sound("scaled_sum_selects_its_lanes", scaled_sum, **BYTES),
    sound("matmul_mirrors_a_symmetric_product", "matmul", call=MATMUL),
    sound("add_doubles_one_array", "add", call=TWO, alias=True),
    sound("neg_overlaps_its_last_vector", "neg", call=ONE),
    sound("neg_aborts_in_place", "neg", call=ONE),
    sound("embedding_in_int32_alone", "embedding", call=f"{LOOKUP}, table.strides[0]"),
    sound("embedding_in_int64_behind_void", "embedding", call=LOOKUP),
    sound("embedding_in_either_width", "embedding", call=f"{LOOKUP}, indices.itemsize"),
    sound("neg_widens_its_int_strides", "neg", call=f"{ROWS}, x.strides[0], out.strides[0]"),
]
