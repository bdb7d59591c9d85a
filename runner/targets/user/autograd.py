"""A user's PyTorch code as a contender, forward or through autograd."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from nd4py.core.arrays.tensors import is_tensor
from nd4py.runner.arrays.memory import Memory
from nd4py.runner.results import Failure
from nd4py.runner.targets.contender import Request
from nd4py.runner.targets.user.kernel import UserKernel
from nd4py.runner.targets.user.modules import Built
from nd4py.runner.targets.user.signature import Signature
from nd4py.suites.model.case import Backward

_key_orders: dict[frozenset[Any], list[Any]] = {}
"""Mappings with the same keys are flattened in one order: that of the first to be seen."""


class TensorKernel(UserKernel):
    """A PyTorch function or module. It may return any nest of tuples, lists and mappings."""

    def prepare(self, request: Request) -> Callable[[], Any]:
        call = super().prepare(request)
        given = (*call.args, *call.keywords.values())  # type: ignore[attr-defined]
        self._given = [one for one in given if is_tensor(one)]
        return call

    def collect(self, returned: Any) -> Sequence[Any]:
        results = flattened(returned)
        if self.writes_in_place:  # Those inputs are results already.
            results = [one for one in results if not any(one is given for given in self._given)]
        return super().collect(tuple(results))


class AutogradKernel(UserKernel):
    """Gives a kernel's gradients by autograd. Its last inputs are the upstream gradients."""

    def __init__(
        self, name: str, built: Built, signature: Signature, memory: Memory, backward: Backward
    ) -> None:
        super().__init__(name, built.function, signature, "torch", memory)
        self._parameters, self._backward = list(built.parameters.values()), backward
        self.writes_outputs = False
        self._missing: dict[int, int] = {}
        """The inputs that got no gradient, by their place among the results."""
        self.forward_results: list[Any] | None = None
        """Make it a list to have it filled with copies of what the forward pass gives."""

    def input_warnings(self, inputs: Sequence[Any]) -> list[str]:
        return super().input_warnings(inputs[: -self._backward.upstream])

    def prepare(self, request: Request) -> Callable[[], Any]:
        tensors, count = list(map(self._passed, request.inputs)), self._backward.upstream
        inputs, upstream = tensors[:-count], tensors[-count:]
        self._places = float_positions(inputs)
        if request.call is not None:  # An op's masks and tables have no gradient.
            data = {id(array) for array in request.call.data_arrays}
            self._places = [at for at in self._places if id(request.inputs[at]) in data]

        def forward(inputs: Sequence[Any]) -> Any:
            returned = self.signature.bound(self.function, inputs, None, request.args)()
            if self.forward_results is not None:
                self.forward_results[:] = (one.detach().clone() for one in flattened(returned))
            return returned

        self._sources = [*(inputs[at] for at in self._places), *self._parameters]
        return partial(gradients, forward, inputs, self._places, self._parameters, upstream)

    def collect(self, returned: Any) -> Sequence[Any]:
        missing = [index for index, gradient in enumerate(returned) if gradient is None]
        positions = dict(enumerate(self._places))
        self.left_out = [one for one in missing if positions.get(one) in self._backward.optional]
        self._missing = {one: positions[one] for one in missing if one in positions}
        return super().collect(tuple(zeros_for_none(returned, self._sources)))

    def collect_forward(self) -> Sequence[Any]:
        return super().collect(tuple(self.forward_results or ()))

    def failure_hints(self, failure: Failure, args: Mapping[str, Any], returned: Any) -> list[str]:
        return [
            f"{self.name} gave no gradient for input {at}; if it needs none, say --no-grad {at}"
            for index, at in self._missing.items()
            if failure.array in (f"output {index}", f"the gradient of input {at}")
        ]


def flattened(returned: Any) -> list[Any]:
    if isinstance(returned, Mapping):
        order = _key_orders.setdefault(frozenset(returned), list(returned))
        returned = [returned[key] for key in order]
    if isinstance(returned, list | tuple):
        return [leaf for part in returned for leaf in flattened(part)]
    return [] if returned is None else [returned]


def float_positions(tensors: Sequence[Any]) -> list[int]:
    return [at for at, one in enumerate(tensors) if one is not None and one.is_floating_point()]


def gradients(
    forward: Callable[[Sequence[Any]], Any],
    inputs: Sequence[Any],
    places: Sequence[int],
    parameters: Sequence[Any],
    upstream: Sequence[Any],
) -> list[Any]:
    """The gradients of the inputs at `places` and of the parameters, or `None` for no gradient."""
    import torch

    leaves = [
        one.detach().requires_grad_() if at in places else one for at, one in enumerate(inputs)
    ]
    sources = [*(leaves[at] for at in places), *(one.requires_grad_() for one in parameters)]
    try:
        with torch.enable_grad():
            results = [one for one in flattened(forward(leaves)) if one.is_floating_point()]
        pairs = [pair for pair in zip(results, upstream, strict=False) if pair[0].requires_grad]
        if not pairs:
            return [None] * len(sources)
        outputs, seeds = zip(*pairs, strict=True)
        return list(torch.autograd.grad(outputs, sources, seeds, allow_unused=True))
    finally:
        for parameter in parameters:
            parameter.requires_grad_(False)


def zeros_for_none(found: Sequence[Any], sources: Sequence[Any]) -> list[Any]:
    """The gradients as dense tensors, with zeros for `None`. An embedding's may be sparse."""
    return [
        source.new_zeros(source.shape) if one is None else one.to_dense()
        for one, source in zip(found, sources, strict=True)
    ]
