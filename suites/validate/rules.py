"""What must hold of a case's keys, together."""

from collections.abc import Iterator
from typing import Any

from nd4py.core.declare import find_op
from nd4py.core.declare.positional import spread
from nd4py.core.errors import OpError, suggestion
from nd4py.suites.model.arrays import ArraySpec
from nd4py.suites.model.case import (
    Case,
    CheckStep,
    Invocation,
    OpStep,
    Step,
    TrainStep,
    VariableStep,
)
from nd4py.suites.model.spec import pattern_problems
from nd4py.suites.syntax.nodes import Path
from nd4py.suites.validate.array_rules import value_problems
from nd4py.suites.validate.block_rules import idle_int8, misread_inputs
from nd4py.suites.validate.completion import input_arities
from nd4py.suites.validate.native_rules import native_problems

Problems = Iterator[tuple[Path, str]]

_POSITIONAL = ("targs", "iargs", "bargs", "dargs")
_NOT_WITH_DOMAIN = (
    "inputs", "outputs", "expect", "raises", "status", "arrays", "steps", "agree", *_POSITIONAL,
)  # fmt: skip
_NOT_WITH_STEPS = (
    "op", "kernel", "reference", "like", "backward", "inputs", "outputs", "args", "inplace", "bind",
    "call", "cflags", "expect", "raises", "status", *_POSITIONAL,
)  # fmt: skip

REPLACES = {"expect": ("raises",), "args": _POSITIONAL} | dict.fromkeys(_POSITIONAL, ("args",))
"""The keys that a key of a `when` clause takes the place of."""
HANDED_TO_STEPS = ("op", "kernel", "call", "cflags", "reference", "like", "bind", "args")
"""The defaults that a case with `steps` passes on to them."""
EXCLUDES = REPLACES | {
    "domain": _NOT_WITH_DOMAIN,
    "steps": (*(key for key in _NOT_WITH_STEPS if key not in HANDED_TO_STEPS), "domain"),
    "inputs": ("domain", "steps"),
}
"""The defaults that a case with this key does not take."""

_BLANK = Case(name="")
_NEVER_LOOKED_AT = "is never looked at, since the call must raise; remove one of the two"


def problems(case: Case, unread: set[str], is_whole: bool, refuse_unused_expect: bool) -> Problems:
    """What is wrong with a case, apart from what an `unread` or misspelt key may explain."""
    for path, call in calls_of(case):
        if path or not {"op", "dtype"} & unread:
            yield from ((path + at, text) for at, text in _written_problems(call))
    for name, spec in case.arrays.items() if "dtype" not in unread else ():
        yield from _input_problems(spec, ("arrays", name))
        if spec.shares is not None:
            yield ("arrays", name, "shares"), "counts a call's inputs, so it belongs among those"
    for position, step in enumerate(case.steps):
        if isinstance(step, VariableStep) and step.new and isinstance(step.new.array, ArraySpec):
            yield from _input_problems(step.new.array, ("steps", position, "new", "array"))
    if not is_whole:
        return
    for position, step in enumerate(case.steps):
        yield from ((("steps", position, *at), text) for at, text in _idle_assertions(step))
    if not case.name.strip():
        yield ("name",), "must not be blank"
    if case.align and case.align.bit_count() != 1:
        yield ("align",), "must be a power of two"
    if case.deterministic and case.repeat < 2:
        yield ("deterministic",), "compares runs with one another, so it needs `repeat: 2` or more"
    if case.steps:
        yield from _excluded(case, (*_NOT_WITH_STEPS, "domain"), "`steps`; move it into a step")
    elif case.domain:
        yield from _excluded(case, _NOT_WITH_DOMAIN, "`domain`, which chooses the calls")
    if refuse_unused_expect and case.raises and case.expect != "reference":
        yield ("expect",), _NEVER_LOOKED_AT
    for path, call in calls_of(case):
        yield from ((path + at, text) for at, text in _call_problems(call, case.domain is not None))
        misread = misread_inputs(call, case.arrays)
        yield from (((*path, "inputs", position), text) for position, text in misread)
        is_built = case.build is None and case.skip is None
        yield from (((*path, key), text) for key, text in native_problems(call, case.vs, is_built))
    yield from ((("precision",), text) for text in idle_int8([call for _, call in calls_of(case)]))
    yield from ((("stretch",), text) for text in _stretch_problems(case))
    yield from _name_problems(case)
    if not (case.domain or case.agree or any(map(_asserts, case.steps or [case]))):
        fix = (
            "add a `check` step or an `expect`" if case.steps else "remove it to use the reference"
        )
        yield ("steps" if case.steps else "expect",), f"the case asserts nothing; {fix}"


