"""Explains a shrunk failure by changing one thing at a time, there and on fresh calls."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from nd4py.runner.check.generate.example import OUT, Example
from nd4py.runner.check.generate.picker import Question, is_same
from nd4py.runner.check.hazards import memory, storage
from nd4py.runner.check.hazards.values import ORDINARY
from nd4py.runner.check.readings.reading import flag_value
from nd4py.runner.check.shrink.causes import (
    Cause,
    ChoiceCause,
    DtypeCause,
    MemoryCause,
    StorageCause,
    ValueCause,
)
from nd4py.runner.check.shrink.memory_words import far_in_words, flag_for, memory_in_words
from nd4py.runner.check.shrink.probing import Prober
from nd4py.suites.model.case import label

_OPTIONS_TRIED = 8  # The simplest ones, which keeps explaining quick.
_REFUSALS = ("exception", "crash")


class Explainer:
    """Finds the causes of a failure, apart from its sizes."""

    def __init__(self, prober: Prober) -> None:
        self._prober, self._example, self._fails = prober, prober.example, prober.fails

    def causes(self) -> list[Cause]:
        """The causes, the most specific first."""
        if not self._prober.recurs:
            return list(self._values())
        return [
            *self._memory(),
            *self._storage(),
            *self._choices(),
            *self._values(),
            *self._dtype(),
        ]

    def _memory(self) -> Iterator[Cause]:
        prober, example = self._prober, self._example
        for key, way in example.memory.items():
            plain = partial(Example.lacking, key=key)
            if not self._fails(plain(example)) and prober.cures(plain, prober.alike):
                side = way if key == memory.FENCE else None
                yield MemoryCause(
                    key=f"{key} {side}",
                    sentence=memory_in_words(example, key),
                    flag=flag_for(key, prober.smallest.failure),
                    hazard=key,
                    side=side,
                )

    def _storage(self) -> Iterator[Cause]:
        prober = self._prober
        for name, way in self._example.storage.items():
            made_dense = partial(_stored, name, storage.CONTIGUOUS)
            if self._fails(made_dense(self._example)) is not False:
                continue
            if not prober.cures(made_dense, prober.alike):
                continue
            if way in storage.FAR:  # The shrinker has tried nearer strides.
                sentence = far_in_words(name, way, self._example)
                yield StorageCause(
                    key="far", sentence=sentence, is_output=False, is_alignment=False, is_far=True
                )
                continue
            if memory.SHARING in self._example.memory:  # Its sentence tells how the two lie.
                continue
            is_general = prober.cures(made_dense, prober.larger)
            verdicts = {way: True, **self._other_storage(name)}
            failing = [one for one, fails in verdicts.items() if fails]
            passing = [storage.CONTIGUOUS, *(one for one, fails in verdicts.items() if not fails)]
            is_alignment = storage.MISALIGNED in failing
            need = "does not start on an aligned address" if is_alignment else "is not contiguous"
            if is_alignment and len(failing) > 1:
                need = "is not contiguous and aligned"
            yield StorageCause(
                key=f"storage of {'out' if name == OUT else 'an input'}",
                sentence=f"{'Fails' if is_general else 'At these sizes it fails'} only when {name} "
                f"{need} ({', '.join(failing)}); "
                f"the same data passes with {_listed(passing, 'or')}.",
                flag="--align 64" if is_alignment else "--contiguous",
                is_output=name == OUT,
                is_alignment=is_alignment,
            )

    def _other_storage(self, name: str) -> dict[str, bool]:
        """Tries other storage. One passes only if it does on larger calls, where gaps are real."""
        prober, verdicts = self._prober, {}
        is_limited = self._example.sketch.subject.limits.contiguous
        for way in () if prober.smallest.is_costly or is_limited else storage.ALL[1:]:
            candidate = _stored(name, way, self._example)
            keeps_data = way not in storage.BROADCAST_AXIS
            is_distinct = candidate and keeps_data and name in candidate.storage
            fails = self._fails(candidate) if is_distinct else None
            if fails or (
                fails is False and prober.cures(partial(_stored, name, way), prober.larger)
            ):
                verdicts[way] = fails
        return verdicts

    def _choices(self) -> Iterator[Cause]:
        is_refusal = self._prober.smallest.kind in _REFUSALS
        is_empty = 0 in self._prober.roomy.values()
        for question in self._example.sketch.choices:
            # Another rank gives the empty axis another role, so that a pass there shows nothing.
            if question.is_rank and is_empty:
                continue
            answer = self._example.recipe.answers[question.name]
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
        """Whether an option passes on larger calls too, and not just on an axis of size 1."""
        prober, change = self._prober, partial(_answered, question, option)
        fresh = [*prober.alike, *prober.larger]
        return self._fails(change(self._example)) is False and prober.cures(change, fresh)

    def _choice_cause(self, question: Question, answer: Any, passing: list[Any]) -> Cause:
        name, flag = question.name, None
        options = _listed(map(label, passing[:4]), "or")
        if name in self._example.sketch.args:
            sentence = f"Fails with {name}={label(answer)}; the same data passes with {options}."
            flag = f"--arg {name}={flag_value(passing[0])}"
        elif isinstance(answer, bool):
            when = f"Fails when {name}" if answer else f"Fails unless {name}"
            sentence = f"{when}; the same data passes otherwise."
        else:
            when = f"when the {name} is" if question.is_rank else f"with {name}:"
            sentence = f"Fails {when} {label(answer)}; the same data passes with {options}."
        if question.is_rank:
            usual = self._example.answering({name: passing[0]})
            rank = next(iter(usual.data.values())).ndim if usual else 0
            flag = f"--rank {rank}" if rank else None
        return ChoiceCause(
            key=name, sentence=sentence, flag=flag, question=name, passing=tuple(passing)
        )

    def _values(self) -> Iterator[Cause]:
        prober, example, found = self._prober, self._example, self._prober.found.example
        if not example.sketch.elements or not example.sketch.paintable:
            return
        if set(prober.ordinary_verdicts) != {False}:
            return
        # What ordinary values show on a larger call is not a fault of the hazard.
        plain = found.repainted(replace(found.recipe, values={}, seed=found.recipe.seed + 1))
        if any(map(self._fails, (prober.fresh(prober.roomy, ordinary=True), plain))):
            return
        hazards = dict.fromkeys(map(found.values_of, found.data))
        quoted = [f'"{hazard}"' for hazard in hazards if hazard != ORDINARY]
        origin = "found by chance"
        if quoted and prober.recurs_as_found:
            origin = f"found with {_listed(quoted, 'and')}"
        yield ValueCause(
            key="NaN" if example.has_nan else "values",
            sentence=f"Depends on the values: {origin}; "
            f"{len(prober.ordinary_verdicts)} ordinary inputs of the same shape pass.",
            flag=None if example.is_finite else "--finite",
            needs_nan=example.has_nan,
            needs_infinity=not example.is_finite,
        )

    def _dtype(self) -> Iterator[Cause]:
        prober, own = self._prober, self._example.recipe.dtype
        passing = [
            dtype.name
            for dtype in self._example.sketch.subject.dtypes
            if dtype != own
            and self._fails(self._example.retyped(dtype)) is False
            and prober.cures(partial(Example.retyped, dtype=dtype), prober.alike + prober.larger)
        ]
        if passing:
            yield DtypeCause(
                key="dtype",
                sentence=f"Fails in {own}; the same data passes in {_listed(passing, 'and')}.",
                flag=f"--dtype {passing[0]}",
                passing=tuple(passing),
            )


def _stored(name: str, way: str, example: Example) -> Example | None:
    return example.changed(storage={**example.storage, name: way})


def _answered(question: Question, option: Any, example: Example) -> Example | None:
    """The example with another answer. A higher rank adds axes of size 1, to keep the data."""
    answers = {question.name: option}
    candidate = example.answering(answers)
    if candidate and question.is_rank:
        added = candidate.recipe.answers.keys() - example.recipe.answers.keys()
        ones = {size.name: 1 for size in candidate.sketch.sizes if size.name in added}
        candidate = example.answering(answers | ones)
    return candidate


def _listed(words: Iterable[str], conjunction: str) -> str:
    *others, last = words
    return f"{', '.join(others)} {conjunction} {last}" if others else last
