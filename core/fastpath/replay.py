"""Records the plans that a kernel runs, so that a small call can skip all the Python between."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from nd4py.core.arrays.dtypes import INT64
from nd4py.core.arrays.tracing import NeedsValues, StandIn, put_off
from nd4py.core.arrays.types import Array, DType, Shape
from nd4py.core.backends.cpu.runtime import memory
from nd4py.core.backends.cpu.tiling import plans
from nd4py.core.backends.engine import load_engine

# These write to their outputs by plans alone.
_PLANNED = {
    "arg_reduce", "convolve", "convolve_input_grad", "convolve_weight_grad", "convolve_winograd",
    "copy", "decode_blocks", "gather", "gemm", "gemm_blocks", "gemm_bytes",
    "map", "map_pairs", "max_pool_grad", "normalize", "pool", "reduce", "scan",
    "scatter", "softmax", "sum_pool_grad",
}  # fmt: skip
# These plan nothing, but give no result either. So a replay can call them.
_CALLED = {"argsort", "attention"}
_KEPT_BYTES = 16 << 10  # Temporaries this small take longer to make than to fill, and so are kept.


class Recorder:
    """An engine that records the plans of a call on stand-ins for `arrays`, and runs none."""

    def __init__(self, arrays: Sequence[Array]) -> None:
        self._roots, self._given = list(arrays), len(arrays)
        self._temporaries: dict[int, Callable[[], Array]] = {}
        self._steps: list[Callable[[Any], None]] = []

    def empty(self, shape: Shape, dtype: DType, order: Any = "C") -> StandIn:
        self._temporaries[len(self._roots)] = memory.maker(shape, dtype, order)
        self._roots.append(np.empty(shape, dtype, order))
        return StandIn(self._roots[-1], len(self._roots) - 1)

    def drawn_anew(self, draw: Callable[[], int]) -> StandIn:
        """A number that each replay takes from `draw`."""
        root = (number := self.empty((), INT64)).root
        self._steps.append(lambda arrays: arrays[root].fill(draw()))
        return number

    def asarray(self, array: Any) -> Any:
        return array

    def __getattr__(self, name: str) -> Callable[..., None]:
        if name in _CALLED:
            engine = getattr(load_engine("cpu"), name)
            return lambda *given, **named: self._steps.append(put_off(engine, given, named))
        if name not in _PLANNED:
            raise NeedsValues
        return partial(self._record, getattr(load_engine("cpu"), name))

    def _record(self, engine: Callable[..., None], *given: Any, **named: Any) -> None:
        known: list[tuple[Array, int | None]] = []

        def shown(value: Any) -> Any:
            if type(value) in (list, tuple):
                return [shown(entry) for entry in value]
            if isinstance(value, np.ndarray):  # The kernel made it from shapes and arguments.
                known.append((value, None))
            elif isinstance(value, StandIn):
                view = value.shown[...]  # a new object, since one array may be given twice
                known.append((view, value.root))
                return view
            return value

        operands = shown(given)
        with plans.recording() as runs:
            engine(*operands, **named)
        for plan, arrays in runs:
            if plan is None:
                known.append((arrays[0], self.empty(arrays[0].shape, arrays[0].dtype).root))
                self._roots[-1] = arrays[0]
                continue
            roots = [_root_of(array, known) for array in arrays]
            if roots[0] is None:
                raise NeedsValues
            self._steps.append(plan.replayer(list(map(self._place, arrays, roots))))

    def _place(self, array: Array, root: int | None) -> tuple[int, int]:
        if root is None:
            self._roots.append(array)
            return len(self._roots) - 1, 0
        return root, array.ctypes.data - self._roots[root].ctypes.data

    def replay(self) -> Callable[[tuple[Array, ...]], None]:
        """A function that does what was recorded, on other arrays of the same layouts."""
        steps, temporaries = self._steps, self._temporaries
        places = range(self._given, len(self._roots))
        extras: list[Any] = [
            (temporaries[i], None) if i in temporaries else (None, self._roots[i]) for i in places
        ]
        keeps = sum(self._roots[i].nbytes for i in temporaries) <= _KEPT_BYTES
        idle: list[tuple[Array, ...]] = []  # A call takes a set out, so threads share none.

        def replay(arrays: tuple[Array, ...]) -> None:
            try:
                own = idle.pop()
            except IndexError:
                own = tuple([make() if make else root for make, root in extras])
            arrays += own
            for step in steps:
                step(arrays)
            if keeps:
                idle.append(own)

        return steps[0] if len(steps) == 1 and not extras else replay


def _root_of(array: Array, known: Sequence[tuple[Array, int | None]]) -> int | None:
    """Which root an array, or a view that an engine made, belongs to. `None` for a constant."""
    roots = {root for one, root in known if one is array}
    roots = roots or {root for one, root in known if np.may_share_memory(one, array)}
    if len(roots) > 1 or (not roots and array.ndim):
        raise NeedsValues
    return roots.pop() if roots else None
