"""The bits of the float8 dtypes, as every back end's conversions need them."""

from typing import NamedTuple

from nd4py.core.arrays import dtypes


class Encoding(NamedTuple):
    """A float8 with a sign and subnormals. `float8_e8m0fnu` has neither: it is an exponent."""

    mantissa_bits: int
    bias: int
    overflow: int
    """The code after the largest number: infinity, or else NaN."""
    nan: int

    @property
    def is_fnuz(self) -> bool:
        """Whether its one NaN has the place of negative zero."""
        return self.nan == 0x80

    @property
    def dropped_bits(self) -> int:
        """Of a float32's mantissa."""
        return 23 - self.mantissa_bits

    @property
    def exponent_gap(self) -> int:
        """Between the two biases, in the place of a float32's exponent."""
        return (127 - self.bias) << 23

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def smallest_subnormal(self) -> float:
        return self.smallest_normal / 2**self.mantissa_bits


ENCODINGS = {
    dtypes.E4M3FN: Encoding(3, 7, overflow=0x7F, nan=0x7F),
    dtypes.E5M2: Encoding(2, 15, overflow=0x7C, nan=0x7E),
    dtypes.E4M3FNUZ: Encoding(3, 8, overflow=0x80, nan=0x80),
    dtypes.E5M2FNUZ: Encoding(2, 16, overflow=0x80, nan=0x80),
}

# As the bits of a float32.
INFINITY, NAN = 0x7F800000, 0x7FC00000
SMALLEST_E8M0 = 0x00400000
"""2^-127, which is subnormal in float32. As in ml_dtypes and PyTorch, all above it rounds up."""
