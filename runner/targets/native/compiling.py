"""Compiles C and C++ into shared libraries, which are cached by all that went into them."""

import atexit
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from nd4py.core.system import atomic_write, cache_folder
from nd4py.runner.errors import CaseError
from nd4py.suites.model.address import C_SUFFIXES
from nd4py.suites.model.cflags import parts_of

POINTER = "nd4py_kernel"
"""The variable that points at a function which its file does not export."""

# The user's flags come later, and so win.
_FLAGS = ("-O2", "-g", "-fPIC")
# Without it, a kernel's call of its own `step` or `index` would reach the C library's.
_LINKING = ("-shared", *(["-Wl,-Bsymbolic"] if sys.platform == "linux" else []))
_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH")


def compiled(source: str, cflags: str | None, exposing: str | None = None) -> str:
    """The library's path. `exposing` names a function that `POINTER` is to point at.

    Raises `CaseError` with the compiler's own words. Any number of processes may do this at once.
    """
    compiler, flags = _compiler(source), shlex.split(cflags or "")
    key = digest(compiler, flags, source, exposing, *_surroundings(compiler[0], source, cflags))
    listing, unit = native_cache() / f"{key}.inputs", source

    def library_of(inputs: Iterable[str]) -> Path:
        return listing.with_name(f"{digest(key, *map(file_digest, inputs))}.so")

    with suppress(OSError):
        if (library := library_of(os.fsdecode(listing.read_bytes()).split("\0"))).exists():
            return str(library)
    if exposing:
        unit = str(listing.with_suffix(Path(source).suffix))
        with atomic_write(unit) as file:
            file.write(os.fsencode(_exposer(source, exposing)))
    inputs = inputs_of(unit, cflags)
    if not (library := library_of(inputs)).exists():
        rpaths = [f"-Wl,-rpath,{folder}" for folder in _library_folders(cflags)]
        with tempfile.TemporaryDirectory(dir=listing.parent) as scratch:
            draft = os.path.join(scratch, library.name)
            _run([*compiler, *_FLAGS, *_LINKING, unit, *flags, *rpaths, "-lm", "-o", draft], source)
            if library_of(inputs) != library:
                raise CaseError(f"{os.path.basename(source)} changed while it was being compiled")
            os.replace(draft, library)
    with atomic_write(listing) as file:
        file.write(os.fsencode("\0".join(inputs)))
    return str(library)


def inputs_of(source: str, cflags: str | None, with_system: bool = True) -> list[str]:
    """The files that compiling reads: sources, headers, and what the flags link."""
    listing = ["-w", "-M" if with_system else "-MM", "-MT", "nd4py"]
    rules = _run(
        [*_compiler(source), *_FLAGS, source, *shlex.split(cflags or ""), *listing], source
    )
    words = rules.replace("\\\n", " ").replace("\\ ", "\0").split()
    read = (word.replace("\0", " ").replace("\\#", "#").replace("$$", "$") for word in words)
    named = [path for flag, path in parts_of(cflags) if not flag]
    linked = [
        os.path.join(folder, f"lib{flag[2:]}{suffix}")
        for flag, _ in parts_of(cflags)
        for folder in (_library_folders(cflags, False) if flag.startswith("-l") else ())
        for suffix in (".a", ".so")
    ]
    return list(dict.fromkeys(filter(os.path.isfile, (source, *read, *named, *linked))))


@cache
def native_cache() -> Path:
    folder = cache_folder().absolute() / "native"
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):  # as in a container whose home is read-only
        folder = Path(tempfile.mkdtemp(prefix="nd4py-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def file_digest(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _compiler(source: str) -> list[str]:
    is_c = source.endswith(C_SUFFIXES)
    language, variable, usual = ("C", "CC", "cc") if is_c else ("C++", "CXX", "c++")
    name, *words = os.environ.get(variable, "").split() or [usual]
    if (path := shutil.which(name)) is None:
        raise CaseError(
            f"{os.path.basename(source)} needs a {language} compiler, and there is no {name!r}: "
            f"install one, or name it in ${variable}"
        )
    return [os.path.abspath(path), *words]


def _surroundings(compiler: str, source: str, cflags: str | None) -> Iterator[object]:
    """What decides the machine code, beside the command and the files that it read last time."""
    status = os.stat(compiler)
    yield status.st_size, status.st_mtime_ns, _FLAGS, _LINKING
    yield [os.environ.get(name) for name in _VARIABLES]
    if "=native" in (cflags or ""):
        yield np.show_config(mode="dicts").get("SIMD Extensions")
    # A new header or library may hide one that was found further along the path.
    for folder in (os.path.dirname(source), *(path for _, path in parts_of(cflags) if path)):
        patterns = ("*.h", "*.h??", "*.hh", "*.inc", "*.a")
        yield sorted(file.name for pattern in patterns for file in Path(folder).glob(pattern))


def _library_folders(cflags: str | None, with_named: bool = True) -> list[str]:
    parts = list(parts_of(cflags))
    named = [os.path.dirname(path) for flag, path in parts if not flag and ".so" in path]
    return [path for flag, path in parts if flag == "-L"] + named * with_named


def _exposer(source: str, name: str) -> str:
    exported = '__attribute__((visibility("default")))'
    if source.endswith(C_SUFFIXES):
        return f'#include "{source}"\n{exported} __typeof__({name}) *{POINTER} = {name};\n'
    return f'#include "{source}"\nextern "C" {{ {exported} auto {POINTER} = &{name}; }}\n'


def _run(command: list[str], source: str) -> str:
    problem = f"{os.path.basename(source)} does not compile"
    try:
        done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL)
    except OSError as error:
        raise CaseError(f"{problem}: {command[0]} cannot be run: {error.strerror}") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").rstrip()
        raise CaseError(f"{problem}:\n{said or f'{command[0]} exited with {done.returncode}'}")
    return os.fsdecode(done.stdout)
