"""`--module CLASS`: each call of such a module is one `like` case, in place of its ops."""

import inspect
import textwrap
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import torch

from nd4py.core.errors import OpError, suggestion
from nd4py.runner.record.calls import Recorded, Request
from nd4py.runner.record.naming import name_of
from nd4py.runner.record.pytorch.mode import Watcher
from nd4py.runner.record.pytorch.rebuilding import module_file, remember_arguments, structure_of
from nd4py.runner.record.pytorch.recorder import Whole
from nd4py.runner.record.pytorch.source_text import Unwritable, listed
from nd4py.runner.record.pytorch.steps import Value
from nd4py.runner.record.tally import Entry, Tally
from nd4py.runner.record.writing import values_folder

_PLAIN = (bool, int, float, str, type(None))
_BOTH_PASSES = 3  # A backward pass costs about two forward ones.


class LikeCases:
    def __init__(self, request: Request, tally: Tally) -> None:
        self._request, self._tally = request, tally
        self._folder = values_folder(request.suite)
        self._seen: set[str] = set()
        self._structures: WeakKeyDictionary[Any, Hashable] = WeakKeyDictionary()
        self._files: dict[Hashable, str | Unwritable] = {}
        if request.modules:
            remember_arguments()

    def wants(self, module: Any) -> bool:
        self._seen.add(type(module).__name__)
        return type(module).__name__ in self._request.modules

    def refuse_unseen(self) -> None:
        for name in self._request.modules:
            if name not in self._seen:
                called = f"; it called {', '.join(sorted(self._seen)) or 'none'}"
                fix = suggestion(name, self._seen) or called
                self._tally.refuse(f"the script called no module of the class {name!r}{fix}")

    @contextmanager
    def recording(self, module: Any, args: Any, kwargs: Any, watcher: Watcher) -> Iterator[None]:
        """Wraps one call. A module that no case can stand for is left to be recorded op by op."""
        name = type(module).__name__
        with watcher.aside() as recorder:
            try:
                given = _Arguments(module, args, kwargs)
                address = f"{self._file(module, recorder.modules[-1], given.forward)}:{name}"
                copies = [tensor.detach().clone() for tensor in given.tensors.values()]
                pairs = list(zip(given.tensors.values(), copies, strict=True))
                inputs = [Value(tensor).operand(copy) for tensor, copy in pairs]
            except (Unwritable, OpError) as error:
                self._tally.note(f"{name} is recorded op by op, since {error}.")
            else:
                counted = _Counted(self._tally, recorder.modules[-1])
                recorder.flush()
                recorder.whole = Whole(counted.note_backward)
        if (whole := recorder.whole) is None:
            yield
            return
        try:
            yield
        finally:
            recorder.whole = None
        with watcher.aside():
            recorder.flush()
            keys = {"like": address, "kernel": address} | _other_keys(module, pairs)
            call = Recorded(None, inputs, given.plain, keys, flops=whole.flops)
            counted.count(call, list(given.tensors.values()))

    def _file(self, module: Any, place: str, forward: str) -> str:
        if module not in self._structures:
            self._structures[module] = structure_of(module)
        if (key := (self._structures[module], forward)) not in self._files:
            heading = f"{name_of([place])}, as {name_of([self._request.source.name])} built it."
            try:
                text = module_file(module, heading, self._folder, forward)
                self._files[key] = self._tally.attach(text)
            except Unwritable as error:
                self._files[key] = error
            except RecursionError:
                self._files[key] = Unwritable("what it was built from refers to itself")
        if isinstance(found := self._files[key], Unwritable):
            raise Unwritable(str(found))
        return found


