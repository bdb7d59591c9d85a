"""C kernels with the memory faults that real ones have."""

from functools import partial

from .entries import in_c
from .references import quotient_sum, scaled, scaled_sum

faulty = partial(in_c, "faulty_native.c")
ONE, TWO = "x, out, x.size", "x, y, out, x.size"
ROWS = "x, out, x.shape[0], x.shape[1]"
LOOKUP = "table, indices, out, indices.size, table.shape[1]"
MATMUL = (
    "a, b, out, a.shape[0], a.shape[1], b.shape[1],"
    " a.strides[0], a.strides[1], b.strides[0], b.strides[1]"
)
BYTES = {
    "call": "x, exponents, out, x.size",
    "input": ["n:-9..9", "uint8:n:120..134"],
    "allow": {"overread": 3},
}
ASTRAY = "mismatch overrun crash unwritten"

ENTRIES = [
    faulty("abs_loads_a_whole_last_vector", "abs", "overrun", call=ONE),
    faulty("neg_steps_back_for_its_tail", "neg", "overrun", call=ONE),
    faulty("sum_loads_ahead_on_long_rows", "reduce_sum", "overrun", call=ONE),
    faulty("gemv_reads_rows_in_pairs", "gemv", "overrun", call="a, b, out, a.shape[0], a.shape[1]"),
    faulty("relu_writes_back_what_lies_past_the_end", "relu", "overrun", call=ONE),
    faulty("scaled_sum_multiplies_stray_exponents_by_zero", scaled_sum, "mismatch", **BYTES),
    faulty("quotients_divide_by_stray_bytes", quotient_sum, "mismatch", **BYTES),
    faulty("matmul_mirrors_too_little", "matmul", "mismatch", call=MATMUL),
    faulty("add_doubles_by_squaring", "add", "mismatch", call=TWO),
    faulty("subtract_negates_y_for_a_while", "subtract", "mismatch", call=TWO),
    faulty("multiply_takes_any_overlap_for_a_square", "multiply", "mismatch", call=TWO),
    faulty("neg_redoes_its_last_vector", "neg", "mismatch", call=ONE, alias=True),
    faulty("subtract_copies_x_first", "subtract", "mismatch", call=TWO, alias=True),
    faulty(
        "embedding_reads_any_index_as_int64",
        "embedding",
        ASTRAY,
        call=f"{LOOKUP}, indices.itemsize",
    ),
    faulty("neg_takes_offsets_in_int", "neg", ASTRAY, call=f"{ROWS}, x.strides[0]"),
    faulty("neg_takes_bytes_in_unsigned", "neg", ASTRAY, call=f"{ROWS}, x.strides[0]"),
    faulty("neg_stores_at_unsigned_offsets", "neg", ASTRAY, call=f"{ROWS}, out.strides[0]"),
    faulty(
        "embedding_takes_offsets_in_int", "embedding", ASTRAY, call=f"{LOOKUP}, table.strides[0]"
    ),
    faulty(
        "scale_forgets_its_tail",
        scaled,
        "mismatch",
        call=f"{ONE}, scale",
        input=["n"],
        vary={"scale": "1..2.5"},
    ),
]
