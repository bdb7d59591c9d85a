"""Follows rounding errors through a recurrence, at any length.

Worst cases that are passed on from step to step grow exponentially, even where real errors die out.
So each step's own error is found for all steps at once, from the true states. Errors of that size
are then put into plain runs, which show what the recurrence really makes of them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.oracle.followed import Followed, plain
from nd4py.core.oracle.noise.array import Noisy
from nd4py.core.oracle.rounding import finite_size
from nd4py.core.oracle.tracked import Tracked

Step: TypeAlias = Callable[..., Sequence[Any]]

# Beside the runs whose errors keep their signs, so many draw them anew at each step.
_FRESH_RUNS = 5
# The runs are a sample, so their errors are made larger than any that a step can have, and so is
# what comes of them. A step's bound in a half type is far above its real error as it is.
_GAIN, _COARSE_GAIN, _MARGIN = 2.0, 1.0, 2.0
_LIKELY_GAIN = 1 / 8
# A run that strays by this share of the states' size, or of 1, no longer tells how far others can.
_ASTRAY = 0.5


def recurrence(
    step: Step, initial: Sequence[Any], inputs: Mapping[str, Any], constants: Mapping[str, Any]
) -> list[Any]:
    """The history of each state, `[steps + 1, batch, width]`, with the `initial` one first.

    `step(*states, **inputs, **constants)` gives the next states. `inputs` have time on their first
    axis, and may be `None`. The step must broadcast over leading axes, and keep batch rows apart.
    """
    given = (*initial, *inputs.values(), *constants.values())
    followed = next((one for one in given if isinstance(one, Followed)), None)
    fixed = {name: plain(one) for name, one in constants.items()}
    series = {name: plain(one) for name, one in inputs.items() if one is not None}
    absent = dict.fromkeys(inputs.keys() - series.keys())
    steps = len(next(iter(series.values())))

    def run(states: Sequence[Array], kicks: Iterator[Sequence[Any]]) -> Iterator[Sequence[Array]]:
        for time in range(-1, steps):
            if time >= 0:
                now = {name: one[time] for name, one in series.items()}
                states = step(*states, **now, **absent, **fixed)
            states = [state + kick for state, kick in zip(states, next(kicks), strict=True)]
            yield states

    start = list(map(plain, initial))
    clean = _histories(run(start, iter([[0.0] * len(start)] * (steps + 1))))
    if followed is None:
        return clean
    if isinstance(followed, Noisy):
        before = [Noisy(one[:-1], followed.noise, is_narrow=True) for one in clean]
        after = step(*before, **inputs, **constants)
        kicks = [
            np.concatenate([np.zeros_like(one[:1]), _moved(plain(noisy), one[1:])])
            for noisy, one in zip(after, clean, strict=True)
        ]
        noisy = _histories(run(start, zip(*kicks, strict=True)))
        return [Noisy(one, followed.noise, is_narrow=True) for one in noisy]

    rounding = followed.rounding
    held = [Tracked(one[:-1], rounding.unit * finite_size(one[:-1]), rounding) for one in clean]
    own = [
        np.concatenate([_error_of(first)[None], _error_of(later)])
        for first, later in zip(initial, step(*held, **inputs, **constants), strict=True)
    ]

    def tried(gain: float) -> tuple[list[Array], Array]:
        """How far the runs move each state, and where a row has gone astray."""
        kicks = zip(*(_signed(one * gain) for one in own), strict=True)
        spreads = _histories(
            [
                np.abs(_moved(one, true[time])).max(0)
                for one, true in zip(states, clean, strict=True)
            ]
            for time, states in enumerate(run(start, kicks))
        )
        return spreads, np.logical_or.accumulate(np.any(list(map(_is_astray, spreads, clean)), 0))

    is_coarse = rounding.stored is not None or rounding.precision is not None
    spreads, is_astray = tried(_COARSE_GAIN if is_coarse else _GAIN)
    # Where errors of a likely size do no harm, the noise test can judge what the bound cannot.
    is_lost = tried(_LIKELY_GAIN)[1] if is_coarse and is_astray.any() else is_astray
    histories = []
    for value, spread, error in zip(clean, spreads, own, strict=True):
        error = _MARGIN * (spread + is_astray * _size_of_row(value)) + error
        histories.append(
            Tracked(value, np.where(is_lost | np.isnan(error), np.inf, error), rounding)
        )
    return histories


def _histories(run: Iterator[Sequence[Array]]) -> list[Array]:
    return [np.stack(history) for history in zip(*run, strict=True)]


def _error_of(state: Any) -> Array:
    error = state.error if isinstance(state, Tracked) else None
    return np.zeros(state.shape) if error is None else error


def _moved(state: Array, clean: Array) -> Array:
    """`state - clean`, which is 0 where both are the same infinity or NaN."""
    moved = state - clean
    if np.isfinite(moved).all():
        return moved
    return np.where((state == clean) | (np.isnan(state) & np.isnan(clean)), 0.0, moved)


def _signed(errors: Array) -> Iterator[Array]:
    """Each step's errors in several runs. Real ones repeat once the states have settled."""
    rng, shape = np.random.default_rng(0), errors.shape[1:]
    ones = np.ones(shape)
    kept = np.stack([ones, -ones, *rng.choice([-1.0, 1.0], (2, *shape))])
    for time, error in enumerate(errors):
        fresh = np.copysign(1.0, rng.random((_FRESH_RUNS, *shape)) - 0.5)
        yield np.concatenate([kept, fresh, kept[2:3] * (-1) ** time]) * error


def _size_of_row(states: Array) -> Array:
    return finite_size(states).max(-1, keepdims=True, initial=1)


def _is_astray(spread: Array, clean: Array) -> Any:
    return ~(spread <= _ASTRAY * _size_of_row(clean)).all(-1, keepdims=True)
