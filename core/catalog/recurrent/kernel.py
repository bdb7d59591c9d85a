"""The recurrent core on the engines. A step is a matrix product and one fused map.

The input's products are taken for all steps at once, and so are the weights' gradients.
"""

from typing import Any

from nd4py.core.arrays.types import Array
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.folds import add, multiply
from nd4py.core.backends.steps import mapped, packed, sum_onto
from nd4py.core.catalog.recurrent import scalars
from nd4py.core.catalog.recurrent.records import Cell, Layer, Trace, Upstream


def run(engine: Engine, cell: Cell, layer: Layer, live: Array) -> Trace:
    """A forward pass. A row keeps its states at each step where it is not `live`."""
    one = {"rnn": _Rnn, "gru": _Gru, "lstm": _Lstm}[cell.kind](engine, cell, layer, live)
    for time in range(len(layer.x)):
        one.step(time)
    return Trace(one.h, one.c, lambda: one.gates, one.back)


def _rows(array: Array) -> Array:
    return array.reshape(array.shape[0] * array.shape[1], array.shape[2])


def _or_zero(array: Any, time: int | None = None) -> Any:
    return 0.0 if array is None else array if time is None else array[time]


class _Rnn:
    """A pass of a plain RNN, with all that the other kinds have in common with it."""

    def __init__(self, engine: Engine, cell: Cell, layer: Layer, live: Array) -> None:
        self.engine, self.cell, self.layer, self.live = engine, cell, layer, live
        self.x, self.r = packed(engine, layer.x), packed(engine, layer.r)
        (self.steps, self.batch, _), (output, total) = self.x.shape, self.r.shape
        self.hidden = total // len(cell.gates)
        self.scores = self.series(total)
        self.gates = cell.split(self.scores)
        engine.gemm(_rows(self.scores), _rows(self.x), layer.w)
        for bias in (layer.bias, None if cell.kind == "gru" else layer.recurrent_bias):
            if bias is not None:
                engine.map(add, self.scores, self.scores, bias)
        self.h = self.history(layer.h0, output)
        self.c: Any = None

    def series(self, width: int, more: int = 0) -> Array:
        return self.engine.empty((self.steps + more, self.batch, width), self.x.dtype)

    def history(self, initial: Any, width: int) -> Array:
        states = self.series(width, more=1)
        self.engine.copy(states[0], _or_zero(initial))
        return states

    def state(self, given: Any, width: int) -> Array:
        state = self.engine.empty((self.batch, width), self.x.dtype)
        self.engine.copy(state, _or_zero(given))
        return state

    def step(self, time: int) -> None:
        h, scores, limit = self.h[time], self.scores[time], self.cell.clip
        self.engine.gemm(scores, h, self.r, 1, 1)
        self.engine.map(scalars.rnn(self.cell), self.h[time + 1], scores, h, self.live[time], limit)

    def back(self, upstream: Upstream) -> Layer:
        dh, slopes = self.state(upstream.h, self.hidden), self.series(self.hidden)
        r = packed(self.engine, self.r.mT)
        for time in reversed(range(self.steps)):
            given = dh, _or_zero(upstream.y, time), self.scores[time], self.live[time]
            self.engine.map(scalars.rnn_back(self.cell), (slopes[time], dh), *given, self.cell.clip)
            self.engine.gemm(dh, slopes[time], r, 1, 1)
        return self.gradients(slopes, dh)

    def gradients(self, slopes: Array, h0: Array) -> Layer:
        """Those that follow from the gradients of the scores."""
        x, bias = self.series(self.x.shape[2]), self.total(slopes)
        self.engine.gemm(_rows(x), _rows(slopes), self.layer.w.mT)
        w, r = (self.outer(source, slopes) for source in (self.x, self.h[:-1]))
        return Layer(x, w, r, bias, bias, h0)

    def outer(self, left: Array, right: Array) -> Array:
        out = self.engine.empty((left.shape[2], right.shape[2]), self.x.dtype)
        self.engine.gemm(out, _rows(left).mT, _rows(right))
        return out

    def total(self, terms: Array) -> Array:
        out = self.engine.empty(terms.shape[2:], self.x.dtype)
        sum_onto(self.engine, out, terms)
        return out


