"""Sees each ATen op that a thread calls: after autocast, and in the backward pass too."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch._C import DispatchKey
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from nd4py.runner.errors import summary_of
from nd4py.runner.record.pytorch.recorder import Recorder
from nd4py.runner.record.pytorch.schemas import Schema, kernel_key, schema_of

_PLAIN = torch.Tensor.__torch_dispatch__


class Watcher(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, recorder: Recorder, lock: AbstractContextManager[Any]) -> None:
        """The threads' recorders share a tally, and so they share `lock`."""
        super().__init__()
        self.recorder, self._lock = recorder, lock
        self.is_on = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Guarding against the compiler would import it, which takes seconds."""
        return False

    @contextmanager
    def aside(self) -> Iterator[Recorder]:
        """For work of our own between the script's calls."""
        with _disable_current_modes(), self._lock:
            yield self.recorder

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if types and any(kind.__torch_dispatch__ is not _PLAIN for kind in types):
            return NotImplemented  # The subclass makes calls on plain tensors, which we then see.
        if not self.is_on:
            return op(*args, **kwargs)
        schema = schema_of(op)
        key = kernel_key(op, args[0] if args else None) if schema.is_composite else None
        step = self._guarded(self.recorder.before, schema, args, kwargs, key is not None)
        if key is None:
            result = op(*args, **kwargs)
        elif key == DispatchKey.CompositeImplicitAutograd:
            # Such a kernel may choose its way by what it knows of a view, so views are tracked.
            with self, torch._C._SetExcludeDispatchKeyGuard(DispatchKey.ADInplaceOrView, False):
                return op._op_dk(key, *args, **kwargs)
        else:
            with self:
                return op._op_dk(key, *args, **kwargs)
        if step is not None:
            self._guarded(self.recorder.after, schema, step, args[:1] if result is None else result)
        return result

    def _guarded(self, work: Callable[..., Any], schema: Schema, *args: Any) -> Any:
        """No fault of ours may end the script."""
        with self._lock:
            try:
                return work(schema, *args)
            except Exception as error:
                self.recorder.skip(schema, args, f"could not be followed: {summary_of(error)}")
                return None
