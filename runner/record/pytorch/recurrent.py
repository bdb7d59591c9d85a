"""Records each layer of an LSTM, a GRU or an RNN as one call.

PyTorch takes these apart before a dispatch mode sees them, so the functions themselves are watched.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any

import numpy as np
import torch
from torch.jit._builtins import _register_builtin
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from nd4py.core.arrays.types import Array
from nd4py.runner.record.calls import Operand, Recorded
from nd4py.runner.record.pytorch.mode import Watcher
from nd4py.runner.record.pytorch.recorder import Whole
from nd4py.runner.record.pytorch.rules.operands import typed
from nd4py.runner.record.pytorch.steps import Value, numpy_dtype
from nd4py.runner.record.tally import Entry, Tally

_KINDS = ("lstm", "gru", "rnn_tanh", "rnn_relu")


@dataclass
class _Stack:
    """The layers of one call, in the terms of `torch.lstm`."""

    kind: str
    x: Any
    states: Sequence[Any]
    weights: Sequence[Any]
    has_biases: bool
    layers: int = 1
    is_bidirectional: bool = False
    batch_first: bool = False
    batch_sizes: Any = None
    """Of a packed sequence."""

    def calls(self, dtype: Any) -> Iterator[tuple[Recorded, Operand]]:
        """Each layer's call, with the form of its output."""
        ways, x, lengths = 1 + self.is_bidirectional, _operand(self.x), None
        if self.batch_sizes is not None:
            lengths = _operand(
                (self.batch_sizes[:, None] > torch.arange(self.batch_sizes[0])).sum(0)
            )
            shape = len(self.batch_sizes), *lengths.shape, x.shape[1]
            x = Operand(x.dtype, shape, partial(self._after, 0))
        args: dict[str, Any] = {
            "direction": "bidirectional" if self.is_bidirectional else "forward",
            "layout": "ntc" if self.batch_first else "tnc",
            **({"activations": ["relu"]} if self.kind == "rnn_relu" else {}),
        }
        count = len(self.weights) // (self.layers * ways)
        for layer in range(self.layers):
            own = self.weights[layer * ways * count : (layer + 1) * ways * count]
            w_ih, w_hh, *others = (_stacked(own[at::count]) for at in range(count))
            biases = [others.pop(0) if self.has_biases else None for _ in range(2)]
            states = [
                _operand(one[layer * ways : (layer + 1) * ways].squeeze(0)) for one in self.states
            ]
            inputs = [
                x,
                w_ih,
                w_hh,
                *biases,
                *states,
                lengths,
                *([None, *others] if others else []),
            ]
            while inputs[-1] is None:
                inputs.pop()
            x = Operand(
                dtype, (*x.shape[:2], ways * w_hh.shape[-1]), partial(self._after, layer + 1)
            )
            given = [one if one is None or one is lengths else typed(one, dtype) for one in inputs]
            yield Recorded(f"{self.kind.partition('_')[0]}_sequence", given, args), x

    def _after(self, layers: int) -> Array:
        """What the first layers give, without dropout. PyTorch does not keep that."""
        y, sizes = self.x, () if self.batch_sizes is None else (self.batch_sizes,)
        with torch.no_grad():
            if layers:
                states = [one[: len(one) * layers // self.layers] for one in self.states]
                weights = self.weights[: len(self.weights) * layers // self.layers]
                options = self.has_biases, layers, 0.0, False, self.is_bidirectional
                order = () if sizes else (self.batch_first,)
                given = states if self.kind == "lstm" else states[0]
                y, *_ = getattr(torch, self.kind)(y, *sizes, given, weights, *options, *order)
            return _operand(
                pad_packed_sequence(PackedSequence(y, *sizes))[0] if sizes else y
            ).read()


def _operand(tensor: Any) -> Operand:
    value = Value(tensor)
    value.hold(tensor)
    return value.current()


def _stacked(tensors: Sequence[Any]) -> Operand:
    first, *others = each = list(map(_operand, tensors))
    if not others:
        return first
    constant = first.constant and tuple(one.constant for one in each)
    shape = len(each), *first.shape
    return Operand(
        first.dtype, shape, lambda: np.stack([one.read() for one in each]), None, constant
    )


def _stack_of(name: str, x: Any, *given: Any) -> _Stack:
    if name.endswith("_cell"):
        states, *weights = given
        states = [one[None] for one in (states if name == "lstm_cell" else [states])]
        weights = [one for one in weights if one is not None]
        return _Stack(name.removesuffix("_cell"), x[None], states, weights, len(weights) > 2)
    is_packed = x.ndim == 2
    states, weights, has_biases, layers, _, _, is_bidirectional, *order = given[is_packed:]
    states, sizes = states if name == "lstm" else [states], given[0] if is_packed else None
    return _Stack(name, x, states, weights, has_biases, layers, is_bidirectional, any(order), sizes)


def watch_recurrent_layers(tally: Tally, watcher_of_thread: Callable[[], Watcher | None]) -> None:
    def watched(name: str) -> Callable[..., Any]:
        function = getattr(torch, name)

        @wraps(function)
        def call(*given: Any) -> Any:
            watcher = watcher_of_thread()
            if watcher is None or watcher.recorder.whole is not None:
                return function(*given)
            recorder = watcher.recorder
            backward: list[Entry] = []
            place = recorder.modules[-1] if recorder.modules else name

            def note_backward() -> None:
                while backward:
                    tally.count(backward.pop(), f"backward/{place}")

            recorder.whole = Whole(note_backward)
            try:
                results = function(*given)
            finally:
                with watcher.aside():
                    recorder.flush()
                recorder.whole = None
            y = results[0] if isinstance(results, tuple) else results
            with watcher.aside():
                for layer, output in _stack_of(name, *given).calls(numpy_dtype(y.dtype)):
                    tally.add(layer, place)
                    if y.requires_grad:
                        gradient = Recorded(f"{layer.op}_bp", [*layer.inputs, output], layer.args)
                        backward.append(tally.entry(gradient))
            return results

        _register_builtin(call, f"aten::{name}")  # TorchScript knows its functions by identity.
        return call

    for name in (*_KINDS, *(f"{kind}_cell" for kind in _KINDS)):
        setattr(torch._VF, name, watched(name))