class _Gru(_Rnn):
    def __init__(self, engine: Engine, cell: Cell, layer: Layer, live: Array) -> None:
        super().__init__(engine, cell, layer, live)
        # The candidate comes last. Where the reset gate comes first, its product has to wait.
        self.early = slice(self.hidden * (3 if cell.linear_before_reset else 2))
        self.products = self.series(3 * self.hidden)
        self.parts = cell.split(self.products)
        self.reset_h = None if cell.linear_before_reset else self.series(self.hidden)
        engine.copy(self.products, _or_zero(layer.recurrent_bias))

    def step(self, time: int) -> None:
        engine, cell, h = self.engine, self.cell, self.h[time]
        scores, parts = ([one[gate][time] for gate in "rzn"] for one in (self.gates, self.parts))
        engine.gemm(self.products[time][:, self.early], h, self.r[:, self.early], 1, 1)
        if self.reset_h is not None:
            engine.map(scalars.reset(cell), self.reset_h[time], scores[0], parts[0], h, cell.clip)
            engine.gemm(parts[2], self.reset_h[time], cell.split(self.r)["n"], 1, 1)
        outs = self.h[time + 1], *scores
        engine.map(scalars.gru(cell), outs, *scores, *parts, h, self.live[time], cell.clip)

    def back(self, upstream: Upstream) -> Layer:
        engine, cell, dh = self.engine, self.cell, self.state(upstream.h, self.hidden)
        slopes, late = self.series(3 * self.hidden), self.series(3 * self.hidden)
        r, product = packed(engine, self.r.mT), self.state(None, self.hidden)
        for time in reversed(range(self.steps)):
            h, live, own = self.h[time], self.live[time], cell.split(slopes[time])
            at = {gate: one[time] for gate, one in self.gates.items()}
            given = {gate: _or_zero((upstream.gates or {}).get(gate), time) for gate in at}
            operands = dh, _or_zero(upstream.y, time), given["z"], given["n"], at["z"], at["n"], h
            engine.map(scalars.gru_back(cell), (own["z"], own["n"], dh), *operands, live, cell.clip)
            engine.copy(late[time], slopes[time])
            if self.reset_h is None:
                scaled, factors = cell.split(late[time])["n"], (own["n"], self.parts["n"][time])
            else:
                engine.gemm(product, own["n"], r[2 * self.hidden :])
                scaled, factors = product, (product, h)
            outs = own["r"], cell.split(late[time])["r"], scaled
            engine.map(
                scalars.reset_back(cell), outs, *factors, given["r"], at["r"], live, cell.clip
            )
            if self.reset_h is not None:
                engine.map(add, dh, dh, product)
            engine.gemm(dh, late[time][:, self.early], r[self.early], 1, 1)
        weights = self.outer(self.h[:-1], late)
        if self.reset_h is not None:
            engine.copy(cell.split(weights)["n"], self.outer(self.reset_h, cell.split(late)["n"]))
        return self.gradients(slopes, dh)._replace(r=weights, recurrent_bias=self.total(late))


class _Lstm(_Rnn):
    def __init__(self, engine: Engine, cell: Cell, layer: Layer, live: Array) -> None:
        super().__init__(engine, cell, layer, live)
        self.c = self.history(layer.c0, self.hidden)
        self.wide = None if layer.projection is None else self.series(self.hidden)
        self.has_peephole = layer.peephole is not None
        looks = cell.split(layer.peephole, without="g") if self.has_peephole else {}
        self.options = *(looks.get(gate, 0.0) for gate in "ifo"), cell.clip, cell.cell_clip
        if cell.forget_bias:
            engine.map(add, self.gates["f"], self.gates["f"], cell.forget_bias)
        self.function = scalars.lstm(cell, self.has_peephole)

    def step(self, time: int) -> None:
        engine, h, live = self.engine, self.h[time + 1], self.live[time]
        engine.gemm(self.scores[time], self.h[time], self.r, 1, 1)
        i, f, g, o = (self.gates[gate][time] for gate in "ifgo")
        out, idle = (h, self.h[time]) if self.wide is None else (self.wide[time], 0.0)
        operands = i, f, g, o, self.c[time], idle, live, *self.options
        engine.map(self.function, (out, self.c[time + 1], i, f, o), *operands)
        if self.wide is not None:
            engine.gemm(h, out, self.layer.projection)
            engine.map(scalars.clipped_if_live, h, h, self.h[time], live, self.cell.projection_clip)

    def back(self, upstream: Upstream) -> Layer:
        engine, cell, output = self.engine, self.cell, self.h.shape[2]
        dh, dc = self.state(upstream.h, output), self.state(upstream.c, self.hidden)
        slopes, arrived = self.series(4 * self.hidden), self.series(output)
        own, r, wide = cell.split(slopes), packed(engine, self.r.mT), self.state(None, self.hidden)
        function = scalars.lstm_back(cell, self.has_peephole)
        for time in reversed(range(self.steps)):
            live, dy = self.live[time], _or_zero(upstream.y, time)
            engine.map(scalars.parted, (arrived[time], dh), dh, dy, live)
            if self.wide is not None:
                engine.gemm(wide, arrived[time], self.layer.projection.mT)
            outs, scores = ([one[gate][time] for gate in "ifgo"] for one in (own, self.gates))
            given = arrived[time] if self.wide is None else wide, dc, *scores, self.c[time], live
            engine.map(function, (*outs, dc), *given, *self.options)
            engine.gemm(dh, slopes[time], r, 1, 1)
        found = self.gradients(slopes, dh)._replace(c0=dc)
        if self.wide is not None:
            found = found._replace(projection=self.outer(self.wide, arrived))
        if self.has_peephole:
            found = found._replace(peephole=engine.empty((3 * self.hidden,), self.x.dtype))
            for gate, part in cell.split(found.peephole, without="g").items():
                seen = self.c[1:] if gate == "o" else self.c[:-1]
                sum_onto(engine, part, mapped(engine, multiply, own[gate], seen))
        return found