def calls_of(case: Case) -> list[tuple[Path, Invocation]]:
    if not case.steps:
        return [((), case)]
    return [(("steps", i), step) for i, step in enumerate(case.steps) if isinstance(step, OpStep)]


def _excluded(case: Case, keys: tuple[str, ...], beside: str) -> Problems:
    for key in keys:
        if getattr(case, key) != getattr(_BLANK, key):
            yield (key,), f"cannot stand beside {beside}"


def _written_problems(call: Invocation) -> Problems:
    """What is wrong with the keys that are there, whichever others are missing."""
    for position, entry in enumerate(call.inputs):
        if isinstance(entry, ArraySpec):
            yield from _input_problems(entry, ("inputs", position))
    for position, entry in enumerate(call.outputs):
        if isinstance(entry, ArraySpec) and entry.format:
            yield ("outputs", position, "format"), "belongs under `expect`; an output holds bytes"
    if isinstance(call.raises, str):
        yield from ((("raises",), message) for message in pattern_problems(call.raises))
    if call.op is None:
        return
    declared = find_op(call.op).args
    used = [(("args", name), name) for name in call.args or ()]
    bound = [(("bind", key), name) for key, name in call.bind.items()]
    for path, name in used + [one for one in bound if one[1] not in find_op(call.op).inputs]:
        if name not in declared:
            fix = suggestion(name, declared) or f"; it takes {', '.join(declared) or 'none'}"
            yield path, f"{call.op} has no argument {name!r}{fix}"
    for name, value in (call.args or {}).items() if not call.raises else ():
        if name in declared:
            try:
                declared[name].read(value)
            except (OpError, OverflowError) as error:
                yield ("args", name), str(error)


def _input_problems(spec: ArraySpec, path: Path) -> Problems:
    if spec.shape is None and not (spec.file or spec.copy or spec.initial):
        yield path, "needs a `shape`; a scalar's is []"
    if spec.dtype:
        yield from (((*path, key), text) for key, text in value_problems(spec, spec.dtype))


def _call_problems(call: Invocation, is_hunt: bool) -> Problems:
    has_grad = isinstance(call, Case) and call.domain and call.domain.grad
    has_kernel = call.kernel or (call.backward and not call.uses_autograd)
    if call.op is None and call.specification is None:
        yield ("op",), "is missing; name the op, or give your own `reference` or `like`"
    elif call.op is None and not has_kernel and not has_grad:
        yield ("kernel",), "is missing; without an `op` there is nothing else to run"
    if call.like and (call.op or call.reference):
        yield ("like",), "says what is computed, so `op` and `reference` must go"
    if call.backward and not has_kernel:
        yield ("backward",), "needs a `kernel` to take gradients through"
    if call.backward and (call.inplace or call.raises):
        yield ("backward",), "cannot go with `inplace` or `raises`"
    if call.upstream_count >= max(len(call.inputs), 1):
        yield ("backward", "upstream"), "leaves no input before the upstream gradients"
    for key in _POSITIONAL if call.is_named else ():
        if getattr(call, key):
            beside = "`args`" if call.args is not None else "a `kernel`"
            yield (key,), f"is ND4J's convention, and {beside} means the named one; use `args`"
    if call.status is not None and not call.raises:
        yield ("status",), "is the status of a refusal, so it needs `raises`"
    if len(set(call.inplace)) != len(call.inplace):
        yield ("inplace",), "lists an input twice"
    if is_hunt:
        return
    yield from _sharing_problems(call)
    if call.inplace and max(call.inplace) >= len(call.inputs):
        yield ("inplace",), f"there is no input {max(call.inplace)}; they count from 0"
    if call.op and not call.raises:
        # A call by ND4J's convention may fall back on the named one.
        op, conventions = find_op(call.op), {call.is_named, call.is_named or bool(call.inputs)}
        misfits = [_misfit(call, input_arities(op, is_named)) for is_named in sorted(conventions)]
        if all(misfits):
            yield ("inputs",), f"{call.op} {misfits[0]}"
    if None in call.inputs and not call.op:
        yield ("inputs", call.inputs.index(None)), "is null, as only an op's optional input may be"


