"""What a judged result shows: the elements at which a wrong value would have been seen."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType
from nd4py.runner.judge.compare import Wanted, wrong_elements
from nd4py.runner.judge.tolerances import relative_margin
from nd4py.runner.results import Evidence

# An element is judged only where its limit is below this share of its value.
_SHARP = 0.5
NO_EVIDENCE = (
    "could hardly have been wrong: each element is unspecified, or is lost in its own rounding "
    "error. Give inputs with an ordinary result, or write out what to `expect`"
)


@dataclass(frozen=True, slots=True)
class Sight:
    """The evidence of one output."""

    size: int
    telling: int
    """Elements whose value is a number other than zero, within a limit that is small beside it."""
    trivial: int = 0
    """Elements that must be zero, NaN or infinite. A kernel that does no work may give those."""
    resolution: float | None = None
    """The smallest relative error of the whole output that would have failed."""

    @property
    def is_blunt(self) -> bool:
        """Whether an output of zeros or NaNs might have passed."""
        return self.size > 0 and not self.telling

    @property
    def is_patchy(self) -> bool:
        """Whether most of it might have been wrong."""
        return 2 * (self.telling + self.trivial) < self.size

    @property
    def is_blind(self) -> bool:
        """Whether any output might have passed."""
        return self.is_blunt and not self.trivial


def sight_of(wanted: Wanted, dtype: DType) -> Sight:
    values, bound = wanted.values, wanted.bound
    if bound is None and wanted.tolerance is None and not dtypes.is_float(values.dtype):
        telling = int(np.count_nonzero(values))
        return Sight(values.size, telling, values.size - telling, 0.0 if telling else None)
    with np.errstate(all="ignore"):
        size = np.abs(values, dtype=np.float64)
        share = _limit_over_size(wanted, size, dtype)
        is_telling = (share < _SHARP) & (size < np.inf)
        if telling := int(np.count_nonzero(is_telling)):
            resolution = float(np.min(share, initial=_SHARP, where=is_telling))
            if dtypes.is_float(dtype) and resolution:
                resolution = max(resolution, float(dtypes.finfo(dtype).eps) / 2)
        else:
            resolution = None
        is_trivial = (size == 0) | ~(size < np.inf)
        if trivial := int(np.count_nonzero(is_trivial)):
            # A one in place of a zero, a NaN or an infinity would have been seen.
            limit = None if bound is None else np.broadcast_to(bound, size.shape)[is_trivial]
            those = Wanted(values[is_trivial], limit, wanted.tolerance)
            seen = wrong_elements(np.ones(trivial, dtype), those)
            trivial = 0 if seen is None else int(np.count_nonzero(seen))
    return Sight(values.size, telling, trivial, resolution)


def _limit_over_size(wanted: Wanted, size: Array, dtype: DType) -> Array:
    limit = 0.0 if wanted.bound is None else wanted.bound
    if wanted.tolerance is not None:
        relative, absolute = relative_margin(wanted.tolerance, dtype)
        limit = np.where(limit == np.inf, np.inf, absolute + relative * size)
    if dtypes.is_float(dtype):  # What rounds to zero cannot be told from it.
        size = np.where(size < float(dtypes.finfo(dtype).smallest_subnormal), 0.0, size)
    return np.asarray(limit / size)


def evidence_of(sights: Iterable[Sight], earlier: Evidence | None = None) -> Evidence:
    """The evidence of several outputs and of earlier calls. The bluntest sets the resolution."""
    judged, resolutions = (earlier.judged, [earlier.resolution]) if earlier else (0, [])
    for sight in sights:
        judged += sight.telling + sight.trivial
        resolutions.append(sight.resolution)
    known = [resolution for resolution in resolutions if resolution is not None]
    return Evidence(judged=judged, resolution=max(known, default=None))
