"""How a peer's table spells an op: a function of the op's inputs and named arguments.

A recipe names the arguments that it can follow. A call that moves any other from its default
leaves a gap.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from nd4py.core.arrays.axes import axis_indices
from nd4py.core.arrays.types import Axes
from nd4py.core.declare import Op
from nd4py.core.errors import Unsupported
from nd4py.runner.targets.target import NOT_MAPPED

Thunk: TypeAlias = Callable[[], Any]


@dataclass(frozen=True)
class Staged:
    """A recipe with a set-up, which it does once before it returns the call to time.

    If it has a parameter `out`, that gets the case's output buffer, or `None`.
    """

    prepare: Callable[..., Thunk]


Recipe: TypeAlias = Callable[..., Any] | Staged
Recipes: TypeAlias = Mapping[str, Recipe]


def stage(recipe: Recipe, op: Op, inputs: list[Any], args: Mapping[str, Any], out: Any) -> Thunk:
    function = recipe.prepare if isinstance(recipe, Staged) else recipe
    is_python = inspect.isfunction(function) or isinstance(function, partial)
    named = inspect.signature(function).parameters if is_python else {}
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in named.values())
    followed = {name: value for name, value in args.items() if takes_all or name in named}
    for name, value in args.items():
        is_dropped = name not in followed and value != op.args[name].default
        unmapped(is_dropped, f"{name} for {op.name}")
    if not isinstance(recipe, Staged):
        return partial(function, *inputs, **followed)
    return function(*inputs, **followed, **({"out": out} if "out" in named else {}))


def lacks(condition: object, what: str) -> None:
    """Raises `Unsupported` for something that the library lacks, if the condition holds."""
    if condition:
        raise Unsupported(f"the library has no {what}")


def unmapped(condition: object, what: str) -> None:
    """Likewise, for something that the library may well have, and no recipe asks it for."""
    if condition:
        raise Unsupported(f"{NOT_MAPPED}: nd4py's recipes have no {what}")


def spellings(names: str) -> dict[str, str]:
    """Reads `exp` as an op that a library spells alike, and `ours=theirs` as one it does not."""
    pairs = (entry.partition("=") for entry in names.split())
    return {ours: theirs or ours for ours, _, theirs in pairs}


def by_name(library: Any, names: str) -> dict[str, Recipe]:
    return {ours: getattr(library, theirs) for ours, theirs in spellings(names).items()}


def as_direct(convolution: Callable[..., Any]) -> Callable[..., Any]:
    """A recipe for `conv2d_winograd` that drops `tile`, as a library picks its own algorithm."""
    return lambda *inputs, tile, **args: convolution(*inputs, **args)


def norm_axes(x: Any, gain: Any, bias: Any, axis: Axes) -> list[int]:
    """The axes of a layer norm, in order. The recipes take parameters of just their shape."""
    axes = sorted(axis_indices(axis, x.ndim))
    shapes = {tuple(one.shape) for one in (gain, bias) if one is not None}
    unmapped(shapes != {tuple(x.shape[index] for index in axes)}, "gain of that shape")
    return axes


def require_even_padding(padding: Any, rank: int) -> None:
    is_even = not isinstance(padding, str) and len(padding) == rank
    unmapped(not is_even, "transposed convolution but with one padding for each axis")


def join(concatenate: Callable[..., Any], arrays: list[Any], axis: int) -> Thunk:
    ranks = {array.ndim for array in arrays}
    lacks(len(ranks) > 1 or 0 in ranks, "concatenation of scalars or of mixed ranks")
    return partial(concatenate, arrays, axis)
