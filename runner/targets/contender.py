"""What can be put to the test: a target's own kernels, a peer library or a user's kernel."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nd4py.core.arrays.types import Array
from nd4py.core.declare import Op
from nd4py.core.declare.call import Call
from nd4py.core.state.isolation import OwnState
from nd4py.runner.arrays.memory import HOST, Memory
from nd4py.runner.results import Failure
from nd4py.runner.targets.declaration import Declaration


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
    """The one interface of whatever is tested. The runner asks it, and never asks for its class."""

    name: str
    memory: Memory = HOST
    writes_outputs = True
    """Whether it writes the buffers that it is given. If not, it returns arrays of its own."""
    refusals: tuple[type[Exception], ...] = ()
    """What it may refuse a call with, beside `OpError`."""
    state: OwnState | None = None
    """The settings of the process that it keeps between calls. nd4py's own kernels keep none."""
    left_out: Sequence[int] = ()
    """The results that it need not give, and did not in its latest call."""
    has_engine = False
    """Whether it is nd4py's own kernels, which `nd4py.core.ops` and a network know by name."""
    has_fast_path = False
    """Whether a repeated call takes another path, which is then tested too."""
    is_library = False
    """Whether it is a peer, which may keep its own copy of an input and round at every step."""
    is_timed = False
    """Whether its calls are about to be timed, and so are worth more preparation."""
    is_users = False
    """Whether it is a user's function, which gets every call as the case wrote it.

    It makes its own refusals, and may have written its outputs by then. What it allocates is
    poisoned, and a benchmark checks that it does not cache its answer.
    """

    def adapted(self, invocation: Any, call: Call | None, inputs: Sequence[Any]) -> Any:
        """The invocation, with what the contender itself says of its outputs and errors."""
        return invocation

    def prepare(self, request: Request) -> Callable[[], Any]:
        """The bare call, to be run or timed. Conversions belong here, and not inside it.

        Whatever it is given must be shared and not copied: the buffers may be refilled between
        calls. Either function may raise `Unsupported`.
        """
        raise NotImplementedError

    def declaration(self, op: Op) -> Declaration | str | None:
        """What it declares of its kernel for an op, if anything, or why it has no such kernel."""
        return None

    def collect(self, returned: Any) -> Sequence[Array]:
        """What the bare call returned, as NumPy arrays."""
        several = isinstance(returned, list | tuple)
        return [self.memory.download(array) for array in (returned if several else [returned])]

    def input_warnings(self, inputs: Sequence[Any]) -> list[str]:
        """Warnings about the inputs, before the call. Raises `CaseError` if it cannot take them."""
        return []

    def failure_hints(self, failure: Failure, args: Mapping[str, Any], returned: Any) -> list[str]:
        """Warnings for a failure that may stem from the way in which it was called."""
        return []
