"""Finds another reading under which the calls of a fault pass."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from msgspec.structs import replace as with_keys

from nd4py.core.declare import find_op
from nd4py.core.declare.call import check_args
from nd4py.core.errors import OpError
from nd4py.runner.check.cost_model import Allowance
from nd4py.runner.check.executor import Executor, Outcome
from nd4py.runner.check.generate.example import Example, Recipe, Sketch, build, fill
from nd4py.runner.check.generate.shapes import find_home
from nd4py.runner.check.generate.variants import variants_of
from nd4py.runner.check.readings.reading import Reading
from nd4py.runner.check.readings.verifying import Verified, Verifier
from nd4py.runner.check.subject import Subject
from nd4py.suites.model.case import Case

# Added to every size of the ordinary call, so that no two of its sizes agree by chance.
_GROWTHS = (0, 1, 4)
_DRAWS_OF_EACH = 2  # A second draw guards against a lucky first.
_MOST_VARIANTS = 8  # Keeps a reading's test to a dozen or two calls.


class Rereader:
    """Looks for a reading under which a hunt's failing calls pass."""

    def __init__(self, executor: Executor, failing: Sequence[Example]) -> None:
        """`failing` has the smallest first."""
        self._executor, self._failing = executor, failing
        self._subject = failing[0].sketch.subject
        cases = [with_keys(executor.case_of(one), outputs=()) for one in failing]
        signature = self._subject.signature
        self._verifier = Verifier(self._judge, signature, cases, self._fresh, self._counterpart)

    def find(self, allowance: Allowance, is_everywhere: bool) -> Verified | None:
        return self._verifier.find(allowance, is_everywhere)

    def _judge(self, case: Case) -> Outcome:
        largest = self._failing[-1]
        return self._executor.run_case(
            with_keys(case, timeout=self._executor.timeout_for(largest)), largest
        )

    def _counterpart(self, reading: Reading, position: int) -> Case | None:
        subject = self._subject_under(reading)
        example = subject and build(subject, self._failing[position].recipe)
        return self._executor.case_of(example) if example else None

    def _fresh(self, reading: Reading) -> Iterator[Case]:
        if subject := self._subject_under(reading):
            examples = [self._ordinary(subject)]
            examples += [] if reading.is_other_function else [self._like_the_failing(subject)]
            yield from (self._executor.case_of(one) for each in examples for one in each if one)

    def _like_the_failing(self, subject: Subject) -> Iterator[Example | None]:
        for recipe in (one.recipe for one in self._failing):
            for draw in range(1, _DRAWS_OF_EACH + 1):
                yield build(subject, replace(recipe, seed=recipe.seed + draw))

    def _ordinary(self, subject: Subject) -> Iterator[Example | None]:
        """At several sizes, and then at other ranks and with the kernel's own arguments varied."""
        failed = self._failing[0].recipe
        home = find_home(subject, failed.dtype, failed.seed + 1)
        if home is None:
            return
        for turn, growth in enumerate(_GROWTHS * _DRAWS_OF_EACH):
            sizes = {size.name: home.recipe.answers[size.name] + growth for size in home.sizes}
            answers = {**home.recipe.answers, **sizes}
            yield build(subject, Recipe(failed.dtype, answers, seed=home.recipe.seed + turn))
        variants = (
            one for one in variants_of(home) if one.args != home.args or _has_other_rank(one, home)
        )
        yield from map(fill, islice(variants, _MOST_VARIANTS))

    def _subject_under(self, reading: Reading) -> Subject | None:
        """The subject under a reading, or `None` if that makes no valid call."""
        subject, named = self._subject, self._subject.signature.args
        case = reading.applied(subject.case, named & (subject.case.args or {}).keys())
        read = replace(subject, case=case, op=find_op(reading.op) if reading.op else subject.op)
        try:
            if reading.changes_meaning:
                check_args(read.op, reading.applied(self._verifier.failing[0], named).args or {})
        except OpError:
            return None
        return read if self._failing[0].recipe.dtype in read.op.dtypes else None


def _has_other_rank(variant: Sketch, home: Sketch) -> bool:
    """Whether a variant changes the rank, though not to 0, which has faults of its own."""
    ranks = (question.name for question in home.choices if question.is_rank)
    answers = variant.recipe.answers
    return any(answers.get(name, 0) not in (0, home.recipe.answers[name]) for name in ranks)
