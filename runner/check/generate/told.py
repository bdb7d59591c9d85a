"""Keeps a search to the calls that a C kernel can tell apart.

It sees only the numbers that its `call` passes, so it knows of one rank and one way to broadcast.
Of all the forms of call that the op has, it gets the plainest whose sizes those numbers settle.
"""

import operator
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from math import prod
from typing import Any, TypeAlias

import numpy as np

from nd4py.core.arrays.types import Array, Shape
from nd4py.core.declare.call import bind
from nd4py.core.errors import OpError
from nd4py.runner.check.generate.example import Recipe, Sketch, sketch
from nd4py.runner.check.generate.picker import Question
from nd4py.runner.check.generate.shapes import find_home
from nd4py.runner.check.subject import Subject
from nd4py.runner.errors import UsageError
from nd4py.suites.validate.c_call import CCall, output_name

# The nearest to the ordinary call. They cover every rank of two inputs several times over.
_MOST_FORMS = 150
_ROUNDING = 1e-9  # Of a sum of logarithms.

_Changes: TypeAlias = dict[str, Array]


def as_told(subject: Subject) -> Subject:
    """The subject, with each choice that the kernel would not learn of held at one answer."""
    if subject.signature.native is None or subject.is_described:
        return subject
    call, dtype = subject.signature.native.call, subject.dtypes[0]
    if not any(word.attribute in ("size", "shape") for word in call.words):
        raise UsageError("the call passes no size, so give the kernel's shapes with --input")
    home = sketch(subject, Recipe(dtype)) or find_home(subject, dtype, 0)
    if home is None:
        return subject
    rated = [
        (_rating(call, form, changes, departures), form, changes)
        for departures, form in islice(_forms(home), _MOST_FORMS)
        if (changes := _changes(call, form)) is not None
    ]
    if not rated:
        words = ", ".join(dict.fromkeys(str(one) for one in call.words if one.at is not None))
        raise UsageError(f"found no call of {subject.op.name} that has {words}: give --input")
    _, form, changes = min(rated, key=lambda entry: entry[0])
    free = {*subject.op.args, *subject.varied}
    free |= {choice.name for choice in form.choices if _is_told_of(call, form, choice)}
    usual = {one.name: form.recipe.answers[one.name] for one in form.choices}
    taken: dict[str, Sequence[int]] = {}
    # The kernel may get only the product of two sizes, as of key heads and the heads for each.
    while subject.limits.rank is None and (merged := _merged(form, changes)):
        taken[merged] = (1,)
        del changes[merged]
    untold = tuple(_untold(changes))
    return replace(subject, usual=usual, free=frozenset(free), taken=taken, untold=untold)


def _rating(call: CCall, form: Sketch, changes: _Changes, departures: int) -> tuple[int, ...]:
    """The lowest is the form that the call is most likely written for."""
    told, shapes = _rank(changes.values()), _shapes(form)
    passed = {word for word in call.words if word.attribute in ("size", "shape")}
    # As in `a.shape[0], b.shape[0], b.shape[1]`, where each size is passed once, from anywhere.
    is_evident = not departures and told == len(passed)
    indexed = (name for name in shapes if call.least_rank(name) and not call.indices(name, "size"))
    extra_axes = sum(len(shapes[name]) - call.least_rank(name) for name in indexed)
    first_rank = len(next(iter(shapes.values()), ()))
    return not told, len(changes) - told, not is_evident, extra_axes, departures, -told, -first_rank


def _merged(form: Sketch, changes: _Changes) -> str | None:
    """Of the sizes that the kernel cannot tell apart, the one whose loss leaves the most alike."""

    def variety(name: str) -> int:
        draft = sketch(form.subject, form.recipe.answering({name: 1})) or form
        return len({size for drawn in draft.inputs.values() for size in drawn.shape})

    may_be_1 = {size.name for size in form.sizes if size.nearest(1) == 1}
    merged = (name for name in _untold(changes) if name in may_be_1 and changes[name].any())
    return min(merged, key=variety, default=None)


