"""Makes a fault into a short case, and proves that the case fails in a process of its own."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from dataclasses import replace as replaced

from msgspec.structs import replace

from nd4py.runner.check.cases import after, lookalikes, written_exactly
from nd4py.runner.check.faults import FLAKY_REPEATS, Fault
from nd4py.runner.check.lab import Lab, Outcome
from nd4py.runner.check.ranking import ranked
from nd4py.runner.check.saving import with_array_file
from nd4py.runner.check.specimen import Specimen, build
from nd4py.runner.results import Finding
from nd4py.suites.arrays import ArraySpec
from nd4py.suites.model import Case
from nd4py.suites.writer import case_text

_MOST_WRITTEN_OUT = 600
_GROWTH = 19
_RETRYING_SECONDS = 0.1
_CHEAP_WORK = 50_000
_UNSAVED = "saved-with-the-case.npz"


@dataclass(frozen=True)
class Kept:
    finding: Finding
    case: Case
    """Arrays too long to write out are still in it, and `save` gives them a file."""
    printed: str
    flag: str | None = None
    """The limit that would put the case out of bounds."""


def keep_all(lab: Lab, faults: Sequence[Fault], kept: list[Kept]) -> None:
    """Adds to `kept` as it goes, so that an interrupt loses nothing."""
    for fault in ranked(lab, faults):
        if one := _keep(lab, fault, is_first=not kept):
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


def _keep(lab: Lab, fault: Fault, is_first: bool) -> Kept | None:
    """A failure that never comes back is kept only as the first: a later one may be its echo."""
    for outcome in _distinct([fault.smallest, fault.steps[0]]):
        case = _shortened(lab, outcome)
        if outcome.kind == "timeout":
            case = replace(case, timeout=lab.timeout_for(outcome.specimen))
        if case.repeat > 1 or fault.is_flaky or _passes_at_times(lab, case, outcome):
            case = replace(case, repeat=_sure_repeats(outcome.specimen))
        if (fresh := lab.run_fresh(case, outcome.specimen)).failure:
            if verified := fault.verified:
                fresh.failure.hints.insert(0, verified.hint(verified.reading.as_flags()))
            return _kept(fresh, case, _explanation(fault, case), fault.flag)
        if outcome.kind != "timeout" and (kept := _with_history(lab, fault, outcome, case)):
            return kept
    if not is_first:
        return None
    sentence = "It did not come back in a fresh process, so the case may pass."
    return _kept(fault.steps[0], _shortened(lab, fault.steps[0]), [sentence])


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
        "x".join(map(str, array.shape)) or "()" for array in outcome.specimen.data.values()
    )
    subject = re.sub(r"[][]|\S+:(?=\w)", "", case.name)
    return f"{subject}, {outcome.kind} at shape {shapes}"


def _passes_at_times(lab: Lab, case: Case, outcome: Outcome) -> bool:
    allowance = lab.allow(_RETRYING_SECONDS)
    for _ in range(0 if outcome.is_costly else FLAKY_REPEATS):
        if lab.run_case(case, outcome.specimen).passed:
            return True
        if allowance.is_spent:
            break
    return False


def _sure_repeats(specimen: Specimen) -> int:
    """Many more than it took to see the fault, where they are cheap."""
    return max(specimen.recipe.repeat, FLAKY_REPEATS * (10 if specimen.work <= _CHEAP_WORK else 2))


def _explanation(fault: Fault, case: Case) -> list[str]:
    sentences = [cause.sentence for cause in fault.causes]
    if case.repeat > 1:
        sentences.append("Not every call shows it, so the case repeats the call.")
    return [*sentences, *fault.remarks]


def _shortened(lab: Lab, outcome: Outcome, case: Case | None = None) -> Case:
    """Each input written exactly if that is short, or else as a random array that fails too."""
    case = case or lab.case_of(outcome.specimen)
    for index, spec in enumerate(case.inputs):
        assert isinstance(spec, ArraySpec)

        def having(form: ArraySpec, case: Case = case, index: int = index) -> Case:
            inputs = (*case.inputs[:index], form, *case.inputs[index + 1 :])
            return replace(case, inputs=inputs, seed=0 if form.random else case.seed)

        forms = (
            form
            for form in lookalikes(spec)
            if outcome.passed or lab.run_case(having(form), outcome.specimen).fails_like(outcome)
        )
        exact = written_exactly(spec)
        case = having(
            exact or next(forms, None) or written_exactly(spec, _MOST_WRITTEN_OUT) or spec
        )
    return case


def _with_history(lab: Lab, fault: Fault, outcome: Outcome, case: Case) -> Kept | None:
    """The case passes by itself, so the kernel must carry something over from earlier calls."""
    specimen = outcome.specimen
    repeated = replace(case, repeat=_sure_repeats(specimen))
    if (fresh := lab.run_fresh(repeated, specimen)).failure:
        return _kept(fresh, repeated, ["A first call passes, and a later one fails."])
    suspects = list(_neighbours(specimen)) if outcome is fault.smallest else []
    for earlier in filter(None, (suspects, fault.earlier * (outcome is fault.steps[0]))):
        calls = [_shortened(lab, Outcome(one, "passed")) for one in earlier]
        if (fresh := lab.run_fresh(after(calls, case), specimen)).failure:
            while len(calls) > 1 and (fewer := _failing_half(lab, calls, case, specimen)):
                calls, fresh = fewer
            sentence = "It passes alone, and fails after the earlier steps of its case."
            return _kept(fresh, after(calls, case), [sentence])
    return None


def _failing_half(
    lab: Lab, calls: list[Case], case: Case, specimen: Specimen
) -> tuple[list[Case], Outcome] | None:
    for half in (calls[: len(calls) // 2], calls[len(calls) // 2 :]):
        if (fresh := lab.run_fresh(after(half, case), specimen)).failure:
            return half, fresh
    return None


def _neighbours(specimen: Specimen) -> Iterator[Specimen]:
    """Other data in the same shape, for a stale cache, and in a larger one, for stale scratch."""
    other = replaced(specimen.recipe, values={}, seed=specimen.recipe.seed + 1, repeat=1)
    grown = {size.name: other.answers[size.name] + _GROWTH for size in specimen.sketch.sizes[-3:]}
    recipes = (other, other.answering(grown))
    return filter(None, (build(specimen.sketch.subject, recipe) for recipe in recipes))


def _distinct(outcomes: Sequence[Outcome]) -> list[Outcome]:
    return list({id(outcome): outcome for outcome in outcomes}.values())
