"""No pass without evidence: a case whose own inputs show too little gets sharper ones."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.blocks import BlockFormat
from nd4py.core.errors import OpError, Unsupported
from nd4py.runner.arrays.buffer import Buffer
from nd4py.runner.errors import CaseError, Failed, Inconclusive
from nd4py.runner.execute.drawing import require_frequencies
from nd4py.runner.execute.dump import dumping
from nd4py.runner.execute.trial import Trial
from nd4py.runner.judge.evidence import NO_EVIDENCE, Sight, evidence_of
from nd4py.runner.judge.guards import Watched
from nd4py.suites.model.arrays import ArraySpec

_SPIKE = 16  # dominates a softmax, and its square fits every float
_ORDINARY = 2  # the size of ordinary floats
_LONG_SUM = 256  # In a shorter sum, ordinary inputs show a lost term anyway.


def require_evidence(trial: Trial, long_sums: bool = False) -> None:
    """Adds a passed trial's evidence, or raises `Failed` or `Inconclusive` on sharper inputs.

    With `long_sums`, sharper inputs are also tried where one dropped term could hide.
    """
    context, sights = trial.context, trial.sights
    if not sights:
        return
    if trial.oracle.is_random:
        sights = [_drawn_often(trial)]
    elif not context.is_search:
        is_blunt = any(sight.is_blunt or sight.is_patchy for sight in sights)
        if is_blunt or (long_sums and _hides_a_term(trial)):
            why = "zeros would pass" if is_blunt else "a dropped term could hide among"
            sights = _sharpened(trial, why)
    for index, sight in enumerate(sights):
        if sight.is_blind and not context.is_search:
            raise Inconclusive(f"{trial.oracle.label(index)} {NO_EVIDENCE}")
    context.evidence = evidence_of(sights, context.evidence)


def _drawn_often(trial: Trial) -> Sight:
    """The evidence of a random op, on the case's inputs and on those that its op names."""
    judged, size = require_frequencies(trial), trial.sights[0].size
    free = [entry for entry in trial.inputs if entry and _is_free(entry, trial)]
    if free and size and not trial.context.is_search:
        for name, values in trial.oracle.distribution.sharper(np.random.default_rng(0)):
            sharp = _on_other_values(trial, {free[-1]: values})
            try:
                with dumping(sharp, "sharp"):
                    sharp.run()
                judged += require_frequencies(sharp)
            except Unsupported:
                continue
            except Failed as problem:
                problem.failure.message += f"; tried with {name}"
                raise
        trial.context.results = trial.results
    return Sight(size, judged)


def _on_other_values(trial: Trial, values: dict[Watched, Array]) -> Trial:
    # A second try must not write into an array that later steps read.
    outputs = tuple(
        _blank_like(entry) if isinstance(spec, str) and entry else spec
        for spec, entry in zip(trial.invocation.outputs, trial.outputs, strict=False)
    )
    buffers = {entry: _refilled(trial, entry, values) for entry in trial.inputs if entry}
    inputs = [buffers[entry] if entry else None for entry in trial.inputs]
    return Trial(replace(trial.invocation, outputs=outputs), trial.context, trial.contender, inputs)


def _sharpened(trial: Trial, why: str) -> list[Sight]:
    """The best evidence of each output, on any of the inputs."""
    context, sights = trial.context, trial.sights
    free = [entry for entry in dict.fromkeys(trial.inputs) if entry and _is_free(entry, trial)]
    are_drawn = all(map(_is_random, free))
    whose = "the random inputs" if are_drawn else "the case's own inputs"
    for name, values in _sharp_values(trial, free, are_drawn):
        try:
            sharp = _on_other_values(trial, values)
            if not _is_valid(sharp):
                continue
            with dumping(sharp, "sharp"):
                sharp.run()
        except (Unsupported, CaseError, OpError):  # A solver's reference refuses a singular matrix.
            continue
        except Failed as problem:
            # Written inputs may be all that the kernel takes, so it may refuse others.
            if problem.failure.kind == "exception" and not are_drawn:
                continue
            problem.failure.message += f"; tried with {name}, as {why} {whose}"
            raise
        if len(sharp.sights) == len(sights):
            pairs = zip(sights, sharp.sights, strict=True)
            sights = [new if old.is_blunt and new.telling else old for old, new in pairs]
    context.results = trial.results
    return sights


def _blank_like(entry: Watched) -> ArraySpec:
    array = entry.before
    fill = None if entry.was_blank else 1
    return ArraySpec(shape=array.shape, dtype=array.dtype.name, fill=fill)


