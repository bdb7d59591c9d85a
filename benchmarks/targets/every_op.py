"""Every op that has a kernel, on about a million elements, beside NumPy.

The inputs come from the op's own domain. NumPy's side is the peer's recipe where there is one, and
otherwise the op's plain NumPy reference, run in float32, with views copied. Results are not
compared here: the `conformance` suite does that.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from math import log2, prod
from typing import Any

import numpy as np

from nd4py.core import ops
from nd4py.core.arrays import dtypes
from nd4py.core.declare import Delegated, Op, all_ops
from nd4py.core.declare.call import Call, bind
from nd4py.core.declare.domain import Drawn, Picker
from nd4py.core.declare.samples import ordinary_values
from nd4py.core.errors import OpError, Unsupported
from nd4py.runner.targets.peers import numpy as peer
from targets.records import Figure, side_by_side

_ELEMENTS = 1 << 20
_MOST_FLOPS = 2.2e9
_BOUNDED_SIZE = 3
"""For a size that its domain keeps small: a window, a stride, a count of inputs."""
_SIDES = sorted({round(2 ** (step / 8)) for step in range(8, 161)})
_NOT_BY_DOMAIN: dict[str, tuple[list[Drawn], dict[str, Any]]] = {
    "eye": ([], {"rows": 1024}),
    "tri": ([], {"rows": 1024}),
    "fill": ([], {"shape": (_ELEMENTS,), "value": 1.5}),
    "lin_space": ([], {"start": 0, "stop": 1, "num": _ELEMENTS}),
    "range": ([], {"stop": _ELEMENTS}),
    "meshgrid": ([Drawn((1024,), dtype=dtypes.FLOAT32)] * 2, {}),
    "diag": ([Drawn((1024,), dtype=dtypes.FLOAT32)], {}),
    "diag_part": ([Drawn((1024, 1024), dtype=dtypes.FLOAT32)], {}),
    "matrix_diag": ([Drawn((1024,), dtype=dtypes.FLOAT32)], {}),
    "invert_permutation": (
        [Drawn((_ELEMENTS,), make=lambda rng: rng.permutation(_ELEMENTS), dtype=dtypes.INT64)],
        {},
    ),
}
"""The inputs and arguments of ops whose domains draw only small calls."""


class _EvenPicker(Picker):
    """Gives every free size one value, prefers matrices, and otherwise takes the first option."""

    def __init__(self, op: Op, side: int, option: int) -> None:
        super().__init__(op, dtypes.FLOAT32 if dtypes.FLOAT32 in op.dtypes else _widest(op))
        self._side, self._option = side, option

    def size(self, name: str, low: int = 0, high: int | None = None) -> int:
        if high is None or high > self._side // 2 > _BOUNDED_SIZE**2:
            return max(low, min(self._side, high or self._side))
        return max(low, min(high, _BOUNDED_SIZE))

    def choice(self, name: str, options: Sequence[Any]) -> Any:
        if name.startswith("rank"):
            return min(options, key=lambda rank: abs(rank - 2))
        return options[min(self._option, len(options) - 1)]


def _widest(op: Op) -> Any:
    return dtypes.INT32 if dtypes.INT32 in op.dtypes else op.dtypes[0]


def against_numpy(wanted: Callable[[str], bool], threads: int, budget: float) -> Iterator[Figure]:
    for op in all_ops():
        has_row = op.family == "word2vec"
        if not (has_row or isinstance(op.kernel, Delegated)) and wanted(f"{op.family}/{op.name}"):
            with np.errstate(all="ignore"):
                yield _measure(op, threads, budget / 10)


def _measure(op: Op, threads: int, budget: float) -> Figure:
    name = f"{op.family}/{op.name}"
    call = next(filter(None, (_large_call(op, option) for option in range(3))), None)
    if call is None:
        return Figure(case=name, remark="its domain gave no valid call")
    given = [
        each for entry in call.inputs for each in (entry if isinstance(entry, list) else [entry])
    ]
    ours = partial(getattr(ops, op.name), *given, **call.args)
    theirs = {
        "reference in float32": _with_own_results(
            partial(op.reference, *call.inputs, **call.args), given
        )
    }
    with suppress(Unsupported):
        theirs = {"numpy": peer.prepare(call, None)} if peer.has(op) else theirs
    if op.mutates:  # both sides then pay for the same copy
        restore = partial(_restored, [(call.inputs[i], call.inputs[i].copy()) for i in op.mutates])
        ours, theirs = restore(ours), {key: restore(each) for key, each in theirs.items()}
    figure = side_by_side(name, ours, theirs, threads, budget)
    figure.remark = " ".join("x".join(map(str, array.shape)) or "1" for array in call.arrays)
    return figure


def _with_own_results(compute: Callable[[], Any], inputs: list[Any]) -> Callable[[], Any]:
    """Our results are never views, so NumPy's are copied where they are."""

    def listed() -> list[Any]:
        return list(made) if isinstance(made := compute(), list | tuple) else [made]

    results = list(map(np.asarray, listed()))
    is_view = [
        0 in one.strides or any(np.may_share_memory(one, other) for other in inputs + results[:n])
        for n, one in enumerate(results)
    ]
    return lambda: [np.array(x) if view else x for x, view in zip(listed(), is_view, strict=True)]


def _restored(pairs: list[tuple[Any, Any]], call: Callable[[], Any]) -> Callable[[], Any]:
    def run() -> Any:
        for array, before in pairs:
            np.copyto(array, before)
        return call()

    return run


def _large_call(op: Op, option: int) -> Call | None:
    """The largest valid call whose arrays stay near a million elements."""
    if op.name in _NOT_BY_DOMAIN:
        return _bound(op, *_NOT_BY_DOMAIN[op.name])
    draws = []
    for side in _SIDES:
        pick = _EvenPicker(op, side, option)
        with suppress(OpError):
            drawn = pick.draw()
            if max((prod(one.shape) for one in drawn if one), default=0) > 1.2 * _ELEMENTS:
                break
            draws.append((drawn, pick.args))
    while draws:
        drawn, args = draws.pop()
        with suppress(OpError):
            call = _bound(op, drawn, args)
            largest = max(map(prod, call.result_shapes()), default=0)
            if largest <= 4 * _ELEMENTS and call.flop_count() <= _MOST_FLOPS:
                return call
            del draws[len(draws) - int(log2(largest / _ELEMENTS + 1)) :]  # far too large
    return None


def _bound(op: Op, drawn: Sequence[Drawn | None], args: dict[str, Any]) -> Call:
    rng = np.random.default_rng(0)
    return bind(op, [one and ordinary_values(one, rng) for one in drawn], args)
