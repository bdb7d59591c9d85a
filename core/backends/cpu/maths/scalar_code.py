"""Compiles a scalar function to LLVM bitcode, for routines to inline into their loops."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache as remembered
from functools import partial
from typing import Any

from llvmlite import binding as llvm
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils, compiler, compiler_machinery
from numba.core import ir as numba_ir
from numba.core.compiler_lock import global_compiler_lock
from numba.core.untyped_passes import IRProcessing
from numba.np.numpy_support import as_dtype

from nd4py.core.arrays.dtypes import UINT8
from nd4py.core.arrays.types import DType
from nd4py.core.backends import scalars
from nd4py.core.backends.cpu.maths import library
from nd4py.core.backends.cpu.runtime import cache
from nd4py.core.backends.cpu.runtime.compiling import helper
from nd4py.core.backends.cpu.runtime.fingerprints import fingerprint
from nd4py.core.backends.cpu.simd import Pointer, Value
from nd4py.core.backends.cpu.simd.values import active_builder, builder, ir_type
from nd4py.core.backends.cpu.tiling.conversion import convert

_CELLS = ir.IntType(64).as_pointer()
_SIGNATURE = ir.FunctionType(ir.VoidType(), [_CELLS, _CELLS])
# Rough costs for one element, for guessing whether threads are worth waking.
_INSTRUCTION_NANOSECONDS, _CALL_NANOSECONDS = 0.012, 5.0


@dataclass(frozen=True)
class ScalarCode:
    """A function that reads its operands from cells of eight bytes, and writes its results so."""

    symbol: str
    parameters: tuple[DType, ...] = field(compare=False)
    results: tuple[DType, ...] = field(compare=False)
    nanoseconds: float = field(compare=False)
    bitcode: bytes = field(compare=False, repr=False)

    def __call__(self, *operands: Value) -> list[Value]:
        """Generates a call."""
        with builder().goto_entry_block():
            given, made = (
                builder().alloca(ir.ArrayType(_CELLS.pointee, len(kinds)))
                for kinds in (self.parameters, self.results)
            )
        for index, (operand, dtype) in enumerate(zip(operands, self.parameters, strict=True)):
            _cell(given, index, dtype).store(convert(operand, dtype))
        function = cgutils.get_or_insert_function(builder().module, _SIGNATURE, self.symbol)
        builder().call(function, [builder().bitcast(cells, _CELLS) for cells in (given, made)])
        return [_cell(made, index, dtype).load() for index, dtype in enumerate(self.results)]


def _cell(cells: Any, index: int, dtype: DType) -> Pointer:
    return Pointer((Pointer(cells, UINT8) + 8 * index).address, dtype)


class Function:
    """A scalar function that compares by what it computes, and so can be part of a key."""

    __slots__ = ("_identity", "definition")

    def __init__(self, definition: Callable[..., Any]) -> None:
        self.definition, self._identity = definition, scalars.identity(definition)

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Function) and self._identity == other._identity


@remembered
def scalar_code(function: Function, parameters: tuple[DType, ...], real: DType) -> ScalarCode:
    with global_compiler_lock:
        key = cache.key_for(_compiler_digest(), function.definition, parameters, real)
        stored = cache.read(key)
        if stored is None:
            stored = pickle.dumps(_compile(function.definition, parameters, real, f"f{key[:24]}"))
            cache.write(key, stored)
        return ScalarCode(*pickle.loads(stored))


@remembered
def _compiler_digest() -> str:
    return fingerprint(_compile, ScalarCode)


def _compile(
    definition: Callable[..., Any], parameters: tuple[DType, ...], real: DType, symbol: str
) -> tuple[Any, ...]:
    dialect = _dialect(real, scalars.is_unsigned(parameters))
    function = dialect.specialise(definition)
    if not hasattr(function, "overloads"):  # A library function, such as `math.exp` itself.
        function = dialect.specialise(_forwarding(definition, len(parameters)))
    kinds = tuple(map(from_dtype, parameters))
    function.compile(kinds)
    compiled = function.overloads[kinds]
    adapter, results = _adapter(compiled, symbol)
    module = llvm.parse_assembly(str(adapter))
    module.link_in(compiled.library._get_module_for_linking(), preserve=True)
    return symbol, parameters, results, _cost(module), module.as_bitcode()


def _forwarding(function: Any, count: int) -> Callable[..., Any]:
    return (lambda x: function(x)) if count == 1 else (lambda x, y: function(x, y))


def _adapter(compiled: Any, symbol: str) -> tuple[Any, tuple[DType, ...]]:
    """A module that calls Numba's function by Numba's convention, and the results' dtypes."""
    context, signature = compiled.target_context, compiled.signature
    module = context.create_module(symbol)
    function = ir.Function(module, _SIGNATURE, symbol)
    emit = ir.IRBuilder(function.append_basic_block())
    token = active_builder.set(emit)
    try:
        given, made = function.args
        operands = [
            _cell(given, i, as_dtype(one)).load().ir for i, one in enumerate(signature.args)
        ]
        callee = context.declare_function(module, compiled.fndesc)
        kind = signature.return_type
        _, returned = context.call_conv.call_function(emit, callee, kind, signature.args, operands)
        several = isinstance(kind, types.BaseTuple)
        values = cgutils.unpack_tuple(emit, returned, len(kind)) if several else [returned]
        results = tuple(as_dtype(types.unliteral(one)) for one in (kind if several else [kind]))
        for index, (value, dtype) in enumerate(zip(values, results, strict=True)):
            assert value.type == ir_type(dtype)
            _cell(made, index, dtype).store(Value(value, dtype))
        emit.ret_void()
    finally:
        active_builder.reset(token)
    return module, results


