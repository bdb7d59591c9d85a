"""Block formats: weights packed into bytes, a few dozen at a time, with the scales they share."""

from nd4py.core.blocks.codec import BlockFormat
from nd4py.core.blocks.fields import Field, bits

__all__ = ["BlockFormat", "Field", "bits"]
