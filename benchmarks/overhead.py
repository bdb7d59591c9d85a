"""What `nd4py bench` adds to a timed call. The target is under 1 µs.

    python benchmarks/overhead.py

Each kernel is timed by `nd4py bench` and by a bare `timeit` loop. One that works in place has its
input restored between calls, so each of its calls has a clock reading to itself.
"""

import tempfile
import timeit
from pathlib import Path
from statistics import median

import numpy as np
from support import bench

KERNELS = """
from numpy import negative

def into(x, out):
    negative(x, out)

def returning(x):
    return negative(x)

def in_place(x):
    negative(x, x)
"""
CALLS = {"into": "into(x, out)", "returning": "returning(x)", "in_place": "in_place(x)"}
TARGET_SECONDS = 1e-6


def main() -> None:
    names = {"x": np.ones(16, np.float32), "out": np.ones(16, np.float32)}
    exec(KERNELS, names)
    added = []
    print("| Kernel | Bare loop | nd4py bench | Added |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernels.py")
        path.write_text(KERNELS)
        for name, call in CALLS.items():
            flags = ["--inplace", 0] if name == "in_place" else []
            timing = (
                bench(f"{path}:{name}", "--op", "neg", "--input", 16, *flags).cases[0].own_timing
            )
            assert timing is not None
            bare = median(timeit.repeat(call, globals=names, number=2000, repeat=101)) / 2000
            added.append(timing.median - bare)
            figures = (f"{seconds * 1e9:.0f} ns" for seconds in (bare, timing.median, added[-1]))
            print(f"| `{call}` | {' | '.join(figures)} |")
    raise SystemExit(max(added) >= TARGET_SECONDS)


if __name__ == "__main__":
    main()