def _cost(module: Any) -> float:
    calls = sum(one.is_declaration and not one.name.startswith("llvm.") for one in module.functions)
    blocks = [block for function in module.functions for block in function.blocks]
    instructions = sum(len(list(block.instructions)) for block in blocks)
    return instructions * _INSTRUCTION_NANOSECONDS + calls * _CALL_NANOSECONDS


@remembered
def _dialect(real: DType, unsigned: bool) -> scalars.Dialect:
    class Pipeline(_Pipeline):
        replacements = library.functions(real)

    compile_clone = partial(helper, pipeline_class=Pipeline, _nrt=False)
    return scalars.Dialect(real, Pipeline.replacements, compile_clone, unsigned)


@compiler_machinery.register_pass(mutates_CFG=False, analysis_only=False)
class _ReplaceOperators(compiler_machinery.FunctionPass):
    """Turns `a // b` and the like into calls of the library's functions."""

    _name = "nd4py_replace_operators"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for assignment in list(block.find_insts(numba_ir.Assign)):
                value = assignment.value
                if isinstance(value, numba_ir.Expr) and value.op in ("binop", "inplace_binop"):
                    operation = value.fn if value.op == "binop" else value.immutable_fn
                    replacement = state.replacements.get(operation)
                    if replacement is not None:
                        _call_instead(block, assignment, replacement)
        return True


def _call_instead(block: Any, assignment: Any, replacement: Any) -> None:
    operation, place = assignment.value, assignment.loc
    name = block.scope.redefine("$operator", place)
    loading = numba_ir.Assign(numba_ir.Global("operator", replacement, place), name, place)
    block.body.insert([one is assignment for one in block.body].index(True), loading)
    assignment.value = numba_ir.Expr.call(name, [operation.lhs, operation.rhs], (), place)


class _Pipeline(compiler.CompilerBase):
    replacements: dict[Any, Any]

    def define_pipelines(self) -> list[Any]:
        self.state.replacements = self.replacements
        passes = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(_ReplaceOperators, IRProcessing)
        passes.finalize()
        return [passes]
