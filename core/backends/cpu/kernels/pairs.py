"""`map` on adjacent pairs, which are taken apart and put together again in registers."""

from functools import lru_cache
from typing import Any

from nd4py.core.arrays.types import Array, DType
from nd4py.core.backends.cpu.kernels import mapping
from nd4py.core.backends.cpu.kernels.copying import elementwise_program
from nd4py.core.backends.cpu.maths.scalar_code import Function, ScalarCode
from nd4py.core.backends.cpu.simd import loop
from nd4py.core.backends.cpu.tiling.axes import SHORT, Layout, layout_of, list_axes, simplified
from nd4py.core.backends.cpu.tiling.conversion import convert
from nd4py.core.backends.cpu.tiling.plans import DIRECT_TILE, KEPT_PLANS, LARGE, Plan
from nd4py.core.backends.cpu.tiling.routines import Tile, routine
from nd4py.core.backends.engine import Scalar
from nd4py.core.backends.steps import map_strided_pairs


def map_pairs(function: Scalar, out: Array, x: Array, *operands: Any) -> None:
    given = mapping.Operands(operands)
    firsts = out[..., ::2], x[..., ::2]
    is_dense = all(one.strides[-1] == one.itemsize for one in (out, x)) and out.size >= LARGE
    if is_dense and (plan := _plan(Function(function), *map(layout_of, firsts), given.key)):
        plan.run(*firsts, *given.arrays)
    else:
        map_strided_pairs(mapping.map, function, out, x, *operands)


@lru_cache(KEPT_PLANS)
def _plan(function: Function, out: Layout, x: Layout, key: tuple[Any, ...]) -> Plan | None:
    layouts = [out, x, *mapping.layouts_in(key)]
    axes = simplified(list_axes(out[0], layouts), slice(1))
    program = elementwise_program(axes, len(layouts), DIRECT_TILE)
    views = [program.operand(index, layout[2]) for index, layout in enumerate(layouts)]
    steps = tuple(view.column_step for view in views)
    if program.columns < SHORT or steps[:2] != (2, 2) or not {0, 1}.issuperset(steps[2:]):
        return None
    code = mapping.code_for(function, (x, x, *key), mapping.real_for(out, x, *key))
    program.add(_apply(code, tuple(view.dtype for view in views), steps[2:]), *views)
    return program.plan(2 * code.nanoseconds)


@routine
def _apply(tile: Tile, code: ScalarCode, stored: tuple[DType, ...], steps: tuple[int, ...]) -> None:
    """With both halves of a pair behind one pointer, LLVM moves them in whole vectors."""
    grids = tile.grids(*stored)
    for row in loop(0, tile.rows):
        out, x, *others = (grid.row(row) for grid in grids)
        fixed = [one[0] for one in others]
        for column in mapping.independent_loop(tile.columns, 1):
            sources = zip(others, steps, fixed, strict=True)
            values = [one[column] if step else first for one, step, first in sources]
            for half, result in enumerate(code(x[2 * column], x[2 * column + 1], *values)):
                out[2 * column + half] = convert(result, out.dtype)
