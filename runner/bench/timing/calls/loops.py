"""Repeats a call in a loop that spells out its arguments, as `timeit` does.

A call through `functools.partial` takes tens of nanoseconds more.
"""

from collections.abc import Callable
from functools import cache, partial
from keyword import iskeyword
from typing import Any

from nd4py.runner.bench.timing.clock import Thunk


def repeated(call: Thunk, count: int) -> Thunk:
    if count == 1:
        return call
    turns = (None,) * count
    if type(call) is partial and all(map(_is_name, call.keywords)):
        loop = _loop(len(call.args), tuple(call.keywords))
        return partial(loop, turns, call.func, *call.args, *call.keywords.values())
    return partial(_loop(0, ()), turns, call)


def _is_name(key: str) -> bool:
    return key.isidentifier() and not iskeyword(key)


@cache
def _loop(positional: int, keywords: tuple[str, ...]) -> Callable[..., None]:
    names = [f"a{place}" for place in range(positional + len(keywords))]
    passed = [*names[:positional], *map("{}={}".format, keywords, names[positional:])]
    body = f"for _ in turns: function({', '.join(passed)})"
    scope: dict[str, Any] = {}
    source = f"def loop(turns, function, {', '.join(names)}):\n {body}"
    exec(compile(source, __file__, "exec"), scope)
    return scope["loop"]
