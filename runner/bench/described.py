"""The case for a kernel that flags describe, with no suite file."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec.structs import replace

from nd4py.core.arrays import dtypes
from nd4py.core.declare import Input, find_format, find_op
from nd4py.core.declare.call import bind
from nd4py.core.declare.positional import spread
from nd4py.core.errors import OpError
from nd4py.runner.check.making.made import Order
from nd4py.runner.check.making.maker import Maker, order_for
from nd4py.runner.check.subject import with_format_of
from nd4py.runner.errors import CaseError, UsageError
from nd4py.runner.execute.isolated import new_worker
from nd4py.runner.settings import Settings
from nd4py.suites.limits import Limits
from nd4py.suites.model.address import Address
from nd4py.suites.model.arrays import ArraySpec, Range
from nd4py.suites.model.case import Case, Domain, label
from nd4py.suites.validate.input_templates import Template, parse_template
from nd4py.suites.validate.sizes import size_problems, stand_in

_SPAN = 4
"""The width of the values drawn, where only one end is known."""
# The range of integer inputs: small, so that sums and products rarely wrap.
_WHOLE_NUMBERS = (-9, 9)


def described_case(keys: dict[str, Any], given: Domain, settings: Settings) -> Case:
    """A case from its `keys`, and from what is `given` of its inputs.

    The id leaves the kernel out, so that a report of one kernel can be the baseline of another.
    """
    for name in given.vary:
        raise UsageError(
            f"`bench` times one call, so it cannot vary {name}: give --arg {name}=VALUE"
        )
    case = Case(suite="bench", name="", **keys)
    order = order_for(case, given, settings)
    words = [
        case.op or Address.parse(case.specification or "").name,
        *([Address.parse(order.address).name] if order else given.input),
        *given.dtype,
        *(f"{key}={label(value)}" for key, value in (given.size | keys["args"]).items()),
    ]
    case = _with_example(order, given) if order else _with_inputs(case, given)
    if any(position >= len(case.inputs) for position in case.inplace):
        raise UsageError(f"--inplace counts the inputs from 0, and there are {len(case.inputs)}")
    return replace(case, name=" ".join(words))


def _with_example(order: Order, given: Domain) -> Case:
    with new_worker(order.settings, None) as worker:
        try:
            maker = Maker(order, given, worker)
            case = maker.make_example().as_case(order.case)
        except CaseError as error:
            raise UsageError("\n".join(filter(None, (str(error), error.trace)))) from None
    return replace(case, dtype=maker.dtypes[0].name) if maker.dtypes else case


def _with_inputs(case: Case, given: Domain) -> Case:
    if not given.input:
        raise UsageError("give an --input for each input, as in --input 64,1024, or --make")
    templates = [parse_template(text) for text in given.input]
    for name in given.size.keys() - {letter for one in templates for letter in one.letters}:
        raise UsageError(f"--size {name}: no --input has that letter")
    case, declared = with_format_of(case, templates), _declared_inputs(case.op, len(templates))
    # One dtype holds for all the data, as in `--input float16:64,64 --input 64,64`.
    data = (one for one, role in zip(templates, declared, strict=True) if _is_data(role))
    named = [*map(dtypes.as_dtype, given.dtype), *(one.dtype for one in data if one.dtype)]
    dtype = named[0].name if named else "float32"
    specs = tuple(
        _array(*entry, dtype, given.size, (case.args or {}).get("format"))
        for entry in zip(given.input, templates, declared, strict=True)
    )
    case = replace(case, dtype=dtype, inputs=specs)
    for _, problem in size_problems(case, Limits.from_environment()):
        raise UsageError(f"--input: {problem}")
    if case.op:
        bind(find_op(case.op), list(map(stand_in, specs)), case.args or {})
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


def _array(
    text: str,
    template: Template,
    declared: Input | None,
    dtype: str,
    sizes: Mapping[str, int],
    format_name: str | None,
) -> ArraySpec:
    for letter in (letter for letter in template.letters if letter not in sizes):
        fix = f"or give --size {letter}=N"
        raise UsageError(f"--input {text}: `bench` needs every size as a number; write one, {fix}")
    is_bytes = declared and declared.is_packed and (template.dtype or dtypes.UINT8) == dtypes.UINT8
    try:
        shape, values = template.shape_at(sizes.__getitem__), template.values_at(sizes.__getitem__)
        if format := template.format:
            format.packed_shape(shape, "it")
        elif format_name and is_bytes and not values:
            format = find_format(format_name)
            shape = format.decoded_shape(shape, "it")
    except OpError as error:
        raise UsageError(f"--input {text}: {error}") from None
    if format:
        random: Any = Range(*_finite(*values)) if values else "normal"
        return ArraySpec(format=format.name, shape=shape, random=random)
    chosen = template.dtype or dtypes.as_dtype(dtype)
    if template.dtype is None and declared is not None and chosen not in declared.dtypes:
        chosen = declared.dtypes[0]
    spec = ArraySpec(dtype=chosen.name, shape=shape, random="normal")
    limits = values or (declared and declared.values)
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
