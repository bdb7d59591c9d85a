"""Captures a batch of calls as a CUDA graph, whose replay the host's launches do not hold up."""

from collections.abc import Callable
from functools import partial
from typing import Any

from nd4py.runner.bench.timing.clock import Thunk
from nd4py.runner.targets.contender import Contender


def captured(contender: Contender, call: Thunk, count: int) -> Thunk | None:
    """What replays the calls and gives the last one's result, unless they cannot be captured.

    A graph leaves out what the host and other streams do, so its result has to be judged.
    """
    memory: Any = contender.memory
    library = "nd4py" if contender.has_engine else memory.library or contender.name
    if library not in ("nd4py", "torch", "cupy"):  # Numba launches on the default stream.
        return None
    capture = {"torch": _by_torch, "cupy": _by_cupy}.get(library, memory.device.captured)
    last = [None]

    def calls() -> None:
        for _ in range(count):
            last[0] = call()

    try:
        launch = capture(calls)
    except Exception:  # It waits for the GPU, say. A real fault outlasts this.
        memory.synchronize()
        return None
    return lambda: (launch(), last[0])[1]


def _by_torch(calls: Thunk) -> Callable[[], Any]:
    import torch

    graph = torch.cuda.CUDAGraph()
    # A capture that fails would leave its own stream as the current one.
    with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(graph):
        calls()
    return graph.replay


def _by_cupy(calls: Thunk) -> Callable[[], Any]:
    import cupy

    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        try:
            calls()
        finally:
            graph = stream.end_capture()
    return partial(graph.launch, stream)
