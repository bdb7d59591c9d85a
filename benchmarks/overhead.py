"""How near `nd4py bench` comes to a kernel's true time. It takes about a minute.

    python benchmarks/overhead.py

The true time is that of a bare `timeit` loop that waits for each result. The targets are under
50 ns added to a short call, and 5% for a threaded or asynchronous one. JAX is timed if it is there.
"""

import sys
import timeit
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import numpy as np
import overhead_kernels
from support import bench

MOST_ADDED_SECONDS, MOST_SHARE = 50e-9, 0.05
# Each side's quickest of so many turns counts, as the two never run at the same moment.
TURNS = 3
SHORT = ["into(x, out)", "returning(x)"]
IN_PLACE = "in_place(x)"  # It has no target: its input is restored, so each call is timed alone.
LONG = [
    "with_a_workspace(x, out)",
    "on_a_pool(x, out)",
    "on_a_new_thread(x, out)",
    "asarray(as_a_future(x))",
    "asarray(when_read(x))",
    *(["in_jax(x).block_until_ready()"] if find_spec("jax") else []),
]


def times(statement: str, op: str, size: int) -> tuple[float, float]:
    """One call's seconds in a bare loop, and by `nd4py bench`."""
    x = np.random.default_rng(0).standard_normal(size, np.float32)
    names = {**vars(overhead_kernels), "x": x, "out": x.copy(), "asarray": np.asarray}
    timer = timeit.Timer(statement, globals=names)
    name = statement.removeprefix("asarray(").partition("(")[0]
    kernel = f"{Path(overhead_kernels.__file__)}:{name}"
    flags = ["--inplace", 0] if statement == IN_PLACE else []
    calls = max(round(3e-4 / min(timer.repeat(5, 1))), 1)
    bare, timed = [], []
    for _ in range(TURNS):
        (case,) = bench(kernel, "--op", op, "--input", size, *flags).cases
        if case.own_timing is None:
            sys.exit(f"{name} got no figure: {case.failure}")
        timed.append(case.own_timing.median)
        bare.append(median(timer.repeat(201, calls)) / calls)
    return min(bare), min(timed)


def main() -> None:
    is_met = True
    print("| Kernel | Bare loop | `nd4py bench` | Added |\n| --- | --- | --- | --- |")
    for statement in (*SHORT, IN_PLACE):
        bare, timed = times(statement, "neg", 16)
        is_met &= statement == IN_PLACE or timed - bare < MOST_ADDED_SECONDS
        figures = (f"{seconds * 1e9:.0f} ns" for seconds in (bare, timed, timed - bare))
        print(f"| `{statement}` | {' | '.join(figures)} |", flush=True)
    for statement in LONG:
        bare, timed = times(statement, "tanh", 1 << 20)
        is_met &= abs(timed / bare - 1) <= MOST_SHARE
        figures = (f"{seconds * 1e6:.0f} µs" for seconds in (bare, timed))
        print(f"| `{statement}` | {' | '.join(figures)} | {timed / bare - 1:+.1%} |", flush=True)
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
