"""How a suite's array is taken from a file: in which dtype, and whether packed."""

from contextlib import suppress
from typing import TypeVar

from msgspec.structs import replace

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType, Shape
from nd4py.core.declare import find_format
from nd4py.core.errors import OpError
from nd4py.core.formats.array_files import dtype_read, find_entry, load_entry, naming
from nd4py.core.formats.entries import RAW, Entry
from nd4py.core.formats.errors import FormatError, require_format
from nd4py.suites.model.arrays import ArraySpec

_Spec = TypeVar("_Spec", bound=ArraySpec)


def with_stored_format(spec: _Spec) -> _Spec:
    """A tensor of blocks keeps its format, unless a `dtype` asks for its weights or its bytes."""
    if spec.file and not (spec.format or spec.dtype):
        with suppress(FormatError):  # It is reported with the file's line.
            return replace(spec, format=find_entry(spec.file, spec.name).format)
    return spec


def stored_form(spec: ArraySpec) -> tuple[Shape, DType]:
    """What the file gives, from its header alone. Packed bytes count as their weights.

    Raises `FormatError` where that does not suit the other keys.
    """
    assert spec.file is not None
    entry = find_entry(spec.file, spec.name)
    with naming(spec.file):
        dtype = _dtype(spec, entry)
        try:
            return _shape(spec, entry, dtype), dtype
        except OpError as error:
            raise FormatError(str(error)) from None


def stored_values(spec: ArraySpec) -> Array:
    assert spec.file is not None
    entry = find_entry(spec.file, spec.name)
    dtype, array = stored_form(spec)[1], load_entry(spec.file, entry)
    if entry.format and dtype != dtypes.UINT8:
        return dtypes.convert(find_format(entry.format).decode(array), dtype)
    return array.view(dtype)


def _dtype(spec: ArraySpec, entry: Entry) -> DType:
    stated = dtypes.as_dtype(spec.dtype) if spec.dtype else None
    if entry.format and not spec.bits:
        require_format(
            spec.format in (None, entry.format), f"holds {entry.format}, not {spec.format}"
        )
        if spec.format or stated is None or stated == dtypes.UINT8:
            return dtypes.UINT8
        fix = "a float `dtype` gives its weights, and uint8 its bytes"
        require_format(dtypes.is_float(stated), f"holds {entry.format}: {fix}")
        return stated
    if dtypes.is_float8(stated) and entry.dtype in ("uint8", "int8") and spec.bits is None:
        raise FormatError(
            f"holds {entry.dtype}; write `bits: true` if those are the bit patterns of {stated}, "
            "or `bits: false` if they are numbers"
        )
    return dtype_read(entry, stated if spec.bits or entry.dtype == RAW else None)


def _shape(spec: ArraySpec, entry: Entry, dtype: DType) -> Shape:
    if spec.format is None:
        is_decoded = entry.format and dtype != dtypes.UINT8
        return (
            find_format(entry.format or "").decoded_shape(entry.shape)
            if is_decoded
            else entry.shape
        )
    format, name = find_format(spec.format), repr(entry.name) if entry.name else "it"
    if dtype == dtypes.UINT8:
        return format.decoded_shape(entry.shape, name)
    require_format(dtypes.is_float(dtype), f"holds {dtype}; `format` takes floats, or uint8 blocks")
    if spec.shape is None:
        format.packed_shape(entry.shape, name)
    return entry.shape
