"""Which fields of the model's structs are keys of the format."""

from collections.abc import Container
from functools import cache
from typing import Any, NamedTuple, get_type_hints

from msgspec.structs import fields

from nd4py.suites.model.case import Agreement, Case, CheckStep, OpStep, TrainStep, VariableStep

_SET_BY_LOADING: dict[type, tuple[str, ...]] = {
    Case: ("suite", "params", "origin", "file", "line", "group", "warnings", "known"),
    Agreement: ("baseline",),
}
STEP_KINDS = {"check": CheckStep, "variable": VariableStep, "network": TrainStep}
"""The key by which each kind of step is known. A step with none of them calls an op."""


class Key(NamedTuple):
    """One key of the suite format: its type, and whether it must be given."""

    annotation: Any
    required: bool


@cache
def keys_of(kind: type) -> dict[str, Key]:
    annotations = get_type_hints(kind, include_extras=True)
    return {
        field.name: Key(annotations[field.name], field.required)
        for field in fields(kind)
        if field.name not in _SET_BY_LOADING.get(kind, ())
    }


def step_kind(keys: Container[str]) -> type:
    return next((kind for key, kind in STEP_KINDS.items() if key in keys), OpStep)
