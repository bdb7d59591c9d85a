"""Loops that do nothing but use up one resource: the arithmetic units, or the path to memory."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.runtime.compiling import kernel
from nd4py.core.backends.cpu.runtime.memory import aligned_empty
from nd4py.core.backends.cpu.runtime.threads import run_each

_CHAINS = 24 if simd.REGISTERS > 16 else 12
"""Independent sums: enough to hide the latency of a multiply-add, yet all in registers."""
_STEPS = 100_000  # Long enough to hide the cost of the call.
_STREAMS = 4
"""A core's prefetcher goes faster on several streams than on one."""
_UNROLL = 4  # Keeps the loop's own instructions from being the limit.
_TRIAL_BYTES = 32 << 20
"""A trial on one thread is short, so that even on a busy machine some escape the scheduler."""
_WITH_THREADS = 4
"""On several it is this much longer for each, so that waking them is nothing beside it."""
# For each probe: enough for one undisturbed trial, and short beside a benchmark.
_SECONDS, _FEWEST_TRIALS = 0.025, 4


def peak_gflops(dtype: str, threads: int) -> float:
    cells = np.zeros(_CHAINS * simd.lanes_of(dtype), dtype)
    steps = _STEPS * (1 if threads == 1 else _WITH_THREADS)
    parts = [(cells.copy(), steps) for _ in range(threads)]
    return 2 * cells.size * steps * threads / _best(_multiply_add, parts, 6 * _SECONDS) / 1e9


def peak_gbps(sizes: list[int], threads: int) -> list[tuple[float, float]]:
    """For each size of working set, the rate of reading and that of reading and writing."""
    cells = aligned_empty((max(sizes) // 4,), np.dtype(np.float32))
    cells[:] = 0

    def rate(probe: Any, size: int) -> float:
        passes = max(_TRIAL_BYTES * (1 if threads == 1 else _WITH_THREADS * threads) // size, 1)
        share = size // 4 // threads // 1024 * 1024 or 1024
        parts = [(cells[i * share : (i + 1) * share], passes) for i in range(threads)]
        return 4 * share * threads * passes / _best(probe, parts, _SECONDS) / 1e9

    return [(rate(_read, size), 2 * rate(_rewrite, size)) for size in sizes]


def _best(probe: Callable[..., None], parts: list[tuple[Any, ...]], seconds: float) -> float:
    """The time of the fastest trial, which is nearest to the limit: other work only slows one."""
    run_each(probe, parts)
    trials: list[float] = []
    while len(trials) < _FEWEST_TRIALS or sum(trials) < seconds:
        start = time.perf_counter()
        run_each(probe, parts)
        trials.append(time.perf_counter() - start)
    return min(trials)


@simd.staged
def _emit_multiply_add(cells: simd.Pointer, steps: Any) -> None:
    lanes = simd.lanes(cells)
    factor = simd.load(cells, 0)
    sums = [simd.Variable(simd.load(cells, chain * lanes)) for chain in range(_CHAINS)]
    for _ in simd.loop(0, steps):
        for total in sums:
            total.value = simd.fma(total.value, factor, factor)
    for chain, total in enumerate(sums):
        cells[chain * lanes] = total.value


@simd.staged
def _emit_read(cells: simd.Pointer) -> None:
    lanes, length = simd.lanes(cells), cells.shape[0] // _STREAMS
    places = [stream * length + step * lanes for stream in range(_STREAMS) for step in (0, 1)]
    seen = [simd.Variable(simd.splat(np.int32(0), lanes)) for _ in places]
    for start in simd.loop(0, length, 2 * lanes):
        for bits, place in zip(seen, places, strict=True):
            bits.value = bits.value | simd.load(cells, start + place).view(np.int32)
    for index, bits in enumerate(seen):
        cells[index * lanes] = bits.value.view(np.float32)


@simd.staged
def _emit_rewrite(cells: simd.Pointer) -> None:
    lanes = simd.lanes(cells)
    for start in simd.loop(0, cells.shape[0], _UNROLL * lanes):
        for place in range(0, _UNROLL * lanes, lanes):
            cells[start + place] = -simd.load(cells, start + place)


@kernel
def _multiply_add(cells: Array, steps: int) -> None:
    _emit_multiply_add(cells, steps)


@kernel
def _read(cells: Array, passes: int) -> None:
    for _ in range(passes):
        _emit_read(cells)


@kernel
def _rewrite(cells: Array, passes: int) -> None:
    for _ in range(passes):
        _emit_rewrite(cells)
