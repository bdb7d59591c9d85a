"""Makes a fault into a short case, and proves that the case fails in a process of its own."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from dataclasses import replace as replaced

from msgspec.structs import replace

from nd4py.runner.check.executor import Executor, Outcome
from nd4py.runner.check.generate.cases import after, lookalikes, written_by_field, written_exactly
from nd4py.runner.check.generate.example import Example, build
from nd4py.runner.check.shrink.faults import FLAKY_REPEATS, Fault
from nd4py.runner.check.shrink.ranking import ranked
from nd4py.runner.check.shrink.saving import with_array_file
from nd4py.runner.results import Finding
from nd4py.suites.model.arrays import ArraySpec
from nd4py.suites.model.case import Case
from nd4py.suites.writer import case_text

_MOST_WRITTEN_OUT = 600  # Values. A longer array goes into a file.
_GROWTH = 19  # An odd step, so that the larger call has other tails.
_RETRYING_SECONDS = 0.1  # Shortening an input is not worth a longer wait.
_CHEAP_WORK = 50_000  # Operations. Hundreds of such calls take a moment.
_UNSAVED = "saved-with-the-case.npz"


@dataclass(frozen=True)
class Kept:
    """A finding, with the case that repeats it."""

    finding: Finding
    case: Case
    """Arrays too long to write out are still in it, and `save` gives them a file."""
    printed: str
    flag: str | None = None
    """The limit that would put the case out of bounds."""

    @property
    def reason(self) -> str:
        """The fault in a line, for `xfail`."""
        causes = [sentence.partition(";")[0].rstrip(".") for sentence in self.finding.explanation]
        return ". ".join([self.finding.failure.kind.capitalize(), *causes[:2]])


def keep_all(executor: Executor, faults: Sequence[Fault], kept: list[Kept]) -> None:
    """Makes each fault a case, adding to `kept` as it goes so that an interrupt loses none."""
    for fault in ranked(executor, faults):
        if one := _keep(executor, fault, is_first=not kept):
            kept.append(one)


def advice(case: Case, kept: Sequence[Kept]) -> list[str]:
    if any(one.finding.failure.kind == "timeout" and one.case.repeat == 1 for one in kept):
        return ["if the kernel is only slow, or compiles as it goes, raise --timeout"]
    flags = {number: one.flag for number, one in enumerate(kept, 1) if one.flag}
    if not flags or case.kernel is None:
        return []
    which = "such inputs"
    if len(flags) < len(kept):
        which = f"the inputs of fault {' and '.join(map(str, flags))}"
    declared = " ".join(dict.fromkeys(flags.values()))
    return [f"is the kernel meant for {which}? If not, say so with {declared}"]


def _keep(executor: Executor, fault: Fault, is_first: bool) -> Kept | None:
    """A fault's finding. One that never recurs is kept only if first: it may echo another."""
    for outcome in _distinct([fault.smallest, fault.steps[0]]):
        case = _shortened(executor, outcome)
        if outcome.kind == "timeout":
            case = replace(case, timeout=executor.timeout_for(outcome.example))
        if case.repeat > 1 or fault.is_flaky or _passes_at_times(executor, case, outcome):
            case = replace(case, repeat=_sure_repeats(outcome.example))
        if (fresh := executor.run_fresh(case, outcome.example)).failure:
            if verified := fault.verified:
                fresh.failure.hints.insert(0, verified.hint(verified.reading.as_flags()))
            return _kept(fresh, case, _explanation(fault, case), fault.flag)
        if outcome.kind != "timeout" and (kept := _with_history(executor, fault, outcome, case)):
            return kept
    if not is_first:
        return None
    sentence = "It did not come back in a fresh process, so the case may pass."
    return _kept(fault.steps[0], _shortened(executor, fault.steps[0]), [sentence])


def _kept(outcome: Outcome, case: Case, explanation: list[str], flag: str | None = None) -> Kept:
    assert outcome.failure is not None
    case = replace(case, name=_name(case, outcome))
    finding = Finding(
        failure=outcome.failure,
        case=case_text(with_array_file(case, _UNSAVED)[0]),
        explanation=explanation,
    )
    return Kept(finding, case, outcome.printed, flag)


