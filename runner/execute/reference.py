"""The user's own reference function."""

from collections.abc import Sequence
from typing import Any

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.oracle.gradient.sampled import SampledGradient
from nd4py.core.oracle.noise.samplers import RoundingFor, Specification, UserSampler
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
    rounding_for: RoundingFor,
) -> Specification:
    """Runs the reference once without noise. Raises `CaseError` if that gives no numbers."""
    assert invocation.reference is not None
    function, signature = context.code.function(invocation.reference, invocation)
    arrays, count = [array for array in inputs if array is not None], invocation.upstream_count
    inputs = inputs[: len(inputs) - count]
    signature.has_out = False  # a reference returns its result
    signature.warnings(inputs)

    def reference(*arrays: Array) -> Any:
        given = iter(arrays)
        arranged = [array if array is None else next(given) for array in inputs]
        with clock.blaming("the reference", _TIMEOUTS_PER_RUN * context.timeout):
            return signature.bound(function, arranged, None, args)()

    sampler: Specification
    try:
        if count:
            sampler = SampledGradient(
                reference, arrays[:-count], arrays[-count:], rounding_for(None)
            )
        else:
            sampler = UserSampler(reference, arrays, rounding_for(None), function)
    except CaseError:
        raise
    except (Exception, SystemExit) as error:
        problem = f"the reference raised {summary_of(error)}"
        if _is_written_for_tensors(error):
            problem += "; it gets NumPy arrays, so if it is PyTorch code, give it as --like"
        raise CaseError(problem, trace_of(error)) from None
    if any(value.dtype not in dtypes.RECORDS for value in sampler.values):
        raise CaseError("the reference must return an array of numbers, or a tuple of them")
    return sampler


def _is_written_for_tensors(error: BaseException) -> bool:
    said = str(error)
    is_about_arrays = any(
        word in said for word in ("numpy.ndarray", "Tensor", "'dim'", "'keepdim'")
    )
    return isinstance(error, TypeError | AttributeError) and is_about_arrays
