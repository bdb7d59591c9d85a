"""Finds the files that the arguments of a command stand for."""

import errno
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from nd4py.core.errors import suggestion
from nd4py.core.plugins import load_plugins
from nd4py.suites.errors import Problem, SuiteError
from nd4py.suites.load.recognition import may_be_suite

BUILTIN_FOLDER = Path(__file__).parents[1] / "builtin"
DEFAULT_SUITES = ("data-types", "declarable-ops", "nlp", "variables", "layouts")
SUFFIXES = (".yaml", ".yml", ".json")

_SKIPPED_FOLDERS = ("node_modules", "__pycache__", "site-packages")


class Source(NamedTuple):
    """A suite file, and the argument that names it in a command."""

    path: Path
    origin: str
    """The argument that finds this file alone."""


def builtin_names() -> list[str]:
    return sorted(path.stem for path in BUILTIN_FOLDER.glob("*.yaml"))


def plugin_suites() -> dict[str, Path]:
    return load_plugins("nd4py.suites", lambda path: Path(path).resolve(strict=True))


def absolute(path: str | os.PathLike[str]) -> str:
    """Like `os.path.abspath`, but `..` leaves a linked folder as the system does."""
    folder, name = os.path.split(path)
    if os.pardir in Path(folder).parts:
        folder = os.path.realpath(folder)
    return os.path.abspath(os.path.join(folder, name))


def find_sources(argument: str | os.PathLike[str]) -> list[Source]:
    """The files that an argument names: a built-in suite, else a path, else a plugin's suite."""
    typed = os.fspath(argument)
    if isinstance(argument, str) and typed in builtin_names():
        return [Source(BUILTIN_FOLDER / f"{typed}.yaml", typed)]
    if os.path.isdir(typed):
        problems: list[Problem] = []
        found = [Source(Path(path), path) for path in _suite_files(typed, set(), problems)]
        if problems:
            raise SuiteError(problems)
        if found:
            return found
        raise SuiteError.about(typed, f"this folder has no suite file ({', '.join(SUFFIXES)})")
    if os.path.exists(typed):
        is_ambiguous = typed in (*builtin_names(), "suite") or typed.startswith("-")
        return [Source(Path(typed), os.path.join(".", typed) if is_ambiguous else typed)]
    if typed in plugin_suites():
        return [Source(plugin_suites()[typed], typed)]
    names = [*builtin_names(), *plugin_suites()]
    nearby = [str(path) for path in Path(typed).parent.glob("*") if path.suffix in SUFFIXES]
    fix = suggestion(typed, names + nearby) or f"; the built-in ones are {', '.join(names)}"
    raise SuiteError.about(typed, f"no such suite, file or folder{fix}")


def _suite_files(folder: str, seen: set[str], problems: list[Problem]) -> Iterator[str]:
    """The suites in and below `folder`. Links are followed, and each folder is entered once."""
    if (real := os.path.realpath(folder)) in seen:
        return
    seen.add(real)
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        problems.append(Problem(folder, 0, "", f"cannot be read: {error.strerror}"))
        return
    folders = []
    for name in names:
        if name.startswith(".") or name in _SKIPPED_FOLDERS:
            continue
        path, suffix = os.path.join(folder, name), os.path.splitext(name)[1].lower()
        try:
            mode = os.stat(path).st_mode
        except OSError as error:
            if _may_hide_suites(suffix, error):
                link = f" (it is a link to {os.readlink(path)})" if os.path.islink(path) else ""
                problems.append(Problem(path, 0, "", f"cannot be read: {error.strerror}{link}"))
            continue
        if stat.S_ISDIR(mode):
            folders.append(path)
        elif stat.S_ISREG(mode) and suffix in SUFFIXES and may_be_suite(path):
            yield path
    for path in folders:
        yield from _suite_files(path, seen, problems)


def _may_hide_suites(suffix: str, error: OSError) -> bool:
    """Whether an entry that cannot be looked at may be a suite, or a folder of them.

    A link to itself is no folder, and neither is one such as `libk.so` whose file is not built yet.
    """
    if suffix in SUFFIXES or error.errno not in (errno.ENOENT, errno.ELOOP):
        return True
    return error.errno == errno.ENOENT and not suffix
