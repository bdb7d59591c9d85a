"""Valid calls of `skipgram` and `cbow`, in all their forms."""

from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.backends.word2vec import MAX_EXP
from nd4py.core.declare import Drawn, Picker

_UNUSED = Drawn((0,))
_WEIGHTS = (-2.0, 2.0)  # Dot products then fall on both sides of the table's ends.


def sigmoid_table(length: int) -> Array:
    return 1 / (1 + np.exp(-(2 * np.arange(length) / length - 1) * MAX_EXP))


def skipgram_calls(pick: Picker) -> list[Any]:
    inputs = _Inputs(pick, least_batch=2)
    path = inputs.path(-1, inputs.words)
    return [inputs.rows(), inputs.positive(), *path, *inputs.shared(), inputs.inference(), None]


def cbow_calls(pick: Picker) -> list[Any]:
    inputs = _Inputs(pick, least_batch=1)
    window = (*inputs.items, pick.size("window", 0, 12))
    context = _integers(window, -1, inputs.words - 1, "padding", "repeated words")
    path = inputs.path(-1 if inputs.items else 0, inputs.words - 1)
    labels = _integers(inputs.items, 0, window[-1]) if pick.has("num_labels") else _UNUSED
    locked = _integers(window, 0, 2) if pick.has("locked_words") else _UNUSED
    start = [inputs.rows(), inputs.positive(), context]
    return [*start, *path, *inputs.shared(), labels, locked, inputs.inference()]


class _Inputs:
    """The inputs that the two ops share. Sizes are capped, as the reference goes row by row."""

    def __init__(self, pick: Picker, least_batch: int) -> None:
        self.pick = pick
        self.words = pick.size("words", 2, 70)
        self.width = pick.size("width", 1, 520)
        batch = pick.choice("is a batch", (False, True))
        self.items = (pick.size("items", least_batch, 17),) if batch else ()
        self.rounds = pick.arg("ns_rounds")
        self.depth = pick.size("path length", 1, 12) if pick.has("indices") else 0

    def rows(self) -> Drawn:
        return _integers(self.items, 0, self.words - 1)

    def positive(self) -> Drawn:
        return self.rows() if self.rounds else _UNUSED

    def path(self, low: int, high: int) -> list[Drawn]:
        shape = (*self.items, self.depth) if self.depth else (0,)
        return [_integers(shape, low, high), _integers(shape, 0, 1)]

    def shared(self) -> list[Drawn]:
        """From `syn0` to `random_value`."""
        table = Drawn((self.words, self.width), _WEIGHTS)
        length = self.pick.choice("length of exp_table", (1000, 37, 4096))
        slots = self.pick.size("length of neg_table", 1, 1000)
        samples = _integers((slots,), -2, self.words + 1, "entries outside the vocabulary")
        return [
            table,
            table if self.depth else _UNUSED,
            table if self.rounds else _UNUSED,
            Drawn((length,), make=lambda rng: sigmoid_table(length)),
            samples if self.rounds else _UNUSED,
            Drawn(self.items, make=self._rates, dtype=dtypes.FLOAT64),
            _integers(self.items, -(2**63), 2**63 - 1),
        ]

    def inference(self) -> Drawn:
        given = not self.items and self.pick.has("inference_vector")
        return Drawn((self.width,), _WEIGHTS) if given else _UNUSED

    def _rates(self, rng: np.random.Generator) -> Array:
        return rng.uniform(0.001, 0.1, self.items)


def _integers(shape: Shape, low: int, high: int, *hazards: str) -> Drawn:
    def make(rng: np.random.Generator) -> Array:
        return rng.integers(low, high, shape, endpoint=True)

    return Drawn(shape, make=make, hazards=hazards)
