"""Judges the results of a random op: each against the support, and all by their frequencies."""

from collections.abc import Callable, Iterable
from math import ceil
from typing import NamedTuple, TypeAlias

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.oracle.distributions.base import Draws
from nd4py.runner.errors import failed
from nd4py.runner.judge.compare import element_name, located, number
from nd4py.runner.judge.frequencies import Deviation, likeliest_period, worst_deviation
from nd4py.runner.judge.oracle import Oracle

Caller: TypeAlias = Callable[[int], Iterable[Array]]
"""Makes so many more calls, and gives their results in stacks."""

SUSPICIOUS = 1e-3
"""A round of calls that is likelier than this is a pass. Otherwise fresh draws must decide."""
DECISIVE = 1e-11
"""A sound kernel fails in any one round at most this often. The first round fails none."""
GROWTH = (4, 16, 16)
"""The calls of the later rounds, as multiples of the first's."""
FEWEST_DRAWS = 512
"""Fewer would pass a kernel whose probabilities are a tenth off."""
# The judge's own draws must be independent of the inputs, which may come from the same seed.
_OWN = tuple(b"judge")
_MOST_DRAWS = 2**18  # Of one call. More add little, and each takes some 40 bytes in each call.


class Effort(NamedTuple):
    """How many calls a first round makes."""

    fewest_draws: int
    """What a pass needs, whatever it costs."""
    spread: int
    """The draws that should differ from call to call. So many are aimed for."""
    calls: tuple[int, int]
    """The least shows a fault of one element, and the most limits the time of a small call."""
    most_draws: int
    most_elements: int
    """Of the arrays of all the calls."""


IN_A_SEARCH = Effort(FEWEST_DRAWS // 4, 2**11, (32, 256), 2**20, 2**22)
# Several times as many, so that a case which a search has saved fails again on any seed.
IN_A_CASE = Effort(FEWEST_DRAWS, 2**14, (256, 2048), 2**20, 2**25)


@np.errstate(all="ignore")
def require_support(oracle: Oracle, stack: Array, occasion: str = "") -> None:
    """Raises `Failed` if any of these results, stacked on a first axis, is one that cannot come."""
    if not stack.size:
        return
    distribution = oracle.distribution
    if not (wrong := distribution.outside(stack, oracle.allowance(stack))).any():
        return
    call = int(wrong.reshape(len(wrong), -1).any(-1).argmax())
    problem = located("mismatch", oracle.label(0), np.asarray(wrong[call]))
    failure = problem.failure
    index = tuple(failure.index or ())
    failure.got = number(stack[(call, *index)])
    wanted = distribution.wanted(index, failure.got)
    failure.message = f"{element_name(failure)} is {failure.got}{occasion}, wanted {wanted}"
    if stack[0].size > 1:
        failure.message += f" ({failure.wrong:,} of {failure.total:,} wrong)"
    raise problem


class Frequencies:
    """Tests the draws of one call that is made again and again."""

    def __init__(self, oracle: Oracle, first: Array, seed: int = 0) -> None:
        """`first` is a result that has passed `require_support`. It only guides the tests."""
        self._oracle = oracle
        self._rng = np.random.default_rng(np.random.SeedSequence(seed % 2**64, spawn_key=_OWN))
        self._first = self._located(first[None])
        self._period = likeliest_period(self._first)
        self.draws_per_call = self._first.start.size

    def calls_for(self, effort: Effort, elements: int) -> int:
        """For a first round, if each call has arrays of so many elements."""
        spread = float((1 - (self._first.end - self._first.start)).sum())
        wanted = np.clip(effort.spread / (spread or 1), *effort.calls)
        affordable = min(effort.most_draws / self.draws_per_call, effort.most_elements / elements)
        return ceil(max(min(wanted, affordable), effort.fewest_draws / self.draws_per_call, 2))

    def require_due(self, first_round: Iterable[Array], caller: Caller) -> int:
        """Raises `Failed`, or gives the number of calls that passed."""
        calls, deviation = self.one_round(first_round)
        passed, level = calls, DECISIVE
        for growth in GROWTH:
            if deviation.chance > SUSPICIOUS:
                return passed
            level /= SUSPICIOUS  # which is the most often that a sound kernel gets this far
            passed, deviation = self.one_round(caller(growth * calls))
            if deviation.chance <= min(level, SUSPICIOUS):
                raise self._failure(deviation, f"in {passed:,} calls")
        return passed

    def require_due_alone(self) -> None:
        """For a first result that is the only one. It cannot guide its own tests."""
        with np.errstate(all="ignore"):
            deviation = worst_deviation(self._oracle.distribution, self._first, 1, self._rng)
        if deviation.chance <= DECISIVE:
            raise self._failure(deviation, "in one call")

    def one_round(self, stacks: Iterable[Array]) -> tuple[int, Deviation]:
        parts = []
        for stack in stacks:
            require_support(self._oracle, stack, " in a later call")
            parts.append(self._located(stack))
        fields = zip(*parts, strict=True)
        draws = Draws(*(None if one[0] is None else np.concatenate(one) for one in fields))
        with np.errstate(all="ignore"):
            deviation = worst_deviation(self._oracle.distribution, draws, self._period, self._rng)
        if (draws.start == draws.start[0]).all():
            deviation = deviation._replace(words=f"{deviation.words}; every call drew the same")
        return len(draws.start), deviation

    @np.errstate(all="ignore")
    def _located(self, stack: Array) -> Draws:
        draws = self._oracle.distribution.locate(stack, self._rng)
        shape = np.broadcast_shapes(*map(np.shape, draws[:3]))
        draws = Draws._make([*(np.asarray(one, np.float32) for one in draws[:3]), *draws[3:]])
        return Draws(*(one if one is None else _ends(np.broadcast_to(one, shape)) for one in draws))

    def _failure(self, deviation: Deviation, when: str) -> Exception:
        label = self._oracle.label(0)
        message = f"{label} has the wrong distribution: {when}, {deviation.words}"
        return failed("mismatch", message, array=label)


def require_same_draws(forward: Oracle, result: Array, backward: Oracle, gradient: Array) -> None:
    """A gradient is that of the very draws that the forward pass made."""
    if not result.size:
        return
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        first = forward.distribution.locate(result[None], rng)
        second = backward.distribution.locate(gradient[None], rng)
    apart = np.asarray(((first.start >= second.end) | (second.start >= first.end))[0])
    apart &= ((first.start != second.start) | (first.end != second.end))[0]
    if apart.any():
        problem = located("gradient", "the gradient", apart)
        failure = problem.failure
        failure.message = (
            f"{element_name(failure)} has another mask than the forward pass"
            f" ({failure.wrong:,} of {failure.total:,} differ)"
        )
        raise problem


def _ends(draws: Array) -> Array:
    """Without the middles of the longest axes, if a call has too many draws to keep."""
    while draws[0].size > _MOST_DRAWS:
        axis = 1 + int(np.argmax(draws.shape[1:]))
        size = draws.shape[axis]
        draws = draws.take(np.r_[: -(-size // 4), size - size // 4 : size], axis)
    return draws
