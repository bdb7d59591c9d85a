"""From a case to its result, inside a worker."""

import math
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.errors import OpError, Unsupported
from nd4py.core.formats.errors import FormatError
from nd4py.core.state.isolation import OwnState
from nd4py.runner.arrays.poison import bits_of
from nd4py.runner.errors import BadCall, CaseError, Failed, Inconclusive, UsageError, summary_of
from nd4py.runner.execute.context import CaseContext
from nd4py.runner.execute.steps.perform import perform
from nd4py.runner.execute.verdicts import blank_result, settle
from nd4py.runner.judge.compare import Wanted, compare, element_name, located, number
from nd4py.runner.judge.written import require_shape
from nd4py.runner.memo import Memo
from nd4py.runner.results import Failure, Result
from nd4py.runner.settings import DEFAULT_TIMEOUT, Settings
from nd4py.runner.workers.first_calls import first_calls
from nd4py.runner.workers.watchdog import OWN_WORK_BYTES, clock
from nd4py.suites.model.case import Agreement, Case

# Making inputs and references is no part of the case's timeout, but it must end some day too.
_OWN_WORK_SECONDS = 1800.0
_VALUE_KINDS = ("mismatch", "gradient")

_baselines = Memo(128 << 20, lambda arrays: sum(array.nbytes for array in arrays.values()))


def run_case(case: Case, settings: Settings) -> Result:
    return compiling_apart(case, settings, lambda context, _: verify(context))


def compiling_apart(
    case: Case,
    settings: Settings,
    work: Callable[[CaseContext, Result], object],
    slow: float = math.inf,
) -> Result:
    """Runs `attempt`, and again if a first call took over `slow` seconds or timed out."""
    slow = min(slow, case.timeout or settings.timeout or DEFAULT_TIMEOUT)
    results, once = first_calls.twice_if_slow(lambda: attempt(case, settings, work), slow)
    result = next((one for one in results if one.is_bad), results[0])
    result.seconds = results[-1].seconds
    result.compile_seconds = round(once + sum(one.compile_seconds for one in results), 6)
    return result


def attempt(
    case: Case, settings: Settings, work: Callable[[CaseContext, Result], object]
) -> Result:
    """The result of `work`, which may add to it and may raise what a `Trial` does."""
    result = blank_result(case, settings)
    if case.skip is not None:
        result.status, result.reason = "skipped", case.skip
        return result
    started, compiled = time.perf_counter(), clock.compile_seconds
    context = CaseContext(case, settings)
    leftovers = OwnState()  # of foreign code outside the calls, such as a plugin's reference
    try:
        with (
            clock.limit(_OWN_WORK_SECONDS, OWN_WORK_BYTES, blame=False),
            leftovers.entered(),
            _default_dtype(case),
        ):
            work(context, result)
    except Unsupported as error:
        result.status, result.reason = "skipped", str(error) or "unsupported"
    except Failed as problem:
        result.status, result.failure = "failed", problem.failure
        if problem.failure.kind == "crash":  # as when a GPU faults in a network's training
            clock.retire()
    except UsageError:
        raise
    except Exception as error:
        if isinstance(error, BadCall) and not (context.is_search or case.file):  # Flags gave it.
            raise UsageError(str(error)) from None
        result.status, result.failure = "error", _set_up_failure(error)
    compiling = clock.compile_seconds - compiled
    result.compile_seconds = round(compiling, 6)
    result.seconds = round(max(time.perf_counter() - started - compiling, 0), 6)
    result.warnings += [
        *context.warnings,
        *context.code.state_warnings(),
        *leftovers.warnings("the case"),
    ]
    result.libraries = context.code.libraries()
    result.evidence = context.evidence if result.status == "passed" else None
    return settle(result, case)


