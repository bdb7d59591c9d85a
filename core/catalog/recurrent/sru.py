"""ND4J's simple recurrent units. Their products come first, and the rest is elementwise."""

from typing import Any, NamedTuple

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.backends.engine import Engine
from nd4py.core.catalog.recurrent.family import recurrent
from nd4py.core.declare.composite import Parts
from nd4py.core.oracle.recurrence import recurrence


def _running(kept: Any, added: Any, first: Any) -> Any:
    """The history of `state = kept * state + added`, from `first` on."""
    inputs = {"kept": kept, "added": added}
    return recurrence(lambda state, kept, added: [kept * state + added], [first], inputs, {})[0]


def _run(engine: Engine, kept: Array, added: Array, first: Array) -> Array:
    def step(kept: float, state: float, added: float) -> float:
        return kept * state + added

    states = engine.empty((len(kept) + 1, *first.shape), first.dtype)
    engine.copy(states[0], first)
    for time in range(len(kept)):
        engine.map(step, states[time + 1], kept[time], states[time], added[time])
    return states


class _Unit(NamedTuple):
    """One direction. Its arrays are `[steps, batch, width]`, in the order of its steps."""

    x: Array
    z: Array
    f: Array
    """The forget gate's score, and then the reset gate's."""
    r: Array
    c0: Array
    mask: Any = None

    def forward(self, parts: Parts) -> list[Array]:
        (f, rest_f), (r, rest_r) = _gate(parts, self.f), _gate(parts, self.r)
        c = parts.either(_running, _run, f, parts.multiply(rest_f, self.z), self.c0)[1:]
        shown = _product(parts, r, parts.tanh(c), self.mask)
        return [parts.add(shown, parts.multiply(rest_r, self.x)), c]

    def back(self, parts: Parts, c: Array, grad_c: Array, grad: Array) -> list[Array]:
        """The gradients of all but the mask, given the states `c` of the forward pass."""
        (f, rest_f), (r, rest_r) = _gate(parts, self.f), _gate(parts, self.r)
        direct = parts.tanh_bp(c, _product(parts, grad, r, self.mask))
        carried = parts.either(_running, _run, f[::-1], parts.multiply(f, direct)[::-1], grad_c)
        dc = parts.add(direct, carried[:-1][::-1])
        before = parts.concat([self.c0[None], c])[:-1]
        gap = parts.subtract(_product(parts, parts.tanh(c), self.mask), self.x)
        df = _product(parts, dc, parts.subtract(before, self.z), f, rest_f)
        dx, dz = parts.multiply(grad, rest_r), parts.multiply(dc, rest_f)
        return [dx, dz, df, _product(parts, grad, gap, r, rest_r), carried[-1]]


def _gate(parts: Parts, score: Array) -> tuple[Array, Array]:
    value = parts.sigmoid(score)
    return value, parts.subtract(parts.constant(np.ones((), value.dtype)), value)


def _product(parts: Parts, first: Array, *factors: Any) -> Array:
    for factor in factors:
        first = first if factor is None else parts.multiply(first, factor)
    return first


def _one_way(parts: Parts, x: Array, w: Array, bias: Array, c0: Array) -> _Unit:
    width, scores = x.shape[2], parts.matmul(x, w)
    gates = parts.add(scores[..., width:], bias)
    return _Unit(x, scores[..., :width], gates[..., :width], gates[..., width:], c0)


def sru_cell(parts: Parts, x: Array, c0: Array, w: Array, bias: Array) -> list[Array]:
    """One step of `sru`, with `w` as `[width, 3 * width]`."""
    return [one[0] for one in _one_way(parts, x[None], w, bias, c0).forward(parts)]


def sru(parts: Parts, x: Array, w: Array, bias: Array, c0: Array, mask: Any) -> list[Array]:
    """Each step's `h` and `c` of a simple recurrent unit, on `[batch, width, steps]`.

    `w @ x` holds `z`, `f` and `r`, and `bias` is that of the two gates. `c = f * c + (1 - f) * z`
    and `h = r * tanh(c) + (1 - r) * x`. `mask` first scales x.
    """
    unit = _one_way(parts, _product(parts, x.transpose(2, 0, 1), mask), w.mT, bias, c0)
    return [one.transpose(1, 2, 0) for one in unit.forward(parts)]


