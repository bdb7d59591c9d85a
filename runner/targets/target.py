"""A contender that has kernels for many ops."""

from collections.abc import Callable, Mapping
from functools import partial
from types import MappingProxyType
from typing import Any

from nd4py.core import dispatch
from nd4py.core.state.isolation import OwnState
from nd4py.runner.targets.contender import Contender, Request


class Target(Contender):
    """A library of kernels for many ops. Override `prepare` to run others than nd4py's own.

    It is made in the parent too, so neither its module nor `__init__` may import Numba or a peer.
    """

    environment: Mapping[str, str] = MappingProxyType({})
    """Variables that its workers start with."""
    has_engine = True
    most_workers: int | None = None
    """How many workers it gets at most, unless `-j` asks for more."""

    def __init__(self, name: str) -> None:
        self.name = name

    def probe(self) -> dict[str, Any]:
        """Runs in a worker, before any case. Raises `Unavailable`, or returns facts to report."""
        return {}

    def probe_in_own_state(self) -> dict[str, Any]:
        """Runs `probe` so that what its imports change in the process stays with this target."""
        with (self.state or OwnState()).entered():
            return self.probe()

    def admit(self, elements: int) -> None:
        """Raises `Unsupported` for a call or step whose largest array is too large."""

    def prepare(self, request: Request) -> Callable[[], Any]:
        assert request.call is not None
        return partial(dispatch.run, request.call, request.outputs, self.name)


class Cpu(Target):
    """nd4py's own CPU kernels."""

    has_fast_path = True
