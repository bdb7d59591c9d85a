"""A user's kernel as a contender."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.tensors import as_numpy, as_tensor, is_tensor
from nd4py.core.declare.call import Call
from nd4py.core.installing import install_command
from nd4py.runner.arrays.memory import Memory
from nd4py.runner.errors import CaseError, failed
from nd4py.runner.results import Failure
from nd4py.runner.targets.contender import Contender, Request
from nd4py.runner.targets.user.signature import Signature
from nd4py.suites.model.case import Invocation
from nd4py.suites.model.spec import Allow

_TRITON_RTOL = 3 * 2.0**-23
"""NVIDIA's PTX manual gives 2 ulps for `div.full.f32`, and 2^-23 for `sqrt.approx.f32`."""


class UserKernel(Contender):
    """A user's function as a contender: it converts the arrays and fits them to its signature."""

    is_users = True
    refusals = (ValueError, TypeError)
    writes_in_place = False

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        signature: Signature,
        pass_as: str,
        memory: Memory,
    ) -> None:
        self.name, self.signature, self.memory = name, signature, memory
        self.writes_outputs = signature.has_out
        self.function, self._pass_as = function, pass_as

    def adapted(
        self, invocation: Invocation, call: Call | None, inputs: Sequence[Any]
    ) -> Invocation:
        """On a GPU, admits what Triton's default division and square root lose in float32."""
        floats = {one.dtype for one in inputs if one and dtypes.is_float(one.dtype)}
        if self.memory.library != "torch" or not floats or dtypes.FLOAT64 in floats:
            return invocation
        own = invocation.allow or Allow()
        # Only float32's subnormals are flushed, and a float16's are normal there.
        ftz = own.ftz or floats <= {dtypes.FLOAT32, dtypes.BFLOAT16}
        return replace(invocation, allow=replace(own, ftz=ftz, rtol=max(own.rtol, _TRITON_RTOL)))

    def prepare(self, request: Request) -> Callable[[], Any]:
        arrays = {id(array): array for array in (*request.inputs, *request.outputs)}
        passed = {key: self._passed(array) for key, array in arrays.items()}
        inputs = [passed[id(array)] for array in request.inputs]
        outs = [passed[id(array)] for array in request.outputs]
        out = tuple(outs) if len(outs) > 1 else next(iter(outs), None)
        return self.signature.bound(self.function, inputs, out, request.args)

    def collect(self, returned: Any) -> Sequence[Any]:
        """The results as NumPy arrays. A Python number stays one, as it has no dtype to judge."""
        if returned is None:
            return []
        is_arrays = isinstance(returned, list) and any(hasattr(one, "shape") for one in returned)
        several = isinstance(returned, tuple) or is_arrays
        return [self._fetched(one) for one in (returned if several else [returned])]

    def input_warnings(self, inputs: Sequence[Any]) -> list[str]:
        return self.signature.warnings(inputs)

    def failure_hints(self, failure: Failure, args: Mapping[str, Any], returned: Any) -> list[str]:
        is_untouched = failure.kind == "unwritten" and failure.wrong == failure.total
        if is_untouched and self.writes_outputs and returned is not None:
            return [f"{self.name} has a parameter `out`, so what it returns is not looked at"]
        withheld = [f"{key}={args[key]!r}" for key in args if self.signature.withholds(key)]
        if withheld and failure.kind in ("mismatch", "shape"):
            return [f"{self.name} names no parameter for {', '.join(withheld)}, and so got none"]
        return []

    def _passed(self, array: Any) -> Any:
        if array is None or not self.memory.is_host:
            return array
        if self._pass_as == "torch":
            return as_tensor(array)
        is_bits = self._pass_as == "bits" and dtypes.is_narrow(array.dtype)
        return array.view(dtypes.RECORDS[array.dtype].bits if is_bits else array.dtype)

    def _fetched(self, value: Any) -> Any:
        if type(value) in (bool, int, float):
            return value
        try:
            array = as_numpy(value) if is_tensor(value) else self.memory.download(value)
        except (TypeError, ValueError) as error:
            raise failed("dtype", f"{self.name} returned no array: {error}") from None
        if array.dtype not in dtypes.RECORDS:
            what = f"an array of {array.dtype}" if value is array else type(value).__name__
            raise failed("dtype", f"{self.name} returned {what}, wanted an array of real numbers")
        return array


def require_torch() -> None:
    try:
        import torch  # noqa: F401
    except ImportError:
        raise CaseError(f"`pass_as: torch` needs PyTorch: {install_command('peers')}") from None
