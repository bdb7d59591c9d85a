"""How many calls `check` makes in one budget, beside the last release."""

import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from waiting import ND4PY

from targets.records import Figure

_RELEASE = "7965951"
_ROOT = Path(__file__).parents[2]
_BUDGET_SECONDS = 10


def beside_the_release(
    wanted: Callable[[str], bool], threads: int, budget: float
) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        (release := Path(folder, "nd4py")).mkdir()
        files = subprocess.check_output(["git", "archive", _RELEASE], cwd=_ROOT)
        subprocess.run(["tar", "-x"], input=files, cwd=release, check=True)
        for op in filter(wanted, ("softmax", "matmul", "attention")):
            ours, theirs = _calls(op, _ROOT / ".typing"), _calls(op, Path(folder))
            yield Figure(
                case=f"check --op {op}, a call",
                seconds=_BUDGET_SECONDS / ours,
                peers={"release": _BUDGET_SECONDS / theirs},
                ratios={"release": ours / theirs},
                remark=f"{ours:,} calls against {theirs:,}",
            )


def _calls(op: str, source: Path) -> int:
    hunt = f"check --op {op} --target cpu --dtype float32 --budget {_BUDGET_SECONDS} --json -"
    command = [*ND4PY, *hunt.split()]
    environment = os.environ | {"PYTHONPATH": str(source)}
    report = subprocess.run(command, env=environment, capture_output=True, check=True).stdout
    return int(json.loads(report)["cases"][0]["coverage"]["calls"])
