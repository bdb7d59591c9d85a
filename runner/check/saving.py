"""Adds the case of a finding to a suite file."""

import os
import shutil
import tempfile
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.runner.check.cases import values_of
from nd4py.runner.errors import UsageError
from nd4py.suites.errors import SuiteError
from nd4py.suites.model import Case, Domain
from nd4py.suites.writer import append_case


def require_savable(path: Path) -> None:
    """Raises what `save` would, before a hunt is spent."""
    folder = path.absolute().parent
    if not folder.is_dir() or not os.access(path if path.exists() else folder, os.W_OK):
        problem = "permission denied" if folder.is_dir() else f"there is no folder {path.parent}"
        raise UsageError(f"{path}: cannot be written: {problem}")
    if path.exists():
        with tempfile.NamedTemporaryFile(dir=folder, prefix=".", suffix=path.suffix) as copy:
            shutil.copyfile(path, copy.name)
            try:
                append_case(copy.name, Case(name="trial", op="exp", domain=Domain()))
            except SuiteError as error:
                raise UsageError(str(error).replace(copy.name, str(path))) from None


def save(path: Path, case: Case) -> Case:
    """Adds `case` to the suite at `path`, with its long arrays in a new file beside it."""
    names = (path.with_name(f"{path.stem}-{number}.npz") for number in count(1))
    file = next(name for name in names if not name.exists()).absolute()
    filed, arrays = with_array_file(case, str(file))
    if arrays:
        np.savez_compressed(file, allow_pickle=False, **arrays)
    try:
        return append_case(path, filed)
    except BaseException:
        file.unlink(missing_ok=True)
        raise


def with_array_file(case: Case, file: str) -> tuple[Case, dict[str, Array]]:
    """`case` with each array that it still carries read from `file`, and those arrays."""
    arrays: dict[str, Array] = {}

    def filed(spec: Any) -> Any:
        array = values_of(spec)
        if array is None:
            return spec
        name = f"input{len(arrays)}"
        # An .npz cannot name bfloat16, but float32 holds each of its values.
        arrays[name] = array.astype(dtypes.FLOAT32) if array.dtype == dtypes.BFLOAT16 else array
        return replace(spec, values=None, file=file, name=name)

    def with_files(call: Any) -> Any:
        return replace(call, inputs=tuple(map(filed, call.inputs)))

    return replace(with_files(case), steps=tuple(map(with_files, case.steps))), arrays
