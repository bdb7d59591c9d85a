"""The vocabulary in which ops are declared. Nothing here imports Numba."""

from nd4py.core.declare import promotion
from nd4py.core.declare.args import (
    REQUIRED,
    Arg,
    AxisSet,
    Choice,
    Dtype,
    Flag,
    Int,
    Ints,
    Margins,
    Number,
    Real,
    Reals,
)
from nd4py.core.declare.block_formats import Format, all_formats, declare_format, find_format
from nd4py.core.declare.domain import Drawn, Picker
from nd4py.core.declare.positional import Positional
from nd4py.core.declare.record import (
    ANY,
    FLOAT,
    INDEX,
    INTEGER,
    MASK,
    NUMBER,
    PACKED,
    STORED,
    Delegated,
    Input,
    Like,
    Op,
)
from nd4py.core.declare.registry import all_ops, declare, find_op, op

__all__ = [
    "ANY",
    "FLOAT",
    "INDEX",
    "INTEGER",
    "MASK",
    "NUMBER",
    "PACKED",
    "REQUIRED",
    "STORED",
    "Arg",
    "AxisSet",
    "Choice",
    "Delegated",
    "Drawn",
    "Dtype",
    "Flag",
    "Format",
    "Input",
    "Int",
    "Ints",
    "Like",
    "Margins",
    "Number",
    "Op",
    "Picker",
    "Positional",
    "Real",
    "Reals",
    "all_formats",
    "all_ops",
    "declare",
    "declare_format",
    "find_format",
    "find_op",
    "op",
    "promotion",
]
