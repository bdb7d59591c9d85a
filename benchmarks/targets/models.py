"""The ops of recorded models, beside the library that runs each model today."""

import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from support import bench
from waiting import ND4PY

from nd4py.runner.results import Report
from targets.records import Figure

_SCRIPTS = ("smollm-float32", "smollm-bfloat16", "resnet18-plain", "whisper-tiny")
_ONNX = "minilm-onnx"
_LEAST_SHARE = 0.01
# The suites have four hundred cases, most of which take microseconds.
_SHARE_OF_BUDGET = 1 / 4


def op_by_op(wanted: Callable[[str], bool], threads: int, budget: float) -> Iterator[Figure]:
    for model in filter(wanted, (*_SCRIPTS, _ONNX)):
        peer = "onnxruntime" if model == _ONNX else "torch"
        with tempfile.TemporaryDirectory() as folder:
            suite = Path(folder, f"{model}.yaml")
            record = [*ND4PY, "record", "-o", suite]
            subprocess.run([*record, *_source(model)], check=True, capture_output=True)
            options = "--threads", threads, "--budget", budget * _SHARE_OF_BUDGET
            yield from _figures(model, bench(suite, "--vs", peer, *options), peer, threads)


def _source(model: str) -> list[str]:
    if model != _ONNX:
        return [str(Path(__file__).parents[1] / "record_scripts.py"), "--", model]
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    return [path, "--input", "batch_size=2", "--input", "sequence_length=128"]


def _figures(model: str, report: Report, peer: str, threads: int) -> Iterator[Figure]:
    """An op's time is that of its cases, each counted as often as the model calls it."""
    times: dict[str | None, list[tuple[float, float]]] = {}
    for case in report.cases:
        if not case.own_timing:
            yield Figure(case=case.id, threads=threads, remark=str(case.status))
        elif peer in case.ratios and case.workload:
            ours = case.workload.weight * case.own_timing.median
            times.setdefault(case.op, []).append((ours, ours * case.ratios[peer].value))
    totals = {op: [sum(side) for side in zip(*each, strict=True)] for op, each in times.items()}
    whole = sum(theirs for _, theirs in totals.values())
    for op, (ours, theirs) in totals.items():
        if theirs >= _LEAST_SHARE * whole:
            yield Figure(
                case=f"{model} {op}",
                threads=threads,
                seconds=ours,
                peers={peer: theirs},
                ratios={peer: theirs / ours},
                remark=f"{theirs / whole:.0%} of the model",
            )
