"""What the steps do. Every operation rounds to the tables' dtype, and sums run left to right."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.backends.word2vec import INCREMENT, MAX_EXP, MULTIPLIER, Steps, Tables
from nd4py.core.catalog.word2vec.steps import on_path


class Visit(NamedTuple):
    """One row that a step trains to predict `label`: a tree node, or else a sampled word."""

    in_tree: bool
    row: int
    label: int
    alpha: float

    def weights(self, tables: Tables) -> Array:
        return (tables.syn1 if self.in_tree else tables.syn1_neg)[self.row]


class Step(NamedTuple):
    """One gradient step: the rows that it reads, visits and updates."""

    sources: list[int]
    """The rows of `syn0` whose mean is the input."""
    visits: list[Visit]
    learners: list[int]
    """The rows of `syn0` that the error is added to."""

    def terms(self, tables: Tables) -> list[Array]:
        extra = [tables.inference] if tables.inference.size else []
        return [tables.syn0[row] for row in self.sources] + extra

    def destinations(self, tables: Tables) -> list[Array]:
        if tables.inference.size:
            return [tables.inference]
        return [tables.syn0[row] for row in self.learners]


def train(steps: Steps, tables: Tables) -> None:
    zeros = np.zeros(tables.syn0.shape[1], tables.syn0.dtype)
    for step in schedule(steps, tables):
        hidden, error = mean(step.terms(tables), zeros), zeros.copy()
        for visit in step.visits:
            weights = visit.weights(tables)
            g = gain(visit, dot(hidden, weights), tables.exp_table)
            if g is not None:
                error += g * weights
                if not tables.inference.size:
                    weights += g * hidden
        for row in step.destinations(tables):
            row += error


def mean(terms: list[Array], zeros: Array) -> Array:
    return sum(terms, zeros) / zeros.dtype.type(max(len(terms), 1))


def dot(a: Array, b: Array) -> Any:
    return np.add.accumulate(a * b)[-1] if a.size else a.dtype.type(0)


def gain(visit: Visit, d: Any, exp_table: Array) -> Any:
    """How far a row moves, given its dot product `d`. `None` leaves it out."""
    number, position = exp_table.dtype.type, slot(visit, d, exp_table)
    if not visit.in_tree and abs(d) > MAX_EXP:
        return gain_for(visit, number(int(d > 0)))
    inside = -MAX_EXP <= d < MAX_EXP or not visit.in_tree
    if inside and 0 <= position < exp_table.size:
        return gain_for(visit, exp_table[int(position)])
    return None


def slot(visit: Visit, d: Any, exp_table: Array) -> float:
    """Where `d` falls in the sigmoid table. The tree and the samples round this differently."""
    dtype, per_unit = exp_table.dtype, exp_table.size / (2 * MAX_EXP)
    shifted = d + dtype.type(MAX_EXP)
    if visit.in_tree:
        return float(dtypes.working_dtype(dtype).type(shifted) * np.float32(per_unit))
    return float(shifted) * float(dtypes.convert(per_unit, dtype))


def gain_for(visit: Visit, sigmoid: Any) -> Any:
    dtype = sigmoid.dtype
    miss = dtype.type(visit.label) - sigmoid
    if visit.in_tree:
        return miss * dtypes.convert(visit.alpha, dtype)[()]
    return dtypes.convert(miss.astype(np.float64) * visit.alpha, dtype)[()]


def schedule(steps: Steps, tables: Tables) -> Iterator[Step]:
    """The rows that each step reads and trains. They do not depend on the weights."""
    visited = on_path(steps, len(tables.syn0))
    for item, window in enumerate(steps.context.tolist()):
        path = zip(
            steps.indices[item][visited[item]], steps.codes[item][visited[item]], strict=True
        )
        rows = [(True, int(node), 1 - int(code)) for node, code in path]
        if steps.rounds:
            positive = int(steps.positive[item])
            drawn = _draws(int(steps.seeds[item]), steps, tables)
            rows += [(False, positive, 1), *((False, row, 0) for row in drawn if row != positive)]
        visits = [Visit(*row, float(steps.alpha[item])) for row in rows]
        yield Step([row for row in window if row >= 0], visits, _learners(steps, item))


def _draws(seed: int, steps: Steps, tables: Tables) -> Iterator[int]:
    words, state = len(tables.syn0), seed
    for _ in range(steps.rounds):
        state = (state * MULTIPLIER + INCREMENT) % 2**64
        top = state >> 16
        if steps.single and state >= 2**63:
            top = 2**48 - top  # ND4J shifts with the sign and takes the absolute value.
        word = float(tables.neg_table[top % tables.neg_table.size])
        yield int(word) if -1 < word < words else state % (words - 1) + 1


def _learners(steps: Steps, item: int) -> list[int]:
    window = steps.context[item]
    learns = window >= 0
    if steps.locked.size:
        learns &= steps.locked[item] != 1
    if steps.trained is not None:
        learns[: window.size - (int(steps.trained[item]) if steps.trained.size else 0)] = False
    return list(window[learns])
