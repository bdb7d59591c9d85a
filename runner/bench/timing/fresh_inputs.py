"""Inputs that no contender has seen, for the check that follows the timing."""

from collections.abc import Collection

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.declare import Delegated
from nd4py.core.errors import OpError
from nd4py.runner.execute.trial import Trial
from nd4py.runner.judge.guards import Watched
from nd4py.runner.targets.binding import bind_invocation

_CHANGED = 8  # Elements. A cache that samples its input is likely to miss so few.
_FAR = 32  # Negative versions count on from this, which is past the positive ones.
_DECOY = 60  # The number of a version that no other try uses.
_NUDGE = 1 / 32
"""Little enough to leave the branches of a sort as they were."""
_STRUCTURED_SCALE = 0.5  # A power of two, which scales a matrix exactly.


class Unseen:
    """New values for a trial's inputs, and versions of them that cost a sound kernel the same."""

    def __init__(self, trial: Trial, weights: Collection[int] = ()) -> None:
        self._seed = trial.context.settings.seed
        rng = np.random.default_rng(self._seed)
        self.values: dict[int, Array] = {}
        """Those that are judged, by the position of each input that changes."""
        self._structured: set[int] = set()
        for position, entry in enumerate(trial.inputs):
            if entry is None or entry in trial.inputs[:position] or not entry.before.size:
                continue
            if entry.buffer.is_kept or position in weights:
                continue
            if _may_have_structure(trial, entry):
                self._structured.add(position)
                self.values[position] = _shrunk(entry.before, _STRUCTURED_SCALE)
            elif (values := _other_values(trial, entry, position, rng)) is not None:
                self.values[position] = np.array(dtypes.made_to_fit(values, entry.buffer.dtype))
        if not _are_valid(trial, self.values):
            self.values = {}
        # Written inputs may be special, as zeros or sorted ones are, and so rightly quick.
        drawn = {
            at: entry.before for at, entry in enumerate(trial.inputs) if entry and _is_drawn(entry)
        }
        self._drawn = set(drawn)
        has_fixed_shapes = not _shapes_vary(trial)
        self.free = [at for at in self.values if has_fixed_shapes and _is_free(trial, at)]
        """The inputs in which any one element may change on its own."""
        self._timed = {at: drawn.get(at, other) for at, other in self.values.items()}

    def decoy(self) -> dict[int, Array]:
        """Inputs close to `values`, so that a sloppy cache would answer those with their result."""
        position = max(self.values, key=lambda each: self.values[each].size)
        return {**self.values, position: self._changed(position, self.values[position], _DECOY, 1)}

    def near_timed(self, version: int) -> dict[int, Array]:
        """The timed inputs: nudged unless `version` is 0, and shuffled too if it is negative.

        They are not judged.
        """
        return {position: self._near_timed(position, version) for position in self._timed}

    def _near_timed(self, position: int, version: int) -> Array:
        number = _FAR - version if version < 0 else version
        values = self._changed(position, self._timed[position], number, _NUDGE)
        if dtypes.is_float(values.dtype) and position not in self._structured:
            # Every element is new to a cache of rows or tiles, and their order stays as it was.
            with np.errstate(all="ignore"):
                low, high = values.min(), values.max()
                values *= values.dtype.type(1 - abs(version) / 128)
                np.minimum(np.maximum(values, low, out=values), high, out=values)
            if version < 0 and position in self._drawn and position in self.free:
                values.flat[:] = np.random.default_rng(number).permutation(values.ravel())
        return values

    def _changed(self, position: int, values: Array, number: int, reach: float) -> Array:
        """A few floats move this share of the way to others, and whole numbers by one."""
        if position in self._structured:
            return _shrunk(values, 1 - number / 64)
        changed = values.copy()
        rng = np.random.default_rng([self._seed, number])
        places = rng.choice(changed.size, min(_CHANGED, changed.size), replace=False)
        if dtypes.is_float(changed.dtype):
            sources = rng.integers(changed.size, size=places.size)
            start, end = (changed.flat[at].astype(np.float64) for at in (places, sources))
            with np.errstate(all="ignore"):
                moved = np.where(np.isfinite(end - start), start + reach * (end - start), end)
            news = dtypes.convert(moved, changed.dtype)
        elif position in self._drawn and changed.dtype.kind in "iu":
            start, end = changed.flat[places], changed.flat[places[::-1]]
            news = start + (start < end) - (start > end)
        else:  # written whole numbers may have to stay a permutation
            news = changed.flat[places[::-1]]
        if number:  # version 0 takes the same steps, so that every call finds the same caches
            changed.flat[places] = news
        return changed


