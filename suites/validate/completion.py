"""Fills in what a case leaves unsaid, so that nothing later has to."""

from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar

from msgspec.structs import replace

from nd4py.core.arrays import dtypes
from nd4py.core.declare import AxisSet, Int, Ints, Op, find_op
from nd4py.core.declare.positional import spread
from nd4py.core.errors import OpError
from nd4py.core.formats.errors import FormatError
from nd4py.suites.model.arrays import ArraySpec
from nd4py.suites.model.case import Case, Invocation, OpStep, Step, VariableStep
from nd4py.suites.validate.array_rules import counted
from nd4py.suites.validate.block_rules import packed_inputs
from nd4py.suites.validate.stored import stored_form, with_stored_format

_Call = TypeVar("_Call", bound=Invocation)


def complete(case: Case, states_dtype: bool) -> Case:
    """`case` with every input's dtype, resumed counts, and what its steps inherit."""
    if case.default_dtype and not states_dtype:
        case = replace(case, dtype=case.default_dtype)
    if states_dtype and _is_float(case.dtype):
        case = _with_files_converted(case)
    uses: dict[str, str] = {}
    case = _with_input_dtypes(case, case.dtype, uses)
    if not case.steps and not case.arrays:
        return _with_format(case, {})
    steps = tuple(_complete_step(step, case, uses) for step in case.steps)
    arrays = [_typed(spec, uses.get(name, case.dtype)) for name, spec in case.arrays.items()]
    named = dict(zip(case.arrays, _resumed(arrays), strict=True))
    steps = tuple(_with_format(one, named) if isinstance(one, OpStep) else one for one in steps)
    return _with_format(replace(case, steps=steps, arrays=named), named)


def _with_format(call: _Call, named: dict[str, ArraySpec]) -> _Call:
    """A call that names no `format` takes that of its packed input."""
    for _, spec in packed_inputs(call, named):
        if spec.format and "format" not in (call.args or {}):
            return replace(call, args={**(call.args or {}), "format": spec.format})
    return call


def _with_files_converted(case: Case) -> Case:
    """Gives the case's dtype to floats from a file, so that an axis `dtype` varies them.

    A float8 is left as it was quantised.
    """

    def converted(entry: Any) -> Any:
        if isinstance(entry, ArraySpec) and entry.file and not (entry.dtype or entry.format):
            with suppress(FormatError):  # It is reported with the file's line.
                if stored_form(entry)[1] in dtypes.FLOATS:
                    return replace(entry, dtype=case.dtype)
        return entry

    def calling(call: Any) -> Any:
        is_call = isinstance(call, Invocation)
        return replace(call, inputs=tuple(map(converted, call.inputs))) if is_call else call

    arrays = {name: converted(spec) for name, spec in case.arrays.items()}
    return replace(calling(case), arrays=arrays, steps=tuple(map(calling, case.steps)))


@lru_cache
def _is_float(name: str) -> bool:
    return dtypes.is_float(dtypes.as_dtype(name))


def _complete_step(step: Step, case: Case, uses: dict[str, str]) -> Step:
    if isinstance(step, OpStep):
        return _with_input_dtypes(_inheriting(step, case), case.dtype, uses)
    if isinstance(step, VariableStep) and step.new and isinstance(step.new.array, ArraySpec):
        return replace(step, new=replace(step.new, array=_typed(step.new.array, case.dtype)))
    return step


def _inheriting(step: OpStep, case: Case) -> OpStep:
    return replace(
        step,
        tolerance=step.tolerance or case.tolerance,
        precision=step.precision or case.precision,
        allow=step.allow or case.allow,
        pass_as=case.pass_as if step.pass_as == "numpy" and step.kernel else step.pass_as,
    )


def _with_input_dtypes(call: _Call, dtype: str, uses: dict[str, str]) -> _Call:
    """Gives each input a dtype, and notes in `uses` that of each named array's first use."""
    inputs: list[ArraySpec | str | None] = []
    declared = _declared_dtypes(call.op, len(call.inputs), call.is_named, dtype)
    for entry, own in zip(call.inputs, declared, strict=True):
        if isinstance(entry, str):
            uses.setdefault(entry, own or dtype)
        inputs.append(_typed(entry, own or dtype) if isinstance(entry, ArraySpec) else entry)
    return replace(call, inputs=tuple(_resumed(inputs)))


def _typed(spec: ArraySpec, dtype: str) -> ArraySpec:
    if spec.dtype or spec.format or spec.file or spec.copy or spec.initial:
        return with_stored_format(spec)
    return replace(spec, dtype=dtype)


@lru_cache(1024)
def _declared_dtypes(name: str | None, count: int, is_named: bool, usual: str) -> list[str | None]:
    """For each input, the dtype that it has in place of the case's, as an index or a mask does."""
    found: list[str | None] = [None] * count
    if name is None:
        return found
    op = find_op(name)
    try:
        dealt = spread(range(count), input_arities(op, is_named))
    except OpError:
        return found
    for key, positions in dealt.items():
        if positions is not None and (dtype := _own_dtype(op, key, usual)):
            for position in positions if isinstance(positions, list) else [positions]:
                found[position] = dtype
    return found


def input_arities(op: Op, is_named: bool) -> dict[str, str]:
    if op.nd4j and not is_named:
        return op.nd4j._input_arities(op)
    return {name: declared.arity for name, declared in op.inputs.items()}


def _own_dtype(op: Op, key: str, usual: str) -> str | None:
    if key in op.inputs:
        declared, dtype = op.inputs[key], dtypes.NAMES.get(usual)
        if dtypes.is_float8(dtype) and declared.role == "own" and dtype not in declared.dtypes:
            return declared.dtypes[0].name  # The scale of a float8 is not one itself.
        declared = op.inputs[key]
        has_own = declared.role in ("index", "mask") or declared.is_packed
        return declared.dtypes[0].name if has_own else None
    # ND4J's convention passes some arguments, such as axes, as arrays.
    is_whole = isinstance(op.args.get(key), Int | Ints | AxisSet)
    return "int64" if is_whole else None


def _resumed(entries: Iterable[Any]) -> list[Any]:
    resumed = []
    following = None
    for entry in entries:
        if isinstance(entry, ArraySpec) and (count := entry.arange):
            if count.resume:
                start = count.start if following is None else following
                count = replace(count, start=start, resume=False)
                entry = replace(entry, arange=count)
            length = min(counted(entry, entry.tile or entry.shape or ()), 2**64)
            following = count.start + count.step * length
        resumed.append(entry)
    return resumed
