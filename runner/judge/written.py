"""Checks an array against an expectation that a suite writes out."""

from collections.abc import Callable

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType, Shape
from nd4py.runner.arrays.buffer import placement_of
from nd4py.runner.arrays.values import part_of
from nd4py.runner.errors import CaseError, Failed, failed
from nd4py.runner.judge.compare import (
    Wanted,
    compare,
    element_name,
    located,
    number,
    wrong_elements,
)
from nd4py.runner.judge.tolerances import default_tolerance
from nd4py.suites.model.arrays import Expectation
from nd4py.suites.model.spec import Tolerance


def require_dtype(label: str, got: DType, wanted: DType) -> None:
    if got != wanted:
        raise failed("dtype", f"{label} is {got}, wanted {wanted}", array=label)


def require_shape(label: str, got: Shape, wanted: Shape) -> None:
    if got != wanted:
        raise failed("shape", f"{label} has shape {list(got)}, wanted {list(wanted)}", array=label)


def check_written(
    label: str,
    got: Array,
    expectation: Expectation,
    values_for: Callable[[Shape], Array],
    tolerance: Tolerance | None,
) -> None:
    """Raises `Failed` unless `got` meets a written expectation.

    `values_for` makes the expectation's values, in the shape given if it has none itself.
    """
    whole = got
    if expectation.at is not None:
        got = part_of(whole, expectation.at)
        if got.size == 0 and expectation.shape is None:
            raise CaseError(f"`at` selects nothing of {label}, of shape {list(whole.shape)}")
    try:
        _check(label, got, expectation, values_for, expectation.tolerance or tolerance)
    except Failed as problem:
        if expectation.at is not None and problem.mask is not None:
            _place_in_whole(problem, whole, expectation)
        raise


def _check(
    label: str,
    got: Array,
    expectation: Expectation,
    values_for: Callable[[Shape], Array],
    tolerance: Tolerance | None,
) -> None:
    if expectation.dtype is not None:
        require_dtype(label, got.dtype, dtypes.as_dtype(expectation.dtype))
    if expectation.shape is not None:
        require_shape(label, got.shape, expectation.shape)
    if expectation.given("order", "layout", "padding", "strides"):
        _require_storage(label, got, expectation)
    if expectation.finite:
        _require_finite(label, got)
    if expectation.sources or expectation.patch:
        values = values_for(got.shape)
        require_shape(label, got.shape, values.shape)
        wanted = Wanted(values, None, tolerance or default_tolerance(got.dtype, values))
        if not expectation.differs:
            compare(label, got, wanted)
        elif wrong_elements(got, wanted) is None:
            raise failed("mismatch", f"{label} should differ, and does not", array=label)
    for name in expectation.given("sum", "mean"):
        _require_statistic(f"the {name} of {label}", got, name, expectation, tolerance)


def _require_storage(label: str, got: Array, expectation: Expectation) -> None:
    ours = [stride // got.itemsize for stride in got.strides]
    theirs = list(placement_of(expectation, got.shape).strides)
    axes = zip(got.shape, ours, theirs, strict=True)
    if got.size and any(size > 1 and our != their for size, our, their in axes):
        raise failed("shape", f"{label} has strides {ours}, wanted {theirs}", array=label)


def _require_finite(label: str, got: Array) -> None:
    with np.errstate(all="ignore"):
        wrong = np.asarray(~np.isfinite(got))
    if wrong.any():
        problem = located("mismatch", label, wrong)
        failure = problem.failure
        failure.got = number(got[tuple(failure.index or ())])
        failure.message = f"{element_name(failure)} is {failure.got}, wanted a finite number"
        raise problem


def _require_statistic(
    label: str, got: Array, name: str, expectation: Expectation, tolerance: Tolerance | None
) -> None:
    with np.errstate(all="ignore"):
        value = np.asarray(got.astype(np.float64).sum() / (got.size if name == "mean" else 1))
    wanted = np.asarray(getattr(expectation, name), np.float64)
    dtype = got.dtype if dtypes.is_float(got.dtype) or name == "sum" else dtypes.FLOAT64
    dtype = dtypes.FLOAT32 if dtypes.is_float8(dtype) else dtype
    try:
        compare(label, value, Wanted(wanted, None, tolerance or default_tolerance(dtype, wanted)))
    except Failed as problem:
        problem.mask = problem.failure.index = problem.failure.map = None
        raise


def _place_in_whole(problem: Failed, whole: Array, expectation: Expectation) -> None:
    """Turns positions within a part into positions within the array."""
    failure = problem.failure
    name_in_part = element_name(failure)
    positions = part_of(np.arange(whole.size).reshape(whole.shape), expectation.at)
    first = positions[tuple(failure.index or ())]
    mask = np.zeros(whole.shape, bool)
    mask.flat[positions[problem.mask]] = True
    problem.mask, failure.map = mask, located("mismatch", "", mask).failure.map
    failure.index = [int(at) for at in np.unravel_index(first, whole.shape)]
    failure.message = failure.message.replace(name_in_part, element_name(failure), 1)
