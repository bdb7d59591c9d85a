"""Other libraries, as targets and as the peers of a benchmark.

Each has a module here with `RECIPES`, its table of ops; `has(op)`; `prepare(call, out)`, which
gives the bare call; and `to_numpy`, for what that returns. One on the host has `computes_in(op,
dtype)`, and may name the ops that the library is `LACKING` and the errors that it is `ALLOWED`.
"""

import importlib
import importlib.util
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.declare import Op
from nd4py.core.errors import Unsupported
from nd4py.core.installing import install_command
from nd4py.core.state.isolation import OwnState
from nd4py.runner.arrays.memory import HOST, Memory
from nd4py.runner.errors import Unavailable
from nd4py.runner.targets.contender import Request
from nd4py.runner.targets.peers.casts import require_defined_cast
from nd4py.runner.targets.peers.recipes import lacks
from nd4py.runner.targets.registry import find_target
from nd4py.runner.targets.target import Target
from nd4py.runner.workers.watchdog import clock

LIBRARIES = {
    "numpy": (("numpy",), "numpy"),
    "torch": (("torch",), "peers"),
    "onnxruntime": (("onnxruntime", "onnx"), "peers"),
    "cupy": (("cupy",), "cupy-cuda12x[ctk]"),
}
"""For each peer, the modules that it needs and the extra or package that has them."""
# The settings that a peer changes are our own choice, and no news.
_STATES = {name: OwnState(is_reported=False) for name in LIBRARIES}


class Peer(Target):
    """Another library as a target. Its module is imported when it is first used."""

    has_engine = False
    is_library = True
    writes_outputs = False

    def __init__(self, name: str, memory: Memory = HOST) -> None:
        super().__init__(name)
        self.memory, self.state = memory, _STATES[name]

    def probe(self) -> dict[str, Any]:
        modules, package = LIBRARIES[self.name]
        for module in modules:
            if importlib.util.find_spec(module) is None:
                install = install_command(package)
                raise Unavailable(f"{self.name} needs {module}, which is not installed: {install}")
        facts = {} if self.memory.is_host else find_target("cuda").probe()
        try:
            return {**facts, self.name: self._library.probe()}
        except (ImportError, OSError) as error:
            install = install_command(package)
            raise Unavailable(f"{self.name} cannot be imported ({error}): {install}") from None

    def declare(self, op: Op) -> dict[str, Any] | None:
        if not self._library.has(op):
            lacks(op.name in getattr(self._library, "LACKING", ()), op.name)
            return None
        if not self.memory.is_host:  # The dtypes are learnt from calls on the host.
            return None if op.distribution and not op.inputs else {}  # It would draw on the host.
        had = [dtype.name for dtype in op.dtypes if self._library.computes_in(op, dtype)]
        return {"dtype": had, "allow": getattr(self._library, "ALLOWED", {}).get(op.name)}

    def prepare(self, request: Request) -> Callable[[], Any]:
        """The bare call. It may copy constants such as weights, so prepare again if they change."""
        if request.call is None:
            raise Unsupported(f"{self.name} cannot tell what a reference of yours computes")
        for out, like in zip(request.outputs, request.call.results, strict=False):
            if out is not None:
                shape = like.shape() if callable(like.shape) else like.shape
                lacks(out.shape != tuple(shape), "output of another shape")
        is_logic = request.call.op.name.startswith("boolean_")
        lacks(is_logic and request.call.results[0].dtype != dtypes.BOOL, "logic that gives numbers")
        if request.call.op.name == "cast":
            source = self.memory.download(request.call.inputs[0])
            require_defined_cast(source, request.call.results[0].dtype)
        return self._library.prepare(request.call, next(iter(request.outputs), None))

    def collect(self, returned: Any) -> Sequence[Array]:
        several = isinstance(returned, list | tuple)
        return [self._library.to_numpy(each) for each in (returned if several else [returned])]

    @cached_property
    def _library(self) -> Any:
        with clock.compiling():
            return importlib.import_module(f"{__name__}.{self.name}")


def open_target(name: str) -> Peer:
    return Peer(name, find_target("cuda").memory if name == "cupy" else HOST)
