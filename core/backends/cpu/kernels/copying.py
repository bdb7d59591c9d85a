"""The copy engine: casts, fills and reorders."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.backends.cpu.kernels.reordering import plan_reorder
from nd4py.core.backends.cpu.tiling.axes import (
    SHORT,
    Axis,
    Layout,
    layout_of,
    list_axes,
    simplified,
    unit_axis,
)
from nd4py.core.backends.cpu.tiling.moves import add_move
from nd4py.core.backends.cpu.tiling.plans import DIRECT_TILE, KEPT_PLANS, LARGE, Plan, Program

_CROSSING_SIDE = 64  # A square tile of this side uses whole cache lines on both sides, and fits L1.


def copy(out: Array, source: Any) -> None:
    if out.size:
        source = as_operand(source)
        _plan(layout_of(out), layout_of(source)).run(out, source)


def as_operand(value: Any) -> Any:
    """A number as an array of rank 0."""
    return np.asarray(value) if isinstance(value, int | float | np.generic) else value


@lru_cache(KEPT_PLANS)
def _plan(out: Layout, source: Layout) -> Plan:
    axes = simplified(list_axes(out[0], (out, source)), slice(1))
    if out[2] == source[2] and prod(out[0]) >= LARGE and (plan := plan_reorder(axes, out[2])):
        return plan
    program = elementwise_program(axes, 2, DIRECT_TILE)
    add_move(program, program.operand(0, out[2]), program.operand(1, source[2]))
    return program.plan()


def elementwise_program(axes: Sequence[Axis], operands: int, tile: int) -> Program:
    """Tiles of about `tile` elements, in which each operand is read along its own lines."""
    *others, column = axes or [unit_axis(operands)]
    crossing = [
        axis
        for axis in others
        if any(a == 1 and abs(b) > 1 for a, b in zip(axis.steps, column.steps, strict=True))
    ]
    row = (crossing or others or [unit_axis(operands)])[-1]
    if row.size * column.size < SHORT * 4 and others:
        row = max(others, key=lambda axis: axis.size)
    if not crossing or row is not crossing[-1]:
        return Program(axes, row, column, tile // column.size, tile)
    area = min(tile, _CROSSING_SIDE**2)
    columns = min(column.size, max(_CROSSING_SIDE, area // row.size))
    return Program(axes, row, column, area // columns, columns)
