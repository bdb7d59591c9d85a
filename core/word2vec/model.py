"""The state of a training run: the weights, and the tables that samples are drawn from."""

import threading

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.backends.cpu.runtime.memory import aligned_empty
from nd4py.core.word2vec.descent import LANES, Scratch, Weights, train_passage
from nd4py.core.word2vec.planning import Sampler
from nd4py.core.word2vec.replica import Replica
from nd4py.core.word2vec.tables import HuffmanTree, alias_table, sigmoid_table
from nd4py.core.word2vec.vocabulary import Vocabulary

SIGMOID_SLOTS = 1000  # As in word2vec.c.
_WIDEST = 2**31 - 1  # A window is multiplied by 32 random bits, in int64.
_BUSY_ROWS = 1024  # Of each kind, which every thread keeps a copy of.


class Model:
    """The weights of a training run, which all of its threads update."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        width: int,
        cbow: bool,
        window: int,
        negative: int,
        hierarchical: bool,
        sample: float,
        random: np.random.Generator,
        threads: int = 1,
    ) -> None:
        words, self._width, self._cbow, self._threads = len(vocabulary), width, cbow, threads
        nodes = words - 1 if hierarchical else 0
        inputs, outputs = _zeros(words, width), _zeros(nodes + (words if negative else 0), width)
        # CBOW starts as in gensim. From vectors that short, skip-gram wastes much of an epoch.
        spread = 2 / width if cbow else width**-0.5
        inputs[:, :width] = (random.random((words, width), np.float32) - 0.5) * spread
        sigmoid = np.hstack([0, sigmoid_table(SIGMOID_SLOTS), 1]).astype(np.float32)
        self.weights = Weights(inputs, outputs, nodes, sigmoid)
        self._busiest = range(max(nodes - _BUSY_ROWS, 0), min(nodes + _BUSY_ROWS, len(outputs)))
        self._own = threading.local()

        starts, targets = np.zeros(words + 1, np.int64), np.zeros(0, np.int32)
        if hierarchical:
            tree = HuffmanTree(vocabulary.counts)
            starts, targets = tree.starts, 2 * tree.indices + (1 - tree.codes)
        keep = (vocabulary.keep_probabilities(sample) * (2**32 - 1)).astype(np.uint32)
        alias = alias_table(vocabulary.counts if negative else vocabulary.counts[:1])
        self._most_targets = int(np.diff(starts).max()) + 1 + negative
        self.sampler = Sampler(
            min(int(window), _WIDEST), int(negative), nodes, keep, alias, starts, targets
        )

    def train(self, numbers: Array, ends: Array, rates: tuple[float, float], seed: int) -> None:
        width = self.weights.inputs.shape[1]
        scratch = Scratch.of(numbers.size, self._most_targets, width, self._cbow, seed)
        if not hasattr(self._own, "replica"):
            self._own.replica = Replica.of(self._busiest, width, self._threads)
        train_passage(self.weights, self.sampler, scratch, self._own.replica, numbers, ends, rates)

    def vectors(self) -> Array:
        return self.weights.inputs[:, : self._width].copy()


def _zeros(rows: int, width: int) -> Array:
    table = aligned_empty((rows, -(-width // LANES) * LANES), dtypes.FLOAT32)
    table.fill(0)
    return table
