"""Inputs as the user writes them: `[DTYPE:]SHAPE[:LOW..HIGH]`, where a letter is a free size."""

import math
import re
from dataclasses import dataclass

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import DType
from nd4py.core.errors import OpError

_FORM = "[DTYPE:]SHAPE[:LOW..HIGH], as in m,k or float16:64,1024:-1..1"
_SIZE = re.compile(r"[0-9]+|[A-Za-z_][A-Za-z0-9_]*")


@dataclass(frozen=True)
class Template:
    """One parsed `--input`: its sizes, dtype and range of values."""

    sizes: tuple[int | str, ...]
    dtype: DType | None = None
    values: tuple[float, float] | None = None


def parse_template(text: str) -> Template:
    parts = [part.strip() for part in text.split(":")]
    values = _range(text, parts.pop()) if len(parts) > 1 and ".." in parts[-1] else None
    if len(parts) > 2:
        raise OpError(f"the input {text!r} is not {_FORM}")
    try:
        dtype = dtypes.as_dtype(parts[0]) if len(parts) == 2 else None
    except OpError as error:
        raise OpError(f"the input {text!r} has an {error}") from None
    words = parts[-1].strip("[]()").removesuffix(",")
    sizes = [word.strip() for word in words.split(",")] if words else []
    if not all(map(_SIZE.fullmatch, sizes)):
        raise OpError(f"the input {text!r} is not {_FORM}")
    if len(sizes) == 1 and len(sizes[0]) > 1 and sizes[0].lower() in dtypes.NAMES:
        raise OpError(f"the input {text!r} needs a shape after its dtype, as in {sizes[0]}:m,n")
    return Template(tuple(int(size) if size.isdecimal() else size for size in sizes), dtype, values)


def _range(text: str, part: str) -> tuple[float, float]:
    try:
        low, high = map(float, part.split(".."))
    except ValueError:
        low = high = math.nan
    if not low <= high:
        raise OpError(f"the input {text!r} must end in LOW..HIGH: two numbers, the lower first")
    return low, high
