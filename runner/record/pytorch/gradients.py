"""The backward pass: a layer's gradient is one call of its `_bp` op, whatever autograd does."""

from typing import Any

import torch

from nd4py.core.declare import find_op
from nd4py.core.errors import OpError
from nd4py.runner.record.calls import Operand, Recorded, Unmapped
from nd4py.runner.record.pytorch.mapping import calls_of
from nd4py.runner.record.pytorch.rules.operands import reshaped, typed
from nd4py.runner.record.pytorch.steps import Step, Value
from nd4py.runner.record.tally import Tally

_KEY = "nd4py"
# Autograd's calls for the other families, such as matmul and arithmetic, are kernels as they stand.
_FAMILIES = ("activation", "attention", "conv_pool", "image", "loss", "norm", "random")


def has_gradient_op(step: Step, call: Recorded | Unmapped) -> bool:
    try:
        family = find_op(f"{call.op}_bp").family
    except OpError:
        return False
    if call.op == "batchnorm":  # Its gradient op is that of training.
        return step["training"] is True
    return family in _FAMILIES or call.op == "embedding"


class Gradients:
    """Ties autograd's nodes to the steps of the forward pass. What it keeps ends with the graph."""

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._latest: Step | None = None
        self._due: list[tuple[Recorded, Any, Step]] = []

    def expect(self, step: Step) -> None:
        """Autograd gives a result its node only after we have seen the call."""
        self._latest = step

    def catch_up(self) -> None:
        step, self._latest = self._latest, None
        result = step.outputs[0].tensor() if step and step.outputs else None
        # Asking a view for its node may make one anew.
        if step and result is not None and (step.is_view or not result._is_view()):
            self._tie(result.grad_fn, step)
        while self._due:
            forward, gradient, step = self._due.pop()
            gradient = (
                torch.view_as_real(gradient.resolve_conj()) if gradient.is_complex() else gradient
            )
            grad = Value(gradient).operand(gradient)
            for dtype, shape in forward.results:
                grad = typed(reshaped(grad, shape), dtype)
            call = Recorded(f"{forward.op}_bp", [*forward.inputs, grad], forward.args)
            self._tally.add(call, f"backward/{step.place}")

    def place_within(self, node: Any, step: Step) -> str | None:
        """That of a call which autograd makes for `node`, or `None` if a case covers it."""
        forward: Step | None = node.metadata.get(_KEY)
        if forward is None:
            return "backward"
        if forward.whole:
            forward.whole()
            return None
        # A node also adds its gradients to those that others have given.
        is_sum = step.name == "add" and not (forward.is_fused or forward.is_absorbed)
        return None if forward.is_covered and not is_sum else f"backward/{forward.place}".strip("/")

    def _tie(self, node: Any, step: Step) -> None:
        is_first = node and node.metadata.setdefault(_KEY, step) is step
        if not (is_first and step.mapping and step.mapping.has_gradient_op):
            return
        step.is_covered = True
        forward = calls_of(step, self._kept)[-1]
        assert isinstance(forward, Recorded)

        def on_gradients(gradients: tuple[Any, ...]) -> None:
            if not step.is_absorbed and gradients[0] is not None:
                self._due.append((forward, gradients[0], step))

        node.register_prehook(on_gradients)

    def _kept(self, value: Value) -> Operand:
        """A node must not hold a tensor that leads back to it."""
        return value.operand(None if value.held is None else value.held.detach())
