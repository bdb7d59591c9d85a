"""What a kernel may declare as its `precision`. The command line reads this without NumPy."""

from typing import Literal, TypeAlias, get_args

Precision: TypeAlias = Literal["tf32", "float16", "bfloat16", "int8", "strict"]
PRECISIONS: tuple[Precision, ...] = get_args(Precision)

REDUCED = {"tf32": (11, "float32"), "float16": (11, "float16"), "bfloat16": (8, "bfloat16")}
"""For those that round operands: the significand's bits, and the dtype with the same exponents."""

ONLY_FOR_BLOCKS = "int8 says that matmul_blocks quantises its activations; it suits no other op"
