"""Takes the files that cases need to another machine, and points the cases at the copies."""

import ast
import os
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import starmap
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from nd4py.runner.errors import UsageError
from nd4py.runner.targets.native.compiling import inputs_of
from nd4py.runner.targets.user.paths import import_root
from nd4py.suites.model.address import FUNCTION_KEYS, Address, is_native
from nd4py.suites.model.case import Case
from nd4py.suites.model.cflags import moved_flags
from nd4py.suites.validate.rules import calls_of

_Value = TypeVar("_Value")
_MOST_BYTES = 1 << 30  # The scheduler and each worker hold the files in memory.
_LIBRARY_NAME = re.compile(rb"lib[\w.+-]{1,100}\.so[.0-9]*(?=\0)")
_LONGEST_NAME = 255  # A longer string is taken for text, and not for a file's name.


def pack(cases: Iterable[Case]) -> dict[str, bytes]:
    """The files that the cases need, by absolute path: data, kernels, references and imports.

    A file that is missing is left out, so that its case ends as it would have here.
    """
    data: set[Path] = set()
    functions: set[tuple[Address, str]] = set()
    native: set[tuple[Address, str | None]] = set()
    for case in cases:
        for key, text in _places(case):
            if key != "file" and not is_native(text):
                functions.add((Address.parse(text), os.path.dirname(case.file)))
            elif key == "file" and text != case.file:
                data.add(Path(text))
        for _, call in calls_of(case) if case.skip is None else ():
            if call.call and call.kernel:
                native.add(
                    (Address.parse(call.kernel).within(os.path.dirname(case.file)), call.cflags)
                )
    data.update(*starmap(_native_files, native))
    code = {entry for address, beside in functions for entry in _sources(address, Path(beside))}
    files = sorted(filter(os.path.isfile, data | _with_what_they_use(code)))
    if sum(map(os.path.getsize, files)) > _MOST_BYTES:
        largest = max(files, key=os.path.getsize)
        raise UsageError(f"over 1 GiB would be sent to the cluster; the largest file is {largest}")
    return {str(path): path.read_bytes() for path in files}


def unpack(files: dict[str, bytes], mirror: str) -> None:
    for path, content in files.items():
        copy = Path(mirror + path)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(content)


def into_mirror(case: Case, mirror: str) -> Case:
    def moved(key: str, text: str) -> str:
        if key == "cflags":
            return moved_flags(text, lambda path: moved("file", path))
        is_path = key in ("file", *FUNCTION_KEYS) and os.path.isabs(text)
        return mirror + text if is_path else text

    return _rewritten(case, moved)


def out_of_mirror(record: _Value, mirror: str) -> _Value:
    """`record`, with the paths of the copies turned back into the user's own."""
    return _rewritten(record, lambda _, text: text.replace(mirror, ""))


def _rewritten(value: Any, change: Callable[[str, str], str], key: str = "") -> Any:
    """`value` with `change` applied to each string, and to the name of its field."""
    if isinstance(value, str):
        return change(key, value)
    if isinstance(value, Struct):
        fields = value.__struct_fields__
        return replace(value, **{f: _rewritten(getattr(value, f), change, f) for f in fields})
    if isinstance(value, dict):
        return {name: _rewritten(entry, change, key) for name, entry in value.items()}
    if type(value) in (list, tuple) and key != "values":
        return type(value)(_rewritten(entry, change, key) for entry in value)
    return value


def _places(case: Case) -> list[tuple[str, str]]:
    found = []

    def note(key: str, text: str) -> str:
        if key in ("file", *FUNCTION_KEYS):
            found.append((key, text))
        return text

    _rewritten(case, note)
    return found


def _sources(address: Address, beside: Path) -> list[tuple[Path, Path]]:
    """Files, each with the folder that its imports start from.

    A module that is neither beside the suite nor here must be installed on the cluster.
    """
    if not address.is_file:
        top = address.source.partition(".")[0]
        return [(file, root) for root in (beside, Path.cwd()) for file in _module_files(root, top)]
    path, root = Path(address.source), import_root(Path(address.source))
    package = _module_files(root, path.relative_to(root).parts[0]) if root != path.parent else ()
    return [(file, root) for file in (path, *package)]


def _native_files(address: Address, cflags: str | None) -> set[Path]:
    """Source is compiled on each machine, for its own processor. A library is sent as it is."""
    if not (address.is_native and address.is_file and os.path.isfile(address.source)):
        return set()
    files = inputs_of(address.source, cflags, False) if address.is_compiled else [address.source]
    return {one for file in files for one in _with_libraries_beside(Path(os.path.abspath(file)))}


def _with_libraries_beside(file: Path) -> set[Path]:
    """The file and, if it is a library, those in its folder that it names, at any remove."""
    waiting, found = [file] if Address(file.name, "").is_library else [], {file}
    while waiting:
        names = _LIBRARY_NAME.findall(waiting.pop().read_bytes())
        new = (
            set(filter(os.path.isfile, (file.with_name(os.fsdecode(one)) for one in names))) - found
        )
        found |= new
        waiting += new
    return found


def _module_files(root: Path, name: str) -> Iterator[Path]:
    """The module of that name, or all the code of the package."""
    yield from (path for path in root.glob(f"{name}.*") if path.suffix in (".py", ".so"))
    for folder, folders, files in os.walk(root / name):
        folders[:] = filter(str.isidentifier, folders)
        yield from (Path(folder, file) for file in files if file.endswith((".py", ".so")))


def _with_what_they_use(code: set[tuple[Path, Path]]) -> set[Path]:
    """Follows imports, and strings that name a file beside the code, such as `"table.npy"`."""
    waiting, found = list(code), set(code)
    while waiting:
        path, root = waiting.pop()
        modules, strings = _mentions(path) if path.suffix == ".py" else ((), ())
        imported = (file for module in modules for file in _module_files(root, module))
        named = filter(os.path.isfile, (path.parent / text for text in strings))
        new = {(file, root) for file in (*imported, *named)} - found
        found |= new
        waiting += new
    return {path for path, _ in found}


def _mentions(path: Path) -> tuple[set[str], set[str]]:
    """The top-level modules that a file imports, and its strings that could be relative paths."""
    try:
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
    except (OSError, SyntaxError, ValueError, RecursionError):
        return set(), set()  # the worker that imports it will say what is wrong
    names, strings = set(), set()
    for node in nodes:
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.add(node.module)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            strings.add(node.value)
    # Nothing hidden, and nothing from outside the code's own folder.
    below = {
        text
        for text in strings
        if len(text) <= _LONGEST_NAME and not text.startswith(("/", ".")) and "/." not in text
    }
    return {name.partition(".")[0] for name in names}, below
