"""Folds calls that differ in one size into a case with a matrix."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from nd4py.runner.record.calls import Counted
from nd4py.runner.record.naming import pattern_of

AXIS = "n"
_GEOMETRY = ("dtype", "shape", "strides")


class Fold(NamedTuple):
    """Calls in the order of their sizes. One that is alone has none."""

    calls: list[Counted]
    sizes: list[int]


def folded(calls: Sequence[Counted]) -> Iterator[Fold]:
    """Only the calls of one module fold, so that each case keeps a name that means something."""
    alike: dict[Hashable, list[tuple[Counted, list[int], list[int]]]] = {}
    for call in calls:
        assert isinstance(call.case, dict)
        inputs = [one and {key: one.get(key) for key in _GEOMETRY} for one in call.case["inputs"]]
        numbers: list[int] = []
        outline = repr(_without_integers({**call.case, "inputs": inputs}, numbers))
        sizes = [size for one in inputs if one for size in one["shape"]]
        key = pattern_of(next(iter(call.places))), outline
        alike.setdefault(key, []).append((call, sizes, numbers))
    for left in alike.values():
        while left:
            (first, sizes, numbers), *others = left
            ways = [_way(sizes, numbers, *other[1:]) for other in others]
            if not any(ways):
                yield Fold([first], [])
                left = others
                continue
            ((way, _),) = Counter(filter(None, ways)).most_common(1)
            by_size = {sizes[way[0]]: first}
            left = []
            for other, its_way in zip(others, ways, strict=True):
                if its_way != way or by_size.setdefault(other[1][way[0]], other[0]) is not other[0]:
                    left.append(other)
            yield Fold([by_size[size] for size in sorted(by_size)], sorted(by_size))


def with_matrix(cases: Sequence[dict[str, Any]], sizes: Sequence[int]) -> dict[str, Any]:
    """One case for all. What does not follow from the size is left to `when`."""
    is_range = len(sizes) > 3 and sizes[-1] - sizes[0] == len(sizes) - 1
    merged: dict[str, Any] = {
        "matrix": {AXIS: {"from": sizes[0], "to": sizes[-1]} if is_range else list(sizes)}
    }
    clauses: dict[int, dict[str, Any]] = {}
    for key in cases[0]:
        values = [case[key] for case in cases]
        try:
            merged[key] = _general(values, sizes, may_vary=key != "weight")
        except _Irregular:
            ((usual, _),) = Counter(map(repr, values)).most_common(1)
            merged[key] = next(value for value in values if repr(value) == usual)
            for size, value in zip(sizes, values, strict=True):
                if repr(value) != usual:
                    clauses.setdefault(size, {})[key] = value
    matches: dict[str, list[int]] = {}
    for size in sorted(clauses):
        matches.setdefault(repr(clauses[size]), []).append(size)
    when = [
        {"match": {AXIS: some if some[1:] else some[0]}, **clauses[some[0]]}
        for some in matches.values()
    ]
    return merged | ({"when": when} if when else {})


class _Irregular(Exception):
    pass


def _without_integers(value: Any, found: list[int]) -> Any:
    if isinstance(value, dict):
        return {key: _without_integers(item, found) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_integers(item, found) for item in value]
    if type(value) is int:
        found.append(value)
        return int
    return value


def _way(
    sizes: list[int], numbers: list[int], other_sizes: list[int], other_numbers: list[int]
) -> tuple[int, ...] | None:
    """Where the one size that differs first stands, and how fast each number grows with it."""
    pairs = list(zip(sizes, other_sizes, strict=True))
    changes = {pair for pair in pairs if pair[0] != pair[1]}
    if len(changes) != 1:
        return None
    ((before, after),) = changes
    steps = [divmod(b - a, after - before) for a, b in zip(numbers, other_numbers, strict=True)]
    if any(rest or slope < 0 for slope, rest in steps):
        return None
    return pairs.index((before, after)), *(slope for slope, _ in steps)


def _general(values: Sequence[Any], sizes: Sequence[int], may_vary: bool = True) -> Any:
    """What gives each of `values` at its size."""
    first = values[0]
    if len(set(map(repr, values))) == 1:
        return first
    if not may_vary or len(set(map(type, values))) > 1:
        raise _Irregular
    if isinstance(first, dict) and all(value.keys() == first.keys() for value in values):
        return {key: _general([value[key] for value in values], sizes) for key in first}
    if isinstance(first, list) and len(set(map(len, values))) == 1:
        return [_general(column, sizes) for column in zip(*values, strict=True)]
    points = list(zip(sizes, values, strict=True))
    if isinstance(first, str):
        texts = {f"-${{{AXIS}}}.".join(text.rsplit(f"-{size}.", 1)) for size, text in points}
        if len(texts) == 1:
            return texts.pop()
    if type(first) is int:
        slope = (values[1] - first) // (sizes[1] - sizes[0])
        rest = first - slope * sizes[0]
        if slope > 0 and all(value == slope * size + rest for size, value in points):
            times = f" * {slope}" if slope > 1 else ""
            return f"${AXIS}{times}" + (f" {'+' if rest > 0 else '-'} {abs(rest)}" if rest else "")
    raise _Irregular
