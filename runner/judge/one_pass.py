"""Shows in one pass, with no temporary of their size, that two float arrays are close.

It passes only what is certainly right. Anything else, such as an element at the very limit, is
for the judge to decide and describe.
"""

import math
import operator
from functools import lru_cache

import numpy as np

from nd4py.core.arrays.dtypes import FLOAT32, FLOAT64, HALVES
from nd4py.core.arrays.types import Array, DType
from nd4py.core.backends import scalars
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.kernels.copying import elementwise_program
from nd4py.core.backends.cpu.runtime import threads
from nd4py.core.backends.cpu.runtime.memory import asarray
from nd4py.core.backends.cpu.simd import Value, as_value, loop, when
from nd4py.core.backends.cpu.simd.halves import narrow
from nd4py.core.backends.cpu.tiling.axes import Layout, layout_of, list_axes, simplified
from nd4py.core.backends.cpu.tiling.conversion import convert
from nd4py.core.backends.cpu.tiling.lines import Across, Place
from nd4py.core.backends.cpu.tiling.moves import staged_input
from nd4py.core.backends.cpu.tiling.plans import KEPT_PLANS, Plan
from nd4py.core.backends.cpu.tiling.routines import Tile, routine

_TILE = 2048  # Elements, so that a tile of both arrays fits the L1 cache.
_AHEAD = 1024  # Elements to prefetch ahead, to hide the latency of memory.
# One thread's record: the rule's two numbers, and whether it has met an unsure element.
_RELATIVE, _ABSOLUTE, _UNSURE = range(3)


def is_surely_close(
    got: Array,
    wanted: Array,
    *,
    ulps: int | None = None,
    eps: float | None = None,
    rtol: float = 0.0,
    atol: float = 0.0,
) -> bool:
    """By the first rule that is given. A NaN matches a NaN, except under `eps`.

    - `ulps`: at most this many floats from `wanted` rounded to `got`'s dtype, on one side of zero.
    - `eps`: ND4J's rule, an error of at most `eps * max(|got|, |wanted|, 1)`.
    - `rtol`, `atol`: an error of at most `atol + rtol * |wanted|`.
    """
    rule, relative, absolute = (
        ("ulps", 0.0, ulps) if ulps is not None
        else ("eps", eps, 0.0) if eps is not None
        else ("margin", rtol, atol)
    )  # fmt: skip
    if not got.size:
        return True
    got, wanted = asarray(got), asarray(wanted)
    plan = _plan(rule, layout_of(got), layout_of(wanted))

    def has_unsure(start: int, stop: int) -> bool:
        record = np.array([relative, absolute, 0], FLOAT64)
        plan.run_part((got, wanted, record), start, stop)
        return bool(record[_UNSURE])

    return not any(threads.split(has_unsure, plan.folds, plan.nanoseconds))


@lru_cache(KEPT_PLANS)
def _plan(rule: str, *compared: Layout) -> Plan:
    layouts = *compared, ((), (), FLOAT64)
    axes = simplified(list_axes(compared[0][0], layouts), slice(1))
    program = elementwise_program(axes, len(layouts), _TILE)
    *views, record = (program.operand(index, layout[2]) for index, layout in enumerate(layouts))
    views = [staged_input(program, view, view.dtype) for view in views]
    program.add(_look(rule, *(view.dtype for view in views)), record, *views)
    return program.plan()


@routine
def _look(tile: Tile, rule: str, *stored: DType) -> None:
    tally, *grids = tile.grids(FLOAT64, *stored)
    record, real = tally.start, scalars.real_dtype(stored)
    relative, absolute = record[_RELATIVE], record[_ABSOLUTE]
    flags = np.dtype(f"i{real.itemsize}")

    def is_unsure(place: Place) -> Value:
        for grid in grids:
            place.moved(0, _AHEAD).prefetch(grid)
        got, wanted = (place.load(grid).astype(real) for grid in grids)
        if rule == "ulps":
            right = _is_within_ulps(got, wanted, absolute, stored[0])
        else:
            size = abs(wanted)
            size = simd.maximum(simd.maximum(abs(got), size), 1.0) if rule == "eps" else size
            right = _is_within(got, wanted, size * relative + absolute)
        if rule != "eps":
            right |= (got != got) & (wanted != wanted)
        return -(~(right | (got == wanted))).astype(flags)

    for row in loop(0, tile.rows):
        line = Across(tile, row, simd.lanes_of(real), 2)
        with when(line.fold(operator.or_, as_value(0, flags), is_unsure) != 0):
            record[_UNSURE] = 1.0


def _is_within(got: Value, wanted: Value, allowed: Value) -> Value:
    if got.dtype == FLOAT32:  # less whatever float32's rounding may have added
        allowed = simd.fma(allowed, 1 - 2.0**-20, -(2.0**-120))
    return abs(got - wanted) < allowed


def _is_within_ulps(got: Value, wanted: Value, ulps: Value, dtype: DType) -> Value:
    """Both must be finite and of one sign."""
    signed = np.dtype(f"i{dtype.itemsize}")
    ours, theirs = (
        (narrow(near, dtype) if dtype in HALVES else near).view(signed)
        for near in (convert(got, dtype), convert(wanted, dtype))
    )
    infinity = int(np.array(math.inf, dtype).view(signed))
    largest = simd.maximum(ours & np.iinfo(signed).max, theirs & np.iinfo(signed).max)
    is_near = abs(ours - theirs) <= convert(ulps, signed)
    return is_near & ((ours ^ theirs) >= 0) & (largest < infinity)
