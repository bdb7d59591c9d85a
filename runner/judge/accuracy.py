"""How far each contender of a benchmark is from the reference, so that it shows beside its time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.runner.errors import Failed
from nd4py.runner.judge.oracle import Oracle

# A result this far off has no correct digit. It is of another function, and no approximation.
_BROKEN = 0.5


class Accuracy:
    """The error of each contender's first result, by its name. Ours has the name `None`."""

    def __init__(self) -> None:
        self.errors: dict[str | None, float | None] = {}
        self.outside_bound: dict[str | None, str] = {}
        """The peers that are timed though they fail, each with the failure's message."""
        self.peer: str | None = None
        """Whose calls are being judged."""

    @contextmanager
    def measuring(
        self, oracle: Oracle, results: Sequence[Array], left_out: Sequence[int]
    ) -> Iterator[None]:
        """Wraps the judging of results. A peer that is imprecise from the start is let through."""
        name, is_first = self.peer, self.peer not in self.errors
        try:
            yield
        except Failed as problem:
            is_eligible = name is not None and (is_first or name in self.outside_bound)
            if not is_eligible or problem.failure.kind not in ("mismatch", "gradient"):
                raise
            error = relative_error(oracle, results, left_out)
            if error is None or not error < _BROKEN:
                raise
            self.outside_bound.setdefault(name, problem.failure.message)
        if is_first:
            self.errors[name] = relative_error(oracle, results, left_out)


def relative_error(
    oracle: Oracle, results: Sequence[Array], left_out: Sequence[int] = ()
) -> float | None:
    """The norm of the errors over that of the exact result, for the worst of the outputs."""
    errors = []
    for index, (got, due) in enumerate(zip(results, oracle.dues, strict=True)):
        if index in left_out:
            continue
        if got.shape != due.wanted.values.shape:
            return None
        with np.errstate(all="ignore"):
            exact = due.wanted.values.astype(np.float64)
            counts = np.isfinite(due.wanted.rounded(got.dtype).astype(np.float64))
            if due.wanted.bound is not None:
                counts = counts & (due.wanted.bound < np.inf)
            exact, given = exact[counts], got.astype(np.float64)[counts]
            if scale := np.abs(exact).max(initial=0):  # which keeps the squares in range
                off = np.linalg.norm((given - exact) / scale) / np.linalg.norm(exact / scale)
                errors.append(float(np.nan_to_num(off, nan=np.inf, posinf=np.inf)))
    return max(errors, default=None)
