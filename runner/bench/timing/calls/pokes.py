"""Changes one element of an input between two calls, too quickly for a kernel to see a pause.

The arrays stay where they are, and in the caches. A call that is skipped leaves the answer to an
earlier input, and a cache of answers meets inputs that it has never seen.
"""

from collections.abc import Mapping
from functools import partial

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.runner.arrays.poison import bits_of
from nd4py.runner.bench.timing.clock import Thunk
from nd4py.runner.execute.trial import Trial


class Pokes:
    """For a trial whose inputs hold `values`, by position. A GPU's arrays are left alone."""

    def __init__(self, trial: Trial, values: Mapping[int, Array]) -> None:
        self._rng = np.random.default_rng()  # A kernel must not be able to foresee them.
        self._inputs = [
            # A maximum or a minimum notices no other element.
            (entry.buffer.array, values[position], _extremes(values[position]))
            for position, entry in enumerate(trial.inputs)
            if entry and position in values and entry.buffer.is_on_host
        ]

    def series(self, count: int) -> tuple[list[Thunk], Thunk]:
        """So many writes of new values to one element, and the write that puts its own back."""
        if not self._inputs:
            return [_nothing] * count, _nothing
        rng = self._rng
        array, values, extremes = self._inputs[rng.integers(len(self._inputs))]
        place = rng.choice([*extremes, *rng.integers(values.size, size=2)])
        cell = bits_of(array)[(*np.unravel_index(place, array.shape), None)].data
        news = values.flat[rng.integers(values.size, size=count)]
        if dtypes.is_float(values.dtype):
            start, end = news.astype(np.float64), float(values.flat[rng.integers(values.size)])
            with np.errstate(all="ignore"):
                between = start + rng.random(count) * (end - start)
            news = dtypes.convert(np.where(np.isfinite(between), between, start), values.dtype)
        write = partial(partial, cell.__setitem__, 0)
        return list(map(write, bits_of(news).tolist())), write(cell[0])


def _extremes(values: Array) -> tuple[int, int]:
    with np.errstate(all="ignore"):
        return int(values.argmin()), int(values.argmax())


def _nothing() -> None:
    pass
