"""How near `nd4py bench` comes to a kernel's true time. It takes under half a minute.

    python benchmarks/overhead.py

The true time is that of a bare `timeit` loop on the same arrays, which waits for each result. It
takes turns with the benchmark's own sampler. The targets are under 50 ns added to a short call, and
5% for a threaded or asynchronous one. JAX is timed if it is there.
"""

import sys
import timeit
from importlib.util import find_spec
from statistics import median

import numpy as np
import overhead_kernels

from nd4py.runner.bench.timing import contenders
from nd4py.runner.bench.timing.shared_arrays import SharedArrays
from nd4py.runner.bench.timing.timed_kernel import TimedKernel
from nd4py.runner.execute.context import CaseContext
from nd4py.runner.settings import Settings
from nd4py.suites.model.arrays import ArraySpec
from nd4py.suites.model.case import Case

MOST_ADDED_SECONDS, MOST_SHARE = 50e-9, 0.05
ROUNDS = 400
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
    name = statement.removeprefix("asarray(").partition("(")[0]
    inputs = (ArraySpec(shape=(size,), random="normal"),)
    inplace = (0,) if statement == IN_PLACE else ()
    case = Case(name=name, op=op, kernel=f"overhead_kernels:{name}", inputs=inputs, inplace=inplace)
    contenders.prepare_process(case)
    context = CaseContext(case, Settings())
    contender = context.contender(case)
    kernel = TimedKernel(SharedArrays(context), contender, contenders.clock_for(contender, context))
    kernel.qualify()
    entries = {"x": kernel.trial.inputs[0], "out": kernel.trial.outputs[0]}
    arrays = {key: entry.buffer.array for key, entry in entries.items() if entry}
    timer = timeit.Timer(
        statement, globals={**vars(overhead_kernels), **arrays, "asarray": np.asarray}
    )
    calls = max(round(3e-4 / kernel.sample()), 1)
    # The first two repeats bring the bare loop to its steady state.
    rounds = [(timer.repeat(3, calls)[-1] / calls, kernel.sample()) for _ in range(ROUNDS)]
    kernel.finish()
    bare = median(bare for bare, _ in rounds)
    return bare, bare * median(timed / bare for bare, timed in rounds)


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
