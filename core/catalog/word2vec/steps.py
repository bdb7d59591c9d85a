"""Reads the inputs of `skipgram` and `cbow` into one form, and makes all their refusals."""

from itertools import combinations
from typing import Any

import numpy as np

from nd4py.core.arrays.axes import require_rank, require_shape
from nd4py.core.arrays.types import Array
from nd4py.core.backends.word2vec import Steps, Tables
from nd4py.core.errors import OpError, require


def skipgram_steps(*inputs: Array, ns_rounds: int) -> tuple[Steps, Tables]:
    target, ng_starter, indices, codes, *shared, alpha, seeds, inference = inputs[:12]
    single = 1 in (target.size, ng_starter.size)
    count = 1 if single else target.size
    tables = _tables(shared, inference, single)
    width = 0 if inference.size else 1
    context = _per_item("target", target, count * width).reshape(count, width)
    common = _objective(count, single, ns_rounds, indices, codes, ng_starter, alpha, seeds)
    steps = Steps(context, *common, context[:, :0], None, ns_rounds, single, single)
    return steps, tables


def cbow_steps(*inputs: Array, ns_rounds: int, train_words: bool) -> tuple[Steps, Tables]:
    _, ng_starter, context, indices, codes, *shared, alpha, seeds = inputs[:12]
    num_labels, locked, inference = inputs[12:]
    require_rank("context", context.shape, 0, 2)
    single = context.ndim < 2
    require(not single or indices.ndim != 2, "indices may have rank 2 only when context has too")
    if single:
        context = context.reshape(1, context.size)
    count = context.shape[0]
    tables = _tables(shared, inference, single)
    if locked.size not in (0, context.size):
        sizes = f"{context.size} elements, as context has, not {locked.size}"
        raise OpError(f"locked_words must be empty or have {sizes}")
    locked = locked.reshape(context.shape) if locked.size else context[:, :0]
    trained = None
    if not train_words and not inference.size:
        trained = _per_item("num_labels", num_labels, count if num_labels.size else 0)
    rounds = ns_rounds if single or ng_starter.size else 0
    common = _objective(count, single, rounds, indices, codes, ng_starter, alpha, seeds)
    return Steps(context, *common, locked, trained, rounds, single, False), tables


def _tables(shared: list[Array], inference: Array, single: bool) -> Tables:
    syn0, syn1, syn1_neg, exp_table, neg_table = shared
    require_rank("syn0", syn0.shape, 2, 2)
    require(exp_table.size, "exp_table must not be empty")
    if inference.size:
        require(single, "a batch cannot train an inference_vector")
        shape = tuple(size for size in inference.shape if size != 1) or (1,)
        require_shape("inference_vector", shape, syn0.shape[1:])
    flat = [array.reshape(array.size) for array in (inference, exp_table, neg_table)]
    return Tables(syn0, syn1, syn1_neg, *flat)


def _objective(
    count: int, single: bool, rounds: int, indices: Array, codes: Array, *per_item: Array
) -> tuple[Array, Array, Array, Array, Array]:
    """The indices, codes, positive rows, learning rates and seeds of `count` steps."""
    ng_starter, alpha, seeds = per_item
    if indices.size or codes.size:
        require_shape("codes", codes.shape, indices.shape)
    if single or not indices.size:
        indices, codes = (path.reshape(count, indices.size) for path in (indices, codes))
    elif indices.ndim != 2 or indices.shape[0] < count:
        shape = list(indices.shape)
        raise OpError(f"indices must have a row for each of the {count} items, not shape {shape}")
    require(not rounds or ng_starter.size, "negative sampling needs ng_starter, which is empty")
    sampled = count if rounds else 0
    return (
        indices[:count],
        codes[:count],
        _per_item("ng_starter", ng_starter, sampled),
        _per_item("alpha", alpha, count if rounds or indices.size else 0),
        _per_item("random_value", seeds, sampled),
    )


def _per_item(name: str, array: Array, count: int) -> Array:
    if array.size < count:
        raise OpError(f"{name} needs a value for each of the {count} items, but has {array.size}")
    return array.reshape(array.size)[:count]


def check_tables(steps: Steps, tables: Tables) -> None:
    used = {"syn0": tables.syn0}
    if steps.indices.size:
        used["syn1"] = tables.syn1
    if steps.rounds:
        used["syn1_neg"] = tables.syn1_neg
        require(tables.syn0.shape[0] >= 2, "negative sampling needs two words or more")
        require(tables.neg_table.size, "negative sampling needs neg_table, which is empty")
    for name, table in used.items():
        require_shape(name, table.shape, tables.syn0.shape)
    used["inference_vector"] = tables.inference
    for (first, a), (second, b) in combinations(used.items(), 2):
        if np.may_share_memory(a, b) and np.shares_memory(a, b):
            raise OpError(f"{first} and {second} must not overlap in memory")


def check_skipgram_rows(steps: Steps, words: int) -> None:
    _require_within("target", steps.context, 0, words - 1)
    _check_objective(steps, words)


def check_cbow_rows(steps: Steps, words: int) -> None:
    _require_within("context", steps.context, None, words - 1)
    _require_within("indices", steps.indices, 0 if steps.single else None, words - 1)
    if steps.trained is not None:
        _require_within("num_labels", steps.trained, 0, steps.context.shape[1])
    _check_objective(steps, words)


def _check_objective(steps: Steps, words: int) -> None:
    _require_within("ng_starter", steps.positive, 0, words - 1)
    _require_within("codes", np.asarray(steps.codes)[on_path(steps, words)], 0, 1)


def on_path(steps: Steps, words: int) -> Array:
    """Which entries of `indices` are visited."""
    indices = np.asarray(steps.indices)
    inside = (indices >= 0) & (indices < words)
    return np.logical_and.accumulate(inside, axis=1) if steps.bad_entry_ends_path else inside


def _require_within(name: str, array: Any, low: int | None, high: int) -> None:
    values = np.asarray(array)
    outside = values > high if low is None else (values < low) | (values > high)
    if outside.any():
        allowed = f"at most {high}" if low is None else f"from {low} to {high}"
        raise OpError(f"{name} must be {allowed}, not {values[outside][0]}")
