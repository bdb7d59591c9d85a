"""The recurrent layers in PyTorch, through the functions that `torch.nn.LSTM` and its like call."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import rnn

from nd4py.runner.targets.peers.recipes import Recipes, Staged, Thunk, lacks, unmapped


def _layer(
    function: Any, x: Tensor, *arrays: Any, direction: str, layout: str, projection: Any = None
) -> Thunk:
    w_ih, w_hh, b_ih, b_hh, *states, lengths = arrays
    unmapped("d" in layout or direction == "reverse", f"{direction} layer in the layout {layout}")
    lacks(not x.numel() or (lengths is not None and not lengths.all()), "empty sequence")
    ways, batch_first = 1 + (direction == "bidirectional"), layout == "ntc"
    zeros = w_hh.new_zeros(w_hh.shape[:-1])
    has_biases = b_ih is not None or b_hh is not None
    biases = [zeros if one is None else one for one in (b_ih, b_hh) if has_biases]
    weights = [w_ih, w_hh, *biases, *([] if projection is None else [projection])]
    weights = [one[way] for way in range(2) for one in weights] if ways == 2 else weights
    widths, batch = (w_hh.shape[-1], w_hh.shape[-2] // 4), x.shape[not batch_first]
    lacks(projection is not None and widths[0] == widths[1], "projection onto the same width")
    states = [
        x.new_zeros(ways, batch, width) if one is None else one.reshape(ways, batch, width)
        for one, width in zip(states, widths, strict=False)
    ]
    options = weights, has_biases, 1, 0.0, x.requires_grad, ways == 2

    def run(x: Any, states: list[Tensor], *order: Any) -> list[Tensor]:
        return list(function(*x, states if len(states) > 1 else states[0], *options, *order))

    def whole() -> list[Tensor]:
        y, *finals = run([x], states, batch_first)
        return [y, *(one.squeeze(0) for one in finals)]

    def packed() -> list[Tensor]:
        given: Any = rnn.pack_padded_sequence(x, lengths.cpu(), batch_first, enforce_sorted=False)
        data, *finals = run(given[:2], [one[:, given.sorted_indices] for one in states])
        steps = x.shape[batch_first]
        y, _ = rnn.pad_packed_sequence(given._replace(data=data), batch_first, total_length=steps)
        return [y, *(one[:, given.unsorted_indices].squeeze(0) for one in finals)]

    return whole if lengths is None else packed


def _lstm(*arrays: Any, direction: str, layout: str) -> Thunk:
    *arrays, peephole, w_hr = arrays  # type: ignore[assignment]
    lacks(peephole is not None, "peepholes")
    return _layer(torch.lstm, *arrays, direction=direction, layout=layout, projection=w_hr)


def _gru(*arrays: Any, direction: str, layout: str) -> Thunk:
    return _layer(torch.gru, *arrays, direction=direction, layout=layout)


def _rnn(*arrays: Any, direction: str, layout: str, activations: tuple[str, ...]) -> Thunk:
    functions: Any = {("tanh",): torch.rnn_tanh, ("relu",): torch.rnn_relu}
    lacks(activations not in functions, "RNN with such activations")
    return _layer(functions[activations], *arrays, direction=direction, layout=layout)


RECIPES: Recipes = {
    "lstm_sequence": Staged(_lstm),
    "gru_sequence": Staged(_gru),
    "rnn_sequence": Staged(_rnn),
}
