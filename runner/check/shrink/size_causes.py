"""Fits a rule to the sizes at which a fault shows, and tests it on others before it is told."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from nd4py.runner.check.generate.example import Example
from nd4py.runner.check.generate.picker import Question
from nd4py.runner.check.hazards.memory import SHARING
from nd4py.runner.check.shrink.causes import SizeCause
from nd4py.runner.check.shrink.probing import Prober
from nd4py.runner.check.shrink.size_rule import (
    SizeRule,
    rule_for,
    sizes_to_test,
    sizes_to_try,
    untried_beside,
)

# Sizes up to this are needed by most faults, and say little about any.
_TRIVIAL_SIZE = 3
# A kernel that gives out below this is broken, and has no limit to declare.
_LEAST_LIMIT = 32
# A rule that holds by luck at half the sizes gets through both sides once in 250 times.
_TESTS_OF_A_SIDE = 4
# A size at which half of all values fail then passes once in 250 times.
_DRAWS_FOR_VALUES = 6
# A rule that had to be mended this often is fitted to noise.
_MOST_FITS = 4
# Where each failure costs a process, no more are spent on the first fit, or on a side.
_COSTLY_FITTING, _COSTLY_TESTS = 4, 2


def size_causes(prober: Prober, explained: bool) -> Iterator[SizeCause]:
    """The sizes that the fault depends on. If it is `explained` already, weak ones are left."""
    answers = prober.example.recipe.answers
    questions = sorted(prober.example.sketch.sizes, key=lambda one: -answers[one.name])
    if empty := [question for question in questions if answers[question.name] == 0]:
        yield from filter(None, [_Axis(prober, empty[0]).emptiness()])
        return
    for question in questions:
        size = answers[question.name]
        if explained and size <= _TRIVIAL_SIZE:
            return
        if cause := _Axis(prober, question).cause(or_observation=not explained):
            if cause.rule.form == "only" and SHARING in prober.example.memory:
                continue  # Two views coincide only while their sizes are equal.
            explained = size > _TRIVIAL_SIZE or cause.rule.form != "from"
            yield cause


class _Axis:
    """One size of the shrunk call, varied alone."""

    def __init__(self, prober: Prober, question: Question) -> None:
        self._prober, self._question = prober, question
        self._size: int = prober.example.recipe.answers[question.name]
        self._failed = {self._size: True}
        self._needs_values = prober.needs_values

    def emptiness(self) -> SizeCause | None:
        size = self._question.nearest(1)
        if size == 0 or self._fails_with_any_data(size) is not False:
            return None
        return SizeCause(
            key="empty",
            sentence=f"Fails when {self._name} is empty; at {size} it passes.",
            flag="--min-size 1",
            question=self._question.name,
            rule=SizeRule("only", (0,)),
            passing=(size,),
        )

    def cause(self, or_observation: bool) -> SizeCause | None:
        self._fit()
        for _ in range(_MOST_FITS):
            self._close_the_gap()
            if (rule := rule_for(self._failed)) is None:
                return None
            # Where the values matter, an odd set of sizes shows only where they happened to fit.
            is_odd = rule.form == "up to" or (rule.form == "only" and len(rule.sizes) > 1)
            if self._holds(rule) and not (is_odd and self._needs_values):
                return self._stated(rule)
        return self._observed() if or_observation and not self._needs_values else None

    def _fit(self) -> None:
        sizes = sizes_to_try(self._size)
        # Each size that is timed lets a larger one be tried.
        is_rising = self._prober.is_paced and not self._prober.smallest.is_costly
        for size in self._allowed(sorted(sizes) if is_rising else sizes):
            if self._prober.smallest.is_costly and sum(self._failed.values()) > _COSTLY_FITTING:
                break
            self._note(size, self._fails_with_any_data(size))

    def _close_the_gap(self) -> None:
        """Tries the sizes between a pass and a failure, so that a threshold is exact."""
        while rule := rule_for(self._failed):
            between = list(self._allowed(untried_beside(rule, self._failed)))
            middle = between[len(between) // 2] if between else 0
            if not middle or not self._note(middle, self._fails_with_any_data(middle)):
                return

    def _holds(self, rule: SizeRule) -> bool:
        """Whether fresh sizes, and fresh values at its edge, do as it says. They are noted."""
        fitted, is_costly = dict(self._failed), self._prober.smallest.is_costly
        for covered in (False, True):
            count = _COSTLY_TESTS if covered and is_costly else _TESTS_OF_A_SIDE
            sizes = list(islice(self._allowed(sizes_to_test(rule, fitted, covered)), count))
            sizes += [] if covered else [self._nearest_passing(rule.edge), rule.block]
            for size in self._allowed(one for one in sizes if rule.covers(one) == covered):
                fails = self._fails_with_any_data(size)
                if self._note(size, fails) and fails != covered:
                    return False
        # One size that fails with one set of values is no rule.
        recurs = len(rule.sizes) > 1 or any(map(self._prober.fails, self._prober.alike))
        return recurs and not self._prober.allowance.is_spent

    def _holds_at_other_sizes(self, rule: SizeRule) -> bool:
        """Whether a rule survives larger other sizes, as their product may be what counts."""
        prober, name = self._prober, self._question.name
        size = self._nearest_passing(rule.edge)
        return not any(
            prober.fails(prober.fresh({**others, name: size}))
            for others in (prober.roomy, prober.as_found)
        )

    def _fails_with_any_data(self, size: int) -> bool | None:
        """Whether a size fails on the shrunk values or on fresh ones."""
        verdicts = []
        for candidate in self._calls_at(size):
            if fails := self._fails(candidate, size):
                self._needs_values |= False in verdicts
                return True
            verdicts.append(fails)
        return False if False in verdicts else None

    def _calls_at(self, size: int) -> Iterator[Example | None]:
        prober, answers = self._prober, {self._question.name: size}
        yield prober.fresh(answers)
        yield prober.example.answering(answers)
        # A fault that needs certain values gets more chances, and the rows that it was found with.
        for turn in range(_DRAWS_FOR_VALUES if self._needs_values else 1):
            is_wide = self._needs_values and turn % 2
            yield prober.fresh(prober.as_found | answers if is_wide else answers)

    def _fails(self, candidate: Example | None, size: int) -> bool | None:
        """Whether a size fails. One that fails in another way is not counted as passing."""
        outcome = self._prober.run(candidate)
        if outcome is None or not (outcome.passed or outcome.failure):
            return None
        if outcome.passed or outcome.fails_like(self._prober.smallest):
            return not outcome.passed
        is_another_limit = outcome.kind == "exception" and size > max(2 * self._size, _LEAST_LIMIT)
        return None if is_another_limit else True

    def _note(self, size: int, fails: bool | None) -> bool:
        if fails is not None:
            self._failed[size] = fails
        return fails is not None

    def _allowed(self, sizes: Iterable[int]) -> Iterator[int]:
        return (size for size in sizes if size in self._question.options)

    def _nearest_passing(self, size: int) -> int:
        return min(self._passing, key=lambda one: (abs(one - size), one))

    @property
    def _passing(self) -> tuple[int, ...]:
        return tuple(sorted(size for size, fails in self._failed.items() if not fails))

    def _stated(self, rule: SizeRule) -> SizeCause:
        nearest, tried = self._nearest_passing(rule.edge), self._failed
        is_general = self._holds_at_other_sizes(rule)
        is_limit = nearest >= _LEAST_LIMIT and nearest.bit_count() == 1
        flags = {
            "off blocks": f"--multiple-of {rule.block}",
            "from": f"--max-size {nearest}" if is_limit else None,
            "up to": f"--min-size {nearest}",
            "only": "--min-size 2" if rule.sizes == (1,) else None,
        }
        start = "Fails" if is_general else "With the other sizes as they are here, it fails"
        if self._needs_values:
            start += " for some values"
        return SizeCause(
            key="size",
            sentence=f"{start} when {self._name} is {rule}; "
            f"the same data at {nearest} passes "
            f"({len(tried)} sizes tried, from {min(tried)} to {max(tried)}).",
            flag=flags.get(rule.form) if is_general else None,
            question=self._question.name,
            rule=rule,
            passing=self._passing,
        )

    def _observed(self) -> SizeCause | None:
        if not self._passing:
            return None
        failing = tuple(sorted(size for size, fails in self._failed.items() if fails))
        return SizeCause(
            key="size",
            sentence=f"Fails at {len(failing)} of the {len(self._failed)} sizes of {self._name} "
            "that were tried. No rule for them held at fresh sizes.",
            question=self._question.name,
            rule=SizeRule("only", failing),
            passing=self._passing,
        )

    @property
    def _name(self) -> str:
        name, inputs = self._question.name, self._prober.example.data
        axis = re.fullmatch(r"(.+)\[(-\d+)\]", name)
        if axis is None:
            return name
        is_last = axis[2] == "-1"
        if axis[1] not in inputs:
            return f"the last {axis[1]} axis" if is_last else f"{axis[1]} axis {axis[2]}"
        owner = "" if axis[1] == next(iter(inputs)) else f" of {axis[1]}"
        return ("the last axis" if is_last else f"axis {axis[2]}") + owner
