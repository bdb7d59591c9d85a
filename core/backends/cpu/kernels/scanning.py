"""The scan engine: running folds along the last axis."""

from functools import lru_cache

from nd4py.core.arrays.types import Array, DType
from nd4py.core.backends import scalars
from nd4py.core.backends.cpu.kernels import folding
from nd4py.core.backends.cpu.kernels.folding import Combiner
from nd4py.core.backends.cpu.maths.scalar_code import Function
from nd4py.core.backends.cpu.simd import Variable
from nd4py.core.backends.cpu.tiling.axes import SHORT, Layout, layout_of, line_and_others
from nd4py.core.backends.cpu.tiling.lines import lines
from nd4py.core.backends.cpu.tiling.moves import staged_input, staged_output
from nd4py.core.backends.cpu.tiling.plans import BUFFERED_TILE, KEPT_PLANS, Plan, Program
from nd4py.core.backends.cpu.tiling.routines import Tile, routine
from nd4py.core.backends.cpu.tiling.totals import Totals
from nd4py.core.backends.folds import Fold


def scan(fold: Fold, out: Array, x: Array, exclusive: bool = False) -> None:
    if out.size:
        plan = _plan(Function(fold.combine), fold.neutral, exclusive, layout_of(out), layout_of(x))
        plan.run(out, x)


@lru_cache(KEPT_PLANS)
def _plan(combine: Function, neutral: float, exclusive: bool, out: Layout, x: Layout) -> Plan:
    real = scalars.real_dtype([out[2], x[2]])
    working = scalars.working_type(out[2], real)
    combiner = folding.combiner_for(combine, working, real)
    line, others, beside = line_and_others(out[0], (out, x))
    across = beside.size < SHORT or abs(line.steps[0]) < abs(beside.steps[0])
    if across:
        program = Program([*others, line], beside, line, BUFFERED_TILE // line.size, BUFFERED_TILE)
    else:
        rows = max(4, BUFFERED_TILE // beside.size)
        program = Program([*others, line], line, beside, rows, BUFFERED_TILE)
    start = Fold(combine.definition, neutral).start(working)
    totals = Totals(program, across).starting_at(start, folding.running_dtype(combiner, working))
    values = staged_input(program, program.operand(1, x[2]), working)
    with staged_output(program, program.operand(0, out[2]), working) as target:
        code = _scan(combiner, across, exclusive, working, totals.dtype)
        program.add(code, target, values, totals)
    return program.plan(1.0 if across else 0.2)


@routine
def _scan(
    tile: Tile, combiner: Combiner, across: bool, exclusive: bool, working: DType, running: DType
) -> None:
    out, values, totals = tile.grids(working, working, running)
    combine = folding.generator_of(combiner, running)
    for line in lines(tile, across, 0 if across else folding.lanes_for(combiner, working), 2):
        total = Variable(line.summary.load(totals))
        for place in line.places():
            before = total.value
            total.value = combine(before, place.load(values).astype(running))
            place.store(out, (before if exclusive else total.value).astype(working))
        line.summary.store(totals, total.value)
