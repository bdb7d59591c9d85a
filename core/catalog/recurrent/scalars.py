"""The fused maps of the recurrent kernels, each made for a cell's activations.

A row that is not live keeps its states, and its scores get no gradient.
"""

from typing import Any

from nd4py.core.backends.engine import Scalar
from nd4py.core.catalog.elementwise.unary import clamp
from nd4py.core.catalog.recurrent.records import Cell


def _values(cell: Cell) -> list[Scalar]:
    """Each activation, of a score and the limit that clips it."""

    def clipping(function: Scalar) -> Scalar:
        return lambda score, limit: function(clamp(score, -limit, limit))

    return [clipping(one.scalar) for one in cell.functions]


def _slopes(cell: Cell) -> list[Scalar]:
    def clipping(function: Scalar) -> Scalar:
        return lambda score, limit: function(score) if abs(score) < limit else 0.0

    return [clipping(one.scalar_slope) for one in cell.functions]


def clipped_if_live(new: float, old: float, live: bool, limit: float) -> float:
    return clamp(new, -limit, limit) if live else old


def parted(dh: float, dy: float, live: bool) -> tuple[float, float]:
    """The gradient that enters a step, and that which passes it by."""
    return (dh + dy if live else 0.0), (0.0 if live else dh)


def rnn(cell: Cell) -> Scalar:
    (value,) = _values(cell)
    return lambda score, h, live, limit: value(score, limit) if live else h


def rnn_back(cell: Cell) -> Scalar:
    (slope,) = _slopes(cell)

    def step(dh: float, dy: float, score: float, live: bool, limit: float) -> Any:
        return ((dh + dy) * slope(score, limit) if live else 0.0), (0.0 if live else dh)

    return step


def reset(cell: Cell) -> Scalar:
    gate, _ = _values(cell)
    return lambda fed, product, h, limit: gate(fed + product, limit) * h


def gru(cell: Cell) -> Scalar:
    """From the input's and the state's products to the next state and the three scores."""
    (gate, candidate), is_reset_late = _values(cell), cell.linear_before_reset

    def step(
        r: float, z: float, n: float, hr: float, hz: float, hn: float,
        h: float, live: bool, limit: float,
    ) -> Any:  # fmt: skip
        r, z = r + hr, z + hz
        n += gate(r, limit) * hn if is_reset_late else hn
        update = gate(z, limit)
        return ((1.0 - update) * candidate(n, limit) + update * h if live else h), r, z, n

    return step


def gru_back(cell: Cell) -> Scalar:
    """Gives the gradients of the scores `z` and `n`, and what goes straight to the state."""
    (gate, candidate), (gate_slope, candidate_slope) = _values(cell), _slopes(cell)

    def step(
        dh: float, dy: float, dz: float, dn: float, z: float, n: float,
        h: float, live: bool, limit: float,
    ) -> Any:  # fmt: skip
        total, update = dh + dy, gate(z, limit)
        dz = (dz + total * (h - candidate(n, limit))) * gate_slope(z, limit)
        dn = (dn + total * (1.0 - update)) * candidate_slope(n, limit)
        return (dz if live else 0.0), (dn if live else 0.0), (total * update if live else dh)

    return step


def reset_back(cell: Cell) -> Scalar:
    """From the gradient of `reset * gated`, those of the score `r`, twice, and of `gated`."""
    (gate, _), (slope, _) = _values(cell), _slopes(cell)

    def step(product: float, gated: float, dr: float, r: float, live: bool, limit: float) -> Any:
        dr = (dr + product * gated) * slope(r, limit) if live else 0.0
        return dr, dr, (product * gate(r, limit) if live else 0.0)

    return step


def lstm(cell: Cell, has_peephole: bool) -> Scalar:
    """Gives both states, and the scores `i`, `f` and `o` with what their peepholes add."""
    (gate, candidate, output), is_coupled = _values(cell), cell.input_forget

    def step(
        i: float, f: float, g: float, o: float, c: float, idle: float, live: bool,
        look_i: float, look_f: float, look_o: float, limit: float, cell_limit: float,
    ) -> Any:  # fmt: skip
        i, f = (i + look_i * c if has_peephole else i), (f + look_f * c if has_peephole else f)
        taken = gate(i, limit)
        free = (1.0 - taken if is_coupled else gate(f, limit)) * c + taken * candidate(g, limit)
        new = clamp(free, -cell_limit, cell_limit)
        o = o + look_o * new if has_peephole else o
        h = gate(o, limit) * output(free, cell_limit)
        return (h if live else idle), (new if live else c), i, f, o

    return step


def lstm_back(cell: Cell, has_peephole: bool) -> Scalar:
    """Gives the gradients of the four scores, and of the earlier cell state."""
    (gate, candidate, output), is_coupled = _values(cell), cell.input_forget
    gate_slope, candidate_slope, output_slope = _slopes(cell)

    def step(
        dh: float, dc: float, i: float, f: float, g: float, o: float, c: float, live: bool,
        look_i: float, look_f: float, look_o: float, limit: float, cell_limit: float,
    ) -> Any:  # fmt: skip
        taken, new = gate(i, limit), candidate(g, limit)
        kept = 1.0 - taken if is_coupled else gate(f, limit)
        free = kept * c + taken * new
        do = dh * output(free, cell_limit) * gate_slope(o, limit) if live else 0.0
        total = dc + dh * gate(o, limit) * output_slope(free, cell_limit)
        total = total + do * look_o if has_peephole else total
        total = total if abs(free) < cell_limit else 0.0
        di = total * (new - c if is_coupled else new) * gate_slope(i, limit) if live else 0.0
        df = 0.0 if is_coupled else total * c * gate_slope(f, limit) if live else 0.0
        dg = total * taken * candidate_slope(g, limit) if live else 0.0
        earlier = total * kept + di * look_i + df * look_f if has_peephole else total * kept
        return di, df, dg, do, (earlier if live else dc)

    return step
