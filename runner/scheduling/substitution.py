"""Puts the kernels of `--kernel` into the cases of a suite."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace as replace_fields
from typing import Any, TypeVar

from msgspec.structs import replace

from nd4py.core.declare import find_op
from nd4py.core.declare.call import bind
from nd4py.core.errors import OpError, suggestion
from nd4py.runner.check.remote import read_signature
from nd4py.runner.errors import UsageError
from nd4py.runner.execute.isolated import new_worker, run_plain
from nd4py.runner.results import Result
from nd4py.runner.scheduling.selection import element_count
from nd4py.runner.settings import Settings
from nd4py.runner.targets.binding import bind_invocation
from nd4py.runner.workers.worker import Worker, WorkerLost
from nd4py.suites.model.address import Address, is_native
from nd4py.suites.model.arrays import ArraySpec
from nd4py.suites.model.case import Case, Invocation
from nd4py.suites.validate.rules import problems
from nd4py.suites.validate.sizes import stand_in

_Call = TypeVar("_Call", bound=Invocation)
_FOR_PYTHON, _FOR_C = ("bind", "pass_as"), ("call", "cflags")
_NO_NAMED_FORM = "only ND4J's convention can make this call, and a kernel gets named arguments"


def with_kernels(
    cases: Sequence[Case], kernels: Mapping[str, str], keys: Mapping[str, Any], settings: Settings
) -> tuple[list[Case], list[str]]:
    """The cases with each kernel in those that it is named for, and a note on each kernel.

    `keys` say how the kernels are called.
    """
    cases, notes, taken = list(cases), [], set[int]()
    for name, kernel in kernels.items():
        subject, short = _subject_named(name, cases), Address.parse(kernel).short
        # A flag for the one language is meant for another kernel, if there is such a one.
        foreign = _FOR_PYTHON if is_native(kernel) else _FOR_C
        is_mixed = len(set(map(is_native, kernels.values()))) > 1
        own = {key: keys[key] for key in keys if not (is_mixed and key in foreign)}
        changed = {
            position: new
            for position, case in enumerate(cases)
            if (new := _substituted(case, subject, {**own, "kernel": kernel})) is not case
        }
        running = [case for case in changed.values() if case.skip is None]
        if not running:
            raise UsageError(f"--kernel {name}: none of its cases can be run with a kernel")
        if any(position in taken and not cases[position].steps for position in changed):
            raise UsageError(f"--kernel gives {subject} two kernels")
        for case in running:
            for path, problem in problems(case, set(), True, False):
                raise UsageError(f"--kernel {name}: in {case.id}, `{path[-1]}` {problem}")
        count = f"{len(running)} case{'s' * (len(running) > 1)}"
        notes.append(f"{short} is the kernel of {subject}, which has {count}")
        if "pass_as" not in keys and _needs_tensors(running, settings):
            changed = {at: replace(case, pass_as="torch") for at, case in changed.items()}
            notes[-1] += "; it gets tensors, as it does not take NumPy's arrays"
        cases = [changed.get(position, case) for position, case in enumerate(cases)]
        taken |= changed.keys()
    return cases, notes


def _subject(call: object) -> str | None:
    """What `--kernel` knows a call by: its op, or else the name of its specification."""
    if not isinstance(call, Invocation):
        return None
    if call.op:
        return find_op(call.op).name
    return call.specification and Address.parse(call.specification).name


def _subject_named(name: str, cases: Sequence[Case]) -> str:
    known = {one for case in cases for call in (case, *case.steps) if (one := _subject(call))}
    try:
        subject = name if name in known else find_op(name).name
    except OpError:
        subject = name
    if subject not in known:
        fix = suggestion(name, known) or f"; there are cases of {', '.join(sorted(known))}"
        raise UsageError(f"--kernel {name}: no case calls it{fix}")
    return subject


def _substituted(case: Case, subject: str, keys: Mapping[str, Any]) -> Case:
    def takes_kernel(call: Any) -> bool:
        # A target's refusals are its own, and no kernel owes them.
        return _subject(call) == subject and bool(call.kernel or not call.raises)

    shared = {key: keys[key] for key in keys if key not in Invocation.__struct_fields__}
    own = {key: keys[key] for key in keys if key not in shared}
    if takes_kernel(case):
        named = case if case.is_named else _in_named_form(case)
        if named is None:
            return replace(case, skip=_NO_NAMED_FORM)
        # A known fault is that of the kernel which is replaced.
        plain = {"xfail": None, "known": (), "inplace": case.inplace if case.kernel else ()}
        return _calling(replace(named, **plain, **shared), own)
    steps = tuple(
        _calling(step, own)
        if isinstance(step, Invocation) and takes_kernel(step) and step.is_named
        else step
        for step in case.steps
    )
    is_changed = any(new is not old for new, old in zip(steps, case.steps, strict=True))
    return replace(case, steps=steps, xfail=None, **shared) if is_changed else case


def _calling(call: _Call, keys: Mapping[str, Any]) -> _Call:
    """The call with another kernel. What was said of one in another language goes."""
    foreign = _FOR_PYTHON if is_native(keys["kernel"]) else _FOR_C
    blank = {key: getattr(Invocation(), key) for key in foreign}
    return replace(call, **(blank | dict(keys)))


def _in_named_form(case: Case) -> Case | None:
    """The same call with named arguments, unless ND4J's convention does more than name them."""
    op, specs = find_op(case.op or ""), [one for one in case.inputs if isinstance(one, ArraySpec)]
    if op.nd4j is None or len(specs) < len(case.inputs):
        return None if case.targs or case.iargs or case.bargs or case.dargs else case
    arrays = [stand_in(spec) for spec in specs]
    spec_of = {id(array): spec for array, spec in zip(arrays, specs, strict=True)}
    try:
        call = bind_invocation(op, case, arrays)
        named = bind(op, call.arrays, call.args)
    except (OpError, ArithmeticError, ValueError):
        return None
    inputs = tuple(spec_of[id(array)] for array in call.arrays if id(array) in spec_of)
    # An input that has become an argument must have had its real values in the stand-in.
    read = [spec for spec in specs if not any(spec is kept for kept in inputs)]
    is_whole = len(inputs) == len(call.arrays) and all(spec.values for spec in read)
    if not is_whole or named.results != call.results:
        return None
    return replace(case, inputs=inputs, args=call.args, targs=(), iargs=(), bargs=(), dargs=())


def _needs_tensors(cases: Sequence[Case], settings: Settings) -> bool:
    """Whether the kernel is PyTorch code. A suite without kernels cannot have said so."""
    calls = [
        case
        for case in cases
        if case.kernel and not (is_native(case.kernel) or case.domain or case.raises)
        if case.kernel_takes == "numpy"
    ]
    if not calls:
        return False

    def raises(result: Result) -> bool:
        return result.failure is not None and result.failure.kind == "exception"

    case, settings = min(calls, key=element_count), replace_fields(settings, dump=None)
    with new_worker(settings, None) as worker:
        (on_arrays,) = run_plain(worker, [case], settings)
        if on_arrays.status == "error" and on_arrays.failure:
            _require_loadable(worker, case)
        if not raises(on_arrays):
            return False
        (on_tensors,) = run_plain(worker, [replace(case, pass_as="torch")], settings)
    has_run = on_tensors.status != "error" and not raises(on_tensors)
    return has_run or "torch" in on_arrays.libraries


def _require_loadable(worker: Worker, case: Case) -> None:
    """A misspelt function is wrong usage, and not worth a run of the whole suite."""
    with suppress(WorkerLost):
        worker.call(read_signature, case, Settings())
