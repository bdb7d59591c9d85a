"""Small, ordinary calls of any op, drawn from its domain."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TypeVar

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType
from nd4py.core.declare.call import Call, bind
from nd4py.core.declare.domain import Drawn, Picker
from nd4py.core.declare.record import Op
from nd4py.core.errors import OpError

_Option = TypeVar("_Option")
_LARGEST_SIZE = 6  # Enough for unequal axes, and quick for any op.
# An op refuses many draws, but this ends the search for one that refuses all.
_DRAWS_PER_SAMPLE = 50


class SmallPicker(Picker):
    """Picks at random among small sizes that are not empty."""

    def __init__(self, op: Op, dtype: DType, rng: np.random.Generator) -> None:
        super().__init__(op, dtype)
        self.rng = rng

    def size(self, name: str, low: int = 0, high: int | None = None) -> int:
        largest = max(low, _LARGEST_SIZE) if high is None else min(high, low + _LARGEST_SIZE)
        return int(self.rng.integers(min(max(low, 1), largest), largest + 1))

    def choice(self, name: str, options: Sequence[_Option]) -> _Option:
        return options[int(self.rng.integers(len(options)))]


def sample_calls(op: Op, dtype: DType, count: int, seed: int = 0) -> list[Call]:
    return list(islice(_valid_calls(op, dtype, count * _DRAWS_PER_SAMPLE, seed), count))


def _valid_calls(op: Op, dtype: DType, draws: int, seed: int) -> Iterator[Call]:
    rng = np.random.default_rng(seed)
    for _ in range(draws):
        pick = SmallPicker(op, dtype, rng)
        try:
            yield bind(
                op, [drawn and ordinary_values(drawn, rng) for drawn in pick.draw()], pick.args
            )
        except OpError:
            continue


def ordinary_values(drawn: Drawn, rng: np.random.Generator) -> Array:
    dtype = np.dtype(drawn.dtype)
    if drawn.make:
        return dtypes.convert(drawn.make(rng), dtype)
    low, high = drawn.values or (-np.inf, np.inf)
    if dtypes.is_float(dtype):
        low = max(low, min(-3, high - 6))
        return dtypes.made_to_fit(rng.uniform(low, min(high, low + 6), drawn.shape), dtype)
    low = max(low, -9 if dtype.kind == "i" else 0)
    high = 1 if dtype.kind == "b" else min(high, low + 100 if drawn.values else 9)
    return np.asarray(rng.integers(int(low), int(max(low, high)) + 1, drawn.shape)).astype(dtype)
