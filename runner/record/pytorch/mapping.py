"""From a step to the calls of our ops that repeat it."""

import re
from collections.abc import Callable, Hashable, Sequence
from math import log2, prod
from typing import Any

from nd4py.core.arrays.types import Shape
from nd4py.core.errors import OpError
from nd4py.runner.record.calls import Operand, Recorded, Unmapped
from nd4py.runner.record.pytorch.rules.table import applied
from nd4py.runner.record.pytorch.steps import Step, Value, each_mapped

_PRODUCTS = re.compile(r"mm|linear|conv|rnn|lstm|gru|attention|transformer|dist|linalg|::")


def key_of(step: Step) -> Hashable:
    """Equal for steps that map to the same calls."""
    args = each_mapped(_form, Value, tuple(step.args.values() if step.rule else step.inputs))
    return step.name, step.rule, args, *map(_form, step.outputs)


def calls_of(
    step: Step, operand: Callable[[Value], Operand] = Value.current
) -> list[Recorded] | list[Unmapped]:
    try:
        if step.rule is None:
            raise OpError("")
        args = {name: each_mapped(operand, Value, one) for name, one in step.args.items()}
        return applied(step.rule, args, [output.operand(None) for output in step.outputs])
    except OpError as error:
        shapes = [value.shape for value in step.inputs]
        made = max((prod(value.shape) for value in step.outputs), default=0)
        return [Unmapped(step.name, max(estimated_flops(step.name, shapes), made), str(error))]


def _form(value: Value) -> Any:
    return value.dtype, value.shape, value.strides


def estimated_flops(op: str, shapes: Sequence[Shape]) -> float:
    """It errs on the high side, so that a costly op is not passed over as a trifle."""
    largest = max(map(prod, shapes), default=0)
    if "fft" in op:
        return 5 * largest * log2(max(*shapes[0], 2))
    matrices = [shape for shape in shapes if len(shape) > 1]
    if not matrices or not _PRODUCTS.search(op):
        return largest
    # Each row of the first matrix meets each of the others, or else its own.
    weights = sum(prod(shape[-2:]) for shape in matrices[1:] or matrices)
    return max(2 * prod(matrices[0][:-1]) * weights, largest)
