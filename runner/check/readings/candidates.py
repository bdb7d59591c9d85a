"""The readings that are worth a try, those that change the least first."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, permutations, product
from typing import Any

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.precisions import REDUCED
from nd4py.core.declare import REQUIRED, Op, all_ops, find_op
from nd4py.runner.check.readings.reading import Reading, passed_args
from nd4py.runner.check.subject import Signature
from nd4py.suites.model.arrays import ArraySpec
from nd4py.suites.model.case import Case

# What libraries and models build in, beside an argument's own samples. The keys end its name.
_USUAL: dict[str, tuple[Any, ...]] = {
    "axis": (-1, 0, 1, -2, 2, None),
    "epsilon": (1e-5, 1e-6, 1e-8, 1e-12),
}
# PyTorch and Keras pool with a stride of one whole window, unless they are told otherwise.
_DEFAULTS_TO = {"stride": "kernel"}
# Approximate functions are documented to within a few ULPs, or a few dozen. More is a fault.
_ULPS = (4, 16, 64)
# A wrapper seldom builds in more than a format, a stride and a padding.
_MOST_CHANGES = 3
# With more inputs than this, the first keeps its place, or the orders would be too many.
_FREELY_ORDERED = 3

Change = Mapping[str, Any]


def rounds_of(case: Case, signature: Signature, is_everywhere: bool) -> Iterator[list[Reading]]:
    """The readings to try, in rounds that each change one thing more than the last.

    Another op, or several changes at once, can only explain a fault that `is_everywhere`.
    """
    if case.op is None or case.reference is not None:
        yield _wider_bounds(case)
        return
    op = find_op(case.op)
    changes = _changes(op, case.args or {}, signature)
    yield [*_combined(changes, 1), *_wider_bounds(case)]
    if not is_everywhere:
        return
    kin, passed = _kindred(op, signature), passed_args(case, signature.args)
    yield [*(Reading(op=other.name) for other in kin), *_orders(signature)]
    yield [
        *_combined(changes, 2),
        *(
            replace(reading, op=other.name)
            for other in kin
            for reading in _combined(_changes(other, passed, signature), 1)
        ),
    ]
    yield from (list(_combined(changes, count)) for count in range(3, _MOST_CHANGES + 1))


def _changes(op: Op, given: Change, signature: Signature) -> list[list[Change]]:
    """For each argument that the kernel does not get, other values that it may have built in."""
    current = {name: given.get(name, declared.default) for name, declared in op.args.items()}
    changes = []
    for name in op.args:
        if name not in signature.args:
            own: list[Change] = [{name: value} for value in _others(op, name, current[name])]
            if (leader := _DEFAULTS_TO.get(name, "")) in op.args:
                free = () if leader in signature.args else _others(op, leader, current[leader])
                own += [{leader: value, name: value} for value in (current[leader], *free)]
            changes.append(own)
    return changes


def _others(op: Op, name: str, current: Any) -> list[Any]:
    declared = op.args[name]
    usual = next((values for end, values in _USUAL.items() if name.endswith(end)), ())
    values = dict.fromkeys((declared.default, *usual, *declared.options()))
    return [
        value
        for value in values
        if value is not REQUIRED
        and value != current
        and (value is not None or declared.default is None)
    ]


def _combined(changes: Sequence[list[Change]], count: int) -> Iterator[Reading]:
    # Arguments with few values are flags and formats, on which libraries differ most.
    for group in combinations(sorted(changes, key=len), count):
        for chosen in product(*group):
            args = {name: value for change in chosen for name, value in change.items()}
            if len(args) == sum(map(len, chosen)):
                yield Reading(args=args)


def _kindred(op: Op, signature: Signature) -> list[Op]:
    """The ops of its family that the kernel could be called as."""

    def form(one: Op) -> object:
        return one.family, one.mutates, one.gradient_of, [i.arity for i in one.inputs.values()]

    return [
        other
        for other in all_ops()
        if other is not op
        and form(other) == form(op)
        and signature.args <= other.args.keys()
        and (signature.native is None or other.inputs.keys() == op.inputs.keys())
    ]


def _orders(signature: Signature) -> Iterator[Reading]:
    parameters, names = list(signature.inputs), list(signature.inputs.values())
    fixed = int(len(names) > _FREELY_ORDERED)
    for order in permutations(names[fixed:]):
        pairs = zip(parameters[fixed:], order, strict=True)
        if moved := {key: name for key, name in pairs if name != signature.inputs[key]}:
            yield Reading(bind=moved)


def _wider_bounds(case: Case) -> list[Reading]:
    """Readings that widen the bound, the tightest first. A half type needs only `ftz`."""
    given = (one.dtype or case.dtype for one in case.inputs if isinstance(one, ArraySpec))
    floats = set(filter(dtypes.is_float, map(dtypes.as_dtype, given)))
    if not floats or case.tolerance is not None:
        return []
    readings = [Reading(allow={"ftz": True})]
    if not any(map(dtypes.is_narrow, floats)):
        if case.op and find_op(case.op).elementwise:
            readings += [Reading(allow={"ulps": ulps}) for ulps in _ULPS]
        readings += [Reading(precision=one) for one in REDUCED if one != case.precision]
    if case.op and find_op(case.op).takes_int8 and case.precision != "int8":
        readings.append(Reading(precision="int8"))
    return readings
