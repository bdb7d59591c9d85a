"""Rotary position embedding, in the three ways that models write it."""

from typing import Any

from nd4py.runner.record.calls import Operand
from nd4py.runner.record.pytorch.patterns.trail import (
    CASTS,
    RESHAPES,
    Match,
    Trail,
    pattern,
    require,
)
from nd4py.runner.record.pytorch.rules.operands import reshaped, typed, viewed
from nd4py.runner.record.pytorch.rules.table import Calls, call
from nd4py.runner.record.pytorch.steps import Step, Value


def _rope(
    x: Operand, cos: Operand, sin: Operand, interleaved: bool, width: int, out: Operand
) -> Calls:
    """A table that is as wide as `x` holds each angle twice."""
    once = slice(None, None, 2) if interleaved else slice(width // 2)
    if cos.shape[-1:] == (width,):
        cos, sin = (viewed(table, lambda table: table[..., once]) for table in (cos, sin))
    x = reshaped(x, x.shape if x.shape[-1] == width else (*x.shape[:-2], width))
    turned = call("rope", typed(x, out.dtype), cos, sin, interleaved=interleaved)
    return turned._replace(results=[(out.dtype, x.shape)])


def _halves(trail: Trail, first: Value, second: Value) -> tuple[Value, bool]:
    """The array of which these are the halves, and whether they are interleaved."""
    kinds = ("slice", "chunk", "split", "split_with_sizes", "select", "unbind")
    one, other = (trail.step(half, *kinds, past=CASTS) for half in (first, second))
    x = one["x"]
    require(one.name == other.name and x.is_same(other["x"]) and first.shape == second.shape)
    require((one["dim"] + 1) % len(x.shape) == (other["dim"] + 1) % len(x.shape) == 0)
    is_paired = one.name in ("select", "unbind")
    require(x.shape[-1] == (2 if is_paired else 2 * first.shape[-1]))
    if one is other:
        require(first.tensor is one.outputs[0].tensor is not second.tensor)
    elif is_paired:
        require((one["index"], other["index"]) == (0, 1))
    else:
        require(not one["start"] and other["start"] and one["step"] == other["step"])
    return trail.unwidened(x), is_paired or one["step"] == 2


def _is_last_axis(join: Step) -> bool:
    return len(join["x"]) == 2 and (join["dim"] + 1) % len(join.outputs[0].shape) == 0


def _match(x: Value, cos: Any, sin: Any, interleaved: bool, width: int) -> Match:
    require(isinstance(cos, Value) and isinstance(sin, Value) and cos.shape == sin.shape)
    args = {"x": x, "cos": cos, "sin": sin, "interleaved": interleaved, "width": width}
    return Match("rope", _rope, args)


@pattern("add", after="mul")
def _with_rotated_half(trail: Trail, last: Step, straight: Any, turned: Any) -> Match:
    """`x * cos + cat(-x2, x1) * sin`"""

    def rotated(joined: Any, sin: Any) -> tuple[Value, bool, Any]:
        join = trail.step(joined, "cat", "stack", past=(*CASTS, *RESHAPES))
        require(_is_last_axis(join))
        negated, first = join["x"]
        x, interleaved = _halves(trail, first, trail.step(negated, "neg")["x"])
        require(interleaved == (join.name == "stack"))
        return x, interleaved, sin

    def unrotated(same: Any, cos: Any) -> tuple[Value, Any]:
        require(isinstance(same, Value) and same.shape == last.outputs[0].shape)
        trail.require_same(same, x if x.shape == same.shape else trail.step(x, "view")["x"])
        return trail.unwidened(same), cos

    x, interleaved, sin = trail.either_way(trail.step(turned, "mul"), rotated)
    x, cos = trail.either_way(trail.step(straight, "mul"), unrotated)
    return _match(x, cos, sin, interleaved, x.shape[-1])


@pattern("cat stack", after="sub")
def _by_halves(trail: Trail, last: Step, parts: Any, _: Any) -> Match:
    """`cat(x1 * cos - x2 * sin, x2 * cos + x1 * sin)`"""
    require(_is_last_axis(last))
    difference, total = trail.step(parts[0], "sub"), trail.step(parts[1], "add")
    left, right = (trail.step(difference[name], "mul") for name in ("x", "other"))

    def halves(first: Any, cos: Any, second: Any, sin: Any) -> Match:
        x, interleaved = _halves(trail, first, second)
        require(interleaved == (last.name == "stack"))

        def terms(one: Any, other: Any) -> bool:
            return _is_product(trail, one, second, cos) and _is_product(trail, other, first, sin)

        trail.either_way(total, terms)
        return _match(x, cos, sin, interleaved, 2 * first.shape[-1])

    return trail.either_way(
        left, lambda first, cos: trail.either_way(right, lambda *pair: halves(first, cos, *pair))
    )


def _is_product(trail: Trail, value: Any, *factors: Any) -> bool:
    def are_these(*found: Any) -> bool:
        for pair in zip(found, factors, strict=True):
            trail.require_same(*pair)
        return True

    return trail.either_way(trail.step(value, "mul"), are_these)


@pattern("mul", after="view_as_complex")
def _as_complex_numbers(trail: Trail, last: Step, pairs: Any, turns: Any) -> Match:
    """The complex table cannot be an operand, so its parts are read apart."""
    x = trail.step(pairs, "view_as_complex")["x"]
    require(isinstance(turns, Value) and turns.dtype == pairs.dtype)
    require(last.outputs[0].shape == pairs.shape and (table := turns.tensor()) is not None)
    cos, sin = Value(table.real), Value(table.imag)
    cos.held, sin.held = table.real, table.imag
    last.outputs[0].dtype = x.dtype
    return _match(x, cos, sin, True, 2 * pairs.shape[-1])
