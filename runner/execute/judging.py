"""Judges the results of a call, by its reference or by what the case writes out."""

from collections.abc import Sequence

from nd4py.core.arrays.types import Array
from nd4py.runner.errors import Failed, failed
from nd4py.runner.execute.context import CaseContext
from nd4py.runner.judge.blocks import name_the_block
from nd4py.runner.judge.evidence import Sight
from nd4py.runner.judge.guards import Watched, explained, require_written
from nd4py.runner.judge.in_parts import pass_in_parts
from nd4py.runner.judge.oracle import Oracle
from nd4py.runner.judge.values import judge_values, require_count
from nd4py.runner.judge.written import require_shape
from nd4py.suites.model.arrays import Expectation
from nd4py.suites.model.case import Invocation


def judge_outputs(
    invocation: Invocation,
    context: CaseContext,
    oracle: Oracle,
    results: Sequence[Array],
    outputs: Sequence[Watched | None],
    watched: list[Watched],
    left_out: Sequence[int] = (),
) -> list[Sight]:
    """Raises `Failed`, or gives the evidence of each result that was held to a reference."""
    expect, sights = invocation.expect, []
    whole = None
    if isinstance(expect, str):
        if left_out or (whole := pass_in_parts(oracle, results)) is None:
            require_count(oracle, results)
        context.float8s.update(oracle.specification.float8s if oracle.specification else ())
    elif len(expect) > len(results):
        raise failed("shape", f"gave {len(results)} results, wanted {len(expect)}")
    count = len(results if isinstance(expect, str) else expect)
    inputs = [entry.before for entry in watched if not entry.was_blank]
    for index, got in enumerate(results[:count]):
        home = outputs[index] if index < len(outputs) else None
        home = home if home is not None and home.buffer.array is got else None
        label = f"output {index}"
        try:
            if index in left_out:
                sights.append(Sight(0, 0))
            elif isinstance(expect, str):
                sight = whole or judge_values(oracle, results, index)
                # Poison is a NaN, so it has passed wherever a NaN was wanted or any value would do.
                if home is not None and sight.telling < sight.size:
                    require_written(home, inputs)
                sights.append(sight)
            elif (expectation := expect[index]) is not None:
                if home is None and not _states_shape(expectation, got):
                    require_shape(label, got.shape, oracle.shape_of(index, otherwise=got.shape))
                if home is not None and expectation.at is None:
                    require_written(home, inputs)
                context.check(label, got, expectation, invocation.tolerance)
        except Failed as problem:
            if problem.failure.kind != "mismatch" or problem.mask is None:
                raise
            found = explained(problem, got, home, watched)
            if isinstance(expect, str) and invocation.specification is None:
                name_the_block(found.failure, oracle.call, got)
            is_gradient = invocation.upstream_count or (invocation.op or "").startswith("grad(")
            if found.failure.kind == "mismatch" and is_gradient:
                found.failure.kind = "gradient"
            raise found from None
    return sights


def _states_shape(expectation: Expectation, got: Array) -> bool:
    """Whether an expectation sets the shape. If not, the result must have the op's."""
    is_that_list = expectation.values is not None and got.shape == (len(expectation.values),)
    return expectation.at is None and (expectation.shape is not None or is_that_list)
