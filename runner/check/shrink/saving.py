"""Adds the case of a finding to a suite file."""

from pathlib import Path
from typing import Any

from msgspec.structs import replace

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.formats.array_files import write_arrays
from nd4py.runner.check.generate.cases import values_of
from nd4py.runner.errors import UsageError
from nd4py.suites.errors import SuiteError
from nd4py.suites.model.case import Case
from nd4py.suites.writer import append_case, require_appendable


def require_savable(file: str | None) -> None:
    """Raises what `save` would, before a hunt is spent."""
    if file is None:
        return
    path = Path(file)
    if not path.parent.is_dir():
        raise UsageError(f"{path}: cannot be written: there is no folder {path.parent}")
    try:
        require_appendable(path)
    except SuiteError as error:
        raise UsageError(str(error)) from None


def save(path: Path, case: Case) -> Case:
    """Adds `case` to the suite at `path`, with its long arrays in a new file beside it."""
    if not (arrays := with_array_file(case, "")[1]):
        return append_case(path, case)
    file = _claim_array_file(path)
    try:
        write_arrays(file, arrays, compress=True)
        return append_case(path, with_array_file(case, str(file))[0])
    except Exception:  # Not on an interrupt, which may come when the suite already names the file.
        file.unlink(missing_ok=True)
        raise


def _claim_array_file(suite: Path) -> Path:
    """A new, empty file beside the suite. Creating it keeps its name from other processes."""
    number = 1
    while True:
        file = suite.with_name(f"{suite.stem}-{number}.npz").absolute()
        try:
            file.touch(exist_ok=False)
            return file
        except FileExistsError:
            number += 1


def with_array_file(case: Case, file: str) -> tuple[Case, dict[str, Array]]:
    """`case` with each array that it still carries read from `file`, and those arrays."""
    arrays: dict[str, Array] = {}

    def filed(spec: Any) -> Any:
        array = values_of(spec)
        if array is None:
            return spec
        name = f"input{len(arrays)}"
        # NumPy can load bfloat16 only widened. A float8 stays, as widening would merge its NaNs.
        is_widened = array.dtype == dtypes.BFLOAT16
        arrays[name] = array.astype(dtypes.FLOAT32) if is_widened else array
        return replace(spec, values=None, file=file, name=name)

    def with_files(call: Any) -> Any:
        return replace(call, inputs=tuple(map(filed, call.inputs)))

    return replace(with_files(case), steps=tuple(map(with_files, case.steps))), arrays
