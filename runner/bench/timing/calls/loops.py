"""Repeats a call in a loop that spells out its arguments, as `timeit` does.

A call through `functools.partial` takes tens of nanoseconds more.
"""

from collections.abc import Callable
from functools import cache, partial
from keyword import iskeyword
from typing import Any

from nd4py.runner.bench.timing.clock import Thunk


def repeated(call: Thunk, count: int) -> Thunk:
    """Gives the last result. Each is stored alike, so a kernel cannot tell which one is wanted."""
    turns = (None,) * count
    if type(call) is partial and all(map(_is_name, call.keywords)):
        loop = _loop(len(call.args), tuple(call.keywords))
        return partial(loop, turns, call.func, *call.args, *call.keywords.values())
    return partial(_loop(0, ()), turns, call)


def _is_name(key: str) -> bool:
    return key.isidentifier() and not iskeyword(key)


@cache
def _loop(positional: int, keywords: tuple[str, ...]) -> Callable[..., Any]:
    names = [f"a{place}" for place in range(positional + len(keywords))]
    passed = [*names[:positional], *map("{}={}".format, keywords, names[positional:])]
    body = f"for result in turns: result = function({', '.join(passed)})\n return result"
    scope: dict[str, Any] = {}
    source = f"def loop(turns, function, {', '.join(names)}):\n {body}"
    exec(compile(source, __file__, "exec"), scope)
    return scope["loop"]