def _is_random(entry: Watched) -> bool:
    return entry.buffer.spec is not None and entry.buffer.spec.random is not None


def _is_free(entry: Watched, trial: Trial) -> bool:
    """Whether an input may be given other values, which an index or a mask may not."""
    if entry.buffer.is_kept:
        return False
    if trial.format_of(entry):
        return True
    if trial.call is None:
        return dtypes.is_float(entry.buffer.dtype)
    return any(spec.role == "data" for spec in trial.call.declarations_of(entry.before))


def _sharp_values(
    trial: Trial, entries: list[Watched], are_drawn: bool
) -> Iterator[tuple[str, dict[Watched, Array]]]:
    rng = np.random.default_rng(0)
    formats = {entry: format for entry in entries if (format := trial.format_of(entry))}
    entries = [entry for entry in entries if entry not in formats]
    ranges = {entry: _range(entry, trial) for entry in entries}
    packed = {entry: format.random(entry.before.shape, rng) for entry, format in formats.items()}
    if not are_drawn:
        drawn = {entry: _drawn(rng, entry, ranges[entry]) for entry in entries}
        yield "random values", drawn | packed
    entries = [one for one in entries if ranges[one] is None and one.buffer.dtype != dtypes.BOOL]
    if not entries:
        return
    # None is zero, so that any term that is dropped shows.
    whole = {
        entry: rng.choice(
            [1, 2] if entry.buffer.dtype.kind == "u" else [-1, 1, 2], entry.before.shape
        )
        for entry in entries
    }
    for entry, format in formats.items():
        whole[entry] = _whole_weights(format, packed[entry])
    yield "small integers", whole
    # A long product stays in range on these.
    if any(sight.is_blunt or sight.is_patchy for sight in trial.sights):
        yield "signs", {entry: _signs(rng, entry) for entry in entries}
    for name, position in (("last", -1), ("first", 0)):
        spike = np.zeros(entries[0].before.shape)
        if spike.size:
            spike.flat[position] = _SPIKE
            yield f"one spike in the {name} element", {**whole, entries[0]: spike}


def _whole_weights(format: BlockFormat, packed: Array) -> Array:
    """The same codes, under scales of one."""
    for field in (*format.scales, *format.offsets):
        field.write(format.blocks(packed), field.nearest(1))
    return packed


def _signs(rng: np.random.Generator, entry: Watched) -> Array:
    """With a two at each end, so that the magnitudes count too."""
    signs = rng.choice([1] if entry.buffer.dtype.kind == "u" else [-1, 1], entry.before.shape)
    signs = np.array(signs)
    signs.flat[:1] = signs.flat[-1:] = 2
    return signs


def _range(entry: Watched, trial: Trial) -> tuple[float, float] | None:
    declared = trial.call.declarations_of(entry.before) if trial.call else []
    return next((spec.values for spec in declared if spec.values), None)


def _drawn(rng: np.random.Generator, entry: Watched, limits: tuple[float, float] | None) -> Array:
    dtype, shape = entry.buffer.dtype, entry.before.shape
    if dtype == dtypes.BOOL:
        return np.asarray(rng.random(shape) < 0.5)
    size = _ORDINARY if dtypes.is_float(dtype) else _SPIKE
    low, high = limits or (-np.inf, np.inf)
    low = max(low, 0 if dtype.kind == "u" else -size)
    return np.asarray(rng.uniform(low, min(high, low + 2 * size), shape))


def _refilled(trial: Trial, entry: Watched, values: dict[Watched, Array]) -> Buffer:
    held = dtypes.made_to_fit(values.get(entry, entry.before), entry.buffer.dtype)
    buffer = trial.context.holding(held, entry.buffer.placement)
    buffer.spec = entry.buffer.spec
    return buffer


def _is_valid(trial: Trial) -> bool:
    """Whether the op takes its inputs, and they lead to finite results."""
    if trial.invocation.op is not None and trial.call is None:
        return False
    return all(np.isfinite(due.wanted.values.astype(np.float64)).all() for due in trial.oracle.dues)


def _hides_a_term(trial: Trial) -> bool:
    """Whether an error of one term's share could pass, in the longest possible sum."""
    call = trial.call
    if call is None or call.op.elementwise or trial.invocation.reference is not None:
        return False
    arrays = [entry.before for entry in trial.inputs if entry and _is_random(entry)]
    for sight in trial.sights:
        if sight.size and sight.resolution:
            terms = max((max((one.size // sight.size, *one.shape)) for one in arrays), default=0)
            if terms >= _LONG_SUM and sight.resolution * terms > 1:
                return True
    return False
