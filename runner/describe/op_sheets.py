"""Plain descriptions of ops, read off their declarations, for `nd4py ops` and the docs."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import yaml

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType
from nd4py.core.declare import REQUIRED, Delegated, Op, all_ops, find_op
from nd4py.core.declare.call import Call
from nd4py.core.declare.samples import sample_calls
from nd4py.core.errors import OpError, suggestion
from nd4py.core.oracle.expectation import expect
from nd4py.runner.execute.isolated import declarations_of, new_worker, probe_target
from nd4py.runner.settings import Settings
from nd4py.runner.targets.registry import find_target, is_built_in
from nd4py.runner.targets.target import Target, left_out

Sheet: TypeAlias = dict[str, Any]

_DTYPE_GROUPS = (
    ("any", dtypes.ALL),
    ("float8s", dtypes.FLOAT8S),
    ("floats", dtypes.FLOATS),
    ("integers", dtypes.INTEGERS),
)
_DELEGATES = {Delegated.SHAPE_ONLY: "shape only", Delegated.LAPACK: "LAPACK"}


def matching(
    texts: Sequence[str] = (), families: Sequence[str] = (), dtypes: Sequence[str] = ()
) -> list[Sheet]:
    """The ops that pass each filter which is given. A text is part of a name or of the meaning."""
    known = sorted({op.family for op in all_ops()})
    families = [family.lower().replace("-", "_") for family in families]
    for family in (one for one in families if one not in known):
        fix = suggestion(family, known) or f"; there are {', '.join(known)}"
        raise OpError(f"unknown family {family!r}{fix}")

    def mentions(op: Op, text: str) -> bool:
        return text.lower() in " ".join((op.name, *op.synonyms, op.meaning)).lower()

    return [
        sheet_of(op)
        for op in all_ops()
        if op.family in (families or known)
        and _has_any(op.dtypes, dtypes)
        and any(mentions(op, text) for text in texts or [""])
    ]


def of_target(
    sheets: Sequence[Sheet], target: str, wanted: Sequence[str] = ()
) -> tuple[list[Sheet], str]:
    """The sheets as a target declares them, if in a `wanted` dtype, and a note on the rest."""
    settings, names = Settings(target=target), [sheet["name"] for sheet in sheets]
    if is_built_in(target) and find_target(target).has_engine:  # these need no GPU to be listed
        declared = {name: find_target(target).declaration(find_op(name)) for name in names}
    else:
        with new_worker(settings, None) as worker:
            probe_target(worker, settings)
            declared = declarations_of(worker, settings, names)
    kept = []
    for sheet in sheets:
        if (one := declared[sheet["name"]]) is None:
            kept.append({**sheet, "declared": []})
        elif not isinstance(one, str) and _has_any(
            had := list(map(dtypes.as_dtype, one.dtype)), wanted
        ):
            kept.append({**sheet, "dtypes": _dtype_names(had), "declared": one.words})
    said = left_out(declared.values())
    if type(find_target(target)).declare is Target.declare and not is_built_in(target):
        return kept, "It does not declare which it has, so each is tried."
    return kept, said and f"Left out: {said}."


def _has_any(had: Sequence[DType], wanted: Sequence[str]) -> bool:
    return not wanted or not set(had).isdisjoint(map(dtypes.as_dtype, wanted))


def described(name: str) -> Sheet:
    """One op's sheet, with a case to copy."""
    op = find_op(name)
    return {**sheet_of(op), "case": _example_case(op)}


def sheet_of(op: Op) -> Sheet:
    delegated = op.kernel if isinstance(op.kernel, Delegated) else None
    marks = {"one": "{}", "optional": "[{}]", "many": "{}..."}
    front = op.nd4j
    lists = {key: getattr(front, key, "") for key in ("inputs", "targs", "iargs", "bargs", "dargs")}
    return {
        "name": op.name,
        "family": op.family,
        "synonyms": list(op.synonyms),
        "elsewhere": dict(op.elsewhere),
        "meaning": op.meaning,
        "dtypes": _dtype_names(op.dtypes),
        "inputs": {
            marks[entry.arity].format(name): _input_text(entry) for name, entry in op.inputs.items()
        },
        "args": {name: _arg_text(arg) for name, arg in op.args.items()},
        "nd4j": {key: slots for key, slots in lists.items() if slots},
        "unspecified": list(op.unspecified),
        "targets": {
            "reference": "yes",
            "cpu": _DELEGATES[delegated] if delegated else "yes",
            "cuda": "" if delegated else "yes",
        },
        "note": delegated.value if delegated else "",
        "signature": _signature(op),
    }


