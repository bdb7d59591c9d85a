"""Declares a recurrent op from its wiring and the shapes of its arrays."""

from collections.abc import Callable, Mapping, Sequence
from math import sqrt
from typing import Any, TypeAlias

import numpy as np

from nd4py.core.arrays.axes import require_indices
from nd4py.core.arrays.types import Array
from nd4py.core.declare import FLOAT, INDEX, Drawn, Input, Like, Op, Picker
from nd4py.core.declare.call import check_args
from nd4py.core.declare.composite import composite
from nd4py.core.declare.shapes import shape_of, sizes_of

Patterns: TypeAlias = tuple[Mapping[str, str], Sequence[str] | str]
"""The shape of each input by name, and of the results or the one result."""

# In the order in which a domain asks for them.
_SIZES = {
    "t": "steps",
    "b": "batch",
    "i": "input width",
    "h": "hidden width",
    "p": "projected width",
    "k": "backward hidden width",
}
_MOST_STEPS = 1100  # Each is a turn of a Python loop in the reference.
_WEIGHTS = ("w", "r", "projection")
# Of the limit of uniform weights, in units of 1 / sqrt(width). Above about 2, an RNN is chaotic.
_GAIN = 1.5


def inputs_of(names: str) -> dict[str, Input]:
    """Declarations for names such as `x w [lengths]`, where brackets mark the optional ones."""
    inputs = {}
    for word in names.split():
        declared = INDEX if "lengths" in word else FLOAT
        inputs[word.strip("[]")] = declared.optional if word[0] == "[" else declared
    return inputs


def in_layout(layout: str, channels: str, directions: str = "") -> str:
    """The pattern of a `layout` such as `ntc`."""
    return " ".join({"t": "t", "n": "b", "d": directions, "c": channels}[axis] for axis in layout)


def recurrent(
    wiring: Callable[..., Any],
    inputs: str,
    patterns: Patterns | Callable[..., Patterns],
    settle: Callable[[Picker], Mapping[str, bool] | None] = lambda pick: None,
    **fields: Any,
) -> Op:
    """Declares the op. A function in `patterns` gets the inputs that are given, and the arguments.

    `settle` picks what the domain may not leave to chance, and may say which inputs to give.
    """
    declared = inputs_of(inputs)
    is_backward = any(name.startswith("grad") for name in declared)

    def table(given: Any, args: Mapping[str, Any]) -> Patterns:
        return patterns(given, **args) if callable(patterns) else patterns

    def measured(arrays: Sequence[Any], args: Mapping[str, Any]) -> tuple[Any, Any, Patterns]:
        given = {name: one for name, one in zip(declared, arrays, strict=True) if one is not None}
        found = table(given, args)
        return given, sizes_of(found[0], given), found

    def infer(*arrays: Any, **args: Any) -> Like | list[Like]:
        given, sizes, (_, results) = measured(arrays, args)
        if "lengths" in given:
            require_indices("lengths", given["lengths"], sizes["t"] + 1)
        if isinstance(results, str):
            return Like(shape_of(results, sizes), arrays[0].dtype)
        return [Like(shape_of(one, sizes), arrays[0].dtype) for one in results]

    def flops(*arrays: Any, **args: Any) -> int:
        given, sizes, _ = measured(arrays, args)
        weights = sum(one.size for name, one in given.items() if is_weights(name))
        return (6 if is_backward else 2) * sizes.get("t", 1) * sizes.get("b", 1) * weights

    def domain(pick: Picker) -> list[Any]:
        forced = settle(pick) or {}
        args = check_args(pick.op, {name: pick.arg(name) for name in pick.op.args})
        given = [
            name
            for name, one in declared.items()
            if one.arity == "one" or (forced[name] if name in forced else pick.has(name))
        ]
        shapes = table(dict.fromkeys(given), args)[0]
        used = "".join(shapes[name] for name in given)
        sizes = {
            letter: pick.size(name, int(letter != "b"), _MOST_STEPS if letter == "t" else None)
            for letter, name in _SIZES.items()
            if letter in used
        }
        return [_drawn(pick, one, shapes[one], sizes) if one in given else None for one in declared]

    if is_backward:
        fields["unspecified"] = {"an input that is not finite": _has_wild_input}
    return composite(
        wiring,
        family="recurrent",
        inputs=declared,
        infer=infer,
        domain=domain,
        flops=flops,
        **fields,
    )


def is_weights(name: str) -> bool:
    """Whether an input is a matrix that multiplies x or a state."""
    return name.split("_")[0] in _WEIGHTS


def _drawn(pick: Picker, name: str, pattern: str, sizes: Mapping[str, int]) -> Drawn:
    shape = shape_of(pattern, sizes)
    if name == "lengths":
        return Drawn(shape, (int(pick.portable), sizes["t"]))
    if not is_weights(name) or pick.choice("weights", ("as initialised", "any")) == "any":
        return Drawn(shape)
    # With larger weights the gates saturate, or every error grows until nothing can be judged.
    most = _GAIN / sqrt(max(size for letter, size in sizes.items() if letter in pattern))
    return Drawn(shape, (-most, most))


def _has_wild_input(*arrays: Array | None, **args: Any) -> bool:
    return not all(np.isfinite(array).all() for array in arrays if array is not None)
