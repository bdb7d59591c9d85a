"""Each op held to one thread, as a kernel for `nd4py bench --vs one_thread.py:OP`.

Timed against itself in the same rounds, an op's gain from a second thread is free of drift.
"""

from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

from nd4py.core import ops
from nd4py.core.backends.cpu.runtime.threads import using_threads
from nd4py.core.declare import find_op

_GIVEN_AN_OUTPUT = ("reorder", "decode_threshold", "decode_bitmap")


def on_one_thread(function: Callable[..., Any]) -> Any:
    def held(*inputs: Any, **args: Any) -> Any:
        with using_threads(1):
            return function(*inputs, **args)

    return held


def __getattr__(name: str) -> Any:
    kernel = on_one_thread(getattr(ops, name))
    keywords = [*find_op(name).args, *(["out"] if name in _GIVEN_AN_OUTPUT else [])]
    kernel.__signature__ = Signature(
        [Parameter("inputs", Parameter.VAR_POSITIONAL)]
        + [Parameter(key, Parameter.KEYWORD_ONLY, default=None) for key in keywords]
    )
    return kernel
