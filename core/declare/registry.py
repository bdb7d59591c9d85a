"""The list of ops, and how a declaration gets onto it."""

import copyreg
import pkgutil
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar

from nd4py.core.declare.corners import Corner, within_corners
from nd4py.core.declare.namesakes import NAMESAKES
from nd4py.core.declare.omissions import OMISSIONS
from nd4py.core.declare.record import Op
from nd4py.core.errors import OpError, suggestion
from nd4py.core.forking import import_late
from nd4py.core.plugins import load_plugins

_CATALOG = "nd4py.core.catalog"
_Reference = TypeVar("_Reference", bound=Callable[..., Any])

_by_name: dict[str, Op] = {}


def declare(reference: Callable[..., Any], name: str = "", **fields: Any) -> Op:
    """Registers the op whose meaning is `reference`. `fields` are those of `Op`."""
    if "family" not in fields:
        fields["family"] = reference.__module__.removeprefix(f"{_CATALOG}.").split(".")[0]
    if any(isinstance(corner, Corner) for corner in fields.get("unspecified", {}).values()):
        fields["nearest"] = partial(within_corners, fields.get("nearest"))
    name = name or reference.__name__.rstrip("_")
    names = name, *fields.get("synonyms", ())
    notes = {one: NAMESAKES[one.lower()] for one in names if one.lower() in NAMESAKES}
    fields.setdefault("elsewhere", notes)
    declared = Op(name=name, reference=reference, **fields)
    spellings = {spelling.lower() for spelling in names}
    if taken := spellings & _by_name.keys():
        raise ValueError(f"the op name {min(taken)!r} is declared twice")
    _by_name.update(dict.fromkeys(spellings, declared))
    return declared


def op(**fields: Any) -> Callable[[_Reference], _Reference]:
    """`declare` as a decorator. The reference stays a plain function for others to build on."""

    def register(reference: _Reference) -> _Reference:
        declare(reference, **fields)
        return reference

    return register


def find_op(name: str) -> Op:
    """The op with this name or synonym, in any letter case."""
    _load_catalog()
    if name.lower().startswith("grad(") and name.endswith(")"):
        gradient = import_late("nd4py.core.oracle.gradient.op")
        return gradient.gradient_op(find_op(name[5:-1]))
    if name.lower() not in _by_name:
        load_op_plugins()
    if name.lower() not in _by_name:
        if why := OMISSIONS.get(name.lower()):
            raise OpError(f"ND4J's op {name!r} is left out of nd4py: {why}")
        raise OpError(f"unknown op {name!r}{suggestion(name, _by_name)}")
    return _by_name[name.lower()]


# Declarations hold lambdas, so an op travels to a worker by name.
copyreg.pickle(Op, lambda declared: (find_op, (declared.name,)))


def all_ops() -> list[Op]:
    _load_catalog()
    load_op_plugins()
    return sorted(set(_by_name.values()), key=lambda entry: (entry.family, entry.name))


@cache
def _load_catalog() -> None:
    catalog = import_late(_CATALOG)
    for module in pkgutil.walk_packages(catalog.__path__, f"{_CATALOG}."):
        import_late(module.name)


def load_op_plugins() -> None:
    """Imports the plugins with ops or formats. It is slow, so it waits for a name that we lack."""
    load_plugins("nd4py.ops", lambda module: module)
