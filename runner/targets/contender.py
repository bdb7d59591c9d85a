"""What can be put to the test: a target's own kernels, a peer library or a user's kernel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from nd4py.core.arrays.types import Array
from nd4py.core.declare.call import Call
from nd4py.core.state.isolation import OwnState
from nd4py.runner.arrays.memory import HOST, Memory


@dataclass(slots=True)
class Request:
    """One call, with its arrays already in the contender's memory."""

    call: Call | None
    """`None` where only the user's reference says what is computed."""
    inputs: list[Any]
    """Flat, in the case's order, with `None` for one that is left out."""
    outputs: list[Any]
    """Poisoned buffers for the results, or `None` where there is none."""
    args: dict[str, Any]


class Contender:
    name: str
    memory: Memory = HOST
    writes_outputs = True
    """Whether it writes the buffers that it is given. If not, it returns arrays of its own."""
    refusals: tuple[type[Exception], ...] = ()
    """What it may refuse a call with, beside `OpError`."""
    state: OwnState | None = None
    """The settings of the process that it keeps between calls. nd4py's own kernels keep none."""

    def prepare(self, request: Request) -> Callable[[], Any]:
        """The bare call, to be run or timed. Conversions belong here, and not inside it.

        Whatever it is given must be shared and not copied: the buffers may be refilled between
        calls. Either function may raise `Unsupported`.
        """
        raise NotImplementedError

    def collect(self, returned: Any) -> Sequence[Array]:
        """What the bare call returned, as NumPy arrays."""
        several = isinstance(returned, list | tuple)
        return [self.memory.download(array) for array in (returned if several else [returned])]
