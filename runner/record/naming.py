"""Names a case after the modules or nodes that make its call."""

import re
from collections.abc import Iterable

_NUMBER = re.compile(r"(\d+)")
_LEAF = re.compile(r"[^./]*\Z")
_MOST_NAMED = 3


def pattern_of(place: str) -> str:
    """What the same module of each layer has in common."""
    return _NUMBER.sub("#", place)


def name_of(places: Iterable[str]) -> str:
    """As in `layers.0-29.mlp.gate_proj+up_proj`."""
    alike: dict[str, list[list[str]]] = {}
    for place in places:
        alike.setdefault(pattern_of(place), []).append(_NUMBER.split(place))
    names = ["".join(map(_span, zip(*group, strict=False))) for group in alike.values()]
    parent = _LEAF.sub("", names[0])
    leaves = [one.removeprefix(parent) for one in names if _LEAF.sub("", one) == parent]
    leaves = leaves[:_MOST_NAMED]
    others = len(names) - len(leaves)
    name = parent + "+".join(leaves) + (f" and {others} more" if others else "")
    # A suite reads a dollar sign as a variable.
    return "".join(c if c.isprintable() and c != "$" else "_" for c in name).strip("/ ")


def _span(parts: tuple[str, ...]) -> str:
    if len(set(parts)) == 1 or not all(map(str.isdecimal, parts)):
        return parts[0]
    return f"{min(parts, key=int)}-{max(parts, key=int)}"
