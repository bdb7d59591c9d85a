"""Saves the arrays of a call, and a description of it, for `--dump`."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.runner.errors import CaseError
from nd4py.runner.execute.trial import Trial
from nd4py.runner.judge.guards import Watched

_LONGEST_STEM = 150  # Leaves room for the digest and suffixes in a name of 255 bytes.


def file_stem(case_id: str) -> str:
    """A file name for a case, safe in any shell. Its digest keeps two ids from sharing one."""
    readable = re.sub(r"[^A-Za-z0-9=-]+", "_", case_id).strip("_-")[:_LONGEST_STEM]
    digest = hashlib.sha256(case_id.encode(errors="backslashreplace")).hexdigest()[:8]
    return f"{readable or 'case'}-{digest}"


@contextmanager
def dumping(trial: Trial, stage: str = "") -> Iterator[None]:
    """Saves a trial's arrays around a block: the inputs first, so that they outlive a crash."""
    context = trial.context
    if context.settings.dump is None:
        yield
        return
    parts = (file_stem(context.case.id), f"step{context.step}" if context.step else "", stage)
    stem = str(Path(context.settings.dump, ".".join(filter(None, parts))))
    with _saving():
        Path(f"{stem}.graph.json").write_text(json.dumps(_graph(trial), indent=2) + "\n")
        _save(stem, "input", [entry.before if entry else None for entry in trial.inputs])
    try:
        yield
    finally:
        with _saving():
            homes = [entry.buffer.array if entry else None for entry in trial.outputs]
            _save(stem, "output", trial.results or homes)
            with suppress(CaseError):
                _save(
                    stem, "reference", [due.wanted.rounded(due.dtype) for due in trial.oracle.dues]
                )


@contextmanager
def _saving() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CaseError(f"--dump cannot be written: {error}") from None


def _save(stem: str, role: str, arrays: Sequence[Array | None]) -> None:
    for index, array in enumerate(arrays):
        if array is not None:
            dtype = dtypes.in_plain_numpy(array.dtype)
            with np.errstate(all="ignore"):
                np.save(f"{stem}.{role}{index}.npy", array.astype(dtype, order="C"))


def _graph(trial: Trial) -> dict[str, Any]:
    def placed(entry: Watched | None) -> Any:
        buffer = entry and entry.buffer
        return buffer and {"dtype": buffer.dtype.name, **buffer.placement._asdict()}

    return {
        "case": trial.context.case.id,
        "call": trial.description,
        "kernel": trial.contender.name,
        "inputs": list(map(placed, trial.inputs)),
        "outputs": list(map(placed, trial.outputs)),
    }
