"""The calls of `--huge`: the ordinary one, stretched along each size past 2^31 elements."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from math import lcm, prod

from nd4py.runner.check.generate.declined import is_refusal
from nd4py.runner.check.generate.example import Example, Sketch, build, fill, sketch
from nd4py.runner.check.generate.picker import Question
from nd4py.runner.check.generate.strategies import Plan
from nd4py.runner.check.hazards import sizes
from nd4py.runner.check.hazards.memory import STRETCH
from nd4py.runner.check.hazards.painting import is_within
from nd4py.runner.check.search.caller import Caller, Ended
from nd4py.suites.model.case import Stretch

_MOST_CALLS = 3  # Each takes seconds. A product has three sizes.
_AT, _LENGTH = 1, 5  # One slice comes before the run, and three after it, where offsets overflow.
_ROW = 16  # A whole vector, so that the kernel's time does not all go on starting rows.
_BLOCK = 4096  # The axis grows by whole blocks, and so keeps its tail.


def try_huge(caller: Caller, plan: Plan) -> None:
    """Makes the calls, or says why it did not."""
    executor, made, reasons = caller.executor, 0, {}
    for size in plan.home.sizes if plan.subject.is_on_host else ():
        if made >= _MOST_CALLS or caller.faults:
            break
        for example in _stretched(plan, size):
            outcome = executor.run_once(example, patient=True)
            problem = outcome.failure or outcome.trouble
            if outcome.passed or (outcome.failure and not is_refusal(outcome.failure, None)):
                made += 1
                with suppress(Ended):  # `--calls` does not count these.
                    caller.account_for(outcome)
            else:
                reasons[size.name] = problem.message if problem else outcome.reason
            if not outcome.passed:
                break
    for name, reason in reasons.items():
        executor.warnings[f"--huge left out {name} in {plan.home.recipe.dtype}: {reason}"] = None
    if not (made or reasons):
        why = "no size of the kernel's arrays on the host may grow so far by itself"
        executor.warnings[f"--huge made no call: {why}"] = None


def _stretched(plan: Plan, size: Question) -> Iterator[Example]:
    answers = dict.fromkeys(plan.last_axis, _ROW) | {size.name: _LENGTH}
    small = build(plan.subject, plan.home.recipe.answering(answers)) or fill(plan.home)
    if small is None or not isinstance(size.options, range):
        return
    step, length = size.options.step, small.recipe.answers[size.name]
    grown = sketch(plan.subject, small.recipe.answering({size.name: length + step}))
    if size.options[-1] + step < sizes.NO_LIMIT or not grown or length <= _AT + 1:
        return
    if (axes := _axes(small.sketch, grown, step)) is None:
        return
    inputs, data = small.sketch.inputs, dict(small.data)
    pairs = [(name, axis) for name, axis in zip(inputs, axes, strict=True) if axis is not None]
    for name, axis in pairs:
        zeroed = data[name].copy()
        zeroed.swapaxes(0, axis)[_AT] = 0
        if not inputs[name].make and is_within(zeroed, inputs[name]).all():
            data[name] = zeroed
    indices = tuple(
        at
        for at, (name, one) in enumerate(inputs.items())
        if one.values != grown.inputs[name].values and data[name].dtype.kind in "iu"
    )
    widest = max(data[name].size // data[name].shape[axis] for name, axis in pairs)
    block = lcm(step, _BLOCK)
    # Bytes are cheap enough to go past an unsigned offset too.
    for elements in (2**31, 2**32)[: 1 + (small.recipe.dtype.itemsize == 1)]:
        by = -(-elements // (widest * block)) * block
        stretch = Stretch(axes=axes, at=_AT, by=by, indices=indices)
        draft = replace(small.sketch, recipe=replace(small.recipe, memory={STRETCH: stretch}))
        yield from filter(None, [replace(small, sketch=draft).having(data)])


def _axes(small: Sketch, grown: Sketch, step: int) -> tuple[int | None, ...] | None:
    """For each input, the one axis that grows with the size. `None` if more than that changes."""
    if list(small.inputs) != grown.places or repr(small.args) != repr(grown.args):
        return None
    axes: list[int | None] = []
    for name, drawn in small.inputs.items():
        shapes = drawn.shape, grown.inputs[name].shape
        growth = [after - before for before, after in zip(*shapes, strict=False)]
        axes.append(growth.index(step) if step in growth else None)
        if sum(map(abs, growth)) != step * (step in growth) or not prod(drawn.shape):
            return None
        if name in small.strides and step in growth:
            return None
    return tuple(axes) if any(axis is not None for axis in axes) else None
