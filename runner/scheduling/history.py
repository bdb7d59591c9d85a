"""Remembers, for each folder that runs are started in, which cases failed."""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from nd4py.core.system import atomic_write, cache_folder
from nd4py.runner.results import Result


def failed_before() -> set[tuple[str, str]]:
    """The file and the id of each case whose latest run from here failed."""
    try:
        return {(file, case_id) for file, case_id in json.loads(_path().read_bytes())}
    except (OSError, ValueError, TypeError):
        return set()


def failed_files() -> list[str]:
    return sorted({file for file, _ in failed_before() if os.path.isfile(file)})


def remember(results: Sequence[Result]) -> None:
    """Records which cases failed. One that did not run stays as it was, and errors are ignored."""
    before = failed_before()
    ran = {(result.file or "", result.id) for result in results} if before else set()
    failed = before - ran | {(result.file or "", result.id) for result in results if result.is_bad}
    if failed != before:
        with suppress(OSError):
            _path().parent.mkdir(parents=True, exist_ok=True)
            with atomic_write(_path()) as file:
                file.write(json.dumps(sorted(failed)).encode())


def _path() -> Path:
    here = hashlib.sha256(os.fsencode(os.getcwd())).hexdigest()[:16]
    return cache_folder() / "last-failed" / f"{here}.json"
