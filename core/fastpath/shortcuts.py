"""Makes a repeated `cpu` call cheap: what depends only on layouts and arguments is done once.

The second time that a call comes, it is traced on stand-ins. From then on only the checks that
read values are made. If its kernel reads none, the kernel's plans are replayed directly.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from nd4py.core import dispatch
from nd4py.core.arrays.dtypes import DEFAULTS
from nd4py.core.arrays.tracing import NeedsValues, StandIn, Step
from nd4py.core.arrays.types import Array
from nd4py.core.backends.cpu.runtime import memory
from nd4py.core.backends.engine import load_engine
from nd4py.core.declare.call import Call
from nd4py.core.declare.operands import Binder
from nd4py.core.declare.record import Delegated, Op
from nd4py.core.errors import OpError
from nd4py.core.forking import IMPORTING

Shortcut: TypeAlias = Callable[[tuple[Array, ...], Array | None], Any]
"""From the inputs and `out` to the result. It gives `None` where the long way must be taken."""

_KEPT = 256  # Shortcuts for each op: more layouts than a model uses, in little memory.
_SEEN_ONCE: Any = 0


class Shortcuts:
    """One op's shortcuts, by the `digest` of the arrays' layouts and the `repr` of the arguments.

    A shortcut compares the layouts themselves, so digests may collide. As text, arguments
    such as 1, 1.0 and True stay apart.
    """

    def __init__(self, op: Op) -> None:
        self.known: dict[tuple[int, str], Shortcut | None] = {}
        self.latest: dict[str, Shortcut] = {}
        """By arguments, the one that served last. Trying it first saves a loop the digest."""
        self.digest: Callable[[int, int], int] = lambda inputs, out: 0
        self._op = op

    def run(self, given: tuple[Any, ...], out: Any, args: Any, bind: Binder, target: str) -> Any:
        """The result, or a tuple of them. `bind` makes the call from any arrays like `given`."""
        key = self.digest(id(given), id(out)) if target == "cpu" else 0, repr(args) if args else ""
        shortcut = self.known.get(key)
        if shortcut and (result := shortcut(given, out)) is not None:
            return result
        call = bind(given)
        outputs = () if out is None else out if isinstance(out, list | tuple) else (out,)
        results = dispatch.run(call, outputs, target)
        if shortcut is _SEEN_ONCE:
            self.known[key] = trace(self._op, given, out, bind)
        elif (
            target == "cpu" and _has_kernel(self._op) and key not in self.known and _is_plain(args)
        ):
            self._note(given, out, key[1])
        return tuple(results) if call.several else results[0]

    def _note(self, given: tuple[Any, ...], out: Any, arguments: str) -> None:
        with IMPORTING:
            from nd4py.core.backends.cpu.runtime.objects import layout_digester  # It needs Numba.

        self.digest = layout_digester()
        if len(self.known) >= _KEPT:
            self.known.clear()
            self.latest.clear()
        if layouts := self.digest(id(given), id(out)):
            self.known[layouts, arguments] = _SEEN_ONCE


def _has_kernel(op: Op) -> bool:
    return not isinstance(op.kernel, Delegated)


def _is_plain(value: Any) -> bool:
    """Whether an argument's `repr` describes it fully, so that it can serve as a key."""
    if isinstance(value, dict | list | tuple):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return value is None or isinstance(value, int | float | str | np.generic | np.dtype)


def _traced(step: Callable[[], Any]) -> Any:
    try:
        return step()
    except (NeedsValues, Exception):  # The real call has succeeded, so it is the stand-ins' doing.
        return None


