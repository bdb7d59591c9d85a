"""Finds a contender by name, inside a worker, and the clock that suits it."""

from collections.abc import Callable
from functools import cache
from typing import Any

from msgspec.structs import replace

from nd4py.core.backends.cpu.runtime.threads import set_thread_count
from nd4py.core.errors import Unsupported
from nd4py.runner.bench.machine import caches
from nd4py.runner.bench.timing.clock import DeviceClock, HostClock
from nd4py.runner.bench.timing.public import PublicFunction
from nd4py.runner.errors import CaseError, Unavailable
from nd4py.runner.execute.context import CaseContext
from nd4py.runner.targets.contender import Contender, Request
from nd4py.runner.targets.peers import Peer
from nd4py.runner.targets.registry import find_target
from nd4py.runner.targets.user.loading import load_function
from nd4py.runner.workers.watchdog import clock as watchdog
from nd4py.suites.model.address import Address
from nd4py.suites.model.case import Backward, Case

SIMULATOR = "cuda-sim"
EAGER, COMPILE = "eager", "compile"
"""The peers of a case with `like`: that code as it is, and under `torch.compile`."""


def is_kernel(source: str) -> bool:
    """Whether this is `FILE.py:FUNC` or `module:func`, and not the name of a target."""
    return bool(Address.parse(source).name)


def probe(source: str, beside: str = "", cflags: str | None = None) -> dict[str, object]:
    """Raises `Unavailable` for a peer that cannot be had, and otherwise gives facts to report."""
    if source in (EAGER, COMPILE):
        return {}
    if not is_kernel(source):
        return find_target(source).probe_in_own_state()
    try:
        with watchdog.loading():
            load_function(source, beside, cflags)
    except CaseError as error:
        raise Unavailable(str(error)) from None
    return {}


def prepare_process(case: Case) -> None:
    set_thread_count(case.threads)
    caches.steady_allocator()


def find(source: str, context: CaseContext) -> Contender:
    case = context.case
    if is_kernel(source):
        return context.contender(replace(case, kernel=source))
    if source in (EAGER, COMPILE):
        return _specification(source, context)
    if case.op is None:
        raise Unsupported(f"{source} needs an op to know what to compute")
    has_forward = case.kernel is not None and case.uses_autograd
    if has_forward and source != "torch":
        context.warn(f"{source} is timed on the gradient alone, and ours with its forward pass")
    if source in ("cpu", "reference"):
        return PublicFunction(source, case)
    is_on_gpu = source == "torch" and _is_on_gpu(context.contender(case), context)
    peer = _torch_on_gpu() if is_on_gpu else find_target(source)
    return _BothPasses(source, peer.memory) if has_forward and source == "torch" else peer


class _BothPasses(Peer):
    """PyTorch beside a kernel that is timed through autograd, and so has a forward pass too."""

    def prepare(self, request: Request) -> Callable[[], Any]:
        super().prepare(request)  # which refuses what the library lacks
        return self._library.both_passes(request.call)


def _specification(name: str, context: CaseContext) -> Contender:
    case = context.case
    if case.like is None:
        raise Unsupported(f"{name} needs a `like` to run")
    backward = replace(case.backward, kernel=None) if isinstance(case.backward, Backward) else False
    contender: Any = context.contender(replace(case, kernel=case.like, backward=backward))
    if name == COMPILE:
        import torch

        torch.compiler.reset()  # It compiles one function for only a few shapes.
        contender.function = torch.compile(contender.function, dynamic=False)
    contender.name = name
    return contender


def clock_for(contender: Contender, context: CaseContext) -> HostClock:
    if not _is_on_gpu(contender, context):
        return HostClock()
    memory: Any = contender.memory
    return DeviceClock(memory.device)


def _is_on_gpu(contender: Contender, context: CaseContext) -> bool:
    return not contender.memory.is_host and SIMULATOR not in (context.target.name, contender.name)


@cache
def _torch_on_gpu() -> Peer:
    from nd4py.runner.arrays.device_memory import memory_for

    try:
        memory_for("torch", "cuda")
    except CaseError as error:
        raise Unavailable(f"--vs torch: {error}") from None
    return Peer("torch", find_target("cuda").memory)
