"""Judges the results of a call: dtype, then shape, then values."""

from collections.abc import Sequence

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.runner.errors import Failed, failed
from nd4py.runner.judge.cells import Watched, explained, require_written
from nd4py.runner.judge.compare import mismatch, wrong_elements
from nd4py.runner.judge.written import require_dtype, require_shape
from nd4py.runner.oracle import Oracle
from nd4py.runner.results import Evidence
from nd4py.runner.scene import Scene
from nd4py.suites.arrays import Expectation
from nd4py.suites.model import Invocation


def judge_outputs(
    invocation: Invocation,
    scene: Scene,
    oracle: Oracle,
    results: Sequence[Array],
    outputs: Sequence[Watched | None],
    watched: list[Watched],
) -> None:
    expect = invocation.expect
    if isinstance(expect, str):
        oracle.meet(results)
    count = len(oracle.dues if isinstance(expect, str) else expect)
    if count > len(results) or (isinstance(expect, str) and count < len(results)):
        raise failed("shape", f"gave {len(results)} results, wanted {count}")
    inputs = [entry.before for entry in watched if not entry.was_blank]
    for index, got in enumerate(results[:count]):
        home = outputs[index] if index < len(outputs) else None
        home = home if home is not None and home.buffer.array is got else None
        label = f"output {index}"
        try:
            if isinstance(expect, str):
                _against_reference(label, got, oracle, index, home, inputs)
            elif (expectation := expect[index]) is not None:
                if home is None and not _states_shape(expectation, got):
                    require_shape(label, got.shape, oracle.shape_of(index, otherwise=got.shape))
                if home is not None and expectation.at is None:
                    require_written(home, inputs)
                scene.check(label, got, expectation, invocation.tolerance)
        except Failed as problem:
            if problem.failure.kind != "mismatch" or problem.mask is None:
                raise
            found = explained(problem, got, home, watched)
            if found.failure.kind == "mismatch" and (invocation.op or "").startswith("grad("):
                found.failure.kind = "gradient"
            raise found from None
    if isinstance(expect, str):
        bounds = (oracle.waiving(index).bound for index in range(count))
        judged = sum(
            np.count_nonzero(np.broadcast_to(bound is None or bound < np.inf, got.shape))
            for got, bound in zip(results, bounds, strict=True)
        )
        scene.evidence = Evidence(judged=int(judged))


def _states_shape(expectation: Expectation, got: Array) -> bool:
    """If it does not, the op's holds: one number, or none, must not pass for a `fill`."""
    is_that_list = expectation.values is not None and got.shape == (len(expectation.values),)
    return expectation.at is None and (expectation.shape is not None or is_that_list)


def _against_reference(
    label: str, got: Array, oracle: Oracle, index: int, home: Watched | None, inputs: list[Array]
) -> None:
    due = oracle.dues[index]
    require_dtype(label, got.dtype, due.dtype)
    require_shape(label, got.shape, due.wanted.values.shape)
    if wrong_elements(got, due.wanted) is not None:
        wanted = oracle.waiving(index)
        if (wrong := wrong_elements(got, wanted)) is not None:
            raise mismatch(label, got, wanted, wrong)
    # Poison is a NaN, so it has passed wherever a NaN was wanted.
    if home is not None and due.wanted.has_nan:
        bound = oracle.waiving(index).bound
        require_written(home, inputs, bound is not None and np.isinf(bound))
