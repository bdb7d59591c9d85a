"""The arguments that the user has a hunt vary: `--arg scale~0.5..2` and `--arg mode~sum,mean`."""

from collections.abc import Mapping
from math import ceil, floor, isfinite
from typing import Any, TypeAlias

from nd4py.core.errors import OpError
from nd4py.suites.validate.input_templates import Interval, Sizes, parse_interval

Varied: TypeAlias = Interval | tuple[Any, ...]

# Where the values between the ends lie. None is a round share, which a fault could agree with.
_SHARES = (0.618, 0.236, 0.854)
# Kernels often have code of their own for these.
_SPECIAL = (0, 1)


def parse_varied(given: Mapping[str, Any]) -> dict[str, Varied]:
    """Parses the varied arguments. Raises `OpError` for one that is not valid."""
    varied: dict[str, Varied] = {}
    for name, value in given.items():
        if isinstance(value, tuple) and value:
            varied[name] = value
            continue
        complaint = f"{name} must vary among a list of values, or over"
        interval = varied[name] = parse_interval(str(value), complaint, keeps_integers=True)
        if not all(isfinite(end) for end in interval.ends if isinstance(end, float)):
            raise OpError(f"{name} cannot vary over {value}, which has no end")
    return varied


def options_of(varied: Varied, size: Sizes) -> tuple[Any, ...]:
    """An interval gives whole numbers unless an end is written as a float. The lowest is first."""
    if isinstance(varied, tuple):
        return varied
    low, high = varied.at(size)
    inner = [low + share * (high - low) for share in _SHARES]
    values: list[Any] = [low, high, *(float(f"{one:.3g}") for one in inner), *map(float, _SPECIAL)]
    if not any(isinstance(end, float) for end in varied.ends):
        values = [ceil(low), floor(high), ceil(low) + 1, floor(high) - 1, *map(round, values[2:])]
    return tuple(dict.fromkeys(value for value in values if low <= value <= high))
