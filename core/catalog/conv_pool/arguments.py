"""The arguments that window ops share: by name, in ND4J's order, and as `check` draws them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nd4py.core.arrays.types import Shape
from nd4py.core.catalog.conv_pool.geometry import window_spans
from nd4py.core.declare import Arg, Choice, Ints, Picker
from nd4py.core.declare.domain import Domain
from nd4py.core.errors import OpError

_AXIS_NAMES = ("depth", "height", "width")


@dataclass(frozen=True)
class Pads(Ints):
    """A size for each axis, all the leading sizes and then all the trailing ones, or a word."""

    def convert(self, value: Any) -> Any:
        if isinstance(value, str) and value.lower() not in self.words:
            if value.lower() != "valid":
                words = ", ".join(("valid", *self.words))
                raise OpError(f"must be sizes or one of {words}, not {value!r}")
            return self.default
        if isinstance(value, list | tuple) and len(value) == 2 * len(self.default):
            return Ints(low=0).convert(value)
        return super().convert(value)


def space_letters(rank: int) -> str:
    return "dhw"[-rank:]


def data_format(rank: int) -> Choice:
    formats = (f"nc{space_letters(rank)}", f"n{space_letters(rank)}c")
    return Choice(formats[0], among=formats)


def per_axis(rank: int, default: int, *samples: Shape) -> Ints:
    """A positive size for each axis. The samples are written for three."""
    distinct = dict.fromkeys(sample[-rank:] for sample in samples)
    return Ints((default,) * rank, length=rank, low=1, samples=tuple(distinct))


def kernel_sizes(rank: int) -> Ints:
    return per_axis(rank, 2, (3, 3, 3), (1, 1, 1), (1, 3, 2), (2, 1, 5), (1, 16, 17))


def window_args(rank: int, words: str = "same same_lower") -> dict[str, Arg]:
    pads = ((1,) * rank, "same", (1, 0, 2)[-rank:])
    return {
        "stride": per_axis(rank, 1, (2, 2, 2), (1, 2, 1), (2, 1, 3)),
        "padding": Pads((0,) * rank, length=rank, low=0, words=tuple(words.split()), samples=pads),
        "dilation": per_axis(rank, 1, (2, 2, 2), (1, 3, 1)),
    }


def window_slots(rank: int) -> str:
    """How ND4J's `iargs` begin."""
    return f"kernel:{rank} stride:{rank} padding:{rank} dilation:{rank} mode"


def read_mode(named: dict[str, Any], *words: str) -> None:
    """Turns ND4J's mode into a padding. Without `words`, any mode but 0 is "same"."""
    mode = named.pop("mode")
    if min(named["padding"]) < 0:
        raise OpError(f"padding must be at least 0, not {min(named['padding'])}")
    if words and not 0 <= mode <= len(words):
        known = ", ".join(f"{code} ({word})" for code, word in enumerate(("valid", *words)))
        raise OpError(f"the padding mode must be one of {known}, not {mode}")
    if mode:
        named["padding"] = words[mode - 1] if words else "same"


def pick_kernel(pick: Picker, rank: int) -> Shape:
    return tuple(pick.size(f"kernel {name}", 1, 11) for name in _AXIS_NAMES[-rank:])


def pick_space(pick: Picker, kernel: Shape, fitting: bool = True) -> Shape:
    """Spatial sizes. If `fitting`, the window with this call's padding fits them."""
    rank = len(kernel)
    least = [1] * rank
    if fitting and not isinstance(padding := pick.arg("padding"), str):
        spans = window_spans(kernel, pick.arg("dilation"))
        least = [max(1, spans[axis] - padding[axis] - padding[axis - rank]) for axis in range(rank)]
    return tuple(pick.size(name, low) for name, low in zip(_AXIS_NAMES[-rank:], least, strict=True))


def with_gradient(domain: Domain, infer: Callable[..., Any]) -> Domain:
    """The domain of a gradient op: its forward op's inputs, and an array like that op's result."""

    def extended(pick: Picker) -> list[Any]:
        shapes = domain(pick)
        arrays = [None if shape is None else np.broadcast_to(0.0, shape) for shape in shapes]
        return [*shapes, infer(*arrays, **{name: pick.arg(name) for name in pick.op.args}).shape]

    return extended
