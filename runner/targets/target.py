"""A contender that has kernels for many ops."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any

from nd4py.core import dispatch
from nd4py.core.declare import Op
from nd4py.core.errors import Unsupported
from nd4py.core.state.isolation import OwnState
from nd4py.runner.errors import Unavailable, UsageError, summary_of
from nd4py.runner.targets.contender import Contender, Request
from nd4py.runner.targets.declaration import Declaration
from nd4py.runner.workers.watchdog import clock

__all__ = ["Target", "Unavailable"]

NOT_MAPPED = "not mapped"
"""The words for a gap that is the target's, and may not be its library's."""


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

    def declare(self, op: Op) -> Mapping[str, Any] | None:
        """Runs in a worker. Gives the keys of a `Declaration`, or `None` for an op not mapped.

        Raises `Unsupported` for one that the library is known to lack.
        """
        return {}

    def declaration(self, op: Op) -> Declaration | str | None:
        if op.name not in self._declarations:
            self._declarations[op.name] = self._read_declaration(op)
        return self._declarations[op.name]

    @cached_property
    def _declarations(self) -> dict[str, Declaration | str | None]:
        return {}

    def _read_declaration(self, op: Op) -> Declaration | str | None:
        try:
            with clock.loading(), (self.state or OwnState()).entered():
                keys = self.declare(op)
            if keys is None:
                return f"{op.name} is {NOT_MAPPED} for {self.name}"
            declared = Declaration.parse(op, keys) if keys else None
        except Unsupported as error:
            return str(error) or f"{self.name} has no {op.name}"
        except Exception as error:
            cause = summary_of(error)
            raise UsageError(
                f"the {self.name} target's declaration of {op.name}: {cause}"
            ) from None
        return declared if not declared or declared.dtype else f"{self.name} has no {op.name}"

    def require_kernels(self) -> None:
        """Raises `Unavailable` if it can hold arrays for a user's kernels, but not run its own."""

    def admit(self, elements: int) -> None:
        """Raises `Unsupported` for a call or step whose largest array is too large."""

    def prepare(self, request: Request) -> Callable[[], Any]:
        assert request.call is not None
        return partial(dispatch.run, request.call, request.outputs, self.name)


class Cpu(Target):
    """nd4py's own CPU kernels."""

    has_fast_path = True


def left_out(declarations: Iterable[Declaration | str | None]) -> str:
    """How many ops a target has no kernel for, by whose gap that is. "" if there are none."""
    reasons = [one for one in declarations if isinstance(one, str)]
    unmapped = sum(NOT_MAPPED in reason for reason in reasons)
    counts = {NOT_MAPPED: unmapped, "that it lacks": len(reasons) - unmapped}
    return " and ".join(f"{count} {why}" for why, count in counts.items() if count)
