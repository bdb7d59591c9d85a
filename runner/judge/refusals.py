"""Judges an exception that came out of a call."""

import re

from nd4py.core.backends.cuda.errors import is_device_fault
from nd4py.core.errors import OpError, Unsupported
from nd4py.runner.errors import Failed, failed, summary_of, trace_of
from nd4py.runner.judge.oracle import Oracle
from nd4py.runner.targets.contender import Contender
from nd4py.suites.model.case import Invocation


def judge_exception(
    error: BaseException, invocation: Invocation, contender: Contender, oracle: Oracle
) -> None:
    """Judges a call's exception.

    Returns only if the case demands this refusal. `Unsupported` comes out as a skip.
    """
    demand = invocation.raises
    if isinstance(error, Unsupported):
        if demand != "unsupported":
            raise error
    elif not demand:
        may_refuse = not contender.has_engine and invocation.expect == "reference"
        if may_refuse and (corner := _excuse(error, oracle)):
            raise Unsupported(f"refused an unspecified corner: {corner}")
        if invocation.specification and invocation.expect == "reference":
            oracle.dues  # noqa: B018 (it raises if the reference cannot take these inputs either)
        raise as_failure(error)
    elif demand == "unsupported":
        raise as_failure(error, ", wanted nd4py.core.Unsupported")
    elif not isinstance(error, (OpError, *contender.refusals)):
        *others, last = ["OpError", *(kind.__name__ for kind in contender.refusals)]
        kinds = f"{', '.join(others)} or {last}" if others else last
        raise as_failure(error, f", wanted a refusal by {kinds}")
    elif isinstance(demand, str) and not re.search(demand, str(error)):
        raise as_failure(error, f", wanted a message that matches {demand!r}")
    status = getattr(error, "status", None)
    if invocation.status is not None and status != invocation.status:
        raise as_failure(error, f" with status {status}, wanted {invocation.status}")


def as_failure(error: BaseException, rest: str = "") -> Failed:
    if isinstance(error, SystemExit):
        return failed("crash", f"called exit({error.code!r})", trace=trace_of(error))
    kind = "crash" if is_device_fault(error) else "exception"
    trace = None if isinstance(error, OpError) else trace_of(error)
    return failed(kind, f"raised {summary_of(error)}{rest}", trace=trace)  # type: ignore[arg-type]


def _excuse(error: BaseException, oracle: Oracle) -> str | None:
    if not isinstance(error, Exception) or is_device_fault(error):
        return None
    if oracle.corners:
        return oracle.corners[0]
    # Python and Numba raise the first where the hardware gives an infinity.
    if isinstance(error, ArithmeticError) and oracle.overflows:
        return "an overflow"
    # Each library has its own class for this.
    return "a singular matrix" if "LinAlg" in type(error).__name__ and oracle.overflows else None
