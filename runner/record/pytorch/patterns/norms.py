"""RMS norm and layer norm, and cross entropy, which ATen itself has in two pieces."""

from math import prod
from typing import Any

from nd4py.runner.record.calls import Operand
from nd4py.runner.record.pytorch.patterns.trail import (
    CASTS,
    Match,
    Trail,
    number,
    pattern,
    require,
)
from nd4py.runner.record.pytorch.rules.layers import normalized
from nd4py.runner.record.pytorch.rules.operands import typed
from nd4py.runner.record.pytorch.rules.reductions import REDUCTIONS
from nd4py.runner.record.pytorch.rules.table import Calls, call
from nd4py.runner.record.pytorch.steps import Step, Value


def _norm(
    op: str, x: Operand, axes: Any, epsilon: float, out: Operand, gain: Any = None, bias: Any = None
) -> Calls:
    shape, axis = tuple(x.shape[one] for one in axes), axes if axes[1:] else axes[0]
    norm = normalized(op, x, gain, bias, shape, out, axis=axis, epsilon=epsilon)
    return norm._replace(results=[(out.dtype, x.shape)])


def _axes(step: Step) -> tuple[int, ...]:
    """Those of a reduction that keeps them, from the end."""
    require(step["keepdim"] and step["dim"])
    rank = len(step["x"].shape)
    return tuple(sorted(axis % rank - rank for axis in step["dim"]))


def _uncentred(trail: Trail, value: Value, axes: tuple[int, ...]) -> Value:
    """`x`, for `x - mean(x)`."""
    difference = trail.step(value, "sub", past=CASTS)
    mean = trail.step(difference["other"], "mean")
    require(_axes(mean) == axes)
    trail.require_same(difference["x"], mean["x"])
    return trail.unwidened(difference["x"])


def _squared(trail: Trail, value: Value) -> Value:
    square = trail.step(value, "pow", "mul")
    trail.require_same(*((square["exponent"], 2) if square.name == "pow" else square.args.values()))
    return square["x"]


@pattern("mul div", after="rsqrt sqrt pow")
def _normalised(trail: Trail, last: Step, x: Any, factor: Any) -> Match:
    """`x * rsqrt(mean(x * x) + epsilon)`, where `x` may have had its mean taken off."""
    require(isinstance(x, Value) and not last["rounding_mode"])
    root = trail.step(factor, "rsqrt" if last.name == "mul" else "sqrt", "pow", past=CASTS)
    require(root.name != "pow" or root["exponent"] == (-0.5 if last.name == "mul" else 0.5))

    def spread_and_epsilon(spread: Any, epsilon: Any) -> tuple[Step, float]:
        return trail.step(spread, "mean", "var"), number(epsilon)

    spread, epsilon = trail.either_way(trail.step(root["x"], "add"), spread_and_epsilon)
    axes = _axes(spread)
    uncentred = trail.attempt(_uncentred, trail, x, axes)
    if spread.name == "var":
        require(spread["correction"] == 0 and uncentred)
        trail.require_same(spread["x"], uncentred)
    else:
        trail.require_same(_squared(trail, spread["x"]), x)
    op = "layer_norm" if uncentred else "rms_norm"
    args = {"x": uncentred or trail.unwidened(x), "op": op, "axes": axes, "epsilon": epsilon}
    return Match("norm", _norm, args)


@pattern("mul add", after="norm")
def _with_weight(trail: Trail, last: Step, normed: Any, weight: Any) -> Match:
    """A gain, and after that a bias, along the axes of the norm."""
    norm = trail.step(normed, "norm", past=CASTS)
    role = "gain" if last.name == "mul" else "bias"
    require(norm["bias"] is None and (norm["gain"] is None) == (role == "gain"))
    shape, axes = norm["x"].shape, norm["axes"]
    require(isinstance(weight, Value) and last.outputs[0].shape == shape)
    require(len(weight.shape) >= -axes[0] and all(weight.shape[one] == shape[one] for one in axes))
    # With one row, an activation has the shape of a weight but for its rank.
    is_row = len(weight.shape) == len(shape) > 1 and prod(weight.shape) == prod(shape)
    require(prod(weight.shape) == prod(shape[one] for one in axes) and not is_row)
    return Match("norm", _norm, norm.args | {role: trail.unwidened(weight)})


def _cross_entropy(x: Operand, target: Operand, out: Operand, args: Any) -> Calls:
    return call("cross_entropy", typed(x, out.dtype), target, **dict(args))


@pattern("nll_loss_forward nll_loss2d_forward", after="_log_softmax view clone")
def _likelihood(trail: Trail, last: Step, logs: Value, target: Value) -> Match:
    softmax = trail.step(logs, "_log_softmax", past=(*CASTS, "view", "clone"))
    logits = softmax["x"]
    require(
        last["weight"] is None and softmax["dim"] % len(logits.shape) == (len(logits.shape) > 1)
    )
    require(logits.shape == logs.shape)
    args = ("ignore_index", last["ignore_index"]), ("reduction", REDUCTIONS[last["reduction"]])
    return Match("cross_entropy", _cross_entropy, {"x": logits, "target": target, "args": args})
