"""Machine code on disk, one file for each kernel and signature, named by its content.

A file is written whole under another name and then renamed, and carries a checksum. So processes
can fill the cache at once, and one that is damaged or read-only costs time only.
"""

import contextlib
import hashlib
import pickle
import sys
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

from nd4py.core.backends.cpu.runtime.fingerprints import fingerprint
from nd4py.core.system import atomic_write, cache_folder

_FORMAT = 1
_CHECKSUM_SIZE = hashlib.sha256().digest_size
# Numba's settings that change the code it generates.
_SETTINGS = ("BOUNDSCHECK", "DEBUGINFO_DEFAULT", "ENABLE_AVX", "LOOP_VECTORIZE", "SLP_VECTORIZE")


def read(key: str) -> bytes | None:
    """What was written under `key`, if it is there and whole."""
    try:
        stored = _path(key).read_bytes()
    except OSError:
        return None
    checksum, payload = stored[:_CHECKSUM_SIZE], stored[_CHECKSUM_SIZE:]
    return payload if checksum == _checksum(key, payload) else None


def write(key: str, payload: bytes) -> None:
    path = _path(key)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            file.write(_checksum(key, payload) + payload)


def key_for(*contents: Any) -> str:
    """The name of the code that this machine and these versions make from `contents`."""
    return fingerprint(_toolchain(), contents)


@cache
def _toolchain() -> str:
    versions = [sys.version, *(module.__version__ for module in (numba, llvmlite, np))]
    settings = [getattr(numba.config, name, None) for name in (*_SETTINGS, "OPT")]
    machine = cpu_target.target_context.codegen().magic_tuple()
    return repr((_FORMAT, versions, settings, machine))


def _path(key: str) -> Path:
    return cache_folder() / "kernels" / key[:40]


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


class KernelCache(NullCache):
    """Takes the place of Numba's cache, which misses closures and overlooks edits to callees."""

    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher = dispatcher

    def load_overload(self, signature: Any, context: Any) -> CompileResult | None:
        payload = read(self._key(signature))
        if payload is None:
            return None
        # Numba would load all of its typing rules here, which finished code does not need.
        rtsys.initialize(context)
        try:
            parts = pickle.loads(payload)
        except (ImportError, AttributeError):  # It names a type that has since been moved.
            return None
        return CompileResult._rebuild(context, *parts)

    def save_overload(self, signature: Any, compiled: CompileResult) -> None:
        if not compiled.library.has_dynamic_globals:
            parts = compiled._replace(type_annotation="")._reduce()
            write(self._key(signature), serialize.dumps(parts))

    def _key(self, signature: Any) -> str:
        return key_for(self._dispatcher, signature)
