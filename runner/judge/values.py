"""Judges the results of a call against its reference: dtype, then shape, then values."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.runner.errors import Failed, failed
from nd4py.runner.judge.choices import require_valid_choice
from nd4py.runner.judge.compare import compare, mismatch, wrong_elements
from nd4py.runner.judge.draws import require_support
from nd4py.runner.judge.evidence import Sight, sight_of
from nd4py.runner.judge.noise import negligible, require_explained
from nd4py.runner.judge.oracle import Oracle
from nd4py.runner.judge.spread import Spread
from nd4py.runner.judge.written import require_dtype, require_shape
from nd4py.runner.results import Failure

# Where the bound alone would miss an error of this size, the noise is measured to see less.
_BLUNT = 0.1


def require_count(oracle: Oracle, results: Sequence[Array]) -> None:
    """Checks the number of results, and tells the oracle of them. Call it before `judge_values`."""
    oracle.meet(results)
    if len(results) != len(oracle.dues):
        raise failed("shape", f"gave {len(results)} results, wanted {len(oracle.dues)}")


def judge_values(
    oracle: Oracle, results: Sequence[Array], index: int, by_noise: bool = False
) -> Sight:
    """Raises `Failed`, or gives the evidence of one result. `by_noise` always measures it."""
    label, got, due = oracle.label(index), results[index], oracle.dues[index]
    require_dtype(label, got.dtype, due.dtype)
    require_shape(label, got.shape, due.wanted.values.shape)
    if oracle.is_random:  # Its frequencies take more results than one.
        require_support(oracle, got[None])
        return Sight(got.size, int(got.size and oracle.distribution.judged))
    try:
        return _judge(label, oracle, results, index, by_noise)
    except Failed as problem:
        if dtypes.is_float8(got.dtype) and _overflows_both_ways(got, problem.failure):
            problem.failure.message += "; overflow must saturate in the whole call, or nowhere"
        if (flushed := oracle.with_flushed_inputs()) is None:
            raise
        require_count(flushed, results)
        try:
            return judge_values(flushed, results, index, by_noise)
        except Failed:
            raise problem from None


def _overflows_both_ways(got: Array, failure: Failure) -> bool:
    """Whether the wrong element overflowed in one way, and the result has the other way too."""
    largest, sizes = float(dtypes.finfo(got.dtype).max), np.abs(got.astype(np.float64))
    lesser, greater = np.sort(np.abs(np.array([failure.got, failure.wanted], np.float64)))
    has_both = (sizes == largest).any() and not np.isfinite(sizes).all()
    return bool(has_both and lesser == largest and not np.isfinite(greater))


def _judge(
    label: str, oracle: Oracle, results: Sequence[Array], index: int, by_noise: bool
) -> Sight:
    got, due = results[index], oracle.dues[index]
    wanted, is_float = due.wanted, dtypes.is_float(got.dtype)
    if not due.is_bounded:
        if is_float and not dtypes.is_float8(got.dtype):
            return _by_users_noise(label, got, oracle, index)
        with np.errstate(all="ignore"):
            require_valid_choice(
                label, got, wanted, Spread(oracle.sampler, index, oracle.is_suspect), results
            )
        if is_float:  # A NaN of the code's own is not judged.
            wanted = wanted.within(np.where(np.isnan(wanted.values), np.inf, 0.0))
        return replace(sight_of(wanted, got.dtype), resolution=None)

    if wrong_elements(got, wanted) is not None:
        wanted = oracle.waiving(index)
        if (wrong := wrong_elements(got, wanted)) is not None:
            raise mismatch(label, got, wanted, wrong)
        return sight_of(wanted, got.dtype)
    sight = due.sight = due.sight or sight_of(wanted, got.dtype)
    if not is_float or wanted.bound is None or wanted.tolerance is not None or not got.size:
        return sight
    is_sharp = (sight.resolution or 0) < _BLUNT and sight.telling + sight.trivial > 0
    if is_sharp and not by_noise:
        unit = oracle.sampler.rounding.unit
        free = negligible(got, wanted, due.allowance, unit, oracle.typical_of_whole)
        if wrong_elements(got, free) is None:
            return sight
    return _by_noise(label, got, oracle, index, sight)


def _by_users_noise(label: str, got: Array, oracle: Oracle, index: int) -> Sight:
    due, users = oracle.dues[index], oracle.specification
    assert users is not None
    if users.is_costly:
        least = negligible(got, due.wanted, due.allowance, users.rounding.unit)
        if wrong_elements(got, least) is None and (sight := sight_of(least, got.dtype)).telling:
            return replace(sight, resolution=None)
    try:
        return _by_noise(label, got, oracle, index, None)
    except Failed as problem:
        if users.eager is not None:
            problem.failure.message += _beside_eager(got, users.eager[index], due.wanted.values)
        raise


def _beside_eager(got: Array, eager: Array, exact: Array) -> str:
    """How far off each is, by the norm of its errors over that of the exact result."""
    with np.errstate(all="ignore"):
        counts = np.isfinite(exact) & np.isfinite(eager.astype(np.float64))
        size = np.linalg.norm(exact[counts])
        ours, theirs = (np.linalg.norm((one - exact)[counts]) / size for one in (got, eager))
    if not np.inf > ours > theirs:
        return ""
    return f"; in all the kernel is {_percent(ours)} off, and the eager code {_percent(theirs)}"


def _percent(share: Any) -> str:
    if share >= 10:
        return "over 1,000%"
    return np.format_float_positional(100 * share, 2, fractional=False, trim="-") + "%"


def _by_noise(label: str, got: Array, oracle: Oracle, index: int, by_bound: Sight | None) -> Sight:
    due = oracle.dues[index]
    spread = Spread(oracle.sampler, index, oracle.is_suspect)
    limit, resolution = require_explained(
        label, got, due.wanted, due.allowance, spread, oracle.typical_of_whole
    )
    if limit is due.wanted:  # No step was inexact, or the op's bound is in closed form.
        if by_bound is None:
            compare(label, got, limit)
        return by_bound or sight_of(limit, got.dtype)
    bound = np.asarray(limit.bound)
    if due.wanted.bound is not None and by_bound is not None:
        limit = limit.within(np.asarray(np.minimum(bound, due.wanted.bound)))
    sight = sight_of(limit, got.dtype)
    if by_bound is None and sight.is_blunt:
        # A zero that noise moves is one by construction, as is the mean of centred values.
        is_moved = (limit.values == 0) & (bound > float(dtypes.finfo(got.dtype).smallest_normal))
        sight = sight_of(limit.within(np.where(is_moved, np.inf, bound)), got.dtype)
    # The limit of a single element, from a run or two, is too rough to promise anything.
    both = resolution, by_bound.resolution if by_bound else None
    known = [one for one in both if one is not None and one < 1]
    return replace(sight, resolution=min(known, default=None) if sight.telling else None)
