"""The case for a kernel that flags describe, with no suite file."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from nd4py.core.arrays import dtypes
from nd4py.core.declare import Input, find_op
from nd4py.core.declare.call import bind
from nd4py.core.declare.positional import spread
from nd4py.core.errors import OpError
from nd4py.runner.errors import UsageError
from nd4py.suites.limits import Limits
from nd4py.suites.model.address import Address
from nd4py.suites.model.arrays import ArraySpec, Range
from nd4py.suites.model.case import Case, label
from nd4py.suites.validate.input_templates import Template, parse_template
from nd4py.suites.validate.sizes import size_problems

_SPAN = 4
"""The width of the values drawn, where only one end is known."""
# The range of integer inputs: small, so that sums and products rarely wrap.
_WHOLE_NUMBERS = (-9, 9)


def described_case(keys: dict[str, Any], inputs: Sequence[str]) -> Case:
    """A case from its `keys`, and from `inputs` that are spelt `[DTYPE:]SHAPE[:LOW..HIGH]`.

    The id leaves the kernel out, so that a report of one kernel can be the baseline of another.
    """
    if not inputs:
        raise UsageError("give an --input for each input, as in --input 64,1024")
    templates = [parse_template(text) for text in inputs]
    declared = _declared_inputs(keys["op"], len(inputs))
    # One dtype holds for all the data, as in `--input float16:64,64 --input 64,64`.
    data = (one for one, role in zip(templates, declared, strict=True) if _is_data(role))
    dtype = next((one.dtype.name for one in data if one.dtype), "float32")
    specs = tuple(map(_array, inputs, templates, declared, [dtype] * len(inputs)))
    name = keys["op"] or Address.parse(keys["like"] or keys["reference"]).name
    words = [name, *inputs, *(f"{key}={label(value)}" for key, value in keys["args"].items())]
    case = Case(suite="bench", name=" ".join(words), dtype=dtype, inputs=specs, **keys)
    for _, problem in size_problems(case, Limits.from_environment()):
        raise UsageError(f"--input: {problem}")
    if any(position >= len(specs) for position in case.inplace):
        raise UsageError(f"--inplace counts the inputs from 0, and there are {len(specs)}")
    if case.op:
        blanks = [
            np.broadcast_to(np.zeros((), dtypes.as_dtype(each.dtype)), each.shape or ())
            for each in specs
        ]
        bind(find_op(case.op), blanks, keys["args"])
    return case


def _declared_inputs(name: str | None, count: int) -> list[Input | None]:
    found: list[Input | None] = [None] * count
    if name is not None:
        op = find_op(name)
        try:
            dealt = spread(range(count), {key: one.arity for key, one in op.inputs.items()})
        except OpError as error:
            raise UsageError(f"{op.name} {error}: give one --input for each") from None
        for key, positions in dealt.items():
            for position in positions if isinstance(positions, list) else [positions]:
                if position is not None:
                    found[position] = op.inputs[key]
    return found


def _is_data(declared: Input | None) -> bool:
    return declared is None or declared.role == "data"


def _array(text: str, template: Template, declared: Input | None, dtype: str) -> ArraySpec:
    shape = tuple(size for size in template.sizes if isinstance(size, int))
    if shape != template.sizes:
        raise UsageError(f"--input {text}: `bench` needs every size as a number")
    chosen = template.dtype or dtypes.as_dtype(dtype)
    if template.dtype is None and declared is not None and chosen not in declared.dtypes:
        chosen = declared.dtypes[0]
    spec = ArraySpec(dtype=chosen.name, shape=shape, random="normal")
    limits = template.values or (declared and declared.values)
    if limits is None and declared is not None and declared.role == "index":
        raise UsageError(f"--input {text} holds indices, so give their range, as in {text}:0..9")
    if dtypes.is_float(chosen):
        return replace(spec, random=Range(*_finite(*limits))) if limits else spec
    least, most = (0, 1) if chosen.kind == "b" else (np.iinfo(chosen).min, np.iinfo(chosen).max)
    low, high = _finite(*(limits or _WHOLE_NUMBERS))
    low, high = max(math.ceil(low), int(least)), min(math.floor(high), int(most))
    if low > high:
        raise UsageError(f"--input {text}: no {chosen.name} lies in that range")
    return replace(spec, random=Range(low, high, 1))


def _finite(low: float, high: float) -> tuple[float, float]:
    low = low if math.isfinite(low) else min(high, _SPAN / 2) - _SPAN
    return low, high if math.isfinite(high) else max(low, -_SPAN / 2) + _SPAN
