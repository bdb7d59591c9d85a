"""Runs a suite's `variable` step. A copy of a variable's array is the named array of its name."""

import re
from typing import Any

import numpy as np

from nd4py.core.errors import OpError, require, suggestion
from nd4py.core.formats.array_files import read_graph_file
from nd4py.core.formats.errors import FormatError
from nd4py.core.formats.samediff import read_variable, write_variable
from nd4py.core.formats.variable import STRING, Kind, Variable, dtype_name
from nd4py.runner.errors import CaseError, failed
from nd4py.runner.execute.context import OTHER, CaseContext
from nd4py.runner.results import FailureKind
from nd4py.suites.model.variables import NewVariable, VariableExpectation, VariableStep

_SCRIBBLE = 113  # An odd value that fits every numeric dtype.
_KINDS: dict[str, FailureKind] = {"dtype": "dtype", "shape": "shape"}


def run_variable_step(step: VariableStep, context: CaseContext) -> None:
    try:
        _perform(step, context)
    except (OpError, FormatError) as refusal:
        if not step.raises:
            raise failed("exception", f"{step.variable}: {refusal}") from None
        if isinstance(step.raises, str) and not re.search(step.raises, str(refusal)):
            message = f"was refused with {str(refusal)!r}, which does not match {step.raises!r}"
            raise failed("exception", f"{step.variable} {message}") from None
    else:
        if step.raises:
            raise failed("not-raised", f"the step on {step.variable} was not refused")


def _perform(step: VariableStep, context: CaseContext) -> None:
    variable = _obtain(step, context)
    _variables(context)[step.variable] = variable
    if step.fill is not None:
        require(not variable.read_only, f"the variable {variable.label} is read-only")
        variable.array.fill(step.fill)
    if step.expect:
        _check(step.variable, variable, step.expect, context)
    if step.write:
        context.save(step.write, np.frombuffer(write_variable(variable), np.uint8).copy())
    if step.drop:
        if variable.has_array:
            variable.array.fill(_SCRIBBLE)
        del _variables(context)[step.variable]
    # Every one is saved anew, so that memory shared by mistake shows in a later `check`.
    for name, kept in _variables(context).items():
        if kept.has_array and kept.dtype != STRING:
            context.save(name, kept.array)


def _variables(context: CaseContext) -> dict[str, Variable]:
    return context.state.setdefault("variables", {})


def _obtain(step: VariableStep, context: CaseContext) -> Variable:
    if step.new:
        return _made(step.new, context)
    if step.clone:
        return _earlier(step.clone, context).clone()
    if step.cast:
        return _earlier(step.cast, context).astype(step.to)
    if step.read:
        return read_variable(context.array(step.read).tobytes())
    if step.hex is not None:
        return read_variable(bytes.fromhex(step.hex))
    if step.file:
        stored = {variable.name: variable for variable in read_graph_file(step.file).variables}
        missing = f"{step.file} has no variable of that name{suggestion(step.variable, stored)}"
        require(step.variable in stored, missing)
        return stored[step.variable]
    return _earlier(step.variable, context)


def _earlier(name: str, context: CaseContext) -> Variable:
    if name not in _variables(context):
        raise CaseError(f"{name!r} is not a variable, or has been dropped")
    return _variables(context)[name]


def _made(new: NewVariable, context: CaseContext) -> Variable:
    given: dict[str, Any] = {
        key: getattr(new, key) for key in new.given("name", "id", "index", "dtype", "shape")
    }
    if isinstance(new.array, str):
        given["array"] = context.array(new.array).copy("K")
    elif new.array is not None:
        given["array"] = context.filled(new.array, (OTHER, context.step)).array.copy("K")
    kind = Kind[(new.kind or "variable").upper()]
    return Variable(**given, kind=kind, read_only=bool(new.read_only))


def _check(
    name: str, variable: Variable, wanted: VariableExpectation, context: CaseContext
) -> None:
    spelt = {"kind": variable.kind.name.lower(), "dtype": dtype_name(variable.dtype)}
    for key in wanted.given(*wanted.__struct_fields__):
        if key == "array":
            continue
        got, due = spelt.get(key) or getattr(variable, key), getattr(wanted, key)
        if got != due:
            raise failed(
                _KINDS.get(key, "mismatch"), f"the {key} of {name} is {got!r}, not {due!r}"
            )
    if wanted.array:
        context.check(name, variable.array, wanted.array)
