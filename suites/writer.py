"""Writes a case as short YAML, and adds it to a suite file without harming what is there."""

import codecs
import fcntl
import json
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from math import inf, prod
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from msgspec.structs import fields, replace

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.system import atomic_write, is_stream
from nd4py.suites.errors import SuiteError
from nd4py.suites.limits import Limits
from nd4py.suites.load.loading import load_text
from nd4py.suites.model.address import FUNCTION_KEYS, Address
from nd4py.suites.model.arrays import ArraySpec
from nd4py.suites.model.case import Build, Case, Domain
from nd4py.suites.model.cflags import moved_flags
from nd4py.suites.model.keys import keys_of
from nd4py.suites.syntax.emitting import list_item
from nd4py.suites.syntax.nodes import Invalid, Mapping
from nd4py.suites.syntax.parsing import LINE_BREAK, LOADER, decode, parse

_SHORT_ROW = 16  # So many numbers fit on a line.
_ARRAY_KEYS_FIRST = ("at", "dtype", "shape")
_CASE_KEYS_FIRST = ("name", "op", "kernel", "call", "cflags", "reference", "like", "arrays")
# These stay where they are when a project moves.
_INSTALLED = ("/usr/", "/lib/", "/opt/")


def spec_of(array: Array, **storage: Any) -> ArraySpec:
    """An array written out exactly, as one `fill` where that says it all."""
    values = tuple(_shortest(value, array.dtype) for value in array.ravel().tolist())
    if len(values) > 1 and len(set(map(repr, values))) == 1:
        return ArraySpec(dtype=array.dtype.name, shape=array.shape, fill=values[0], **storage)
    return ArraySpec(dtype=array.dtype.name, shape=array.shape, values=values, **storage)


def case_text(case: Case, folder: Path | None = None) -> str:
    """One entry of `cases`. Paths are written relative to `folder`, or to the current one."""
    return list_item(_plain(case, folder or Path.cwd()))


def append_case(path: str | os.PathLike[str], case: Case) -> Case:
    """Adds `case` to the suite at `path`, which need not exist, and gives it as it now loads.

    A name that is taken gets a number, and a case that is already there is not added again. The
    rest of the file keeps its bytes. Processes that add to one file take turns. Raises
    `SuiteError`, having changed nothing, if it cannot.
    """
    path = Path(path)
    with _as_suite_error(path), _turn_to_write(path):
        content, added = _with_case(path, case)
        if content is not None:
            with atomic_write(path) as file:
                file.write(content)
    return added


def require_appendable(path: Path) -> None:
    """Raises the `SuiteError` that `append_case` would, and changes nothing."""
    with _as_suite_error(path), _turn_to_write(path):
        _with_case(path, Case(name="trial", op="exp", domain=Domain()))
        tempfile.TemporaryFile(dir=os.path.dirname(os.path.realpath(path))).close()


@contextmanager
def _as_suite_error(path: Path) -> Iterator[None]:
    try:
        yield
    except Invalid as error:
        raise SuiteError.about(str(path), error.faults[0].message, error.faults[0].line) from None
    except OSError as error:
        raise SuiteError.about(str(path), f"cannot be written: {error.strerror}") from None


