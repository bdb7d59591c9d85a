"""The recurrent core in plain NumPy. Each function works on one step, or on all steps at once."""

import math
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.catalog.recurrent.activations import is_positive
from nd4py.core.catalog.recurrent.records import Cell, Layer, Trace, Upstream
from nd4py.core.oracle.recurrence import recurrence
from nd4py.core.oracle.sums import sum_of_products

Values = dict[str, Any]


def run(cell: Cell, layer: Layer, live: Array) -> Trace:
    """A forward pass. A row keeps its states at each step where it is not `live`."""
    one = _Pass(cell, layer, live)
    h, c, *_ = *one.histories, None
    return Trace(h, c, lambda: one.values["scores"], one.back)


def _affine(x: Any, w: Any, start: Any) -> Any:
    return sum_of_products(np.matmul, x, w, start)


def _plus(first: Any, second: Any) -> Any:
    return first if second is None else second if first is None else first + second


def _clipped(x: Any, limit: float) -> Any:
    return x if limit == math.inf else np.clip(x, -limit, limit)


def _is_unclipped(x: Any, limit: float) -> Any:
    return 1.0 if limit == math.inf else is_positive(limit - np.abs(x))


def _rnn(cell: Cell, h: Any, fed: Any, r: Any, **_: Any) -> Values:
    score = _affine(h, r, fed)
    return {"scores": {"h": score}, "states": [cell.functions[0].value(_clipped(score, cell.clip))]}


def _gru(cell: Cell, h: Any, fed: Any, r: Any, late_bias: Any, **_: Any) -> Values:
    (gate, candidate), fed, r = cell.functions, cell.split(fed), cell.split(r)
    scores = {name: _affine(h, r[name], fed[name]) for name in "rz"}
    reset, update = (gate.value(_clipped(scores[name], cell.clip)) for name in "rz")
    if cell.linear_before_reset:
        gated = _affine(h, r["n"], late_bias)
        scores["n"] = fed["n"] + reset * gated
    else:
        gated = h
        scores["n"] = _affine(reset * h, r["n"], _plus(fed["n"], late_bias))
    new = candidate.value(_clipped(scores["n"], cell.clip))
    values = {"reset": reset, "update": update, "new": new, "gated": gated}
    return {"scores": scores, "states": [(1 - update) * new + update * h], **values}


def _lstm(
    cell: Cell, h: Any, c: Any, fed: Any, r: Any, peephole: Any, projection: Any, **_: Any
) -> Values:
    (gate, candidate, output), scores = cell.functions, cell.split(_affine(h, r, fed))
    looks = {} if peephole is None else cell.split(peephole, without="g")
    for name in "if" if looks else "":
        scores[name] = scores[name] + looks[name] * c
    if cell.forget_bias:
        scores["f"] = scores["f"] + cell.forget_bias
    i = gate.value(_clipped(scores["i"], cell.clip))
    f = 1 - i if cell.input_forget else gate.value(_clipped(scores["f"], cell.clip))
    g = candidate.value(_clipped(scores["g"], cell.clip))
    free = f * c + i * g
    c = _clipped(free, cell.cell_clip)
    if looks:
        scores["o"] = scores["o"] + looks["o"] * c
    o, shown = gate.value(_clipped(scores["o"], cell.clip)), output.value(c)
    h = wide = o * shown
    if projection is not None:
        h = _clipped(wide @ projection, cell.projection_clip)
    values = {"i": i, "f": f, "g": g, "o": o, "free": free, "shown": shown, "wide": wide}
    return {"scores": scores, "states": [h, c], **values}


def _rnn_back(cell: Cell, dh: Any, *, slope_h: Any, r: Any, **_: Any) -> Values:
    score = dh * slope_h
    return {"scores": {"h": score}, "states": [score @ r.mT]}


def _gru_back(cell: Cell, dh: Any, **at: Any) -> Values:
    r, reset, update = cell.split(at["r"]), at["reset"], at["update"]
    scores = {
        "z": _plus(dh * (at["h"] - at["new"]), at["given_z"]) * at["slope_z"],
        "n": _plus(dh * (1 - update), at["given_n"]) * at["slope_n"],
    }
    if cell.linear_before_reset:
        product, late = scores["n"], scores["n"] * reset
        through_n = late @ r["n"].mT
    else:
        product, late = scores["n"] @ r["n"].mT, scores["n"]
        through_n = product * reset
    scores["r"] = _plus(product * at["gated"], at["given_r"]) * at["slope_r"]
    gates = (np.concatenate([one["r"], one["z"]], -1) for one in (scores, r))
    dh = _affine(next(gates), next(gates).mT, dh * update + through_n)
    return {"scores": scores, "states": [dh], "late": late}


def _lstm_back(cell: Cell, dh: Any, dc: Any, **at: Any) -> Values:
    looks = {} if at["peephole"] is None else cell.split(at["peephole"], without="g")
    wide = dh if at["projection"] is None else dh @ at["projection"].mT
    scores = {"o": wide * at["shown"] * at["slope_o"]}
    dc = dc + wide * at["o"] * at["slope_c"]
    dc = _plus(dc, scores["o"] * looks["o"] if looks else None) * at["is_free"]
    scores["g"] = dc * at["i"] * at["slope_g"]
    scores["i"] = dc * (at["g"] - at["c"] if cell.input_forget else at["g"]) * at["slope_i"]
    scores["f"] = dc * (0.0 if cell.input_forget else at["c"]) * at["slope_f"]
    dc = dc * at["f"]
    if looks:
        dc = dc + scores["i"] * looks["i"] + scores["f"] * looks["f"]
    return {"scores": scores, "states": [_joined(cell, scores) @ at["r"].mT, dc]}


