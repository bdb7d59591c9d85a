"""The calls that differ from an ordinary one by an option or two."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from nd4py.runner.check.generate.example import MOST_ELEMENTS, Sketch, fill, sketch
from nd4py.runner.check.generate.shapes import modest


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


def with_a_flag(variants: list[Sketch]) -> Iterator[Sketch]:
    """Each variant with one more flag set."""
    for base in variants:
        for name in (name for name, value in base.args.items() if value is False):
            if True in getattr(base.questions.get(name), "options", ()):
                yield from filter(None, [_valid(base, {name: True})])
