"""Declares an op that is wired from other ops, by views and calls alone.

The wiring is written once. Its reference calls the parts' references and its kernel calls their
kernels, so the two still share no arithmetic.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.steps import widened
from nd4py.core.declare.call import check_args
from nd4py.core.declare.record import Op
from nd4py.core.declare.registry import declare, find_op


class Parts:
    """Each op as a method, as in `parts.matmul(a, b)`."""

    def __init__(self, engine: Engine | None = None) -> None:
        """Without an engine, the references run."""
        self._engine = engine

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(self._run, find_op(name))

    def either(self, reference: Callable[..., Any], kernel: Callable[..., Any], *given: Any) -> Any:
        """Runs a part that is no op. Its kernel gets the engine first, and makes its results."""
        return reference(*given) if self._engine is None else kernel(self._engine, *given)

    def constant(self, array: Array) -> Array:
        return array if self._engine is None else self._engine.asarray(array)

    def where(self, condition: Array | None, x: Array) -> Array:
        """`x`, with zeros outside the `condition` if there is one."""
        if condition is None:
            return x
        return self.select(condition, x, self.constant(np.zeros((), x.dtype)))

    def _run(self, op: Op, *inputs: Any, **given: Any) -> Any:
        args, kernel = check_args(op, given), op.kernel
        if self._engine is None:
            return op.reference(*inputs, **args)
        assert callable(kernel)
        likes = op.infer(*inputs, **args)
        outs = [
            self._engine.empty(*like[:2]) for like in (likes if type(likes) is list else [likes])
        ]
        kernel(self._engine, out := outs if type(likes) is list else outs[0], *inputs, **args)
        return out


def composite(wiring: Callable[..., Any], name: str = "", **fields: Any) -> Op:
    """Declares the op `wiring(parts, *inputs, **args)`. Half types are rounded once, at the end."""

    def kernel(engine: Engine, out: Any, *inputs: Any, **args: Any) -> None:
        wide = [array if array is None else widened(engine, array) for array in inputs]
        results = wiring(Parts(engine), *wide, **args)
        for one, result in (
            zip(out, results, strict=True) if type(out) is list else [(out, results)]
        ):
            engine.copy(one, result)

    fields.setdefault("summary", inspect.getdoc(wiring))
    return declare(partial(wiring, Parts()), name or wiring.__name__, kernel=kernel, **fields)
