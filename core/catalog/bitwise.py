"""Operations on the bits of integers."""

from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.axes import require_shape
from nd4py.core.arrays.types import Array
from nd4py.core.backends.engine import Engine, Scalar
from nd4py.core.backends.folds import SUM
from nd4py.core.backends.steps import with_rank
from nd4py.core.declare import INTEGER, NUMBER, Input, Like, Positional, op, promotion
from nd4py.core.declare.elementwise import Elementwise, binary_front

family = Elementwise("bitwise")

family.binary("bitwise_and BitwiseAnd", "x & y", np.bitwise_and, lambda x, y: x & y, x=INTEGER)
family.binary("bitwise_or BitwiseOr", "x | y", np.bitwise_or, lambda x, y: x | y, x=INTEGER)
family.binary("bitwise_xor BitwiseXor", "x ^ y", np.bitwise_xor, lambda x, y: x ^ y, x=INTEGER)
family.unary(
    "bitwise_not invert bitwise_invert BitwiseNot", "~x", np.invert, lambda x: ~x, x=INTEGER
)


def _toggle(engine: Engine, out: list[Array], arrays: list[Array]) -> None:
    for one, x in zip(out, arrays, strict=True):
        engine.map(lambda x: ~x, one, x)


@op(
    inputs={"arrays": Input(INTEGER.dtypes, "own").many},
    infer=lambda arrays: [Like(x.shape, x.dtype) for x in arrays],
    kernel=_toggle,
)
def toggle_bits(arrays: list[Array]) -> list[Array]:
    """~x, for each of the arrays."""
    return [~x for x in arrays]


def _unsigned(x: Array) -> Array:
    return x.view(f"u{x.itemsize}")


def _shift(names: str, summary: str, reference: Any, scalar: Scalar, unsigned: bool) -> None:
    def kernel(engine: Engine, out: Array, x: Array, y: Array) -> None:
        arrays = [_unsigned(array) if unsigned else array for array in (out, x, y)]
        engine.map(scalar, *arrays, arrays[1].dtype.type(8 * x.itemsize))

    family.declare(
        names,
        summary,
        reference,
        scalar,
        inputs={"x": INTEGER, "y": INTEGER.within(0, 63)},
        nd4j=binary_front(),
        kernel=kernel,
        unspecified={"a shift outside the width": lambda x, y: (y < 0) | (y >= 8 * x.itemsize)},
    )


def _rotated_left(x: Array, y: Array) -> Array:
    bits, by = _unsigned(x), _unsigned(y) % (8 * x.itemsize)
    return np.asarray(bits << by | bits >> (8 * x.itemsize - by)).view(x.dtype)


_shift(
    "shift_bits left_shift bitwise_left_shift",
    "x << y",
    np.left_shift,
    lambda x, y, width: x << (y & (width - 1)),
    unsigned=False,
)
_shift(
    "rshift_bits right_shift bitwise_right_shift",
    "x >> y. A signed x keeps its sign.",
    np.right_shift,
    lambda x, y, width: x >> (y & (width - 1)),
    unsigned=False,
)
_shift(
    "cyclic_shift_bits",
    "Rotates the bits of x left by y.",
    _rotated_left,
    lambda x, y, width: x << (y & (width - 1)) | x >> ((width - y) & (width - 1)),
    unsigned=True,
)
_shift(
    "cyclic_rshift_bits",
    "Rotates the bits of x right by y.",
    lambda x, y: _rotated_left(x, np.asarray(8 * x.itemsize - y)),
    lambda x, y, width: x >> (y & (width - 1)) | x << ((width - y) & (width - 1)),
    unsigned=True,
)


def _set_bits(x: Any, y: Any) -> Any:
    """Adds neighbouring bits, then pairs, nibbles and bytes. No loop, so that it vectorises."""
    bits = np.uint64(x ^ y)
    pairs = bits - (bits >> np.uint64(1) & np.uint64(0x5555555555555555))
    low = np.uint64(0x3333333333333333)
    nibbles = (pairs & low) + (pairs >> np.uint64(2) & low)
    octets = nibbles + (nibbles >> np.uint64(4)) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return octets * np.uint64(0x0101010101010101) >> np.uint64(56)


def _hamming(engine: Engine, out: Array, x: Array, y: Array) -> None:
    counts = engine.empty(x.shape, dtypes.UINT8)
    engine.map(_set_bits, counts, _unsigned(x), _unsigned(y))
    engine.reduce(SUM, with_rank(out, x.ndim), counts)


def _infer_hamming(x: Array, y: Array) -> Like:
    require_shape("y", y.shape, x.shape)
    return Like.indices(())


def _any_shape_of_that_length(named: dict[str, Any]) -> None:
    if named["x"].size == named["y"].size:
        named["y"] = named["y"].reshape(named["x"].shape)


@op(
    inputs={"x": INTEGER, "y": INTEGER},
    nd4j=Positional(adapt=_any_shape_of_that_length, output_dtypes=(dtypes.INT32,)),
    promote=promotion.none_allowed,
    infer=_infer_hamming,
    kernel=_hamming,
)
def bits_hamming_distance(x: Array, y: Array) -> Array:
    """The number of bits in which x and y differ."""
    return np.bitwise_count(_unsigned(x) ^ _unsigned(y)).sum(dtype=np.int64)


family.binary(
    "compare_and_bitpack",
    "x > y, as a byte for each element.",
    np.greater,
    lambda x, y: x > y,
    x=NUMBER,
    result=dtypes.UINT8,
)