@contextmanager
def _turn_to_write(path: Path) -> Iterator[None]:
    """Locks the file's folder, since the file itself is replaced and may not exist yet."""
    folder = os.open(os.path.dirname(os.path.realpath(path)), os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


def _with_case(path: Path, case: Case) -> tuple[bytes | None, Case]:
    """The file's content with the case added, or `None` if it has it, and the case as it loads."""
    if is_stream(path):
        raise SuiteError.about(str(path), "is a device or a pipe; name a file for the suite")
    if path.exists() and not os.access(path, os.W_OK):
        raise SuiteError.about(str(path), "cannot be written: it is read-only")
    before = path.read_bytes() if path.exists() else b""
    text = decode(before)
    is_blank = not re.search(r"^\s*[^#\s]", text, re.MULTILINE)
    if is_blank:
        text = '{"cases": []}\n' if path.suffix == ".json" else f"{text}\ncases:\n".lstrip()
    earlier = [] if is_blank else load_text(text, path)
    wanted = load_text("cases:\n" + case_text(case, path.parent), path)[0]
    if same := [other for other in earlier if _essence(other) == _essence(wanted)]:
        return None, same[0]
    taken = {other.name for other in earlier}
    names = (case.name if n == 1 else f"{case.name} {n}" for n in count(1))
    wanted = replace(wanted, name=next(name for name in names if name not in taken))
    text = _inserted(text, wanted, path)
    *kept, added = load_text(text, path)
    if list(map(_essence, [*kept, added])) != list(map(_essence, [*earlier, wanted])):
        raise SuiteError.about(str(path), "cannot take the case unchanged; save to a new file")
    return _encoded_like(before, text), added


def _essence(case: Case) -> str:
    """The case without its name and place, for comparing. It is text, so that NaN equals NaN."""
    return repr(_plain(replace(case, name="", agree=()), Path("/")))


def _inserted(text: str, case: Case, path: Path) -> str:
    entry = _plain(case, path.parent)
    root, _ = parse(text, Limits.from_environment())
    assert isinstance(root, Mapping)
    defaults = root.entries.get("defaults")
    for key in defaults.entries if isinstance(defaults, Mapping) else ():
        # The file's defaults must not change what the case does.
        field = key.replace("-", "_")
        entry.setdefault(field, _plain(getattr(case, field, None), path.parent))
    newline = "\r\n" if "\r\n" in text else "\n"
    # The tree keeps no end positions. Escaped surrogates, which libyaml refuses, are blanked.
    top: Any = yaml.compose(re.sub(r"(?i)\\ud[89a-f]", r"\\u00", text), LOADER)
    listed = next((node for key, node in top.value if key.value == "cases"), None)
    if listed is None:
        raise SuiteError.about(str(path), "takes its `cases` from a merge; save to a new file")
    if getattr(listed, "flow_style", False):
        end = _offset(text, (listed.value or [listed])[-1].end_mark) - (not listed.value)
        written = json.dumps(_json_safe(entry), ensure_ascii=False)
        return f"{text[:end]}{',' if listed.value else ''}{newline}  {written}{text[end:]}"
    indent = " " * (listed.start_mark.column if listed.value else 2)
    end = _offset(text, listed.end_mark) if listed.value else len(text)
    head, tail = text[:end], text[end:]
    lines = "".join(f"{indent}{line}{newline}" for line in list_item(entry).splitlines())
    gap = ("" if head.endswith("\n") else newline) + (newline if listed.value and not tail else "")
    return f"{head}{gap}{lines}{tail}"


def _offset(text: str, mark: Any) -> int:
    starts = [0, *(end.end() for end in LINE_BREAK.finditer(text))]
    return int(starts[mark.line] + mark.column) if mark.line < len(starts) else len(text)


def _encoded_like(before: bytes, text: str) -> bytes:
    encoding = json.detect_encoding(before)
    if encoding == "utf-16" and before.startswith(codecs.BOM_UTF16_BE):
        return codecs.BOM_UTF16_BE + text.encode("utf-16-be")
    return text.encode(encoding)


def _plain(value: Any, folder: Path) -> Any:
    """`value` as lists, dicts and scalars, without defaults, in the order that reads best."""
    if isinstance(value, list | tuple):
        return [_plain(item, folder) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item, folder) for key, item in value.items()}
    if not hasattr(value, "__struct_fields__"):
        return value.item() if isinstance(value, np.generic) else value
    if isinstance(value, Build):
        home = _relative(value.folder, folder)
        return value.command if home == os.curdir else {"command": value.command, "folder": home}
    kind: type = type(value)
    keys = keys_of(kind)
    written: dict[str, Any] = {}
    for field in fields(value):
        item = getattr(value, field.name)
        is_default = item == field.default or (item == {} and callable(field.default_factory))
        if field.name in keys and not is_default:
            if field.name in FUNCTION_KEYS:
                item = str(Address.parse(item).moved(lambda file: _relative(file, folder)))
            elif field.name == "cflags":
                item = moved_flags(item, lambda path: _relative(path, folder))
            elif field.name == "file" and os.path.isfile(item):
                item = _relative(item, folder)
            written[field.name] = _plain(item, folder)
    if isinstance(value, ArraySpec) and value.values and value.shape and not value.tile:
        written["values"] = _rows(written["values"], value.shape)
    first = _CASE_KEYS_FIRST if isinstance(value, Case) else _ARRAY_KEYS_FIRST
    return {key: written[key] for key in first if key in written} | written


def _rows(values: list[Any], shape: tuple[int, ...]) -> list[Any]:
    """Flat values, nested into rows if those are short enough to read that way."""
    if len(shape) != 2 or not 1 < shape[1] <= _SHORT_ROW or len(values) != prod(shape):
        return values
    return [values[start : start + shape[1]] for start in range(0, len(values), shape[1])]


def _relative(file: str, folder: Path) -> str:
    if file.startswith(_INSTALLED) and not str(folder.absolute()).startswith(_INSTALLED):
        return file
    return os.path.relpath(os.path.realpath(file), os.path.realpath(folder))


def _shortest(value: Any, dtype: np.dtype[Any]) -> Any:
    """The number with the fewest digits that rounds to the same value of `dtype`."""
    if not dtypes.is_float(dtype) or not 0 < abs(value := float(value)) < inf:
        return 0 if repr(value) == "0.0" else value
    if value.is_integer() and abs(value) < 1e6:
        return int(value)
    # A float8 would let 0.4 stand for 0.40625, which misleads.
    if dtype != dtypes.FLOAT64 and not dtypes.is_float8(dtype):
        for digits in range(1, 10):
            if float(dtypes.convert(short := float(f"{value:.{digits}g}"), dtype)) == value:
                return short
    return value


def _json_safe(value: Any) -> Any:
    if isinstance(value, list):
        return [_json_safe(item) for item in value]
    if isinstance(value, dict):
        return {key: _json_safe(item) for key, item in value.items()}
    return str(value) if isinstance(value, float) and not abs(value) < inf else value
