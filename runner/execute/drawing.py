"""Calls a random kernel as often as a verdict on its frequencies needs."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from math import ceil

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.runner.errors import Inconclusive
from nd4py.runner.execute.trial import Trial
from nd4py.runner.judge.draws import IN_A_CASE, IN_A_SEARCH, Frequencies

_STACKED_ELEMENTS = 2**18  # Results are judged in stacks of about this size.
_SEARCH_SECONDS = 0.5  # A search makes hundreds of cases, and a slow kernel must get through them.
_SHARE_OF_TIMEOUT = 0.1  # After this, a case makes only the calls that a pass needs.


def require_frequencies(trial: Trial, is_brief: bool = False) -> int:
    """For a trial that has passed once. Raises `Failed`, or gives the elements that were judged.

    With too few draws in the time, a search has judged none, and a case is `Inconclusive`.
    """
    context, judged = trial.context, trial.sights[0].telling
    if not judged:
        return 0
    is_brief = is_brief or context.is_search
    effort = IN_A_SEARCH if is_brief else IN_A_CASE
    frequencies = Frequencies(trial.oracle, trial.results[0], context.settings.seed)
    draws = frequencies.draws_per_call
    elements = trial.results[0].size + sum(entry.before.size for entry in trial.inputs if entry)
    fewest = ceil(effort.fewest_draws / draws)
    started = time.perf_counter()
    enough = _SEARCH_SECONDS if is_brief else _SHARE_OF_TIMEOUT * context.timeout
    longest = max(enough, context.timeout)

    def is_late(made: int) -> bool:
        return made > 1 and time.perf_counter() - started > (enough if made >= fewest else longest)

    with trial.drawing_again() as draw:
        caller = partial(_stacks, trial, draw)
        first_round = caller(frequencies.calls_for(effort, elements), is_late)
        calls = frequencies.require_due(first_round, caller)
    if calls >= fewest:
        return judged * calls
    if is_brief:
        return 0
    raise Inconclusive(
        f"only {calls * draws:,} draws were made in {longest:g} s, and their frequencies need "
        f"{effort.fewest_draws}: give more rows, or raise --timeout"
    )


def _stacks(
    trial: Trial,
    draw: Callable[[], Array],
    count: int,
    is_late: Callable[[int], bool] = lambda made: False,
) -> Iterator[Array]:
    """The results of `count` calls. The kernel's settings hold only while it fills a stack."""
    made, height = 0, ceil(_STACKED_ELEMENTS / trial.results[0].size)
    while made < count:
        results: list[Array] = []
        with trial.context.code.in_state_of(trial.contender):
            while made < count and len(results) < height:
                results.append(draw())
                made += 1
                count = made if is_late(made) else count
        yield np.stack(results)
