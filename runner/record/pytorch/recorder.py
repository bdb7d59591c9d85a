"""Tells the tally of one thread's calls.

Each is counted at once, so that a crash loses none, and is taken back if a later call shows it to
be a piece of a larger kernel. For that, and only for that, the last few calls are remembered.
"""

import sys
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from nd4py.runner.record.calls import Recorded, Unmapped
from nd4py.runner.record.pytorch.gradients import Gradients, has_gradient_op
from nd4py.runner.record.pytorch.mapping import calls_of, estimated_flops, key_of
from nd4py.runner.record.pytorch.patterns import fused
from nd4py.runner.record.pytorch.places import caller_of
from nd4py.runner.record.pytorch.schemas import Schema
from nd4py.runner.record.pytorch.steps import SCALARS, Mapping, Step, Value, each_mapped
from nd4py.runner.record.tally import Tally

_REMEMBERED = 96  # Eager attention, the longest pattern, has about 50 steps with its views.
_MOST_KEYS = 2048  # Scalars that change at each step would otherwise fill memory.
_NOT_DENSE = "has a sparse or nested tensor"


@dataclass
class Whole:
    """The call of a module that is recorded as one case."""

    note_backward: Callable[[], None]
    flops: float = 0


class Recorder:
    def __init__(self, tally: Tally) -> None:
        self.modules: list[str] = []
        """The names of those that are being called, the innermost last."""
        self.whole: Whole | None = None
        self._tally, self.gradients = tally, Gradients(tally)
        self._recent: deque[Step] = deque()
        self._makers: dict[int, tuple[Any, Step]] = {}
        """By the id of each output of a recent step: a weak reference to it, and the step."""
        self._known: dict[Hashable, Mapping] = {}

    def before(
        self, schema: Schema, args: Sequence[Any], kwargs: dict[str, Any], is_opened: bool
    ) -> Step | None:
        """The step for a call that is about to be made, unless it is of no interest."""
        self.gradients.catch_up()
        if is_opened:
            return None
        named = schema.defaults | dict(zip(schema.parameters, args, strict=False)) | kwargs
        written = _tensors([named.get(name) for name in schema.written]) if schema.written else ()
        named.pop("out", None)
        step = Step(schema.name, schema.rule, {} if schema.is_idle else named, [])
        step.is_view = schema.is_view
        try:
            self._read_inputs(step)
            if written and self._tally.keeps_values:
                self._copy_before_write(written, step)
        except RuntimeError:  # A sparse or a nested tensor has no strides.
            self.skip(schema, args, _NOT_DENSE)
            return None
        return step

    def after(self, schema: Schema, step: Step, result: Any) -> None:
        tensors = [result] if isinstance(result, torch.Tensor) else _tensors(result)
        try:
            step.outputs = [Value(tensor) for tensor in tensors]
        except RuntimeError:
            self.skip(schema, tensors, _NOT_DENSE)
            return
        is_work = not (schema.is_view or schema.is_idle) and _is_work(step, tensors)
        if is_work and self._is_placed(step, schema):
            step = self._counted(step)
        elif not is_work and self.whole:
            step.whole = self.whole.note_backward
        self._recent.append(step)
        for tensor, output in zip(tensors, step.outputs, strict=True):
            self._makers[id(tensor)] = output.tensor, step
        if torch.is_grad_enabled():
            self.gradients.expect(step)
        if len(self._recent) > _REMEMBERED:
            self._forget(self._recent.popleft())

    def skip(self, schema: Schema, values: Any, reason: str) -> None:
        """Lists a call as unmapped. `values` hold its tensors."""
        step = Step(schema.name, None, {}, [])
        if not (schema.is_view or schema.is_idle) and self._is_placed(step, schema):
            flops = estimated_flops(schema.name, list(map(_shape, _tensors(values))))
            self._tally.add(Unmapped(schema.name, flops, reason), step.place)

    def flush(self) -> None:
        self.gradients.catch_up()
        while self._recent:
            self._forget(self._recent.popleft())

    def _read_inputs(self, step: Step) -> None:
        def value_of(tensor: Any) -> Value:
            made = self._makers.get(id(tensor))
            value = Value(tensor, made[1] if made and made[0]() is tensor else None)
            if self._tally.keeps_values:
                value.hold(tensor)
            elif not value.shape:  # A formula is only recognised once its scalars are dropped.
                value.held = tensor
            step.inputs.append(value)
            return value

        for name, given in step.args.items():
            if type(given) not in SCALARS:
                step.args[name] = each_mapped(value_of, torch.Tensor, given)
            if step.is_view:
                break

    def _copy_before_write(self, tensors: Sequence[Any], step: Step) -> None:
        storages = set(map(torch._C._storage_id, tensors))
        copies: dict[int, Any] = {}
        for earlier in (*self._recent, step):
            for value in earlier.inputs if not earlier.is_view else ():
                if value.storage in storages:
                    if id(value.tensor) not in copies:
                        copies[id(value.tensor)] = value.held.clone()
                    value.held, value.storage = copies[id(value.tensor)], 0

    def _is_placed(self, step: Step, schema: Schema) -> bool:
        """Finds the step's place. It has none if it is not the model's, or a case covers it."""
        node = torch._C._current_autograd_node()
        # A checkpoint runs its forward pass again within the backward one, with gradients on.
        if node is not None and not self.modules and not torch.is_grad_enabled():
            place = self.gradients.place_within(node, step)
        elif self.modules:
            place = self.modules[-1]
        else:
            place = None if schema.is_generator else caller_of(sys._getframe())
        step.place = place or ""
        return place is not None

    def _counted(self, step: Step) -> Step:
        """The step, or the larger one that it completes."""
        if self.whole:
            self.whole.flops += sum(entry.flops for entry in self._mapping(step).entries)
            step.whole = self.whole.note_backward
            return step
        step, pieces = fused(step)
        step.mapping = mapping = self._mapping(step)
        for entry in mapping.entries:
            self._tally.count(entry, step.place)
        for piece in pieces:
            for entry in piece.mapping.entries if piece.mapping else ():
                self._tally.count(entry, piece.place, -1)
            piece.mapping, piece.is_absorbed, piece.is_covered = None, True, mapping.has_gradient_op
        return step

    def _mapping(self, step: Step) -> Mapping:
        key = key_of(step)
        if (mapping := self._known.get(key)) is None:
            if len(self._known) > _MOST_KEYS:
                self._known.clear()
            calls = calls_of(step)
            entries = [self._tally.entry(call) for call in calls]
            has_gradient = entries[-1].is_mapped and has_gradient_op(step, calls[-1])
            mapping = self._known[key] = Mapping(entries, has_gradient)
        return mapping

    def _forget(self, step: Step) -> None:
        if self._tally.keeps_values and step.mapping and step.mapping.sets_a_record(step):
            for entry, call in zip(step.mapping.entries, calls_of(step), strict=True):
                if isinstance(call, Recorded):
                    self._tally.offer(entry, call.inputs)
        for value in step.inputs:
            value.maker = value.held = None
        if len(self._makers) > 4 * _REMEMBERED:
            recent = set(self._recent)
            self._makers = {key: pair for key, pair in self._makers.items() if pair[1] in recent}
        step.is_forgotten = True


def _tensors(values: Any) -> list[Any]:
    found: list[Any] = []
    each_mapped(found.append, torch.Tensor, values)
    return found


def _shape(tensor: Any) -> tuple[int, ...]:
    """A nested tensor counts as the matrix of all its rows."""
    if not tensor.is_nested:
        return tuple(tensor.shape)
    width = max(tensor.unbind()[0].shape[-1:] or [1]) or 1
    return tensor.numel() // width, width


def _is_work(step: Step, results: Sequence[Any]) -> bool:
    if not step.inputs or not results:  # Of calls without inputs, only a generator has a rule.
        return bool(step.inputs or step.rule)
    if step.name == "_to_copy" and step["device"] and step.inputs[0].dtype == results[0].dtype:
        return False
    return results[0].numel() > 0 and not results[0].is_meta
