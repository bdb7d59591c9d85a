"""The user's own reference function."""

from collections.abc import Sequence
from typing import Any

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.oracle.noise.samplers import UserSampler
from nd4py.core.oracle.rounding import Rounding
from nd4py.runner.errors import CaseError, summary_of, trace_of
from nd4py.runner.execute.context import CaseContext
from nd4py.runner.workers.watchdog import clock
from nd4py.suites.model.case import Invocation

# A reference is written to be plain and not fast, and a noisy run slows it further.
_TIMEOUTS_PER_RUN = 10


def sample_reference(
    invocation: Invocation,
    context: CaseContext,
    args: dict[str, Any],
    inputs: Sequence[Array | None],
    rounding: Rounding,
) -> UserSampler:
    """Runs the reference once without noise. Raises `CaseError` if that gives no numbers."""
    assert invocation.reference is not None
    function, signature = context.function(invocation.reference, invocation)
    signature.has_out = False  # a reference returns its result
    signature.warnings(inputs)

    def reference(*arrays: Array) -> Any:
        given = iter(arrays)
        arranged = [array if array is None else next(given) for array in inputs]
        positional, keywords = signature.arrange(arranged, None, args)
        if signature.takes_any_keyword:
            named = signature.arguments.values()
            keywords.update({key: args[key] for key in args if key not in named})
        with clock.limit(_TIMEOUTS_PER_RUN * context.timeout, blame=False):
            return function(*positional, **keywords)

    arrays = [array for array in inputs if array is not None]
    try:
        sampler = UserSampler(reference, arrays, rounding, function)
    except CaseError:
        raise
    except (Exception, SystemExit) as error:
        raise CaseError(f"the reference raised {summary_of(error)}", trace_of(error)) from None
    if any(value.dtype not in dtypes.RECORDS for value in sampler.values):
        raise CaseError("the reference must return an array of numbers, or a tuple of them")
    return sampler