def sru_bp(parts: Parts, x: Array, w: Array, bias: Array, *others: Any) -> list[Array]:
    """The gradients of `sru`, given its `c`, the gradient of the last `c`, and that of `h`.

    That of `w` is not summed over the batch, and `bias` is one row.
    """
    c0, c, grad_c, grad, mask = others
    x, c, grad = (one.transpose(2, 0, 1) for one in (x, c, grad))
    x = _product(parts, x, mask)
    dx, *scores, dc0 = _one_way(parts, x, w.mT, bias, c0).back(parts, c, grad_c, grad)
    scores = parts.concat(scores, axis=2)
    dx = _product(parts, parts.add(dx, parts.matmul(scores, w)), mask)
    dw = parts.matmul(scores.transpose(1, 2, 0), x.transpose(1, 0, 2))
    biases = parts.reduce_sum(scores[..., x.shape[2] :], axis=(0, 1))
    return [dx.transpose(1, 2, 0), dw, biases[None], dc0]


def _halves(array: Any) -> list[Any]:
    """The first half of the width, and the second with its steps backwards."""
    if array is None:
        return [None, None]
    first, second = array[..., : array.shape[-1] // 2], array[..., array.shape[-1] // 2 :]
    return [first, second[::-1] if array.ndim == 3 else second]


def _whole(parts: Parts, first: Array, second: Array) -> Array:
    return parts.concat([first, second[::-1] if second.ndim == 3 else second], axis=-1)


def _two_ways(parts: Parts, x: Array, w: Array, bias: Array, *others: Any) -> list[_Unit]:
    width, scores = x.shape[2], parts.matmul(x, w)
    f, r = parts.add(scores[..., 1::3], bias[:width]), parts.add(scores[..., 2::3], bias[width:])
    return list(map(_Unit, *map(_halves, (x, scores[..., ::3], f, r, *others))))


def sru_bi(parts: Parts, x: Array, w: Array, bias: Array, c0: Array, mask: Any) -> list[Array]:
    """`sru` on `[steps, batch, width]`, where the second half of the width runs backwards.

    `x @ w` holds `z`, `f` and `r` in turn for each element. `mask` scales `tanh(c)` too.
    """
    units = _two_ways(parts, _product(parts, x, mask), w, bias, c0, mask)
    results = (unit.forward(parts) for unit in units)
    return [_whole(parts, *pair) for pair in zip(*results, strict=True)]


def sru_bi_bp(parts: Parts, x: Array, w: Array, bias: Array, *others: Any) -> list[Array]:
    """The gradients of `sru_bi`, given what `sru_bp` is. That of `w` is not summed over time."""
    c0, *given, mask = others
    x = _product(parts, x, mask)
    units = _two_ways(parts, x, w, bias, c0, mask)
    each = (unit.back(parts, *own) for unit, *own in zip(units, *map(_halves, given), strict=True))
    dx, dz, df, dr, dc0 = (_whole(parts, *pair) for pair in zip(*each, strict=True))
    scores = parts.stack([dz, df, dr], axis=3).reshape(*x.shape[:2], w.shape[1])
    dx = _product(parts, parts.add(dx, parts.matmul(scores, w.mT)), mask)
    biases = parts.reduce_sum(parts.concat([df, dr], axis=2), axis=(0, 1))
    return [dx, parts.matmul(x.mT, scores), biases, dc0]


def _shapes(x: str, w: str, bias: str, state: str) -> dict[str, str]:
    states = dict.fromkeys(("c0", "grad_c", "mask"), state)
    return {"x": x, "c": x, "grad": x, "w": w, "bias": bias, **states}


_FORWARD, _BACKWARD = "x w bias c0 [mask]", "x w bias c0 c grad_c grad [mask]"
_ONE, _TWO = _shapes("b i t", "3i i", "2i", "b i"), _shapes("t b 2i", "2i 6i", "4i", "b 2i")
recurrent(
    sru_cell, "x c0 w bias", (_shapes("b i", "i 3i", "2i", "b i"), ["b i"] * 2), name="sruCell"
)
recurrent(sru, _FORWARD, (_ONE, ["b i t"] * 2))
recurrent(sru_bp, _BACKWARD, (_ONE | {"bias": "1 2i"}, ["b i t", "b 3i i", "1 2i", "b i"]))
recurrent(sru_bi, _FORWARD, (_TWO, ["t b 2i"] * 2))
recurrent(sru_bi_bp, _BACKWARD, (_TWO, ["t b 2i", "t 2i 6i", "4i", "b 2i"]))
