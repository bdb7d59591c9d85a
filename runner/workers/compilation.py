"""Stops the clock while a known compiler works, without importing one where nothing else does."""

import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from nd4py.core.import_hooks import AfterImport
from nd4py.runner.workers.watchdog import clock

# More variants of one function than any run asks for.
_RECOMPILATIONS = 4096


def watch_compilation() -> None:
    sys.meta_path.insert(0, AfterImport(_AFTER_IMPORT, clock.compiling))


def _listen_to_numba(_: ModuleType) -> None:
    from numba.core import event

    class Listener(event.Listener):
        def on_start(self, _: Any) -> None:
            clock.start_compiling()

        def on_end(self, _: Any) -> None:
            clock.stop_compiling()

    # The lock is held for every kind of compilation, and for loading from the cache.
    event.register("numba:compiler_lock", Listener())


def _take_off_the_clock(name: str, module: ModuleType) -> None:
    """Wraps a compiler's entry points. If a version lacks one, a second call finds its time."""
    if hasattr(module, name):
        setattr(module, name, clock.compiling()(getattr(module, name)))


def _keep_compiling(config: ModuleType) -> None:
    """Lifts `torch.compile`'s limit of eight variants, past which it runs the eager function."""
    for name in ("recompile_limit", "accumulated_recompile_limit"):
        if hasattr(config, name):
            setattr(config, name, _RECOMPILATIONS)


_AFTER_IMPORT: dict[str, Callable[[ModuleType], None]] = {
    "numba": _listen_to_numba,
    "torch._dynamo.config": _keep_compiling,
    "torch._dynamo.convert_frame": partial(_take_off_the_clock, "_compile"),
    "torch.utils.cpp_extension": partial(_take_off_the_clock, "_jit_compile"),
    "jax._src.compiler": partial(_take_off_the_clock, "compile_or_get_cached"),
    "triton.compiler.compiler": partial(_take_off_the_clock, "compile"),
    "cupy.cuda.compiler": partial(_take_off_the_clock, "_compile_module_with_cache"),
}
