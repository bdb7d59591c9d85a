"""Casts to and from each float8, beside a copy of the wider array.

    python benchmarks/float8.py [--elements N] [--threads N] [--wide DTYPE]

A cast moves fewer bytes than that copy, so its speed is given in two ways: in elements, and in
bytes read and written. The target is half the speed of the copy in bytes, which is the harder one.
The copy is the faster of NumPy's and ours. Exits with 1 on a miss.
"""

import argparse
import sys
import timeit
from collections.abc import Callable
from functools import partial

import numpy as np

from nd4py.core import ops, set_thread_count
from nd4py.core.arrays import dtypes

LEAST, ROUNDS, BURST = 0.5, 3, 4


def seconds(calls: dict[str, Callable]) -> dict[str, float]:
    """The median of the best of each burst. The calls take turns, to meet the same machine."""
    times = {name: [] for name in calls}
    for _ in range(ROUNDS + 1):
        for name, call in calls.items():
            times[name].append(min(timeit.repeat(call, number=1, repeat=BURST)))
    return {name: float(np.median(taken[1:])) for name, taken in times.items()}


def shares(x: np.ndarray, narrow: np.dtype) -> dict[str, float]:
    """Each cast's elements in a second, over the copy's."""
    other, codes = np.empty_like(x), np.empty(x.shape, narrow)
    taken = seconds(
        {
            "numpy": partial(np.copyto, other, x),
            "ours": partial(ops.identity, x, out=other),
            "to": partial(ops.cast, x, dtype=narrow.name, out=codes),
            "to, saturating": partial(ops.cast, x, dtype=narrow.name, saturate=True, out=codes),
            "from": partial(ops.cast, codes, dtype=x.dtype.name, out=other),
        }
    )
    copy = min(taken.pop("numpy"), taken.pop("ours"))
    return {name: copy / one for name, one in taken.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--elements", type=int, default=4096 * 4096)
    parser.add_argument("--threads", type=int, action="append")
    parser.add_argument("--wide", action="append", choices=["float32", "bfloat16", "float16"])
    options = parser.parse_args()
    values = np.random.default_rng(0).standard_normal(options.elements, np.float32) * 8
    misses = 0
    for threads in options.threads or (1, 2):
        set_thread_count(threads)
        for wide in options.wide or ("float32", "bfloat16", "float16"):
            x = ops.cast(values, dtype=wide)
            in_bytes = (x.itemsize + 1) / (2 * x.itemsize)
            print(f"{wide}, {threads} thread(s): times a copy in bytes, and in elements")
            for narrow in dtypes.FLOAT8S:
                found = shares(x, narrow)
                misses += sum(one * in_bytes < LEAST for one in found.values())
                cells = (f"{way} {one * in_bytes:.2f}× ({one:.2f}×)" for way, one in found.items())
                print(f"  {narrow.name:16}", "   ".join(cells))
    print(f"{misses} below {LEAST}×" if misses else f"All reach {LEAST}×.")
    sys.exit(bool(misses))


if __name__ == "__main__":
    main()
