"""LSTM, GRU and RNN."""

from functools import partial
from typing import Any

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.catalog.recurrent.activations import KINDS, name_of
from nd4py.runner.record.onnx.mappings.caller import Caller, Mappings


def _layer(
    op: str,
    call: Caller,
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None,
    *others: Array | None,
    activations: Any = None,
    activation_alpha: Any = (),
    activation_beta: Any = (),
    layout: int = 0,
    hidden_size: int = 0,
    output_sequence: int = 0,
    **args: Any,
) -> list[Array]:
    """`others` are in the order of our op. The weights tell the hidden size."""
    if activations:
        numbers = iter(activation_alpha), iter(activation_beta)
        words = [_with_numbers(name_of(one), *numbers) for one in activations]
        # An RNN's default names one for each of two directions, even where there is only one.
        args["activations"] = words[: len(w)] if op == "rnn_sequence" else words
    biases = (None, None) if bias is None else np.split(bias, 2, -1)
    return call(op, x, w, r, *biases, *others, layout="ntdc" if layout else "tdnc", **args)


def _with_numbers(name: str, *lists: Any) -> str:
    """An activation takes the next alpha, and the next beta, only if it has use for them."""
    pairs = zip(lists, KINDS[name].defaults, strict=False)
    return ":".join([name, *(str(next(numbers, default)) for numbers, default in pairs)])


def _lstm(
    call: Caller,
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    h0: Array | None = None,
    c0: Array | None = None,
    peephole: Array | None = None,
    **attributes: Any,
) -> list[Array]:
    inputs = x, w, r, bias, h0, c0, lengths, peephole
    return _layer("lstm_sequence", call, *inputs, gates="iofg", **attributes)


def _one_state(
    op: str,
    call: Caller,
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    h0: Array | None = None,
    **attributes: Any,
) -> list[Array]:
    return _layer(op, call, x, w, r, bias, h0, lengths, **attributes)


MAPPINGS: Mappings = {
    "LSTM": _lstm,
    "GRU": partial(_one_state, "gru_sequence", gates="zrn", linear_before_reset=False),
    "RNN": partial(_one_state, "rnn_sequence"),
}
