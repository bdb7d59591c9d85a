"""Runs a layer's ops on its network's target, and remembers where each of them ran."""

from functools import cache
from typing import Any

from nd4py.core.arrays.types import Array
from nd4py.core.declare import Delegated, Op, find_op
from nd4py.core.ops import as_function


class Launcher:
    """Calls ops on one target, and records which ones it has called."""

    def __init__(self, target: str) -> None:
        self.target = target
        self.kernels: dict[str, str] = {}
        """For each op so far, the target whose kernel ran it."""
        self._function = cache(as_function)  # Each learns shortcuts for its repeated calls.

    def __call__(self, op: Op | str, *inputs: Array, **args: Any) -> Any:
        op = find_op(op) if isinstance(op, str) else op
        self.kernels[op.name] = "reference" if isinstance(op.kernel, Delegated) else self.target
        return self._function(op)(*inputs, target=self.target, **args)