def _forms(home: Sketch) -> Iterator[tuple[int, Sketch]]:
    """The calls of other ranks, each with the number of answers in which it departs from `home`."""
    subject, seen = home.subject, {home.recipe.key}
    waiting = deque([(0, home)])
    while waiting:
        departures, base = waiting.popleft()
        yield departures, base
        # Sizes are left open, so that each takes its own ordinary value.
        answers = {one.name: base.recipe.answers[one.name] for one in base.choices}
        for choice in base.choices:
            if choice.name in (*subject.op.args, *subject.varied) or type(choice.ordinary) is bool:
                continue
            for option in choice.options:
                form = sketch(subject, Recipe(home.recipe.dtype, answers | {choice.name: option}))
                if form and form.recipe.key not in seen:
                    seen.add(form.recipe.key)
                    waiting.append((departures + 1, form))


def _changes(call: CCall, form: Sketch) -> _Changes | None:
    """For each size, how the numbers that the kernel gets grow with it."""
    shapes = _shapes(form)
    if (numbers := _numbers(call, shapes)) is None:
        return None
    changes = {}
    for size in form.sizes:
        now = form.recipe.answers[size.name]
        other = sketch(form.subject, form.recipe.answering({size.name: 2 * now + 1}))
        grown = other and _shapes(other)
        if grown and any(grown.get(name) != shapes[name] for name in form.inputs):
            changes[size.name] = np.subtract(_numbers(call, grown) or numbers, numbers)
    return changes


def _shapes(form: Sketch) -> dict[str, Shape]:
    shapes = {name: drawn.shape for name, drawn in form.inputs.items()}
    blanks = [np.broadcast_to(np.zeros((), one.dtype), one.shape) for one in form.inputs.values()]
    try:
        results = bind(form.subject.op, blanks, form.args).results
    except OpError:  # Zeros are not valid inputs of every op.
        return shapes
    known = ((at, like.shape) for at, like in enumerate(results) if not callable(like.shape))
    return shapes | {output_name(index): tuple(shape) for index, shape in known}


def _numbers(call: CCall, shapes: dict[str, Shape]) -> list[float] | None:
    """The logarithms of the sizes that are passed, or `None` if an array has too few axes."""
    if any(len(shape) < call.least_rank(name) for name, shape in shapes.items()):
        return None
    words = (word for word in call.words if word.attribute in ("size", "shape"))
    sizes = (
        1 if shape is None else prod(shape) if word.at is None else shape[word.at]
        for word in words
        for shape in [shapes.get(word.name)]
    )
    return [np.log(max(size, 1)) for size in sizes]


def _untold(changes: _Changes) -> Iterator[str]:
    """The sizes whose change the others could mimic, or that changes nothing."""
    for name in changes:
        if _rank(one for key, one in changes.items() if key != name) == _rank(changes.values()):
            yield name


def _rank(rows: Iterable[Any]) -> int:
    matrix = np.array([*rows])
    return int(np.linalg.matrix_rank(matrix, _ROUNDING)) if matrix.size else 0


def _is_told_of(call: CCall, form: Sketch, choice: Question) -> bool:
    """Whether its options change only values or arguments, or one adds a size that is passed."""

    def is_harmless(other: Sketch) -> bool:
        arrays = ([(one.shape, one.dtype) for one in f.inputs.values()] for f in (form, other))
        return operator.eq(*arrays) or repr(other.args) != repr(form.args)

    def adds_a_told_size(other: Sketch) -> bool:
        ranks = ([len(one.shape) for one in f.inputs.values()] for f in (form, other))
        before, after = _changes(call, form) or {}, _changes(call, other) or {}
        gain = _rank(after.values()) - _rank(before.values())
        return operator.eq(*ranks) and 0 < gain == len(after) - len(before)

    recipes = (form.recipe.answering({choice.name: option}) for option in choice.options)
    others = [other for one in recipes if (other := sketch(form.subject, one))]
    return not choice.is_rank and (
        all(map(is_harmless, others)) or any(map(adds_a_told_size, others))
    )
