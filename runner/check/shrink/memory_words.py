"""Says in words which hazard of memory a failure needs."""

import re

from nd4py.runner.check.generate.example import Example
from nd4py.runner.check.hazards import memory, storage
from nd4py.runner.results import Failure

_OVERREAD = re.compile(r"read ([\d,]+) bytes? past the end")


def memory_in_words(example: Example, key: str) -> str:
    way = example.memory[key]
    if key == memory.FENCE:
        return f"Shows only where the array's {way} lies against a protected page, as any may."
    if key == memory.POISON:
        return f"Depends on bytes outside the inputs: it fails where they are {way:#04x}."
    if key == memory.STRETCH:
        return "Fails on dense arrays beyond 2^31 elements; the rest of the search passed."
    if key == memory.WIDTH:
        return f"Fails with {way} indices; the same data passes with int64."
    when = f"out is {way}" if key == memory.ALIAS else _sharing_in_words(example, way)
    return f"Fails only when {when}; the same data passes in separate arrays."


def far_in_words(name: str, way: str, example: Example) -> str:
    shape = example.data[name].shape if name in example.data else None
    apart = f", {max(storage.strides_of(way, shape)):,} elements apart" if shape else ""
    return (
        f"Fails only when {name} has {way}{apart}, so that offsets need more than 32 bits; "
        "the same data passes with nearer strides."
    )


def flag_for(key: str, failure: Failure | None) -> str | None:
    overread = failure and key == memory.FENCE and _OVERREAD.match(failure.message)
    return f"--allow overread={overread[1].replace(',', '')}" if overread else None


def _sharing_in_words(example: Example, sharing: memory.Sharing) -> str:
    first, second, shift = sharing
    shapes = [example.data[name].shape for name in (first, second)]
    if shift:
        return f"{first} and {second} are overlapping slices of one array"
    for turned, other in ((first, second), (second, first)):
        if turned in example.storage and other not in example.storage:
            return f"{turned} is a transposed view of the memory of {other}"
    alike = "are the same array" if shapes[0] == shapes[1] else "start at the same address"
    return f"{first} and {second} {alike}"