class _Counted:
    """One call, which becomes a case with `backward` if its gradient is taken."""

    def __init__(self, tally: Tally, place: str) -> None:
        self._tally, self._place = tally, place
        self._entries: list[Entry] = []

    def count(self, call: Recorded, tensors: list[Any]) -> None:
        self._entries = [self._tally.add(call, self._place)]
        if torch.is_grad_enabled() and "inplace" not in call.keys:
            flops = _BOTH_PASSES * (call.flops or 0)
            floats = (pair for pair in enumerate(tensors) if pair[1].is_floating_point())
            optional = [at for at, tensor in floats if not tensor.requires_grad]
            backward = {"optional": optional} if optional else True
            both = call._replace(keys={**call.keys, "backward": backward}, flops=flops)
            self._entries.append(self._tally.entry(both))
            if self._tally.keeps_values:
                self._tally.offer(self._entries[1], call.inputs)

    def note_backward(self) -> None:
        if len(self._entries) == 2:
            self._tally.count(self._entries.pop(0), self._place, -1)
            self._tally.count(self._entries[0], self._place)


class _Arguments:
    """Those of a call, as a case can give them: tensors by position, and plain values by name."""

    def __init__(self, module: Any, args: Any, kwargs: Any) -> None:
        try:
            self._bound = inspect.signature(module.forward).bind(*args, **kwargs)
        except (TypeError, ValueError):
            raise Unwritable("the call does not fit the signature of its forward") from None
        self._bound.apply_defaults()
        self.tensors: dict[str, Any] = {}
        self.plain: dict[str, Any] = {}
        self.forward = ""
        """A method that takes the tensors one by one, if the module's own does not."""
        parameters = self._bound.signature.parameters
        is_flat = True
        for name, value in self._bound.arguments.items():
            kind = parameters[name].kind
            if torch.is_tensor(value) and kind != inspect.Parameter.KEYWORD_ONLY:
                self.tensors[name] = value
            elif type(value) in _PLAIN:
                self.plain[name] = value
            elif (
                kind not in (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
                or value
            ):
                is_flat = False
        if not is_flat:
            self._flatten()
        if not self.tensors:
            raise Unwritable("it takes no tensor")

    def _flatten(self) -> None:
        self.tensors, self.plain = {}, {}
        names = [*self._bound.arguments, *["args"] * len(self._bound.args)]
        given = [self._text(name, one) for name, one in zip(names, self._bound.args, strict=False)]
        given += [f"{key}={self._text(key, one)}" for key, one in self._bound.kwargs.items()]
        body = textwrap.indent(f"return super().forward{listed('()', given, is_call=True)}", "    ")
        self.forward = f"def forward({', '.join(['self', *self.tensors])}):\n{body}"

    def _text(self, name: str, value: Any) -> str:
        if torch.is_tensor(value):
            name = (
                name
                if name.isidentifier() and name not in self.tensors
                else f"x{len(self.tensors)}"
            )
            self.tensors[name] = value
            return name
        if type(value) in (tuple, list, torch.Size):
            items = (self._text(f"{name}_{at}", item) for at, item in enumerate(value))
            return listed("[]" if type(value) is list else "()", items)
        if type(value) is dict and all(type(key) is str for key in value):
            return listed(
                "{}", (f"{key!r}: {self._text(f'{name}_{key}', value[key])}" for key in value)
            )
        if type(value) not in _PLAIN:
            raise Unwritable(f"no case can hold its {name}, a {type(value).__name__}")
        return f"float({str(value)!r})" if str(value) in ("inf", "-inf", "nan") else repr(value)


def _other_keys(module: Any, pairs: list[tuple[Any, Any]]) -> dict[str, Any]:
    """`pairs` are each input as it is after the call, and as it was before."""
    keys: dict[str, Any] = {}
    changed = [at for at, pair in enumerate(pairs) if not torch.allclose(*pair, 0, 0, True)]
    if changed:
        keys["inplace"] = changed
    weight = next(module.parameters(), None)
    if weight is not None and not any(tensor.is_floating_point() for tensor, _ in pairs):
        keys["dtype"] = str(weight.dtype).removeprefix("torch.")
    return keys