_STEPS: dict[str, Any] = {"rnn": _rnn, "gru": _gru, "lstm": _lstm}
_STEPS_BACK: dict[str, Any] = {"rnn": _rnn_back, "gru": _gru_back, "lstm": _lstm_back}


def _joined(cell: Cell, parts: Mapping[str, Any]) -> Any:
    return np.concatenate([parts[gate] for gate in cell.gates if gate in parts], -1)


def _step(cell: Cell, *states: Any, live: Array, **given: Any) -> list[Any]:
    following = _STEPS[cell.kind](cell, *states, **given)["states"]
    return [np.where(live, new, old) for new, old in zip(following, states, strict=True)]


def _step_back(cell: Cell, dh: Any, *others: Any, live: Array, dy: Any, **given: Any) -> list[Any]:
    earlier = _STEPS_BACK[cell.kind](cell, _plus(dh, dy), *others, **given)["states"]
    return [np.where(live, new, old) for new, old in zip(earlier, (dh, *others), strict=True)]


def _over_rows(left: Any, right: Any) -> Any:
    """The sum of the outer products, over all steps and rows."""
    return np.tensordot(left, right, ((0, 1), (0, 1)))


class _Pass:
    def __init__(self, cell: Cell, layer: Layer, live: Array) -> None:
        self.cell, self.layer, self.live = cell, layer, live
        early, late = layer.recurrent_bias, None
        if cell.kind == "gru" and early is not None:  # The reset gate may scale the candidate's.
            parts = cell.split(early)
            early, late = _joined(cell, parts | {"n": np.zeros(parts["n"].shape)}), parts["n"]
        self.fed = _affine(layer.x, layer.w, _plus(layer.bias, early))
        weights = {"r": layer.r, "peephole": layer.peephole, "projection": layer.projection}
        self.weights = {**weights, "late_bias": late}
        initial = self._states(layer.h0, layer.c0)
        inputs = {"fed": self.fed, "live": live}
        self.histories = recurrence(partial(_step, cell), initial, inputs, self.weights)

    @cached_property
    def values(self) -> Values:
        """What was computed on the way, for all steps."""
        before = (history[:-1] for history in self.histories)
        return _STEPS[self.cell.kind](self.cell, *before, fed=self.fed, **self.weights)

    def back(self, upstream: Upstream) -> Layer:
        cell, layer, live, saved = self.cell, self.layer, self.live, self._saved(upstream)
        inputs = {**saved, "live": live, "dy": upstream.y}
        backwards = {name: one if one is None else one[::-1] for name, one in inputs.items()}
        final = self._states(upstream.h, upstream.c)
        histories = recurrence(partial(_step_back, cell), final, backwards, self.weights)
        dh, *dc = (history[:-1][::-1] for history in histories)
        dh = _plus(dh, upstream.y)
        found = _STEPS_BACK[cell.kind](cell, dh, *dc, **saved, **self.weights)
        scores = {name: np.where(live, one, 0.0) for name, one in found["scores"].items()}
        fed = recurrent = _joined(cell, scores)
        r = _over_rows(saved["h"], fed)
        if cell.kind == "gru":
            late = np.where(live, found["late"], 0.0)
            recurrent = _joined(cell, scores | {"n": late})
            source = saved["h"] if cell.linear_before_reset else saved["h"] * saved["reset"]
            r = _joined(cell, cell.split(r) | {"n": _over_rows(source, late)})
        peephole = projection = None
        if layer.peephole is not None:
            seen = {"i": saved["c"], "f": saved["c"], "o": self.histories[1][1:]}
            peephole = _joined(cell, {one: scores[one] * seen[one] for one in seen}).sum((0, 1))
        if layer.projection is not None:
            projection = _over_rows(saved["wide"], np.where(live, dh, 0.0))
        h0, c0, *_ = *(history[-1] for history in histories), None
        biases = fed.sum((0, 1)), recurrent.sum((0, 1))
        w = _over_rows(layer.x, fed)
        return Layer(fed @ layer.w.mT, w, r, *biases, h0, c0, peephole, projection)

    def _states(self, h: Any, c: Any) -> list[Any]:
        batch, (output, total) = self.layer.x.shape[1], self.layer.r.shape
        states = [(h, output), (c, total // 4)][: 1 + (self.cell.kind == "lstm")]
        return [np.zeros((batch, width)) if one is None else one for one, width in states]

    def _saved(self, upstream: Upstream) -> Values:
        """What the steps back need of the forward pass."""
        cell, saved = self.cell, dict(self.values)
        del saved["states"]
        for name, score in saved.pop("scores").items():
            slope = cell.functions[name in "ng"].slope(_clipped(score, cell.clip))
            saved[f"slope_{name}"] = slope * _is_unclipped(score, cell.clip)
            saved[f"given_{name}"] = (upstream.gates or {}).get(name)
        saved |= dict(zip("hc", (history[:-1] for history in self.histories), strict=False))
        if cell.kind == "lstm":
            free = saved.pop("free")
            saved["slope_c"] = cell.functions[2].slope(_clipped(free, cell.cell_clip))
            saved["is_free"] = np.broadcast_to(_is_unclipped(free, cell.cell_clip), free.shape)
        return saved
