"""The calls that differ from an ordinary one by an option or two."""

from collections import deque
from collections.abc import Iterator, Mapping
from itertools import combinations, islice, product
from typing import Any

from nd4py.runner.check.generate.example import MOST_ELEMENTS, Recipe, Sketch, fill, sketch
from nd4py.runner.check.generate.shapes import modest

# Among few, one class more or less is a large share. Many leave room for a usual top-k.
_FEW_CLASSES, _MANY_CLASSES = 17, 67
_MOST_MIXES = 3  # For each set of arguments, as a call of a random kernel is hundreds of calls.


def variants_of(home: Sketch) -> Iterator[Sketch]:
    """Every option of every choice, with those that only come up under another option."""
    seen = {(name, repr(answer)) for name, answer in home.recipe.answers.items()}
    waiting = deque([home])
    while waiting:
        base = waiting.popleft()
        for question in base.choices:
            for option in question.options:
                if (question.name, repr(option)) in seen:
                    continue
                if variant := _valid(base, {question.name: option}):
                    seen |= {(name, repr(one)) for name, one in variant.recipe.answers.items()}
                    waiting.append(variant)
                    yield variant


def _valid(base: Sketch, answers: Mapping[str, Any]) -> Sketch | None:
    """`base` with `answers`, and with more room in its other sizes if it needs that."""
    for room in (0, 8):
        grown = {size.name: base.recipe.answers[size.name] + room for size in base.sizes}
        draft = modest(sketch(base.subject, base.recipe.answering({**grown, **answers})))
        if draft and draft.elements <= max(MOST_ELEMENTS, base.elements) and fill(draft):
            return draft
    return None


def telling_draws(home: Sketch) -> Iterator[Recipe]:
    """For a random op: each argument, each pair and all at once, on calls with many draws.

    An ordinary call has too few to show a small bias, and the order of two steps needs both.
    """
    if not home.subject.op.distribution:
        return
    for side, counts in ((_FEW_CLASSES, (2, 3)), (_MANY_CLASSES, (1,))):
        base = _valid(home, {size.name: side for size in home.sizes}) or home
        choices = [one for one in base.choices if one.name in base.args]
        for chosen in (some for count in counts for some in combinations(choices, count)):
            others = [one.options[1 : 3 if len(chosen) > 1 else None] for one in chosen]
            for answers in islice(product(*others), _MOST_MIXES if len(chosen) > 1 else None):
                names = (one.name for one in chosen)
                yield base.recipe.answering(dict(zip(names, answers, strict=True)))


def with_a_flag(variants: list[Sketch]) -> Iterator[Sketch]:
    """Each variant with one more flag set."""
    for base in variants:
        for name in (name for name, value in base.args.items() if value is False):
            if True in getattr(base.questions.get(name), "options", ()):
                yield from filter(None, [_valid(base, {name: True})])
