"""nd4py's own kernels as a user reaches them, so that checks and allocation are timed too."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

from nd4py.core.declare.call import Call, bind
from nd4py.core.errors import OpError
from nd4py.runner.targets.contender import Request
from nd4py.runner.targets.target import Target
from nd4py.suites.model.case import Invocation


class PublicFunction(Target):
    """A target whose calls go through `nd4py.core.ops`."""

    def __init__(self, name: str, invocation: Invocation, package: str = "nd4py") -> None:
        super().__init__(name)
        self.writes_outputs = bool(invocation.outputs or invocation.inplace)
        self._invocation = invocation
        self._ops: Any = importlib.import_module(f"{package}.core.ops")

    def prepare(self, request: Request) -> Callable[[], Any]:
        call, case = request.call, self._invocation
        assert call is not None
        options: dict[str, Any] = {} if self.name == "cpu" else {"target": self.name}
        outputs = request.outputs if self.writes_outputs else None
        if not _is_named(call, request.inputs, outputs or []):
            options |= {key: getattr(case, key) for key in ("targs", "iargs", "bargs", "dargs")}
            options["inplace"] = bool(call.op.nd4j and call.op.nd4j.inplace_only)
            return partial(self._ops.execute, call.op.name, request.inputs, outputs, **options)
        if outputs:
            options["out"] = outputs if call.several else outputs[0]
        return partial(getattr(self._ops, call.op.name), *request.inputs, **_given(call), **options)


def _given(call: Call) -> dict[str, Any]:
    """The arguments that a caller would have to write."""
    return {key: value for key, value in call.args.items() if value != call.op.args[key].default}


def _is_named(call: Call, inputs: list[Any], outputs: list[Any]) -> bool:
    """Whether the op's own function makes this very call. ND4J's convention may not."""
    try:
        named = bind(call.op, inputs, _given(call))
    except OpError:
        return False

    def facts(each: Call) -> tuple[Any, ...]:
        results = [(like.dtype, like.order) for like in each.results]
        return each.dtype, results, each.map_inputs(lambda array, _: array.shape)

    pairs = zip(outputs, named.results, strict=False)
    fits = all(out is None or out.dtype == like.dtype for out, like in pairs)
    return fits and facts(named) == facts(call)
