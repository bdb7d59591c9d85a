"""The map engine: a scalar function on each element of broadcast operands."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import lru_cache
from typing import Any

import numpy as np
from llvmlite import ir

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType
from nd4py.core.backends import scalars
from nd4py.core.backends.cpu.kernels.copying import elementwise_program
from nd4py.core.backends.cpu.maths.scalar_code import Function, ScalarCode, scalar_code
from nd4py.core.backends.cpu.simd import Value, loop
from nd4py.core.backends.cpu.simd.values import builder
from nd4py.core.backends.cpu.tiling.axes import Layout, layout_of, list_axes, simplified
from nd4py.core.backends.cpu.tiling.conversion import convert
from nd4py.core.backends.cpu.tiling.moves import staged_input, staged_output
from nd4py.core.backends.cpu.tiling.plans import (
    BUFFERED_TILE,
    DIRECT_TILE,
    KEPT_PLANS,
    LARGE,
    Plan,
    Program,
    View,
)
from nd4py.core.backends.cpu.tiling.routines import Tile, routine
from nd4py.core.backends.cpu.tiling.walk import Extent
from nd4py.core.backends.engine import Scalar

# Rows shorter than this are laid end to end, so that the vector loop has something to run on.
_SHORT_ROW = 32
# In rows from this length on, several vectors are in flight at once. That takes longer to compile.
_LONG_ROW = 512


class Operands:
    """The operands of a scalar function: as arrays, and as a key for plans."""

    __slots__ = ("arrays", "key")

    def __init__(self, given: Sequence[Any]) -> None:
        self.arrays = [np.asarray(one) if _is_number(one) else one for one in given]
        # A number's entry has no shape. It is loaded once, and a Python float has no say in the
        # precision.
        self.key = tuple(
            (None, type(one) is float, array.dtype) if _is_number(one) else layout_of(one)
            for one, array in zip(given, self.arrays, strict=True)
        )


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.generic)


def layouts_in(key: Sequence[Any]) -> list[Layout]:
    return [((), (), entry[2]) if entry[0] is None else entry for entry in key]


def real_for(*key: Any) -> DType:
    return scalars.real_dtype([entry[2] for entry in key if entry[:2] != (None, True)])


def code_for(function: Function, key: Sequence[Any], real: DType) -> ScalarCode:
    return scalar_code(function, tuple(scalars.working_type(one[2], real) for one in key), real)


def map(function: Scalar, out: Array | Sequence[Array], *operands: Any) -> None:
    outs = out if isinstance(out, list | tuple) else (out,)
    if outs[0].size:
        given = Operands(operands)
        plan = _plan(Function(function), tuple([layout_of(one) for one in outs]), given.key)
        plan.run(*outs, *given.arrays)


@lru_cache(KEPT_PLANS)
def _plan(function: Function, outs: tuple[Layout, ...], key: tuple[Any, ...]) -> Plan:
    code = code_for(function, key, real_for(*outs, *key))
    layouts = [*outs, *layouts_in(key)]
    axes = simplified(list_axes(outs[0][0], layouts), slice(1))
    tile = DIRECT_TILE if len(axes) == 1 and axes[0].size >= LARGE else BUFFERED_TILE
    if tile == DIRECT_TILE and any(step not in (0, 1) for step in axes[0].steps):
        tile = BUFFERED_TILE

    def planned(tile: int) -> Plan:
        program = elementwise_program(axes, len(layouts), tile)
        views = [program.operand(index, layout[2]) for index, layout in enumerate(layouts)]
        add_map(program, code, views[: len(outs)], views[len(outs) :], key)
        return program.plan(code.nanoseconds)

    plan = planned(tile)
    # Direct tiles serve only to share the work, and each step to the next stalls the streams.
    return planned(axes[0].size) if tile == DIRECT_TILE and plan.is_brief else plan


def add_map(
    program: Program,
    code: ScalarCode,
    outs: Sequence[View],
    operands: Sequence[View],
    key: Sequence[Any],
) -> None:
    """Adds the steps that compute a tile of `outs`."""
    large, flat = program.size >= LARGE, program.columns < _SHORT_ROW
    # In a large call the loop itself converts, and holds what is constant along a row.
    uniform = tuple(
        entry[0] is None or (large and not view.column_step and not (flat and view.row_step))
        for view, entry in zip(operands, key, strict=True)
    )
    flat = flat and (program.columns == program.column.size or program.rows == 1)
    inputs = [
        view if alike else staged_input(program, view, view.dtype if large else working, flat)
        for view, working, alike in zip(operands, code.parameters, uniform, strict=True)
    ]
    with ExitStack() as stack:
        targets = [
            stack.enter_context(
                staged_output(program, view, view.dtype if large else _carrier(view, result), flat)
            )
            for view, result in zip(outs, code.results, strict=True)
        ]
        stored = tuple(view.dtype for view in (*targets, *inputs))
        extents = (Extent.ONE, Extent.ALL) if flat else (Extent.ROWS, Extent.COLUMNS)
        long = large and program.columns * (program.rows if flat else 1) >= _LONG_ROW
        program.add(apply(code, stored, uniform, long), *targets, *inputs, extents=extents)


def _carrier(out: View, result: DType) -> DType:
    """What a shared loop stores: the result as it is, unless `out` has a working type itself."""
    return out.dtype if out.dtype in (dtypes.FLOAT32, dtypes.FLOAT64, dtypes.BOOL) else result


@routine
def apply(
    tile: Tile,
    code: ScalarCode,
    stored: tuple[DType, ...],
    uniform: tuple[bool, ...],
    long: bool = False,
) -> None:
    """The views are the outputs, then the operands. A uniform one has one element in each row."""
    grids = tile.grids(*stored)
    outs, operands = grids[: len(code.results)], grids[len(code.results) :]
    for row in loop(0, tile.rows):
        targets, sources = ([grid.row(row) for grid in side] for side in (outs, operands))
        fixed = {index: sources[index][0] for index, alike in enumerate(uniform) if alike}
        for column in independent_loop(tile.columns, 4 if long else 1):
            values = [fixed[i] if i in fixed else one[column] for i, one in enumerate(sources)]
            for target, result in zip(targets, code(*values), strict=True):
                target[column] = convert(result, target.dtype)


class _Distinct(ir.MDValue):
    def descr(self, text: list[str]) -> None:
        text.append("distinct ")
        super().descr(text)


def independent_loop(count: Value, interleave: int) -> Iterator[Value]:
    """A loop of one block that LLVM may vectorise, even where an output is an operand too."""
    module = builder().module
    for index in loop(0, count):
        yield index
        body = builder().block

    def hint(name: str, *values: Any) -> Any:
        return module.add_metadata([ir.MetaDataString(module, f"llvm.loop.{name}"), *values])

    group = _Distinct(module, [], name=str(len(module.metadata)))
    for instruction in body.instructions:
        if instruction.opname in ("load", "store"):
            instruction.set_metadata("llvm.access.group", group)
    hints = [
        hint("parallel_accesses", group),
        hint("unroll.disable"),
        hint("interleave.count", ir.IntType(32)(interleave)),
    ]
    node = _Distinct(module, [], name=str(len(module.metadata)))
    node.operands = (node, *hints)
    body.terminator.set_metadata("llvm.loop", node)
