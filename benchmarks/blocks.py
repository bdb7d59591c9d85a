"""Products with packed weights of 4,096 by 4,096, beside ggml's and our own in float32.

    GGML_LIB=FOLDER python benchmarks/blocks.py [--format NAME] [--tokens N] [--threads N]

The folder holds a ggml that was built for this CPU. ggml is timed on the same bytes, and also on a
copy in the order that llama.cpp repacks weights into as it loads them. For one token against q4_0
and q8_0, the targets are 0.9 times ggml on the same bytes and 2.5 times our float32 product.
"""

import argparse
import sys
import time
from collections.abc import Callable
from ctypes import addressof, c_size_t, c_void_p, sizeof
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from nd4py.core import ops, set_thread_count
from nd4py.core.blocks.gguf import FORMATS

sys.path.insert(0, str(Path(__file__).parents[1] / "examples" / "ggml"))
from nd4py_ggml.graph import Graph, library

SIDE, DISTINCT_ROWS = 4096, 128
TARGETED, LEAST = ("q4_0", "q8_0"), {"ggml": 0.9, "float32": 2.5}
GGML_TYPES = {"q4_0": 2, "q8_0": 8, "q4_k": 12, "q6_k": 14, "mxfp4": 39, "nvfp4": 40}
NAME_BYTES = 64  # In a ggml tensor the name follows `data`, and `extra` follows the name.
ROUNDS, BURST_SECONDS = 6, 0.05
PAUSE_SECONDS = 0.02  # Each library's idle threads poll for a while, and would slow the other.


def in_ggml(x: np.ndarray, packed: np.ndarray, name: str, repacks: bool) -> Callable | None:
    graph = Graph()
    weights = graph.new_tensor_2d(GGML_TYPES[name], SIDE, SIDE)
    if not repacks:
        weights.contents.data = packed.ctypes.data
    elif not repacked(weights, packed):
        return None
    return graph.computing(graph.mul_mat(weights, x), np.empty((len(x), SIDE), np.float32))


def repacked(tensor: Any, packed: np.ndarray) -> bool:
    """Fills the tensor as llama.cpp does. False if this CPU has no other order for its format."""
    ggml, size = library(), c_size_t(packed.nbytes)
    kind = ggml._Z35ggml_backend_cpu_repack_buffer_typev
    allocate, base = ggml.ggml_backend_buft_alloc_buffer, ggml.ggml_backend_buffer_get_base
    kind.restype = allocate.restype = base.restype = c_void_p
    buffer = c_void_p(allocate(c_void_p(kind()), size))
    ggml.ggml_backend_tensor_alloc(buffer, tensor, c_void_p(base(buffer)))
    extra = addressof(tensor.contents) + sizeof(tensor.contents) + NAME_BYTES
    if not c_void_p.from_address(extra).value:
        return False
    ggml.ggml_backend_tensor_set(tensor, c_void_p(packed.ctypes.data), c_size_t(0), size)
    return True


def seconds(calls: dict[str, Callable]) -> dict[str, float]:
    """The median call of each one's best burst. The bursts take turns."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            time.sleep(PAUSE_SECONDS)
            marks = [time.perf_counter()]
            while len(marks) < 3 or marks[-1] < marks[0] + BURST_SECONDS:
                call()
                marks.append(time.perf_counter())
            samples[name].append(median(np.diff(marks)[1:]))
    return {name: min(each) for name, each in samples.items()}


def row(name: str, tokens: int, threads: int) -> bool:
    """Prints one row of the table, and says whether its targets are met."""
    set_thread_count(threads)
    format, rng = FORMATS[name], np.random.default_rng(0)
    some = format.encode(rng.standard_normal((DISTINCT_ROWS, SIDE)))
    packed = np.tile(some, (SIDE // DISTINCT_ROWS, 1))
    x, dense = (
        rng.standard_normal((tokens, SIDE), np.float32),
        ops.dequantize_blocks(packed, format=name),
    )
    offered = {
        "ours": partial(ops.matmul_blocks, x, packed, format=name),
        "float32": partial(ops.matmul, x, dense, transpose_b=True),
        "ggml": in_ggml(x, packed, name, repacks=False),
        "repacked": in_ggml(x, packed, name, repacks=True),
    }
    calls = {key: call for key, call in offered.items() if call}
    exact = np.tile(np.einsum("mk,nk->mn", x, format.decode(some)), SIDE // DISTINCT_ROWS)
    errors = {key: np.std(call() - exact) / np.std(exact) for key, call in calls.items()}
    if max(errors.values()) > 0.02:
        sys.exit(f"a product of {name} is wrong: the relative errors are {errors}")
    times = seconds(calls)
    ratios = {key: times[key] / times["ours"] for key in calls}
    has_targets = tokens == 1 and name in TARGETED
    is_met = all(ratios[key] >= least for key, least in LEAST.items())
    cells = [f"`{name}`", tokens, threads, f"{times['ours'] * 1e3:.3g} ms"]
    cells += [f"{ratios[key]:.2f}×" if key in calls else "" for key in list(offered)[1:]]
    cells += [f"{errors[key]:.0e}" for key in ("ours", "ggml")]
    cells.append(("met" if is_met else "MISSED") * has_targets)
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
    return is_met or not has_targets


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--format", action="append", choices=list(FORMATS))
    parser.add_argument("--tokens", action="append", type=int)
    parser.add_argument("--threads", action="append", type=int)
    options = parser.parse_args()
    print("Ours takes x in float32, and ggml quantises it to int8. Errors are relative, in RMS.")
    heads = "Format, Tokens, Threads, Ours, Over float32, Over ggml, Over ggml repacked"
    heads += ", Our error, ggml's error, Targets"
    print(f"| {heads.replace(',', ' |')} |\n|{' --- |' * (heads.count(',') + 1)}")
    verdicts = [
        row(name, tokens, threads)
        for tokens in options.tokens or (1, 128)
        for name in options.format or FORMATS
        for threads in options.threads or (1, 2)
    ]
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
