"""Inputs as the user writes them: `[DTYPE:]SHAPE[:LOW..HIGH]`, where a letter is a free size."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate
from typing import TypeAlias

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import DType, Shape
from nd4py.core.blocks import BlockFormat
from nd4py.core.declare import all_formats, find_format
from nd4py.core.errors import OpError, suggestion
from nd4py.suites.validate.arithmetic import (
    Expression,
    Operation,
    letters_of,
    parse_expression,
    step_of,
    value_of,
)

_FORM = "[DTYPE:]SHAPE[:LOW..HIGH], as in m,k or float16:64,1024:-1..1"
_PLAIN_SHAPE = re.compile(r"[\w\s,]*")

Sizes: TypeAlias = Callable[[str], int]
"""Gives the size that a letter stands for."""


@dataclass(frozen=True)
class Interval:
    """`LOW..HIGH`, both included."""

    ends: tuple[float | Expression, ...]

    @property
    def letters(self) -> list[str]:
        return [one for end in self.ends if not isinstance(end, float) for one in letters_of(end)]

    def at(self, size: Sizes) -> tuple[float, float]:
        """Raises `OpError` where these sizes leave nothing in it."""
        try:
            low, high = (
                end if isinstance(end, float) else float(value_of(end, size)) for end in self.ends
            )
        except ArithmeticError as error:
            raise OpError(f"its range cannot be worked out: {error}") from None
        if not low <= high:
            raise OpError(f"its range {low:g}..{high:g} is empty")
        return low, high


@dataclass(frozen=True)
class Template:
    """One parsed `--input`: its sizes, dtype and range of values."""

    sizes: tuple[Expression, ...]
    dtype: DType | None = None
    values: Interval | None = None
    format: BlockFormat | None = None
    """In place of a dtype. The sizes and values are then those of the weights."""

    @property
    def letters(self) -> list[str]:
        in_shape = (letter for size in self.sizes for letter in letters_of(size))
        return list(dict.fromkeys([*in_shape, *(self.values.letters if self.values else ())]))

    @property
    def fixed_sizes(self) -> Shape:
        """Those without a letter."""
        return tuple(_whole(size, len) for size in self.sizes if not letters_of(size))

    def step(self, letter: str) -> int:
        """What the letter must be a multiple of, as 2 for `k/2`."""
        blocks = [Operation("/", self.sizes[-1], Fraction(self.format.size))] if self.format else []
        return math.lcm(*(step_of(size, letter) for size in (*self.sizes, *blocks)))

    def shape_at(self, size: Sizes) -> Shape:
        """Raises `OpError` where a size is no whole number, or is negative."""
        return tuple(_whole(one, size) for one in self.sizes)

    def values_at(self, size: Sizes) -> tuple[float, float] | None:
        return self.values.at(size) if self.values else None


def parse_template(text: str) -> Template:
    parts = [part.strip() for part in text.split(":")]
    values = None
    if len(parts) > 1 and ".." in parts[-1]:
        values = parse_interval(parts.pop(), f"the input {text!r} must end in")
    if len(parts) > 2:
        raise OpError(f"the input {text!r} is not {_FORM}")
    dtype, format = _kind(text, parts[0]) if len(parts) == 2 else (None, None)
    words = _unwrapped(parts[-1]).removesuffix(",")
    sizes = [word.strip() for word in words.split(",")] if words else []
    if len(sizes) == 1 and len(sizes[0]) > 1 and sizes[0].lower() in dtypes.NAMES:
        raise OpError(f"the input {text!r} needs a shape after its dtype, as in {sizes[0]}:m,n")
    template = Template(tuple(_size(text, size) for size in sizes), dtype, values, format)
    if format and not (sizes and letters_of(template.sizes[-1])):
        format.packed_shape(template.fixed_sizes, f"the input {text!r}")
    return template


def _kind(text: str, name: str) -> tuple[DType | None, BlockFormat | None]:
    with suppress(OpError):
        return dtypes.as_dtype(name), None
    with suppress(OpError):
        return None, find_format(name)
    formats = [format.name for format in all_formats()]
    fix = suggestion(name, [*dtypes.NAMES, *formats])
    is_like_a_format = re.search(r"(?i)^i?q\d|fp4", name)
    what = f"block format {name!r}; the formats are {', '.join(formats)}"
    raise OpError(
        f"the input {text!r} has an unknown {what if is_like_a_format else f'dtype {name!r}{fix}'}"
    )


def parse_interval(text: str, complaint: str, keeps_integers: bool = False) -> Interval:
    """`complaint` starts the message of the `OpError` that a wrong text raises."""
    try:
        low, high = (_end(end, keeps_integers) for end in text.split(".."))
        interval = Interval((low, high))
        if not interval.letters:
            interval.at(len)
    except (ValueError, OpError):
        form = "two numbers or sums of sizes, the lower first"
        raise OpError(f"{complaint} LOW..HIGH: {form}, as in -1..1 or 0..n-1") from None
    return interval


def _end(text: str, keeps_integers: bool) -> float | Expression:
    try:
        is_integer = keeps_integers and text.strip().removeprefix("-").isdecimal()
        return parse_expression(text) if is_integer else float(text)
    except ValueError:
        return parse_expression(text)


def _unwrapped(shape: str) -> str:
    """Without the brackets around all of it. Those of `(m+1)*(n+1)` stay."""
    if _PLAIN_SHAPE.fullmatch(bare := shape.strip("[]()")):
        return bare
    depths = accumulate((sign in "([") - (sign in ")]") for sign in shape[:-1])
    return shape[1:-1] if shape[0] + shape[-1] in ("()", "[]") and all(depths) else shape


def _size(text: str, word: str) -> Expression:
    try:
        size = parse_expression(word)
        if "." in word:
            raise ValueError("is not made of whole numbers")
        if not letters_of(size) and (value := value_of(size, len)) != abs(int(value)):
            raise ValueError(f"comes to {value}")
    except ValueError as error:
        raise OpError(f"the input {text!r} is not {_FORM}: the size {word!r} {error}") from None
    return size


def _whole(expression: Expression, size: Sizes) -> int:
    try:
        value = value_of(expression, size)
    except ZeroDivisionError:
        raise OpError("a size divides by zero") from None
    if value < 0 or value.denominator != 1:
        raise OpError(f"a size comes to {value}")
    return int(value)
