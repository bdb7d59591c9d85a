"""Which of a hunt's faults are reported, and in what order."""

from collections.abc import Sequence

from msgspec.structs import replace

from nd4py.runner.check.executor import Executor
from nd4py.runner.check.shrink.faults import Fault


def ranked(executor: Executor, faults: Sequence[Fault]) -> list[Fault]:
    """Each fault once. Another meaning comes first, then wrong values, and refusals last."""
    kept = sorted(faults, key=lambda fault: (not _is_misread(fault), fault.is_refusal))
    for fault in kept[::-1]:
        if any(_accounts_for(executor, other, fault) for other in kept if other is not fault):
            kept = [other for other in kept if other is not fault]
    return kept


def _is_misread(fault: Fault) -> bool:
    return fault.verified is not None and fault.verified.reading.changes_meaning


def _accounts_for(executor: Executor, known: Fault, fault: Fault) -> bool:
    """Whether what cures the `known` fault cures this one too."""
    example = fault.smallest.example
    if known.verified:
        case = known.verified.reading.applied(
            executor.case_of(example), example.sketch.subject.signature.args
        )
        case = replace(case, timeout=executor.timeout_for(example))
        status = executor.run_case(case, example).status
        # Under another meaning, the call that was refused may be no call at all.
        if status == "passed" or (status == "error" and fault.is_refusal and _is_misread(known)):
            return True
    if not known.causes or known.is_refusal != fault.is_refusal or not known.covers(example):
        return False
    cured = list(filter(None, (cause.without(example) for cause in known.causes)))
    return bool(cured) and all(executor.run(one).passed for one in cured)
