"""Variables, SameDiff's FlatBuffers, and the files that hold arrays."""

from nd4py.core.formats.errors import FormatError

__all__ = ["FormatError"]
