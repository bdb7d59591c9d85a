"""How long a person waits: for the default run, for one case, and for the commands that only show.

python benchmarks/startup.py [warm] [cold] [short]

Exits with 1 if a target is missed. The targets are for two cores.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from waiting import ND4PY, Figure, measure, report

ONE_CASE = "layouts/softmax[dtype=float32,layout=bfyx,b=1,f=1,plane=[100,100]]"
ROUNDS = 5


def warm() -> Iterator[Figure]:
    measure(*ND4PY, "run")
    runs = [measure(*ND4PY, "run") for _ in range(3)]
    yield Figure("default run, warm", statistics.median(run.seconds for run in runs), "s", 5)
    yield Figure("its largest process", max(run.gigabytes for run in runs), "GB", 1)


def cold() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as cache:
        run = measure(*ND4PY, "run", env={**os.environ, "ND4PY_CACHE_DIR": cache})
    yield Figure("default run, cold", run.seconds, "s", 60)
    yield Figure("its largest process", run.gigabytes, "GB", 1)


def short() -> Iterator[Figure]:
    commands = {
        "import numba": (sys.executable, "-c", "import numba"),
        "one case": (*ND4PY, "run", "layouts", "--id", ONE_CASE),
        "one case, from all five suites": (*ND4PY, "run", "--id", ONE_CASE),
        "nd4py ops": (*ND4PY, "ops"),
    }
    rounds = [[measure(*words).seconds for words in commands.values()] for _ in range(ROUNDS + 1)]
    numba, *others = map(statistics.median, zip(*rounds[1:], strict=True))
    yield Figure("import numba", numba, "s")
    for name, seconds, most in zip(list(commands)[1:], others, (4, None, 2), strict=True):
        yield Figure(f"{name} ({seconds:.2f} s)", seconds / numba, "× import numba", most)
    for command in ("--help", "list"):
        words = (sys.executable, "-X", "importtime", *ND4PY[1:], command)
        imports = subprocess.run(words, capture_output=True, text=True, check=True).stderr
        yield Figure(f"nd4py {command}", imports.count(" numba"), "Numba modules", 0)


if __name__ == "__main__":
    report({"warm": warm, "cold": cold, "short": short})
