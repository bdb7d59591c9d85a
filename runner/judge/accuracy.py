"""How far each contender of a benchmark is from the reference, so that it shows beside its time."""

from collections.abc import Callable, Sequence

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.oracle.reference import evaluate
from nd4py.runner.errors import Failed
from nd4py.runner.judge.compare import Wanted
from nd4py.runner.judge.evidence import Sight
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

    def judged(
        self,
        judge: Callable[[], list[Sight]],
        oracle: Oracle,
        results: Sequence[Array],
        left_out: Sequence[int],
    ) -> list[Sight]:
        """Runs `judge` on results. A peer that is imprecise from the start is let through."""
        name, is_first, sights = self.peer, self.peer not in self.errors, []
        try:
            sights = judge()
        except Failed as problem:
            is_eligible = name is not None and (is_first or name in self.outside_bound)
            if not is_eligible or problem.failure.kind not in ("mismatch", "gradient"):
                raise
            error = _relative_error(_exact(oracle, sights), results, left_out)
            if error is None or not error < _BROKEN:
                raise
            self.outside_bound.setdefault(name, problem.failure.message)
        if is_first:
            self.errors[name] = _relative_error(_exact(oracle, sights), results, left_out)
        return sights


def _exact(oracle: Oracle, sights: Sequence[Sight]) -> list[Wanted]:
    """Bounds say only which elements to leave out, so a result judged in parts may need none."""
    is_specified = sights and all(one.telling + one.trivial == one.size for one in sights)
    if is_specified and (call := oracle.plain_call):
        return [Wanted(value, None) for value in evaluate(call)]
    return [due.wanted for due in oracle.dues]


def _relative_error(
    exacts: Sequence[Wanted], results: Sequence[Array], left_out: Sequence[int]
) -> float | None:
    """The norm of the errors over that of the exact result, for the worst of the outputs."""
    errors = []
    for index, (got, wanted) in enumerate(zip(results, exacts, strict=True)):
        if index in left_out:
            continue
        if got.shape != wanted.values.shape:
            return None
        with np.errstate(all="ignore"):
            exact = wanted.values.astype(np.float64)
            counts = np.isfinite(wanted.rounded(got.dtype).astype(np.float64))
            if wanted.bound is not None:
                counts = counts & (wanted.bound < np.inf)
            exact, given = exact[counts], got.astype(np.float64)[counts]
            if scale := np.abs(exact).max(initial=0):  # which keeps the squares in range
                off = np.linalg.norm((given - exact) / scale) / np.linalg.norm(exact / scale)
                errors.append(float(np.nan_to_num(off, nan=np.inf, posinf=np.inf)))
    return max(errors, default=None)
