"""The declarations of `skipgram` and `cbow`."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.word2vec import Steps, Tables
from nd4py.core.catalog.word2vec import bound, domain, reference
from nd4py.core.catalog.word2vec.steps import (
    cbow_steps,
    check_cbow_rows,
    check_skipgram_rows,
    check_tables,
    skipgram_steps,
)
from nd4py.core.declare import FLOAT, Flag, Input, Int, Like, Positional, op, promotion

_ROWS = Input((dtypes.INT32,), "index")
_ANY_FLOAT = Input(dtypes.FLOATS, "own")
_ROUNDS = Int(0, low=0, samples=(1, 5))
_TRAINED = ("syn0", "syn1", "syn1_neg", "inference_vector")
_SHARED = {
    "indices": _ROWS,
    "codes": Input((dtypes.INT8,), "index"),
    "syn0": FLOAT,
    "syn1": FLOAT,
    "syn1_neg": FLOAT,
    "exp_table": FLOAT,
    "neg_table": _ANY_FLOAT,
    "alpha": _ANY_FLOAT,
    "random_value": Input((dtypes.INT64,), "index"),
}


def _word2vec_op(
    inputs: Mapping[str, Input],
    read: Callable[..., tuple[Steps, Tables]],
    check_rows: Callable[[Steps, int], None],
    **fields: Any,
) -> Any:
    """The outputs are the inputs, up to and including the inference vector."""
    trained = tuple(list(inputs).index(name) for name in _TRAINED)
    count = trained[-1] + 1

    def infer(*given: Array, **args: Any) -> list[Like]:
        steps, tables = read(*given, **args)
        check_tables(steps, tables)
        check_rows(steps, tables.syn0.shape[0])
        return [
            Like(array.shape, array.dtype) if index in trained else _handed_back(array)
            for index, array in enumerate(given[:count])
        ]

    def kernel(engine: Engine, out: list[Array], *given: Array, **args: Any) -> list[Array]:
        engine.word2vec(*read(*given, **args))
        return list(given[:count])

    def allowed_error(rounding: Any, *given: Array, **args: Any) -> list[Array | None]:
        radii = dict(zip(trained, bound.radii(*read(*given, **args)), strict=False))
        return [
            np.nan_to_num(radii[index], nan=np.inf, posinf=np.inf).reshape(array.shape)
            if index in trained
            else None
            for index, array in enumerate(given[:count])
        ]

    def flops(*given: Array, **args: Any) -> float:
        steps, tables = read(*given, **args)
        visits = steps.indices.size + steps.positive.size * (1 + steps.rounds)
        return (6 * visits + 2 * steps.context.size) * tables.syn0.shape[1]

    def traffic(*given: Array, **args: Any) -> int:
        """Each row that a step uses is read and written once, however large the tables are."""
        steps, tables = read(*given, **args)
        schedule = list(reference.schedule(steps, tables))
        sources = {row for step in schedule for row in step.sources}
        visited = {(visit.in_tree, visit.row) for step in schedule for visit in step.visits}
        row_bytes = tables.syn0.shape[1] * tables.syn0.dtype.itemsize
        read_bytes = (len(sources) + len(visited)) * row_bytes
        return read_bytes + (2 * row_bytes if tables.inference.size else read_bytes)

    return op(
        inputs=inputs,
        promote=promotion.none_allowed,
        infer=infer,
        widen=False,
        bound=allowed_error,
        kernel=kernel,
        mutates=trained,
        flops=flops,
        traffic=traffic,
        **fields,
    )


def _handed_back(array: Array) -> Like:
    """A deferred shape leaves the output to the kernel, which gives the input and not a copy."""
    return Like(lambda: array.shape, array.dtype)


@_word2vec_op(
    {"target": _ROWS, "ng_starter": _ROWS}
    | _SHARED
    | {"inference_vector": FLOAT, "neu1e": Input(dtypes.ALL, "own", "optional")},
    skipgram_steps,
    check_skipgram_rows,
    args={"ns_rounds": _ROUNDS},
    nd4j=Positional(iargs="[_] [ns_rounds]", inplace_only=True),
    domain=domain.skipgram_calls,
)
def skipgram(*inputs: Array, ns_rounds: int) -> list[Array]:
    """Trains `syn0[target]` to predict a word: one step, or a batch of them in order.

    `indices` and `codes` are that word's Huffman path, for hierarchical softmax. With `ns_rounds`,
    row `ng_starter` of `syn1_neg` is trained against that many draws from `neg_table`. Unused
    inputs are empty, and `neu1e` is ignored. An `inference_vector` is trained in the tables' stead.
    """
    reference.train(*skipgram_steps(*inputs, ns_rounds=ns_rounds))
    return list(inputs[:12])


@_word2vec_op(
    {"target": _ROWS, "ng_starter": _ROWS, "context": _ROWS}
    | _SHARED
    | {"num_labels": _ROWS, "locked_words": _ROWS, "inference_vector": FLOAT},
    cbow_steps,
    check_cbow_rows,
    args={"ns_rounds": _ROUNDS, "train_words": Flag(True)},
    nd4j=Positional(iargs="[_] [ns_rounds]", bargs="[train_words]", inplace_only=True),
    domain=domain.cbow_calls,
)
def cbow(*inputs: Array, ns_rounds: int, train_words: bool) -> list[Array]:
    """Trains the mean of `syn0[context]` to predict a word, as `skipgram` trains one row.

    A negative entry of `context` is padding, and a 1 in `locked_words` freezes its entry. Without
    `train_words`, only the last `num_labels` columns are trained. `target` is ignored.
    """
    reference.train(*cbow_steps(*inputs, ns_rounds=ns_rounds, train_words=train_words))
    return list(inputs)
