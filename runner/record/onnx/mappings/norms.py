"""Normalisations, softmax and the loss on it."""

from functools import partial
from typing import Any

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.errors import require
from nd4py.runner.record.onnx.mappings.caller import Caller, Mappings, dtype_of, like
from nd4py.runner.record.onnx.mappings.shapes import flatten


def _softmax(op: str, call: Caller, x: Array, *, axis: int | None = None) -> Array:
    if call.opset >= 13:
        return like(x, call(op, x, axis=-1 if axis is None else axis))
    first = 1 if axis is None else axis  # It once took in all the axes from there on.
    rows = x if first % x.ndim == x.ndim - 1 else flatten(call, x, axis=first)
    return like(x, call(op, rows, axis=-1)).reshape(x.shape)


def normalize(
    op: str,
    call: Caller,
    x: Array,
    gain: Array,
    bias: Any = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Array]:
    axes = tuple(range(axis % x.ndim - x.ndim, 0))
    over = axes[0] if len(axes) == 1 else axes
    y = call(op, x, gain, bias, axis=over, epsilon=epsilon)
    if op == "rms_norm" or not (call.wants(1) or call.wants(2)):
        return [y]
    mean, variance = call("moments", call.cast(x, dtype_of(stash_type)), axis=over, keepdims=True)
    return [y, mean, call("rsqrt", call("add", variance, like(variance, epsilon)))]


def _batch_norm(
    call: Caller,
    x: Array,
    gain: Array,
    bias: Array,
    *running: Array,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> list[Array]:
    require(spatial, "batchnorm has one mean for each channel")
    used = call("moments", x, axis=(0, *range(2, x.ndim))) if training_mode else running
    y = like(x, call("batchnorm", x, *used, gain, bias, axis=1, epsilon=epsilon))
    if not training_mode:
        return [y]
    return [y] + [
        call("axpy", old, call.times(like(old, new), 1 - momentum), alpha=momentum)
        for old, new in zip(running, used, strict=True)
    ]


def _group_norm(
    call: Caller,
    x: Array,
    *parameters: Array,
    num_groups: int | None = None,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Array:
    # Opset 18 has a gain and a bias for each group.
    by_channel = (np.repeat(one, x.shape[1] // len(one)) for one in parameters)
    return call("group_norm", x, *by_channel, groups=num_groups or x.shape[1], epsilon=epsilon)


def _local_response(
    call: Caller, x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Array:
    require(size % 2, "lrn has as many channels before the centre as after it")
    images = x if x.ndim == 4 else x.reshape(*x.shape[:2], 1, -1)
    options = {"depth": size // 2, "alpha": alpha / size, "beta": beta, "bias": bias}
    return np.moveaxis(call("lrn", np.moveaxis(images, 1, -1), **options), -1, 1).reshape(x.shape)


def _unit_length(call: Caller, x: Array, *, axis: int = -1, p: int = 2) -> Array:
    return call("divide_no_nan", x, call(f"reduce_norm{p}", x, axis=axis, keepdims=True))


def _cross_entropy(call: Caller, logits: Array, target: Array, **options: Any) -> list[Array]:
    loss = call("cross_entropy", logits, target, **options)
    return [loss, call("log_softmax", logits, axis=1)] if call.wants(1) else [loss]


MAPPINGS: Mappings = {
    "Softmax": partial(_softmax, "softmax"),
    "LogSoftmax": partial(_softmax, "log_softmax"),
    "Hardmax": partial(_softmax, "ismax"),
    "LayerNormalization": partial(normalize, "layer_norm"),
    "RMSNormalization": partial(normalize, "rms_norm"),
    "SimplifiedLayerNormalization": partial(normalize, "rms_norm"),
    "BatchNormalization": _batch_norm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _group_norm,
    "LRN": _local_response,
    "LpNormalization": _unit_length,
    "SoftmaxCrossEntropyLoss": _cross_entropy,
}
