"""A C function as a contender."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType
from nd4py.core.declare import Op, find_op
from nd4py.core.declare.call import Call
from nd4py.core.declare.positional import spread
from nd4py.core.errors import OpError, Unsupported
from nd4py.runner.errors import BadCall
from nd4py.runner.results import Failure
from nd4py.runner.targets.contender import Contender, Request
from nd4py.runner.targets.native.arguments import Scope, Value, strides_of
from nd4py.runner.targets.native.functions import CFunction
from nd4py.runner.targets.native.prototypes import VOID
from nd4py.runner.targets.native.thunks import thunk
from nd4py.suites.model.address import Address
from nd4py.suites.model.arrays import ArraySpec
from nd4py.suites.model.case import Invocation
from nd4py.suites.validate.c_call import MOST_ARRAYS, output_name, parse_call


class NativeKernel(Contender):
    """A C function as a contender. Its `call` says which pointers and numbers it gets."""

    is_users = True

    def __init__(
        self,
        invocation: Invocation,
        overloads: Sequence[CFunction],
        inputs: Sequence[str],
        defaults: Mapping[str, Any],
    ) -> None:
        """`inputs` and `defaults` are the reference's, which has the names if there is no op."""
        address = Address.parse(invocation.kernel or "")
        self.name, self._function = str(address.short), address.name
        self._op = find_op(invocation.op) if invocation.op else None
        self.inputs, self._defaults = inputs, defaults
        self.call = parse_call(invocation.call or "")
        count = len(self.call.arguments)
        self._overloads = [
            one for one in overloads if not one.prototype or len(one.prototype.parameters) == count
        ]
        if not self._overloads:
            shown = " or ".join(f"`{p.shown(self._function)}`" for _, p in overloads if p)
            raise BadCall(f"the call has {count} argument{'s' * (count > 1)}, unlike {shown}")
        if self._op is None:
            try:
                self.call.require_names(inputs, [*inputs, *defaults, *(invocation.args or ())])
            except ValueError as error:
                raise BadCall(f"the call of {self.name}: {error}") from None

    def element_of(self, name: str) -> DType | None:
        """What the call or the prototype says that an array holds."""
        for position, argument in enumerate(self.call.arguments):
            if argument.name == name:
                stated = {
                    prototype.parameters[position].dtype
                    for _, prototype in self._overloads
                    if prototype
                }
                element = argument.cast or (stated.pop() if len(stated) == 1 else None)
                return dtypes.as_dtype(element) if element else None
        return None

    def adapted(self, invocation: Invocation, call: Call | None, inputs: Sequence[Any]) -> Any:
        """States the outputs' dtypes where the kernel has a choice, and its types tell."""
        outputs: list[Any] = list(invocation.outputs)
        has_bits = any(one is not None and dtypes.is_narrow(one.dtype) for one in inputs)
        passed = [at for at in range(MOST_ARRAYS) if output_name(at) in self.call.names]
        stated = {index: self.element_of(output_name(index)) for index in passed}
        returned = next(at for at in range(MOST_ARRAYS) if at not in passed)
        if (len(call.results) > returned if call else not passed) and not invocation.inplace:
            stated[returned] = self._return_type(self._overloads[0])
        for index, dtype in stated.items():
            if dtype is None or index < len(invocation.inplace):
                continue
            if call is None:
                is_choice = dtype.itemsize > 2 or dtypes.is_float(dtype) or not has_bits
            else:
                like = call.results[min(index, len(call.results) - 1)]
                is_wider = dtypes.is_narrow(like.dtype) and dtype == dtypes.FLOAT32
                is_choice = index < len(call.results) and (is_wider or dtype in like.other_dtypes)
            if is_choice:
                outputs += [ArraySpec()] * (index + 1 - len(outputs))
                if isinstance(spec := outputs[index], ArraySpec) and not spec.dtype:
                    outputs[index] = replace(spec, dtype=dtype.name)
        return replace(invocation, outputs=tuple(outputs))

    def prepare(self, request: Request) -> Callable[[], Any]:
        scope, problems = self._scope(request), []
        for function in self._overloads:
            try:
                values = self._values(scope, function)
                home, returns = self._home_of_return(request.outputs, scope, function)
            except BadCall as problem:
                problems.append(str(problem))
                continue
            for name, array in scope.arrays.items():
                if array is not None and name in self.call.names:
                    self._require_strides(name, array)
            return thunk(function.address, values, returns, home, self.is_timed)
        raise BadCall("\n".join(problems))

    def failure_hints(self, failure: Failure, args: Mapping[str, Any], returned: Any) -> list[str]:
        if failure.kind not in ("crash", "overrun", "mismatch") or self._overloads[0].prototype:
            return []
        return [f"{self.name} has no debug information, so the call's types were not checked"]

    def _scope(self, request: Request) -> Scope:
        names = _dealt(self._op, len(request.inputs)) if self._op else self.inputs
        arrays: dict[str, Array | None] = dict(zip(names, request.inputs, strict=False))
        plain = dict(request.args)
        if self._op:
            for name in (name for name in arrays if name not in self.call.names):
                if arrays[name] is not None:
                    raise BadCall(f"the call of {self.name} leaves out the input {name!r}")
            optional = (name for name, one in self._op.inputs.items() if one.arity == "optional")
            arrays |= {name: arrays.get(name) for name in optional}
        else:
            unset = {name: one for name, one in self._defaults.items() if name not in arrays}
            plain = unset | plain
            arrays |= {name: None for name, value in plain.items() if value is None}
        arrays |= {output_name(index): one for index, one in enumerate(request.outputs)}
        return Scope(arrays, plain)

    def _values(self, scope: Scope, function: CFunction) -> list[Value]:
        arguments, prototype = self.call.arguments, function.prototype
        start = f"the call of {self.name}"
        if prototype:
            start = f"the call does not fit `{prototype.shown(self._function)}`"
        values = []
        for position, argument in enumerate(arguments):
            due = prototype.parameters[position] if prototype else None
            try:
                values.append(scope.passed(argument, due))
            except BadCall as problem:
                place = f"argument {position + 1}" + (f" is `{due.text}`, but" if due else ":")
                raise BadCall(f"{start}: {place} {problem}") from None
        return values

    def _home_of_return(
        self, outputs: Sequence[Array], scope: Scope, function: CFunction
    ) -> tuple[Array | None, DType | None]:
        """The output that the call passes no pointer to, if there is one, and the return type."""
        pointers = {id(scope.arrays.get(one.name or "")) for one in self.call.arguments}
        missing = [index for index, one in enumerate(outputs) if id(one) not in pointers]
        if not missing:
            return None, None
        home, stated = outputs[missing[0]], function.prototype and function.prototype.returns
        is_void = stated and (stated.is_pointer or stated.dtype in (VOID, None))
        if len(missing) > 1 or home.size != 1 or is_void:
            names = " and ".join(map(output_name, missing))
            fix = "pass it, or say `inplace` if the kernel writes onto an input"
            raise BadCall(f"the call of {self.name} leaves out {names}: {fix}")
        if stated and self.call.returns not in (None, stated.dtype):
            raise BadCall(f"{self._function} returns {stated.text}, and not {self.call.returns}")
        usual = dtypes.working_dtype(home.dtype) if dtypes.is_float(home.dtype) else home.dtype
        return home, self._return_type(function) or usual

    def _return_type(self, function: CFunction) -> DType | None:
        stated = function.prototype and function.prototype.returns
        name = stated.dtype if stated and not stated.is_pointer else self.call.returns
        return np.dtype(name) if name in dtypes.NAMES else None

    def _require_strides(self, name: str, array: Array) -> None:
        if not self.call.takes_strides(name, array.shape, strides := strides_of(array)):
            raise Unsupported(f"{name} has strides {strides}, which the call cannot pass")


def _dealt(op: Op, count: int) -> list[str]:
    try:
        dealt = spread(range(count), {name: one.arity for name, one in op.inputs.items()})
    except OpError:  # It is for the kernel to refuse such a call.
        return list(op.inputs)
    return [
        f"{name}{number}" if isinstance(positions, list) else name
        for name, positions in dealt.items()
        if positions is not None
        for number, _ in enumerate(positions if isinstance(positions, list) else [positions])
    ]