def _is_drawn(entry: Watched) -> bool:
    spec = entry.buffer.spec
    return spec is not None and spec.random is not None and not spec.patch


def is_arbitrary(entry: Watched) -> bool:
    """Whether it was drawn, or made by a maker. Written values may be special, such as sorted."""
    spec = entry.buffer.spec
    return _is_drawn(entry) or (spec is not None and isinstance(spec.values, np.ndarray))


def _is_free(trial: Trial, position: int) -> bool:
    entry = trial.inputs[position]
    assert entry is not None
    return not _may_have_structure(trial, entry) or (trial.call is None and is_arbitrary(entry))


def _shapes_vary(trial: Trial) -> bool:
    """Whether a result's shape depends on the values."""
    return trial.call is not None and any(callable(like.shape) for like in trial.call.results)


def _may_have_structure(trial: Trial, entry: Watched) -> bool:
    """Whether an input may have to stay symmetric or definite, and so may only be scaled."""
    if not dtypes.is_float(entry.before.dtype):
        return False
    if trial.call is not None:
        return trial.call.op.kernel is Delegated.LAPACK
    return entry.buffer.spec is None or entry.buffer.spec.random is None


def _shrunk(values: Array, factor: float) -> Array:
    return np.array(dtypes.made_to_fit(values.astype(np.float64) * factor, values.dtype))


def _other_values(
    trial: Trial, entry: Watched, position: int, rng: np.random.Generator
) -> Array | None:
    """New values for an input, or `None` if its valid ones are unknown, as for a written index."""
    spec, before = entry.buffer.spec, entry.before
    declared = next(iter(trial.call.declarations_of(before)), None) if trial.call else None
    is_data = declared.role == "data" if declared else dtypes.is_float(before.dtype)
    if _shapes_vary(trial):  # A roll keeps the result's shape.
        return np.roll(before, 1 + rng.integers(before.size)) if is_data else None
    if spec is not None and _is_drawn(entry):
        is_blunt = any(sight.is_blunt for sight in trial.sights)
        is_free = is_data and not (declared and declared.values)
        if is_blunt and is_free and dtypes.is_float(before.dtype):
            return rng.choice([-1.0, 1.0, 2.0], before.shape)  # these sum exactly
        return trial.context.values(spec, position)
    if format := trial.format_of(entry):
        return format.random(before.shape, rng)
    if not is_data:
        return None
    if not dtypes.is_float(before.dtype):
        low, high = int(before.min()), int(before.max())
        low, high = (min(low, 1), max(high, 1)) if low == high else (low, high)
        return np.asarray(rng.integers(low, high, before.shape, before.dtype, endpoint=True))
    with np.errstate(all="ignore"):
        start = before.astype(np.float64) if before.any() else np.ones(before.shape)
    limits = declared.values if declared and declared.values else (-np.inf, np.inf)
    return np.clip(start * rng.uniform(0.5, 1, before.shape), *limits)


def _are_valid(trial: Trial, values: dict[int, Array]) -> bool:
    """Whether the op accepts these values too, with the same arguments and result shapes."""
    if trial.call is None:
        return True
    entries = enumerate(trial.inputs)
    arrays = [values.get(index, entry.before) if entry else None for index, entry in entries]
    try:
        call = bind_invocation(trial.call.op, trial.invocation, arrays)
    except OpError:
        return False
    if call.op.distribution:  # The trial has chosen its own.
        call.args["seed"] = trial.call.args["seed"]
    return call.args == trial.call.args and call.result_shapes() == trial.call.result_shapes()
