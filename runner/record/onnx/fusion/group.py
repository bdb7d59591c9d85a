"""Nodes that may be one call, and the test of whether they are."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import takewhile
from typing import Any, TypeAlias

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.declare.call import Call
from nd4py.runner.record.onnx.graph import Node
from nd4py.runner.record.onnx.mappings.caller import Caller, dtype_of
from nd4py.runner.record.onnx.nodes import run_mapped

Values: TypeAlias = Mapping[str, Any]
Guess: TypeAlias = Callable[[Caller, Values], Array]

# Authors round constants such as sqrt(2 / pi) to five or six digits, and half types to fewer.
_LEAST_TOLERANCE, _ROUNDINGS = 2e-5, 2
_PLAIN_FLOATS = (dtypes.FLOAT64, dtypes.FLOAT32, *dtypes.HALVES)
# An op refuses, a shape does not fit, or what a guess needs is made inside the group.
_MISFITS = (ValueError, LookupError)


def is_float_cast(node: Node) -> bool:
    return node.kind == "Cast" and dtype_of(node.attributes["to"]) in _PLAIN_FLOATS


class Group:
    """Nodes in the order in which they run. Only the last makes a value that others read."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.nodes = list(nodes)
        made = {name for node in self.nodes for name in node.outputs}
        self.reads = [name for node in self.nodes for name in node.reads if name not in made]

    @property
    def place(self) -> str:
        """The module that all the nodes are in."""
        levels = zip(*(node.place.split(".") for node in self.nodes), strict=False)
        shared = takewhile(lambda names: len(set(names)) == 1, levels)
        return ".".join(names[0] for names in shared) or self.nodes[-1].place

    def guesses(self, values: Values) -> Iterator[Guess]:
        """The calls that it may be, given what it reads."""
        raise NotImplementedError

    def probes(self, values: Values) -> list[Values]:
        """Inputs on which a wrong guess would show."""
        return [values]

    def fuse(self, values: Values) -> tuple[Array, list[Call]] | None:
        """The result and its calls, if a guess agrees with the pieces in float64."""
        types = [one.dtype for one in values.values() if one.dtype in _PLAIN_FLOATS]
        steps = [_ROUNDINGS * float(dtypes.finfo(dtype).eps) for dtype in types]
        tolerance = max([_LEAST_TOLERANCE, *steps])
        try:
            if not (guesses := list(self.guesses(values))):
                return None
            probes = [_widened(probe) for probe in self.probes(values)]
            trials = [(probe, self._in_pieces(probe)) for probe in probes]
        except _MISFITS:
            return None
        for guess in guesses:
            if all(_agrees(guess, *trial, tolerance) for trial in trials):
                call = Caller()
                return np.asarray(guess(call, values), order="C"), call.calls
        return None

    def _in_pieces(self, probe: Values) -> Array:
        values = dict(probe)
        for node in self.nodes:
            made = [values[node.inputs[0]]] if is_float_cast(node) else run_mapped(node, values)[0]
            values.update(zip(node.outputs, made, strict=False))
        return values[self.nodes[-1].outputs[0]]


def _widened(values: Values) -> Values:
    return {
        name: one.astype(np.float64) if one.dtype in _PLAIN_FLOATS else one
        for name, one in values.items()
    }


def _agrees(guess: Guess, probe: Values, wanted: Array, tolerance: float) -> bool:
    try:
        got = guess(Caller(), probe)
    except _MISFITS:
        return False
    is_finite = np.isfinite(wanted)
    if got.shape != wanted.shape or not is_finite.any():
        return False
    largest = np.abs(wanted[is_finite]).max()
    return bool((np.abs(got - wanted)[is_finite] <= tolerance * largest).all())
