"""The timed stages of `gpu.py`. They call the public ops on arrays that stay on the GPU.

Arrays of a gigabyte are needed to measure its memory, and are too large for `nd4py bench` to judge
quickly. So each result is compared here with the `cpu` kernel's or with PyTorch's.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from math import isqrt
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from nd4py.core import ops
from nd4py.core.backends.cuda.interop import as_torch
from nd4py.core.backends.engine import load_engine
from nd4py.core.declare import find_op
from nd4py.core.declare.call import bind

BANDWIDTH_SHARE, THRESHOLD_GAIN, GEMM_SHARE = 0.8, 3.0, 0.6
WARM_UP_SECONDS, ROUNDS, CALLS_IN_A_ROUND = 0.2, 9, 10

Thunk = Callable[[], Any]


class Outcome(NamedTuple):
    what: str
    measured: str
    goal: str
    is_met: bool | None = None
    """`None` if it could not be measured."""


# Each has an op, its inputs' shape, how many it takes, and its arguments.
STREAMS = [
    ("relu", (-1,), 1, {}),
    ("exp", (-1,), 1, {}),
    ("add", (-1,), 2, {}),
    ("reduce_sum", (-1,), 1, {}),
    ("reduce_sum", (-1, 4096), 1, {"axis": 1}),
    ("reduce_max", (-1, 4096), 1, {"axis": 0}),
    ("softmax", (-1, 1024), 1, {}),
    ("softmax", (-1, 4096), 1, {}),
    ("permute", (-1, 4096), 1, {"axes": (1, 0)}),
    ("permute", (-1, 64, 16, 16), 1, {"axes": (0, 2, 3, 1)}),
    ("permute", (2, 2, -1, 512), 1, {"axes": (2, 3, 1, 0)}),
]


def side_by_side(*calls: Thunk, before: Thunk | None = None) -> list[float]:
    """Each call's median seconds by events, taking turns. `before` is run ahead of every call."""
    device, repeats = load_engine("cuda").device, 1 if before else CALLS_IN_A_ROUND
    start, end = device.event(), device.event()

    def seconds(call: Thunk) -> float:
        if before:
            before()
        device.synchronize()
        start.record()
        for _ in range(repeats):
            call()
        end.record()
        return end.seconds_since(start) / repeats

    for call in calls:
        seconds(call)  # This compiles it.
        warm = time.perf_counter() + WARM_UP_SECONDS
        while time.perf_counter() < warm:
            seconds(call)
    rounds = [[seconds(call) for call in calls] for _ in range(ROUNDS)]
    return [median(times) for times in zip(*rounds, strict=True)]


def planned(op: Callable[..., Any], *inputs: Any, **args: Any) -> Thunk:
    """Repeats the op's launches, as `bench` does: planning them can outlast a pass over memory."""
    return load_engine("cuda").device.prepared(partial(op, *inputs, target="cuda", **args))


def uniform(elements: int) -> np.ndarray:
    return np.random.default_rng(0).random(elements, np.float32) * 2 - 1


def agree(got: np.ndarray, wanted: np.ndarray) -> bool:
    return bool(np.abs(got - wanted).max() <= 1e-3 * np.abs(wanted).max())


def judged(what: str, is_right: bool, measured: str, goal: str, is_met: bool) -> Outcome:
    return Outcome(what, measured if is_right else "a wrong result", goal, is_right and is_met)


def bandwidth(elements: int) -> Iterator[Outcome]:
    engine, values = load_engine("cuda"), uniform(elements)
    hosts = values, values[::-1].copy()
    sources = [engine.asarray(host) for host in hosts]
    spare = engine.empty(values.shape, values.dtype)
    copy = partial(engine.device.duplicate, spare.allocation, sources[0].allocation)
    for name, shape, count, args in STREAMS:
        op, inputs = getattr(ops, name), [source.reshape(shape) for source in sources[:count]]
        wanted = op(*(host.reshape(shape) for host in hosts[:count]), **args)
        out = engine.empty(wanted.shape, wanted.dtype)
        ours, copying = side_by_side(planned(op, *inputs, out=out, **args), copy)
        rate, roof = (count * values.nbytes + out.nbytes) / ours, 2 * values.nbytes / copying
        yield judged(
            " ".join([name, str(list(inputs[0].shape)), *(f"{k}={v}" for k, v in args.items())]),
            agree(np.asarray(out), wanted),
            f"{rate / 1e9:.0f} GB/s, {rate / roof:.0%} of a copy's {roof / 1e9:.0f}",
            f"{BANDWIDTH_SHARE:.0%}",
            rate >= BANDWIDTH_SHARE * roof,
        )


def torch_on_the_gpu() -> Any:
    import torch

    if not torch.cuda.is_available():
        raise RuntimeError(f"PyTorch {torch.__version__} cannot use this GPU")
    torch.set_float32_matmul_precision("highest")  # No TF32.
    return torch


def threshold(elements: int) -> Iterator[Outcome]:
    torch_on_the_gpu()
    from nd4py.runner.targets.peers import torch as peer

    engine = load_engine("cuda")
    original = engine.asarray(uniform(elements))
    x = original.copy()
    restore = partial(engine.device.duplicate, x.allocation, original.allocation)
    for density in (0.001, 0.01, 0.5):
        args = {"threshold": 1 - density}
        encode = partial(ops.encode_threshold, x, target="cuda", **args)
        encode_in_torch = peer.prepare(bind(find_op("encode_threshold"), [x], args), None)
        restore()
        wanted = [tensor.cpu().numpy() for tensor in encode_in_torch()]
        restore()
        is_right = all(map(np.array_equal, map(np.asarray, encode()), wanted))
        ours, theirs = side_by_side(encode, encode_in_torch, before=restore)
        yield judged(
            f"{elements} elements, {density:.1%} sent",
            is_right,
            f"{ours * 1e3:.2f} ms, {theirs / ours:.1f}× PyTorch",
            f"{THRESHOLD_GAIN:g}×",
            theirs >= THRESHOLD_GAIN * ours,
        )


def gemm(elements: int) -> Iterator[Outcome]:
    torch, engine = torch_on_the_gpu(), load_engine("cuda")
    for side in (isqrt(elements) // 4, isqrt(elements) // 2):
        a, b = map(engine.asarray, uniform(2 * side**2).reshape(2, side, side))
        out, wanted = (engine.empty((side, side), a.dtype) for _ in range(2))
        cublas = partial(torch.matmul, as_torch(a), as_torch(b), out=as_torch(wanted))
        ours, theirs = side_by_side(planned(ops.matmul, a, b, out=out), cublas)
        yield judged(
            f"float32 matmul of side {side}",
            agree(np.asarray(out), np.asarray(wanted)),
            f"{2 * side**3 / ours / 1e12:.1f} TFLOP/s, {theirs / ours:.2f}× cuBLAS",
            f"{GEMM_SHARE:g}×",
            theirs >= GEMM_SHARE * ours,
        )


STAGES = {"bandwidth": bandwidth, "threshold": threshold, "gemm": gemm}
