"""Activations that are written out as formulas, gated ones, and dropout."""

from functools import cache
from typing import Any

import numpy as np
import torch

from nd4py.core.declare import find_op
from nd4py.runner.record.calls import Operand
from nd4py.runner.record.pytorch.patterns.trail import (
    CASTS,
    Match,
    NoMatch,
    Trail,
    maker_of,
    number,
    pattern,
    require,
)
from nd4py.runner.record.pytorch.rules.operands import typed
from nd4py.runner.record.pytorch.rules.table import Calls, call
from nd4py.runner.record.pytorch.steps import Step, Value

_ACTIVATIONS = (
    ("gelu", (("approximate", False),)),
    ("gelu", (("approximate", True),)),
    ("silu", ()),
    ("mish", ()),
    ("hardswish", ()),
)
_CURVES = {"tanh", "erf", "sigmoid", "exp", "hardtanh", "clamp", "hardsigmoid"}
_ARITHMETIC = {"add", "sub", "rsub", "mul", "div", "pow", "neg", "log1p", "softplus", *CASTS}
_PROBES = np.array([-3.5, -2.25, -0.75, 0.3, 1.1, 2.6, 7.0])
_NEAR = 2e-5  # Constants are written to six digits or more. The two GELUs are 4e-4 apart.
_LONGEST_FORMULA = 24


def _activation(x: Operand, op: str, args: Any, out: Operand) -> Calls:
    return call(op, typed(x, out.dtype), **dict(args))


@pattern("mul div", after=" ".join(_ARITHMETIC | _CURVES))
def _formula(trail: Trail, last: Step, first: Any, _: Any) -> Match:
    """There are many ways to write one, so it is known by what it gives."""
    require(first is last["x"])
    for x in _used_twice(last):
        if (found := trail.attempt(_worked_out, trail, last, x)) is not None:
            for op, args in _ACTIVATIONS:
                if np.abs(found.numpy() - _expected(op, args)).max() < _NEAR:
                    return Match(op, _activation, {"x": trail.unwidened(x), "op": op, "args": args})
            trail.pieces.clear()
    raise NoMatch


def _used_twice(last: Step) -> list[Value]:
    """What the formula that ends here could be a function of, if it has a curve in it."""
    values, has_curve = [one for one in last.inputs if one.shape], False
    for value in values:
        step = maker_of(value)
        if step and (step.name in _ARITHMETIC or step.name in _CURVES):
            has_curve |= step.name in _CURVES
            values += [one for one in step.inputs if one.shape][: _LONGEST_FORMULA - len(values)]
    pairs = enumerate(values if has_curve else ())
    return [value for at, value in pairs if any(map(value.is_same, values[at + 1 :]))]


def _worked_out(trail: Trail, step: Step, x: Value) -> Any:
    """What `step` gives where `x` holds the probes."""

    def worked_out(given: Any) -> Any:
        if not isinstance(given, Value):
            return given
        if x.is_same(given):
            return torch.from_numpy(_PROBES)
        if not given.shape:
            return number(given)
        require(len(trail.pieces) < _LONGEST_FORMULA)
        return _worked_out(trail, trail.step(given, *_ARITHMETIC, *_CURVES), x)

    if step.name in CASTS:
        require(step.outputs[0].dtype.is_floating_point)
        return worked_out(step["x"])
    args = {name: worked_out(given) for name, given in step.args.items()}
    first = torch.as_tensor(args.pop("x"), dtype=torch.float64, device="cpu")
    if step.name in ("hardtanh", "softplus", "hardsigmoid"):
        return getattr(torch.nn.functional, step.name)(first, **args)
    return getattr(torch, step.name)(first, **args)


@cache
def _expected(op: str, args: Any) -> Any:
    return find_op(op).reference(_PROBES, **dict(args))


def _swiglu(x: Operand, up: Operand, out: Operand) -> Calls:
    return call("swiglu", typed(x, out.dtype), typed(up, out.dtype))


@pattern("mul", after="silu")
def _gated(trail: Trail, last: Step, gate: Any, up: Any) -> Match:
    x = trail.step(gate, "silu", past=CASTS)["x"]
    require(isinstance(up, Value) and up.shape == x.shape)
    return Match("swiglu", _swiglu, {"x": trail.unwidened(x), "up": trail.unwidened(up)})


def _dropout(x: Operand, p: float) -> Calls:
    return call("dropout", x, p=p)


@pattern("mul", after="div")
def _dropped(trail: Trail, last: Step, x: Any, noise: Any) -> Match:
    """As PyTorch does it on a CPU."""
    scaled = trail.step(noise, "div")
    kept = number(trail.step(scaled["x"], "bernoulli")["p"])
    require(isinstance(x, Value) and x.shape == noise.shape and number(scaled["other"]) == kept)
    return Match("dropout", _dropout, {"x": x, "p": round(1 - kept, 12)})
