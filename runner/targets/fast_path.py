"""The `cpu` target's second path: the shortcut that a repeated call of `nd4py.core.ops` takes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nd4py.core.declare.call import Call
from nd4py.core.fastpath import shortcuts
from nd4py.runner.arrays.buffer import Buffer
from nd4py.runner.arrays.memory import HOST
from nd4py.runner.targets.binding import bind_invocation
from nd4py.suites.model.case import Invocation


def fast_call(
    call: Call,
    invocation: Invocation,
    inputs: Sequence[Buffer | None],
    outputs: Sequence[Buffer | None],
) -> Callable[[], bool] | None:
    """The call by its shortcut, if it has one. It gives False where the shortcut declines.

    As for a user, the shortcut is traced on other arrays of the same layouts.
    """
    given = [buffer for buffer in inputs if buffer is not None]
    homes = [buffer for buffer in outputs if buffer is not None]
    if not homes or len(given) < len(inputs) or len(homes) < len(outputs):
        return None

    def bind(arrays: Sequence[Any]) -> Call:
        bound = bind_invocation(call.op, invocation, arrays)
        if call.op.distribution:  # The case may have left its seed to the runner.
            bound.args["seed"] = call.args["seed"]
        return bound

    arrays = tuple(buffer.within(HOST) for buffer in given)
    twins = tuple(buffer.view_of(np.empty_like(buffer.cells)) for buffer in given)
    # A shortcut for several outputs takes no `out`, and makes them itself.
    out = None if call.several else homes[0].within(HOST)
    twin_out = None if call.several else homes[0].view_of(np.empty_like(homes[0].cells))
    shortcut = shortcuts.trace(call.op, twins, twin_out, bind)
    if shortcut is None:
        return None

    def run() -> bool:
        results = shortcut(arrays, out)
        if results is not None and call.several:
            for home, result in zip(homes, results, strict=True):
                home.within(HOST)[...] = result
        return results is not None

    return run
