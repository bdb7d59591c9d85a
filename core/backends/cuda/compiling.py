"""Turns a kernel into PTX and then into a cubin, which is cached on disk. It needs no GPU."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from cuda.bindings import nvjitlink
from numba import cuda
from numba.core.compiler_lock import global_compiler_lock

from nd4py.core.arrays.types import DType
from nd4py.core.backends.cpu.runtime import cache as disk
from nd4py.core.backends.cpu.runtime.fingerprints import fingerprint
from nd4py.core.backends.cuda.device import Kernel
from nd4py.core.backends.cuda.library import compiled_library
from nd4py.core.backends.cuda.lowering import type_of
from nd4py.core.backends.cuda.primitives import device_function
from nd4py.core.backends.scalars import Dialect

Capability = tuple[int, int]


def dialect(real: DType, unsigned: bool) -> Dialect:
    return Dialect(real, compiled_library(real), device_function, unsigned)


def cached_cubin(
    kernel: Kernel, args: tuple[Any, ...], capability: Capability
) -> tuple[str, bytes]:
    """The name of the entry point, and the code. Whoever times compilation watches this lock."""
    with global_compiler_lock:
        key = fingerprint(_toolchain(), capability, kernel, str(type_of(args)))
        stored = disk.read(key)
        if stored is None:
            ptx = to_ptx(kernel, args, capability)
            stored = entry_name(ptx).encode() + b"\n" + to_cubin(ptx, capability)[0]
            disk.write(key, stored)
    name, _, cubin = stored.partition(b"\n")
    return name.decode(), cubin


def to_ptx(kernel: Kernel, args: tuple[Any, ...], capability: Capability) -> str:
    bounds = (kernel.threads, kernel.resident_blocks) if kernel.resident_blocks else kernel.threads
    with global_compiler_lock, _compiling_for(capability):
        signature = tuple(map(type_of, args))
        return str(
            cuda.compile_ptx(kernel.function, signature, cc=capability, launch_bounds=bounds)[0]
        )


def to_cubin(ptx: str, capability: Capability) -> tuple[bytes, str]:
    """The machine code, and the assembler's account of its registers and spills."""
    options = ["-arch=sm_{}{}".format(*capability), "-Xptxas=-v", "-verbose", "-no-cache"]
    linker = nvjitlink.create(len(options), options)
    try:
        source = ptx.encode()
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, source, len(source), "kernel")
        nvjitlink.complete(linker)
        cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, cubin)
        log = bytearray(nvjitlink.get_info_log_size(linker))
        nvjitlink.get_info_log(linker, log)
    finally:
        nvjitlink.destroy(linker)
    return bytes(cubin), log.decode(errors="replace")


def entry_name(ptx: str) -> str:
    [name] = re.findall(r"\.entry\s+(\w+)", ptx)
    return str(name)


@contextmanager
def _compiling_for(capability: Capability) -> Iterator[None]:
    """numba-cuda asks the driver which GPU a device function is for, even when it has been told."""
    dispatcher = cuda.dispatcher
    ask_driver = dispatcher.get_current_device
    dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=capability)
    try:
        yield
    finally:
        dispatcher.get_current_device = ask_driver


@cache
def _toolchain() -> str:
    """What shapes the code without being reached from a kernel by name."""
    here = Path(__file__).parent
    paths = sorted([*here.glob("*.py"), *here.glob("lowering/*.py")])
    sources = [path.read_bytes() for path in paths]
    versions = metadata.version("numba-cuda"), np.__version__, nvjitlink.version()
    return fingerprint(sources, versions)
