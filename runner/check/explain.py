"""Explains a shrunk failure by changing one thing at a time. It says only what it tried."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from nd4py.runner.check.causes import (
    Cause,
    ChoiceCause,
    DtypeCause,
    SizeCause,
    StorageCause,
    ValueCause,
)
from nd4py.runner.check.hazards import storage
from nd4py.runner.check.hazards.values import ORDINARY
from nd4py.runner.check.lab import Lab, Outcome
from nd4py.runner.check.pace import Allowance
from nd4py.runner.check.picker import Question, is_same
from nd4py.runner.check.size_rule import SizeRule, rule_for, sizes_to_try
from nd4py.runner.check.specimen import OUT, Specimen
from nd4py.suites.model import label

_ORDINARY_DRAWS = 4
_OPTIONS_TRIED = 8
# Sizes up to this are needed by most faults, and say little about any.
_TRIVIAL_SIZE = 3
_LEAST_LIMIT = 32
_REFUSALS = ("exception", "crash")


class Explainer:
    def __init__(self, lab: Lab, found: Outcome, smallest: Outcome, allowance: Allowance) -> None:
        self._lab, self._found, self._smallest, self._allowance = lab, found, smallest, allowance
        self._specimen = smallest.specimen

    def causes(self) -> list[Cause]:
        """The most specific first."""
        causes = [*self._storage(), *self._choices(), *self._values(), *self._dtype()]
        return causes + list(self._sizes(explained=bool(causes)))

    def _fails(self, candidate: Specimen | None) -> bool | None:
        """`None` where it was not tried, or failed in another way."""
        if candidate is None or self._allowance.is_spent:
            return None
        outcome = self._lab.run(candidate, hasty=self._smallest.kind == "timeout")
        return True if outcome.fails_like(self._smallest) else False if outcome.passed else None

    def _storage(self) -> Iterator[Cause]:
        stored = self._specimen.storage
        for name, way in stored.items():
            others = {key: kept for key, kept in stored.items() if key != name}
            if self._fails(self._specimen.changed(storage=others)) is not False:
                continue
            verdicts = {way: True, **self._other_storage(name, others)}
            failing = [one for one, fails in verdicts.items() if fails]
            passing = [storage.CONTIGUOUS, *(one for one, fails in verdicts.items() if not fails)]
            is_alignment = storage.MISALIGNED in failing
            need = "does not start on an aligned address" if is_alignment else "is not contiguous"
            yield StorageCause(
                key=f"storage of {'out' if name == OUT else 'an input'}",
                sentence=f"Fails only when {name} {need} ({', '.join(failing)}); "
                f"the same data passes with {_listed(passing, 'or')}.",
                flag=None if is_alignment else "--contiguous",
                is_output=name == OUT,
                is_alignment=is_alignment,
            )

    def _other_storage(self, name: str, others: dict[str, str]) -> dict[str, bool]:
        verdicts = {}
        is_limited = self._specimen.sketch.subject.limits.contiguous
        for way in () if self._smallest.is_costly or is_limited else storage.ALL[1:]:
            candidate = self._specimen.changed(storage=others | {name: way})
            keeps_data = way not in storage.BROADCAST_AXIS
            is_distinct = candidate and keeps_data and name in candidate.storage
            if is_distinct and (fails := self._fails(candidate)) is not None:
                verdicts[way] = fails
        return verdicts

    def _choices(self) -> Iterator[Cause]:
        is_refusal = self._smallest.kind in _REFUSALS
        for question in self._specimen.sketch.choices:
            answer = self._specimen.recipe.answers[question.name]
            is_ordinary = is_same(answer, question.ordinary)
            # A kernel may well refuse the ordinary rank.
            if not (is_refusal and question.is_rank) and (
                is_ordinary or not self._passes_with(question, question.ordinary)
            ):
                continue
            others = [one for one in question.options[:_OPTIONS_TRIED] if not is_same(one, answer)]
            others = [one for one in others if not question.is_rank or one > 0]
            others.sort(key=lambda one: not is_same(one, question.ordinary))
            if passing := [one for one in others if self._passes_with(question, one)]:
                yield self._choice_cause(question, answer, passing)

    def _passes_with(self, question: Question, option: Any) -> bool:
        """The axes that a higher rank adds have size 1, so that the data stays the same."""
        answers = {question.name: option}
        candidate = self._specimen.answering(answers)
        if candidate and question.is_rank:
            added = candidate.recipe.answers.keys() - self._specimen.recipe.answers.keys()
            ones = {size.name: 1 for size in candidate.sketch.sizes if size.name in added}
            candidate = self._specimen.answering(answers | ones)
        return self._fails(candidate) is False

    def _choice_cause(self, question: Question, answer: Any, passing: list[Any]) -> Cause:
        name, flag = question.name, None
        options = _listed(map(label, passing[:4]), "or")
        if name in self._specimen.sketch.args:
            sentence = f"Fails with {name}={label(answer)}; the same data passes with {options}."
            if name == "axis" or self._smallest.kind in _REFUSALS:
                flag = f"--arg {name}={label(passing[0]).strip('[]')}"
        elif isinstance(answer, bool):
            when = f"Fails when {name}" if answer else f"Fails unless {name}"
            sentence = f"{when}; the same data passes otherwise."
        else:
            when = f"when the {name} is" if question.is_rank else f"with {name}:"
            sentence = f"Fails {when} {label(answer)}; the same data passes with {options}."
        if question.is_rank and (self._smallest.kind in _REFUSALS or len(passing) == 1):
            usual = self._specimen.answering({name: passing[0]})
            rank = next(iter(usual.data.values())).ndim if usual else 0
            flag = f"--rank {rank}" if rank else None
        return ChoiceCause(
            key=name, sentence=sentence, flag=flag, question=name, passing=tuple(passing)
        )

    def _values(self) -> Iterator[Cause]:
        specimen = self._specimen
        found = self._found.specimen
        hazards = {name: found.values_of(name) for name in found.data}
        hazards = {name: hazard for name, hazard in hazards.items() if hazard != ORDINARY}
        if not specimen.sketch.elements or not specimen.sketch.paintable:
            return
        for seed in range(_ORDINARY_DRAWS):
            ordinary = specimen.repainted(replace(specimen.recipe, values={}, seed=seed))
            if self._fails(ordinary) is not False:
                return
        # What ordinary values show on the larger call is not a fault of the hazard.
        if hazards and self._fails(found.repainted(replace(found.recipe, values={}))):
            return
        quoted = dict.fromkeys(f'"{hazard}"' for hazard in hazards.values())
        origin = f"found with {_listed(quoted, 'and')}" if quoted else "found by chance"
        yield ValueCause(
            key="NaN" if specimen.has_nan else "values",
            sentence=f"Depends on the values: {origin}; "
            f"{_ORDINARY_DRAWS} ordinary inputs of the same shape pass.",
            flag=None if specimen.is_finite else "--finite",
            needs_nan=specimen.has_nan,
            needs_infinity=not specimen.is_finite,
        )

    def _dtype(self) -> Iterator[Cause]:
        own = self._specimen.recipe.dtype
        others = [dtype for dtype in self._specimen.sketch.subject.dtypes if dtype != own]
        passing = [one.name for one in others if self._fails(self._specimen.retyped(one)) is False]
        if passing:
            yield DtypeCause(
                key="dtype",
                sentence=f"Fails in {own}; the same data passes in {_listed(passing, 'and')}.",
                flag=f"--dtype {passing[0]}" if self._smallest.kind in _REFUSALS else None,
                passing=tuple(passing),
            )

    def _sizes(self, explained: bool) -> Iterator[Cause]:
        answers = self._specimen.recipe.answers
        questions = sorted(self._specimen.sketch.sizes, key=lambda one: -answers[one.name])
        if empty := [question for question in questions if answers[question.name] == 0]:
            yield from self._emptiness(empty[0])
            return
        for question in questions:
            size = answers[question.name]
            if explained and size <= _TRIVIAL_SIZE:
                return
            failed = {size: True, **self._probe(question, sizes_to_try(size))}
            if rule := rule_for(failed):
                explained = size > _TRIVIAL_SIZE or rule.form != "from"
                yield self._size_cause(question, rule, failed)

    def _probe(self, question: Question, sizes: Sequence[int]) -> dict[int, bool]:
        verdicts = {
            size: self._fails(self._specimen.answering({question.name: size}))
            for size in sizes
            if size in question.options
        }
        return {size: fails for size, fails in verdicts.items() if fails is not None}

    def _emptiness(self, question: Question) -> Iterator[Cause]:
        size = question.nearest(1)
        if self._probe(question, [size]) == {size: False}:
            yield SizeCause(
                key="empty",
                sentence=f"Fails when {self._size_name(question)} is empty; at {size} it passes.",
                question=question.name,
                rule=SizeRule("only", (0,)),
                passing=(size,),
            )

    def _size_cause(self, question: Question, rule: SizeRule, failed: dict[int, bool]) -> Cause:
        passing = sorted(size for size, fails in failed.items() if not fails)
        least = rule.sizes[0]
        nearest = min(passing, key=lambda size: abs(size - least))
        is_limit = nearest >= _LEAST_LIMIT and nearest.bit_count() == 1
        flags = {
            "off blocks": f"--multiple-of {rule.block}",
            "from": f"--max-size {nearest}" if is_limit else None,
        }
        return SizeCause(
            key="size",
            sentence=f"Fails when {self._size_name(question)} is {rule}; the same data at "
            f"{nearest} passes ({len(failed)} sizes tried, from {min(failed)} to {max(failed)}).",
            flag=flags.get(rule.form),
            question=question.name,
            rule=rule,
            passing=tuple(passing),
        )

    def _size_name(self, question: Question) -> str:
        axis = re.fullmatch(r"(.+)\[(-\d+)\]", question.name)
        if axis is None:
            return question.name
        is_last = axis[2] == "-1"
        if axis[1] not in self._specimen.data:
            return f"the last {axis[1]} axis" if is_last else f"{axis[1]} axis {axis[2]}"
        owner = "" if axis[1] == next(iter(self._specimen.data)) else f" of {axis[1]}"
        return ("the last axis" if is_last else f"axis {axis[2]}") + owner


def _listed(words: Iterable[str], conjunction: str) -> str:
    *others, last = words
    return f"{', '.join(others)} {conjunction} {last}" if others else last
