"""The calls that try every value of a float8 input, and every boundary of a cast to a float8."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from math import prod

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import DType
from nd4py.runner.check.generate.example import Recipe, Sketch
from nd4py.runner.check.generate.shapes import mended
from nd4py.runner.check.hazards import float8
from nd4py.runner.check.hazards.values import WHOLE_RANGE

_SIDES = (5, 9, 19, 47, 129, 263, 2053)  # Odd, so that some of the values fall in a tail.


def float8_sweeps(
    home: Sketch, variants: Sequence[Sketch], cast_to: Collection[DType]
) -> Iterator[Recipe]:
    """`cast_to` are the float8s that the user's reference casts to. An op's arguments name its."""
    seen = set()
    for base in (home, *variants):
        named = dtypes.NAMES.get(str(base.args.get("dtype"))) if base.subject.case.op else None
        targets = [one for one in dtypes.FLOAT8S if one in cast_to or one is named]
        for name in base.paintable:
            dtype = base.inputs[name].dtype
            sweeps = [(WHOLE_RANGE, float8.CODES)] if dtypes.is_float8(dtype) else []
            if dtype in dtypes.FLOATS and (name == base.paintable[0] or not named):
                sweeps = [(float8.boundaries_of(one), float8.MOST_BOUNDARIES) for one in targets]
            for hazard, count in sweeps:
                # Each argument may have a conversion of its own.
                if (key := (name, dtype, hazard, repr(base.args))) not in seen:
                    seen.add(key)
                    yield replace(_with_room(base, name, count), values={name: hazard})


def _with_room(base: Sketch, name: str, count: int) -> Recipe:
    """The smallest call in which an input has `count` elements, or else the roomiest."""
    best, most = base.recipe, prod(base.inputs[name].shape)
    for side in _SIDES:
        if most >= count:
            break
        sizes = dict.fromkeys(base.extents, side)
        draft = mended(base.subject, base.recipe.answering(sizes), base)
        if draft and name in draft.inputs and prod(draft.inputs[name].shape) > most:
            best, most = draft.recipe, prod(draft.inputs[name].shape)
    return best
