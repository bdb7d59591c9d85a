"""LLVM modules to object code, and object code into this process.

Numba's own route optimises twice and keeps bitcode for inlining. Routines need neither.
"""

from functools import cache
from typing import Any

import numba
from llvmlite import binding as llvm
from numba.core.registry import cpu_target

# Enough for code that was generated as vectors. Only a scalar function needs the vectoriser.
_TIDYING = ("sroa", "instruction_combine", "simplify_cfg", "new_gvn")


class Machine:
    """LLVM's compiler and loader for one CPU."""

    def __init__(self, triple: str, cpu: str, features: str) -> None:
        self._triple = triple
        self._target = llvm.Target.from_triple(triple).create_target_machine(
            cpu=cpu, features=features, opt=2, codemodel="jitdefault", jit=True
        )
        self._engine: Any = None
        self._addresses: dict[str, int] = {}

    def compile(self, module: Any, entry: str) -> bytes:
        """Object code in which `entry` is the only public symbol."""
        module.triple, module.data_layout = self._triple, str(self._target.target_data)
        callees = [one for one in module.functions if not one.is_declaration and one.name != entry]
        for function in callees:
            function.add_function_attribute("alwaysinline")
        for symbol in (*callees, *module.global_variables):
            if not symbol.is_declaration:
                symbol.linkage = "internal"
        self._optimise(module, fully=bool(callees))
        return self._target.emit_object(module)

    def load(self, code: bytes, entry: str) -> int:
        if self._engine is None:
            self._engine = llvm.create_mcjit_compiler(
                llvm.parse_assembly(""), self._target, numba.config.USE_LLVMLITE_MEMORY_MANAGER
            )
        if entry not in self._addresses:
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()
            self._addresses[entry] = self._engine.get_function_address(entry)
        return self._addresses[entry]

    def _optimise(self, module: Any, fully: bool) -> None:
        tuning = llvm.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_vectorization = tuning.loop_interleaving = tuning.loop_unrolling = True
        passes = llvm.create_pass_builder(self._target, tuning)
        if fully:
            manager = passes.getModulePassManager()
        else:
            manager = llvm.create_new_module_pass_manager()
            for name in _TIDYING:
                getattr(manager, f"add_{name}_pass")()
        manager.run(module, passes)


@cache
def host() -> Machine:
    """The CPU that Numba compiles for."""
    return Machine(*cpu_target.target_context.codegen().magic_tuple())
