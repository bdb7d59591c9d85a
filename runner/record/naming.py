"""Names a case after the modules or nodes that make its call."""

import re
from collections.abc import Iterable
from itertools import accumulate

_NUMBER = re.compile(r"(\d+)")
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
    parents = accumulate(re.findall(r"[^./]*[./]", names[0]), initial="")
    head = [parent for parent in parents if all(name.startswith(parent) for name in names)][-1]
    tails = [name.removeprefix(head) for name in names]
    if len(names) > _MOST_NAMED or any(re.search("[./]", tail) for tail in tails[1:]):
        name = f"{names[0]} and {len(names) - 1} more"
    else:
        name = head + "+".join(tails)
    # A suite reads a dollar sign as a variable.
    return "".join(c if c.isprintable() and c != "$" else "_" for c in name).strip("/ ")


def _span(parts: tuple[str, ...]) -> str:
    if len(set(parts)) == 1 or not all(map(str.isdecimal, parts)):
        return parts[0]
    return f"{min(parts, key=int)}-{max(parts, key=int)}"
