"""Ops that combine any number of arrays of one shape, and the adding of a bias."""

from functools import partial
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.axes import axis_index, require_shape, summed_to
from nd4py.core.arrays.types import Array
from nd4py.core.backends import folds
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.steps import along, per_term, sum_onto
from nd4py.core.declare import FLOAT, NUMBER, Dtype, Int, Like, Op, Picker, Positional, declare, op
from nd4py.core.declare.gradients import backward
from nd4py.core.oracle.gradient.ties import shared_among_ties, ties_across


def _infer(arrays: list[Array]) -> Like:
    for index, array in enumerate(arrays):
        require_shape(f"input {index}", array.shape, arrays[0].shape)
    return Like(arrays[0].shape, arrays[0].dtype)


def _stacked(engine: Engine, arrays: list[Array]) -> Array:
    stack = engine.empty((len(arrays), *arrays[0].shape), arrays[0].dtype)
    for index, array in enumerate(arrays):
        engine.copy(stack[index, ...], array)
    return stack


def _merge(names: str, summary: str, reference: Any, fold: folds.Fold, finish: Any = None) -> Op:
    def kernel(engine: Engine, out: Array, arrays: list[Array]) -> None:
        engine.reduce(fold, out[None], _stacked(engine, arrays), finish=finish)

    name, *synonyms = names.split()
    return declare(
        lambda arrays: reference(np.stack(arrays), 0),
        name,
        summary=summary,
        synonyms=tuple(synonyms),
        inputs={"arrays": (FLOAT if finish else NUMBER).many},
        infer=_infer,
        kernel=kernel,
    )


def _shared_out(merge: Op, divided: bool) -> None:
    def kernel(engine: Engine, out: list[Array], arrays: list[Array], grad: Array) -> None:
        for target in out:
            engine.map(per_term, target, grad, float(len(arrays) if divided else 1))

    backward(
        merge, lambda arrays, grad: [grad / len(arrays) if divided else grad] * len(arrays), kernel
    )


_shared_out(
    _merge(
        "mergeadd mergesum add_n addn accumulaten accumulate_n",
        "The sum of the arrays.",
        np.sum,
        folds.SUM,
    ),
    False,
)
_shared_out(_merge("mergeavg", "The mean of the arrays.", np.mean, folds.SUM, per_term), True)


def _winners(engine: Engine, out: Array, arrays: list[Array], **args: Any) -> None:
    engine.arg_reduce(folds.MAXIMUM, out[None], _stacked(engine, arrays))


def _mergemax_bp(engine: Engine, out: list[Array], arrays: list[Array], grad: Array) -> None:
    winners = engine.empty(grad.shape, dtypes.INT64)
    _winners(engine, winners, arrays)
    for index, target in enumerate(out):
        engine.map(
            lambda grad, winner, index: grad if winner == index else 0.0,
            target,
            grad,
            winners,
            index,
        )


@op(
    inputs={"arrays": NUMBER.many},
    args={"dtype": Dtype("int32", samples=("int64",))},
    nd4j=Positional(iargs="[dtype]", output_dtypes=(dtypes.INT32, dtypes.INT64)),
    infer=lambda arrays, dtype: Like.indices(_infer(arrays).shape, dtype, dtypes.INT32),
    kernel=_winners,
)
def mergemaxindex(arrays: list[Array], dtype: str = "int32") -> Array:
    """Which of the arrays is the first to hold the maximum."""
    return np.argmax(np.stack(arrays), 0)


backward(
    _merge("mergemax", "The maximum of the arrays.", np.max, folds.MAXIMUM),
    lambda arrays, grad: [
        np.where(mergemaxindex(arrays) == index, grad, 0.0) for index in range(len(arrays))
    ],
    _mergemax_bp,
    nearest=shared_among_ties(partial(ties_across, np.max)),
)


def _infer_bias(x: Array, bias: Array, axis: int) -> Like:
    require_shape("bias", bias.shape, (x.shape[axis_index(axis, x.ndim)],))
    return Like(x.shape, x.dtype)


def _biasadd(engine: Engine, out: Array, x: Array, bias: Array, axis: int) -> None:
    engine.map(folds.add, out, x, along(bias, axis, x.ndim))


def _biasadd_bp(
    engine: Engine, out: list[Array], x: Array, bias: Array, grad: Array, axis: int
) -> None:
    engine.copy(out[0], grad)
    sum_onto(engine, along(out[1], axis, x.ndim), grad)


def _bias_domain(pick: Picker) -> list[Any]:
    shape = pick.shape("x", min_rank=1)
    return [shape, (shape[pick.axis(len(shape))],)]


def biasadd(x: Array, bias: Array, axis: int) -> Array:
    """x plus a vector along `axis`."""
    return x + along(bias, axis, x.ndim)


backward(
    declare(
        biasadd,
        synonyms=("bias_add",),
        inputs={"x": NUMBER, "bias": NUMBER},
        args={"axis": Int(-1)},
        nd4j=Positional(
            bargs="[nchw]",
            adapt=lambda named: named.update(axis=1 if named.pop("nchw", False) else -1),
            promote=lambda given: given[1],
        ),
        infer=_infer_bias,
        kernel=_biasadd,
        domain=_bias_domain,
    ),
    lambda x, bias, grad, axis: [grad, summed_to(grad, along(bias, axis, x.ndim).shape).ravel()],
    _biasadd_bp,
    synonyms=("BiasAddGrad",),
)