def verify(context: CaseContext) -> None:
    """Runs the context's case as often as it asks, and compares it across its matrix."""
    case = context.case
    perform(context)
    first = [array.copy() for array in context.results] if case.deterministic else []
    for run in range(2, case.repeat + 1):
        again = CaseContext(case, replace(context.settings, dump=None))
        again.is_search = context.is_search
        try:
            perform(again)
            for index, earlier in enumerate(first):
                _require_same_bits(f"output {index}", again.results[index], earlier)
        except Failed as problem:
            failure = problem.failure
            failure.message = f"run {run} of {case.repeat}: {failure.message}"
            failure.kind = "nondeterministic" if failure.kind in _VALUE_KINDS else failure.kind
            raise
    for agreement in case.agree:
        _agree(context, agreement)


def _require_same_bits(label: str, got: Array, earlier: Array) -> None:
    with np.errstate(all="ignore"):
        both_nan = (got != got) & (earlier != earlier)
    differs = np.asarray((bits_of(got) != bits_of(earlier)) & ~both_nan)
    if differs.any():
        problem = located("nondeterministic", label, differs)
        failure = problem.failure
        at = tuple(failure.index or ())
        failure.got, failure.wanted = number(got[at]), number(earlier[at])
        failure.message = f"{element_name(failure)} is {failure.got}, and was {failure.wanted}"
        raise problem


def _agree(context: CaseContext, agreement: Agreement) -> None:
    baseline = agreement.baseline
    point = baseline or context.case
    key = point.file, point.id, agreement.arrays, context.settings
    if baseline is None:
        _baselines.get(key, lambda: _compared(context, agreement))
        return
    try:
        theirs = _baselines.get(key, lambda: _run_baseline(baseline, context.settings, agreement))
    except Unsupported as error:
        context.warn(f"not compared across {', '.join(agreement.across)}: {error}")
        return
    except Failed as problem:
        raise CaseError(f"cannot be compared with {baseline.id}, which fails: {problem}") from None
    for label, ours in _compared(context, agreement).items():
        try:
            require_shape(label, ours.shape, theirs[label].shape)
            compare(label, *_by_value(ours, theirs[label], agreement))
        except Failed as problem:
            problem.failure.message += f", against {baseline.id}"
            raise


def _by_value(ours: Array, theirs: Array, agreement: Agreement) -> tuple[Array, Wanted]:
    """Compares two points by value. ULPs are this point's; under other rules none is rounded."""
    if ours.dtype != theirs.dtype and getattr(agreement.tolerance, "ulps", None) is None:
        ours = ours.astype(np.float64) if dtypes.is_float(ours.dtype) else ours
    return ours, Wanted(theirs, None, agreement.tolerance)


def _run_baseline(case: Case, settings: Settings, agreement: Agreement) -> dict[str, Array]:
    if case.skip is not None:
        raise Unsupported(case.skip)
    context = CaseContext(case, replace(settings, dump=None))
    with _default_dtype(case):
        perform(context)
    return _compared(context, agreement)


def _compared(context: CaseContext, agreement: Agreement) -> dict[str, Array]:
    if agreement.arrays:
        return {name: context.array(name).copy() for name in agreement.arrays}
    return {f"output {index}": array.copy() for index, array in enumerate(context.results)}


@contextmanager
def _default_dtype(case: Case) -> Iterator[None]:
    earlier = dtypes.default_dtype(), dtypes.default_float_dtype()
    if case.default_dtype is not None:
        dtypes.set_default_dtype(case.default_dtype)
        if dtypes.default_dtype().name != case.default_dtype:
            message = f"the default dtype is {dtypes.default_dtype()}, wanted {case.default_dtype}"
            raise Failed(Failure(kind="dtype", message=message))
    try:
        yield
    finally:
        if case.default_dtype is not None:
            dtypes.set_default_dtype(*earlier)


def _set_up_failure(error: Exception) -> Failure:
    if isinstance(error, Inconclusive):
        return Failure(kind="inconclusive", message=str(error))
    if isinstance(error, BadCall):
        return Failure(kind="usage", message=str(error))
    if isinstance(error, CaseError | OpError | FormatError | OSError | MemoryError):
        message = str(error) or type(error).__name__
        return Failure(kind="exception", message=message, trace=getattr(error, "trace", None))
    trace = "".join(traceback.format_tb(error.__traceback__)[-4:]).rstrip()
    return Failure(
        kind="exception", message=f"nd4py itself raised {summary_of(error)}", trace=trace
    )