def _name(case: Case, outcome: Outcome) -> str:
    shapes = ", ".join(
        "x".join(map(str, array.shape)) or "()" for array in outcome.example.data.values()
    )
    subject = re.sub(r"[][]|\S+:(?=\w)", "", case.name)
    return f"{subject}, {outcome.kind} at shape {shapes}"


def _passes_at_times(executor: Executor, case: Case, outcome: Outcome) -> bool:
    allowance = executor.allow(_RETRYING_SECONDS)
    for _ in range(0 if outcome.is_costly else FLAKY_REPEATS):
        if executor.run_case(case, outcome.example).passed:
            return True
        if allowance.is_spent:
            break
    return False


def _sure_repeats(example: Example) -> int:
    """The repeats for a flaky fault's case: many more than it took, where they are cheap."""
    return max(example.recipe.repeat, FLAKY_REPEATS * (10 if example.work <= _CHEAP_WORK else 2))


def _explanation(fault: Fault, case: Case) -> list[str]:
    sentences = [cause.sentence for cause in fault.causes]
    if case.repeat > 1:
        sentences.append("Not every call shows it, so the case repeats the call.")
    return [*sentences, *fault.remarks]


def _shortened(executor: Executor, outcome: Outcome, case: Case | None = None) -> Case:
    """Each input written exactly if that is short, or else as a random array that fails too."""
    case = case or executor.case_of(outcome.example)
    for index, spec in enumerate(case.inputs):
        if not isinstance(spec, ArraySpec) or spec.values is None:  # Left out, or another's view.
            continue
        draft = outcome.example.sketch
        format = draft.inputs[str(draft.places[index])].format

        def having(form: ArraySpec, case: Case = case, index: int = index) -> Case:
            inputs = (*case.inputs[:index], form, *case.inputs[index + 1 :])
            return replace(case, inputs=inputs, seed=0 if form.random else case.seed)

        forms = (
            form
            for form in (() if case.stretch else lookalikes(spec))
            if outcome.passed
            or executor.run_case(having(form), outcome.example).fails_like(outcome)
        )
        exact = (format and written_by_field(spec, format)) or written_exactly(spec)
        case = having(
            exact or next(forms, None) or written_exactly(spec, _MOST_WRITTEN_OUT) or spec
        )
    return case


def _with_history(executor: Executor, fault: Fault, outcome: Outcome, case: Case) -> Kept | None:
    """Adds earlier calls to a case that passes alone, as the kernel carries state over."""
    example = outcome.example
    repeated = replace(case, repeat=_sure_repeats(example))
    if (fresh := executor.run_fresh(repeated, example)).failure:
        return _kept(fresh, repeated, ["A first call passes, and a later one fails."])
    suspects = list(_neighbours(example)) if outcome is fault.smallest else []
    for earlier in filter(None, (suspects, fault.earlier if outcome is fault.steps[0] else [])):
        calls = [_shortened(executor, Outcome(one, "passed")) for one in earlier]
        if (fresh := executor.run_fresh(after(calls, case), example)).failure:
            while len(calls) > 1 and (fewer := _failing_half(executor, calls, case, example)):
                calls, fresh = fewer
            sentence = "It passes alone, and fails after the earlier steps of its case."
            return _kept(fresh, after(calls, case), [sentence])
    return None


def _failing_half(
    executor: Executor, calls: list[Case], case: Case, example: Example
) -> tuple[list[Case], Outcome] | None:
    for half in (calls[: len(calls) // 2], calls[len(calls) // 2 :]):
        if (fresh := executor.run_fresh(after(half, case), example)).failure:
            return half, fresh
    return None


def _neighbours(example: Example) -> Iterator[Example]:
    """Other data in the same shape, for a stale cache, and in a larger one, for stale scratch."""
    other = replaced(example.recipe, values={}, seed=example.recipe.seed + 1, repeat=1)
    grown = {size.name: other.answers[size.name] + _GROWTH for size in example.sketch.sizes[-3:]}
    recipes = (other, other.answering(grown))
    return filter(None, (build(example.sketch.subject, recipe) for recipe in recipes))


def _distinct(outcomes: Sequence[Outcome]) -> list[Outcome]:
    return list({id(outcome): outcome for outcome in outcomes}.values())
