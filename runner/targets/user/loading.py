"""Imports `FILE.py:FUNC` or `module:func`, or loads a C function. Only workers do this."""

import hashlib
import importlib
import importlib.util
import os
import sys
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from importlib import machinery
from pathlib import Path
from types import ModuleType
from typing import Any

from nd4py.core.errors import suggestion
from nd4py.core.float_mode import FloatMode
from nd4py.core.state.isolation import OwnState
from nd4py.core.state.settings import FLOAT_MODE
from nd4py.runner.errors import CaseError, Missing, summary_of, trace_of
from nd4py.runner.targets.native.functions import find_functions
from nd4py.runner.targets.user.paths import import_root
from nd4py.runner.workers.worker import Worker, WorkerLost
from nd4py.suites.model.address import Address


@dataclass(frozen=True, eq=False)
class Loaded:
    """A user's function, and what it has done to the settings of the process."""

    function: Any
    """A callable, or the overloads of a C function."""
    module: ModuleType
    import_state: OwnState
    """Shared by all the functions of the module."""
    state: OwnState
    """Starts as the import left it."""


_loaded: dict[tuple[str, str, str | None], Loaded | CaseError] = {}
_import_states: dict[ModuleType, OwnState] = {}
_libraries: dict[str, ModuleType] = {}
"""For each shared library, a module that stands for it."""
_roots: list[Path] = []
"""The folders that code was imported from, the latest last."""


class _SourceOnly(machinery.SourceFileLoader):
    """A loader that ignores bytecode, which would miss a quick edit that keeps the file's size."""

    def get_code(self, fullname: str) -> Any:
        return self.source_to_code(self.get_data(self.path), self.path)


def load_function(text: str, beside: str = "", cflags: str | None = None) -> Loaded:
    """Imports a user's function. A module is also sought in `beside` and the current folder."""
    key = text, beside, cflags if Address.parse(text).is_compiled else None
    if key not in _loaded:
        try:
            _loaded[key] = _load(*key)
        except CaseError as error:
            _loaded[key] = error
    found = _loaded[key]
    if isinstance(found, CaseError):
        raise found.with_traceback(None)
    return found


def is_state_changed_beyond(texts: Collection[str]) -> bool:
    """Whether any code but these functions and their modules has changed a setting.

    A library that does so on loading does it once, so they might miss a change that is theirs too.
    """
    sources = {Address.parse(text).source for text in texts}
    return any(
        (one.state.changes and text not in texts)
        or (one.import_state.changes and Address.parse(text).source not in sources)
        for (text, *_), one in _loaded.items()
        if isinstance(one, Loaded)
    )


def _load(text: str, beside: str, cflags: str | None) -> Loaded:
    address = Address.parse(text)
    if address.is_library and beside:
        address = address.within(beside)
    source, name, shown = address.source, address.name, address.short.source
    if address.is_file and not os.path.isfile(source):
        raise CaseError(f"there is no file {source}")
    state = OwnState()
    if address.is_native:
        with state.entered():
            path, overloads = find_functions(address, cflags)
        module = _libraries.setdefault(path, ModuleType(path))
        own = _note_import(module, state, text, beside, cflags)
        return Loaded(overloads, module, _import_states[module], own)
    try:
        with state.entered():
            module = _file(Path(source)) if address.is_file else _module(source, beside)
    except (Exception, SystemExit) as error:
        raise CaseError(
            f"{shown} cannot be imported: {summary_of(error)}", trace_of(error)
        ) from None
    own = _note_import(module, state, text, beside, cflags)
    try:
        with own.entered():  # a module or an object may compute its attributes
            function: Any = reduce(getattr, name.split("."), module)
    except AttributeError:
        known = [key for key, value in vars(module).items() if callable(value)]
        raise Missing(f"{shown} has no {name!r}{suggestion(name, known)}") from None
    if not callable(function):
        raise CaseError(f"{shown}:{name} is a {type(function).__name__}, which cannot be called")
    return Loaded(function, module, _import_states[module], own)


def _note_import(module: ModuleType, state: OwnState, *key: Any) -> OwnState:
    """Keeps what the first import changed, and gives the state that a function starts in."""
    if module not in _import_states:
        if any(FLOAT_MODE in earlier.changes for earlier in _import_states.values()):
            _add_hidden_float_mode(state, *key)
        _import_states[module] = state
    return OwnState(_import_states[module].values)


def _add_hidden_float_mode(state: OwnState, *key: Any) -> None:
    """Adds the mode that an already loaded library set, by importing in a fresh process."""
    with Worker() as worker, suppress(WorkerLost, CaseError):
        if mode := worker.call(_float_mode_after_import, *key):
            with state.entered():
                FLOAT_MODE.write(mode)


def _float_mode_after_import(*key: Any) -> FloatMode | None:
    return load_function(*key).import_state.values.get(FLOAT_MODE)


def _module(name: str, beside: str) -> ModuleType:
    for folder in map(Path, filter(None, (beside, os.getcwd()))):
        if _holds(folder, name.partition(".")[0]):
            _enter(folder, folder)
            break
    return importlib.import_module(name)


def _file(path: Path) -> ModuleType:
    root = import_root(path)
    _enter(root, path.parent)
    parts = path.with_suffix("").relative_to(root).parts
    name = ".".join(parts[:-1] if parts[-1] == "__init__" else parts)
    if len(parts) > 1 or _is_free_for(name, path):
        module = importlib.import_module(name)
        if not os.path.samefile(module.__file__ or root, path):
            raise ImportError(f"the name {name} is taken by {module.__file__}")
        return module
    # Its name is no module's, or that of one in use, as `random.py` would be.
    name = "kernel_" + hashlib.sha256(os.fsencode(path)).hexdigest()[:12]
    if name not in sys.modules:
        loader = _SourceOnly(name, str(path))
        spec = importlib.util.spec_from_file_location(name, path, loader=loader)
        assert spec is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _is_free_for(name: str, path: Path) -> bool:
    if not name.isidentifier() or name in sys.stdlib_module_names:
        return False
    try:
        spec = importlib.util.find_spec(name)
    except ValueError:
        return False
    return spec is not None and spec.origin == str(path)


def _enter(root: Path, folder: Path) -> None:
    """Puts `root` first on the path, and forgets other roots' modules whose names it has too."""
    for place in {root, folder}:
        sys.path_importer_cache[str(place)] = machinery.FileFinder(
            str(place),
            (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
            (_SourceOnly, machinery.SOURCE_SUFFIXES),
        )
    if _roots[-1:] == [root]:
        return
    others = [other for other in _roots if other != root]
    for top in [name for name in sys.modules if "." not in name] if others else []:
        if _holds(root, top) and _home(sys.modules[top]) in others:
            for name in [name for name in sys.modules if name.partition(".")[0] == top]:
                del sys.modules[name]
    _roots[:] = [*others, root]
    sys.path[:] = [str(root), *(entry for entry in sys.path if entry != str(root))]


def _holds(folder: Path, name: str) -> bool:
    return (folder / f"{name}.py").is_file() or (folder / name).is_dir()


def is_users_module(module: ModuleType | None) -> bool:
    """Whether it lies beside a kernel's file, whatever installed package has its name."""
    home = _home(module) if module else None
    return home is not None and home in _roots and not home.name.endswith("-packages")


def _home(module: ModuleType) -> Path | None:
    """The entry of the path under which a top-level module lies."""
    place = next(iter(getattr(module, "__path__", ())), None) or getattr(module, "__file__", None)
    return Path(place).parent if isinstance(place, str) else None