def _dtype_names(allowed: Sequence[DType]) -> str:
    rest, names = set(allowed), []
    for name, group in _DTYPE_GROUPS:
        if rest.issuperset(group):
            names.append(name)
            rest -= set(group)
    return ", ".join(names + sorted(map(str, rest)))


def _input_text(entry: Any) -> str:
    span = "" if entry.values is None else f", from {entry.values[0]:g} to {entry.values[1]:g}"
    return _dtype_names(entry.dtypes) + span


def _arg_text(arg: Any) -> str:
    default = "required" if arg.default is REQUIRED else f"default {arg.default!r}"
    return f"{arg.describe()}; {default}"


def _signature(op: Op) -> str:
    marks = {"one": "{}", "optional": "{}=None", "many": "*{}"}
    inputs = [marks[entry.arity].format(name) for name, entry in op.inputs.items()]
    required = [index for index, text in enumerate(inputs) if not text.endswith("=None")]
    # Python allows no default before a parameter without one.
    inputs = [
        text.removesuffix("=None") if index < max(required, default=0) else text
        for index, text in enumerate(inputs)
    ]
    args = [
        name if arg.default is REQUIRED else f"{name}={arg.default!r}"
        for name, arg in op.args.items()
    ]
    star = ["*"] if args and not any(text.startswith("*") for text in inputs) else []
    return f"def {op.name}({', '.join([*inputs, *star, *args])})"


def _example_case(op: Op) -> str:
    def plainness(call: Any) -> tuple[bool, int, int]:
        size = sum(array.size for array in call.arrays)
        changed = sum(value != op.args[name].default for name, value in call.args.items())
        return size < 4 * len(call.arrays), changed, size

    calls = sorted(sample_calls(op, op.dtypes[0], 20), key=plainness)
    call = next(filter(_is_telling, calls), calls[0])
    case = {
        "name": f"my {op.name}",
        "op": op.name,
        "kernel": f"kernels.py:{op.name}",
        "inputs": [one if one is None else _array_entry(one, _is_free(op)) for one in call.placed],
        "args": {
            name: _listed(value)
            for name, value in call.args.items()
            if value != op.args[name].default
        },
    }
    lines = [f"{key}: {_flow(value)}" for key, value in case.items() if key != "inputs" and value]
    lines.append("inputs:" if case["inputs"] else "inputs: []")
    lines += [f"  - {_flow(entry)}" for entry in case["inputs"]]
    return "cases:\n  - " + "\n    ".join(lines)


def _is_telling(call: Call) -> bool:
    """Whether each result is specified, and stands clear of its own rounding error."""
    return all(
        not one.corners and (one.bound is None or np.any(np.abs(one.value) >= one.bound))
        for one in expect(call)
    )


def _is_free(op: Op) -> bool:
    """Whether any floats will do: no input has a range or a structure."""
    return (
        op.kernel is not Delegated.LAPACK
        and (op.widen or dtypes.BOOL in op.dtypes)
        and not any(entry.values for entry in op.inputs.values())
    )


def _array_entry(array: Array, is_free: bool) -> dict[str, Any]:
    entry: dict[str, Any] = {"shape": list(array.shape), "dtype": array.dtype.name}
    if not dtypes.is_float(array.dtype):
        return {**entry, "values": array.ravel().tolist()}
    if is_free:
        return {**entry, "random": "normal"}
    return {**entry, "values": np.round(array.astype(float), 2).ravel().tolist()}


def _listed(value: Any) -> Any:
    return list(map(_listed, value)) if isinstance(value, tuple) else value


def _flow(value: Any) -> str:
    return yaml.safe_dump([value], default_flow_style=True, sort_keys=False, width=10**6)[1:-2]