def trace(op: Op, given: Sequence[Array], out: Array | None, bind: Binder) -> Shortcut | None:
    """The shortcut for a call that has succeeded on arrays of these layouts, if there is one."""
    if not _has_kernel(op):
        return None
    with IMPORTING:
        from nd4py.core.backends.cpu.runtime.objects import layout_matcher  # It needs Numba.

    checks: list[Step] = []
    stand_ins = [StandIn(array, root, checks) for root, array in enumerate(given)]
    call = _traced(lambda: bind(stand_ins))
    if call is None or not _traced(lambda: _is_direct(call, stand_ins, out)):
        return None
    defaults, matches = dict(DEFAULTS), layout_matcher(given, out)
    if op.mutates or any(callable(like.shape) for like in call.results):
        unplanned = None if out is not None else _unplanned(call, len(given))

        def calling_the_kernel(given: tuple[Array, ...], out: None) -> Any:
            applies = defaults == DEFAULTS and matches(id(given), id(out))
            return unplanned(given) if unplanned and applies and _passes(checks, given) else None

        return unplanned and calling_the_kernel  # type: ignore[return-value]
    forms = [(tuple(like.shape), like.dtype, like.order) for like in call.results]
    outs = [np.empty(*form) for form in forms] if out is None else [out]
    launch = _traced(lambda: _recorded(call, given, outs)) or _launcher(call, len(given))
    makers = [memory.maker(*form) for form in forms]
    make = makers[0]

    def making_several(given: tuple[Array, ...], out: None) -> Any:
        if defaults != DEFAULTS or not matches(id(given), id(out)):
            return None
        if checks and not _passes(checks, given):
            return None
        outs = tuple([maker() for maker in makers])
        launch(given + outs)
        return outs

    def making_one(given: tuple[Array, ...], out: Any) -> Any:
        if defaults != DEFAULTS or not matches(id(given), id(out)):
            return None
        if checks and not _passes(checks, given):
            return None
        if out is None:
            out = make()
        else:
            for array in given:
                # Two arrays that each own their memory cannot overlap.
                may_overlap = array is out or array.base is not None or out.base is not None
                if may_overlap and dispatch.is_in_the_way(call, array, out):
                    return None
        launch(given + (out,))  # noqa: RUF005  (unpacking is slower)
        return out

    return making_several if call.several else making_one  # type: ignore[return-value]


def _passes(checks: Sequence[Step], given: tuple[Array, ...]) -> bool:
    try:
        for check in checks:
            check(given)
    except OpError:  # The long way says why.
        return False
    return True


def _is_direct(call: Call, stand_ins: Sequence[StandIn], out: Array | None) -> bool:
    """Whether the kernel can take the arrays as they are, with nothing to do before or after."""
    if not call.results:
        return False
    unchanged: list[bool] = []
    call.map_inputs(
        lambda array, dtype: unchanged.append(
            any(array is one for one in stand_ins) and array.dtype == dtype and array.flags.aligned
        )
    )
    fits = not call.reads_output if out is None else out.flags.aligned and not call.several
    return fits and all(unchanged) and (out is None or out.dtype == call.results[0].dtype)


def _recorded(call: Call, given: Sequence[Array], outs: Sequence[Array]) -> Any:
    with IMPORTING:
        from nd4py.core.fastpath.replay import Recorder  # It needs Numba.

    recorder = Recorder([*given, *outs])
    written = [StandIn(out, len(given) + index) for index, out in enumerate(outs)]
    kernel: Any = call.op.kernel
    kernel(recorder, written if call.several else written[0], *call.inputs, **call.args)
    return recorder.replay()


def _unplanned(call: Call, count: int) -> Step | None:
    """From the inputs to the results, for a kernel that changes inputs or makes its own outputs."""
    if any(call.inputs[index] is None for index in call.op.mutates):
        return None
    roots = {index: call.inputs[index].root for index in call.op.mutates}
    pairs = [(root, other) for root in roots.values() for other in range(count) if other != root]
    makers = [
        None if callable(like.shape) else memory.maker(tuple(like.shape), like.dtype, like.order)
        for like in call.results
    ]
    launch = _launcher(call, count)

    def run(given: tuple[Array, ...]) -> Any:
        if pairs and any(np.may_share_memory(given[one], given[other]) for one, other in pairs):
            return None
        outs: list[Any] = [
            given[roots[i]] if i in roots else make and make() for i, make in enumerate(makers)
        ]
        made = launch((*given, *outs))
        if None in makers:
            return tuple(made) if call.several else made
        return tuple(outs) if call.several else outs[0]

    return run


def _launcher(call: Call, count: int) -> Step:
    """Calls the kernel, on the `count` inputs followed by the outputs."""
    kernel: Any = call.op.kernel
    engine, args, several = load_engine("cpu"), call.args, call.several
    places = call.map_inputs(lambda stand_in, _: stand_in.root)
    in_order = places[:count] == list(range(count))
    absent = (None,) * (len(places) - count)

    def picked(place: Any, arrays: tuple[Array, ...]) -> Any:
        if isinstance(place, list):
            return [arrays[root] for root in place]
        return None if place is None else arrays[place]

    def launch(arrays: tuple[Array, ...]) -> Any:
        inputs = arrays[:count] + absent if in_order else [picked(p, arrays) for p in places]
        return kernel(engine, list(arrays[count:]) if several else arrays[count], *inputs, **args)

    return launch
