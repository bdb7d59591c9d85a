"""The part of a hunt that runs in a worker."""

from contextlib import suppress
from dataclasses import dataclass, field

from nd4py.core.arrays.types import Array, DType, Shape
from nd4py.core.declare import find_op
from nd4py.runner.arrays.heap import keep_freed_memory
from nd4py.runner.check.subject import Native, Signature
from nd4py.runner.errors import CaseError, Failed, NoSpecification, UsageError
from nd4py.runner.execute.case import compiling_apart, verify
from nd4py.runner.execute.context import CaseContext
from nd4py.runner.execute.trial import Trial
from nd4py.runner.results import Result
from nd4py.runner.settings import Settings
from nd4py.runner.targets.native.kernel import NativeKernel
from nd4py.runner.workers.watchdog import clock
from nd4py.suites.model.address import is_native
from nd4py.suites.model.case import Case

# So few stray cells lie well inside the guards, and the process is unharmed.
_HARMLESS_OVERRUN = 128


@dataclass
class Reply:
    """What a worker sends back for one call."""

    result: Result
    wrong: Array | None = None
    """Marks the wrong elements, where the failure has any."""
    is_spoilt: bool = False
    """The worker will be replaced."""
    once_seconds: float = 0.0
    """Compilation that was told only by a quicker second call."""
    is_hopeless: bool = False
    """The user's reference is at fault in a way that no other input will mend."""
    float8s: set[DType] = field(default_factory=set)
    """Those that the user's reference cast to."""


def judge(case: Case, settings: Settings, slow: float) -> Reply:
    """Runs and judges one case. A first call that takes over `slow` seconds is made again."""
    keep_freed_memory()
    wrong, is_hopeless, compiled = None, False, clock.compile_seconds
    float8s: set[DType] = set()

    def work(context: CaseContext, _: Result) -> None:
        nonlocal wrong, is_hopeless
        context.is_search, context.float8s = True, float8s
        try:
            verify(context)
        except Failed as problem:
            wrong = problem.mask
            raise
        except NoSpecification:
            is_hopeless = True
            raise

    result = compiling_apart(case, settings, work, slow)
    failure = result.failure
    if failure and failure.kind == "overrun" and (failure.wrong or 0) <= _HARMLESS_OVERRUN:
        clock.retiring = False
    once = max(result.compile_seconds - (clock.compile_seconds - compiled), 0.0)
    return Reply(result, wrong, clock.retiring, round(once, 3), is_hopeless, float8s)


def result_shapes(case: Case, settings: Settings) -> list[Shape | None]:
    """The shapes of the results of the user's reference, or none if it gives nothing."""
    with suppress(CaseError):
        return [
            due.wanted.values.shape for due in Trial(case, CaseContext(case, settings)).oracle.dues
        ]
    return []


def read_signature(case: Case, settings: Settings) -> Signature | None:
    """What the kernel and the user's reference both take, or `None` if there is neither."""
    context = CaseContext(case, settings)
    try:
        if is_native(case.kernel):
            return _native_signature(case, context.code.native(case))
        kernel, reference = (
            context.code.function(text, case)[1] if text else None
            for text in (case.kernel, case.specification)
        )
    except CaseError as error:
        raise UsageError("\n".join(filter(None, (str(error), error.trace)))) from None
    signatures = [one for one in (kernel, reference) if one]
    if not signatures:
        return None
    declared = find_op(case.op).inputs if case.op else {}
    optional = {}
    for position, (name, entry) in enumerate(declared.items()):
        slots = [one.slots.get(position) for one in signatures]
        if entry.arity == "optional" and None in slots:
            optional[name] = False
        elif entry.arity == "optional" and any(one and one.default is one.empty for one in slots):
            optional[name] = True
    named = frozenset.intersection(*(frozenset(one.arguments.values()) for one in signatures))
    has_out = kernel.has_out if kernel else bool(case.op) and context.target.writes_outputs
    named |= _implied_args(case, has_out)
    return Signature(named, optional, has_out, kernel.inputs if kernel else {})


def _native_signature(case: Case, kernel: NativeKernel) -> Signature:
    names, op = kernel.call.names, find_op(case.op) if case.op else None
    inputs = op.inputs if op else {}
    optional = {name: name in names for name, one in inputs.items() if one.arity == "optional"}
    elements = {name: dtype for name in names if (dtype := kernel.element_of(name)) is not None}
    native = Native(kernel.call, kernel.inputs, elements)
    args = frozenset(names.intersection(op.args if op else case.args or ()))
    args |= _implied_args(case, "out" in names)
    return Signature(args, optional, "out" in names, native=native)


def _implied_args(case: Case, has_out: bool) -> set[str]:
    """A generator is held to the dtype under test, and learns its shape from `out`."""
    op = find_op(case.op) if case.op else None
    if op is None or op.inputs or not op.distribution:
        return set()
    return {"dtype", "shape"} if has_out else {"dtype"}