def _stretch_problems(case: Case) -> Iterator[str]:
    if (stretch := case.stretch) is None:
        return
    axes = dict(enumerate(stretch.axes))
    if len(axes) != len(case.inputs) or all(axis is None for axis in stretch.axes):
        yield f"needs an entry of `axes` for each of the {len(case.inputs)} inputs, not all null"
    if any(axes.get(position, 0) is not None for position in stretch.indices):
        yield "`indices` must count inputs that are not stretched themselves"
    if case.expect != "reference" or case.raises or case.backward or case.optimize_data:
        yield "is for one forward call that is held to its reference"
    stored = ("order", "layout", "padding", "strides", "offset", "shares")
    arrays = (*case.inputs, *case.outputs)
    if any(not isinstance(one, ArraySpec) or one.given(*stored) for one in arrays):
        yield "needs arrays that are written in place, each in C order and by itself"


def _sharing_problems(call: Invocation) -> Problems:
    for key in ("inputs", "outputs"):
        for position, spec in enumerate(getattr(call, key)):
            if not isinstance(spec, ArraySpec) or spec.shares is None:
                continue
            path, is_input = (key, position, "shares"), key == "inputs"
            owners = call.inputs[: position if is_input else None][spec.shares :]
            if not owners:
                yield path, f"there is no {'earlier ' * is_input}input {spec.shares}; count from 0"
            elif not is_input and spec != ArraySpec(shares=spec.shares):
                yield path, "makes the output that very input, so it takes no other key"
            elif is_input and (
                not isinstance(owners[0], ArraySpec) or owners[0].shares is not None
            ):
                yield path, f"input {spec.shares} must be written out, with a buffer of its own"
            elif is_input and spec.shape is None:
                yield path, "needs a `shape`"


def _misfit(call: Invocation, arities: dict[str, str]) -> str | None:
    try:
        dealt = spread(call.inputs, arities)
    except OpError as error:
        return str(error)
    for name, given in dealt.items():
        if arities[name] != "optional" and None in (given if isinstance(given, list) else [given]):
            return f"needs the input {name!r}, which is null"
    return None


def _idle_assertions(step: Step) -> Problems:
    if isinstance(step, OpStep) and step.raises and step.expect:
        yield ("expect",), _NEVER_LOOKED_AT
    for name, expectations in step.check.items() if isinstance(step, CheckStep) else ():
        if any(wanted.copy == name and not wanted.patch for wanted in expectations):
            fix = f"write {{initial: {name}}} for the values that it started with"
            yield ("check", name), f"compares {name!r} with itself; {fix}"


def _asserts(step: Any) -> bool:
    if isinstance(step, Invocation):
        return bool(step.raises) or any(step.expect)
    if isinstance(step, CheckStep):
        return any(step.check.values())
    return isinstance(step, TrainStep) or bool(step.raises or step.expect)


def _name_problems(case: Case) -> Problems:
    known: list[str] = []
    for name, spec in case.arrays.items():
        yield from _unknown(spec, ("arrays", name), known, case)
        known.append(name)
    for position, step in enumerate(case.steps or [case]):
        path: Path = ("steps", position) if case.steps else ()
        if isinstance(step, TrainStep):
            for key in ("features", "labels"):
                yield from _unknown(
                    getattr(step.network, key), (*path, "network", key), known, case
                )
            known += step.network.saves
        elif isinstance(step, VariableStep):
            for key, entry in step.arrays_used():
                yield from _unknown(entry, (*path, key), known, case)
            known += step.arrays_saved()
        elif isinstance(step, CheckStep):
            for name, expectations in step.check.items():
                yield from _unknown(name, (*path, "check", name), known, case)
                for expectation in expectations:
                    yield from _unknown(expectation, (*path, "check", name), known, case)
        else:
            for key in ("inputs", "outputs", "expect"):
                entries = getattr(step, key)
                for index, entry in enumerate(entries if isinstance(entries, tuple) else ()):
                    yield from _unknown(entry, (*path, key, index), known, case)
            known += filter(None, getattr(step, "save", ()))
    for wanted in case.agree:
        if case.steps and not wanted.arrays:
            yield ("agree",), "needs `arrays`, the names to compare after the last step"
        for name in wanted.arrays:
            yield from _unknown(name, ("agree",), known, case)


def _unknown(entry: ArraySpec | str | None, path: Path, known: list[str], case: Case) -> Problems:
    name = entry.copy if isinstance(entry, ArraySpec) else entry
    if name is not None and name not in known:
        fix = suggestion(name, known) or "; define it under `arrays`, or `save` it in a step"
        if "expect" in path and suggestion(name, ["reference"]):
            fix = "; to compare with the reference, write `expect: reference`"
        yield path, f"no array is named {name!r}{fix}"
    if isinstance(entry, ArraySpec) and entry.initial and entry.initial not in case.arrays:
        fix = suggestion(entry.initial, case.arrays)
        yield (*path, "initial"), f"`arrays` has no entry {entry.initial!r}{fix}"
