"""What the reference and the kernel of the recurrent core are given, and what they give."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from nd4py.core.arrays.types import Array
from nd4py.core.catalog.recurrent.activations import Activation, activation

USUAL = {"rnn": ("tanh",), "gru": ("sigmoid", "tanh"), "lstm": ("sigmoid", "tanh", "tanh")}


@dataclass(frozen=True)
class Cell:
    """The kind of a layer, and its options. An infinite limit clips nothing."""

    gates: str
    """In the order of the weights: `h` for a plain RNN, `rzn` for a GRU, `ifgo` for an LSTM."""
    activations: tuple[str, ...] = ()
    """Of the gates, of the candidate and of the LSTM's output, as far as the kind has them."""
    clip: float = math.inf
    """Of what the gates and the candidate take."""
    cell_clip: float = math.inf
    projection_clip: float = math.inf
    forget_bias: float = 0.0
    input_forget: bool = False
    linear_before_reset: bool = True

    @property
    def kind(self) -> str:
        return {1: "rnn", 3: "gru", 4: "lstm"}[len(self.gates)]

    @property
    def functions(self) -> list[Activation]:
        return list(map(activation, self.activations or USUAL[self.kind]))

    def split(self, array: Any, without: str = "") -> dict[str, Any]:
        """Each gate's part of the last axis."""
        gates = self.gates.replace(without, "")
        width = array.shape[-1] // len(gates)
        return {gate: array[..., n * width : (n + 1) * width] for n, gate in enumerate(gates)}


class Layer(NamedTuple):
    """The arrays of one direction, or their gradients. All after `r` may be `None`."""

    x: Array
    """`[steps, batch, input]`"""
    w: Array
    """`[input, gates * hidden]`"""
    r: Array
    """`[output, gates * hidden]`, where `output` is `hidden` unless it is projected."""
    bias: Any = None
    recurrent_bias: Any = None
    h0: Any = None
    c0: Any = None
    peephole: Any = None
    """`[3 * hidden]`, in the order of the gates."""
    projection: Any = None
    """`[hidden, output]`"""


class Trace(NamedTuple):
    """A forward pass, in the order in which it took its steps."""

    h: Array
    """`[steps + 1, batch, output]`, from the initial state on."""
    c: Any
    """Likewise, for an LSTM."""
    scores: Callable[[], Mapping[str, Array]]
    """Gives what each gate took at each step, before any clip."""
    back: Callable[["Upstream"], Layer]
    """Gives the gradients."""


class Upstream(NamedTuple):
    """The gradients of what a pass gave. Any may be `None`."""

    y: Any = None
    h: Any = None
    c: Any = None
    gates: Any = None
    """For a GRU, a mapping with that of each gate's value."""
