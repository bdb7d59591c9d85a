"""Turns Python functions into machine code that is cached on disk.

Compiling and loading both happen under Numba's compiler lock, so a listener for its
`numba:compiler_lock` event sees all the time that is not spent running.
"""

import itertools
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy.ma  # noqa: F401  (else Numba imports it in a call, where no fork waits for it)
from numba.core.bytecode import FunctionIdentity
from numba.core.compiler_lock import global_compiler_lock

from nd4py.core.backends.cpu.runtime.cache import KernelCache
from nd4py.core.forking import hold_across_fork

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """`numba.njit` for a function that Python calls: cached, and run without the GIL.

    It may be a closure over numbers, dtypes, helpers and other kernels. Division never raises.
    """
    if function is None:
        return partial(kernel, **options)
    dispatcher = numba.njit(**{**_OPTIONS, "nogil": True, **options})(function)
    dispatcher._cache = KernelCache(dispatcher)
    return dispatcher


def helper(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """`numba.njit` for a function that only compiled code may call. It compiles faster."""
    if function is None:
        return partial(helper, **options)
    return numba.njit(**{**_OPTIONS, "no_cpython_wrapper": True, **options})(function)


def c_function(dispatcher: Any, signature: Any) -> int:
    """The address at which C code can call a kernel that has `no_cfunc_wrapper=False`."""
    dispatcher.compile(signature)
    compiled = dispatcher.overloads[signature]
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_cfunc_wrapper_name)


def _make_symbols_unique() -> None:
    # Numba tells closures of one name apart by a counter. Were it to start at 1 in each process,
    # code from the cache could be linked against a namesake from another.
    FunctionIdentity._unique_ids = itertools.count(int.from_bytes(os.urandom(7)))


_make_symbols_unique()
hold_across_fork(global_compiler_lock._lock)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_make_symbols_unique)
