"""PyTorch modules and autograd functions as plain callables. Two modules get the same weights."""

import copy
import inspect
import re
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache, partial
from types import ModuleType
from typing import Any

import numpy as np

from nd4py.runner.targets.user.loading import Loaded


@dataclass(frozen=True, eq=False)
class Built:
    """What to call, and the parameters whose gradients are judged."""

    function: Callable[..., Any]
    parameters: dict[str, Any] = field(default_factory=dict)
    has_same_weights: bool = True
    """Off where the two modules' weights could not be paired, and agree only by their seed."""


def plain_function(function: Any) -> Callable[..., Any]:
    """A callable with the signature of a call. Only a module's class cannot be called as it is."""
    if _is_a(function, "autograd.Function"):
        forward = function.forward
        has_context = "ctx" in inspect.signature(forward).parameters or not any(
            "setup_context" in vars(base) for base in function.__mro__[:1]
        )
        signature = inspect.signature(partial(forward, None) if has_context else forward)

        def apply(*positional: Any, **keywords: Any) -> Any:
            return function.apply(*signature.bind(*positional, **keywords).args)

        apply.__signature__ = signature  # type: ignore[attr-defined]
        return apply
    if _is_a(function, "nn.Module"):
        return partial(function.forward, None)
    if _is_a(type(function), "nn.Module"):
        return function.forward
    return getattr(function, "_init_fn", function)  # that of a `torch.library.custom_op`


def runnable(function: Any) -> Callable[..., Any]:
    return plain_function(function) if _is_a(function, "autograd.Function") else function


@cache
def built_like(like: Loaded, kernel: Loaded | None, dtype: Any) -> Built:
    """The specification, with weights that `kernel` can be given.

    A norm's gain starts as ones, which would hide a kernel that leaves it out. So weights that are
    all alike are made to differ, unless the kernel has no place for some of them.
    """
    if not _is_module(like.function):
        return Built(runnable(like.function))
    module = _instance(like.function, like.module, dtype, varies=True)
    pairs = {name: name for name in _weights(module)}
    if kernel is not None and kernel is not like:
        pairs = {}
        if _is_module(kernel.function):
            pairs = _pairs(module, _instance(kernel.function, like.module, dtype, varies=False))
    if not (is_paired := pairs.keys() == _weights(module).keys()):
        module = _instance(like.function, like.module, dtype, varies=False)
    parameters = {name: one for name, one in module.named_parameters() if name in pairs}
    return Built(module, parameters, is_paired)


@cache
def built_kernel(kernel: Loaded, home: ModuleType, like: Built, dtype: Any, device: str) -> Built:
    """`home` is the specification's file."""
    import torch

    if not _is_module(kernel.function):
        return Built(runnable(kernel.function), has_same_weights=like.has_same_weights)
    module = _instance(kernel.function, home, dtype, like.has_same_weights).to(device)
    if not _is_module(like.function):
        return Built(module)
    ours, theirs, pairs = _weights(like.function), _weights(module), _pairs(like.function, module)
    with torch.no_grad():
        for name, paired in pairs.items():
            theirs[paired].copy_(ours[name])
    parameters = {name: theirs[pairs[name]] for name in like.parameters if name in pairs}
    return Built(module, parameters, len(pairs) == len(ours))


def _instance(function: Any, home: ModuleType, dtype: Any, varies: bool) -> Any:
    """The module, built from a fixed seed, in `eval` mode and with float32 weights in `dtype`."""
    import torch

    vary = _Variation()
    with torch.random.fork_rng(devices=[]), ExitStack() as hooks:
        torch.manual_seed(0)
        if varies:  # As they are registered, since a kernel may fold its weights when it is built.
            registry = torch.nn.modules.module
            hooks.enter_context(registry.register_module_module_registration_hook(vary.layer))
            hooks.enter_context(registry.register_module_parameter_registration_hook(vary.weight))
        if isinstance(function, type):
            module = function(*getattr(home, "get_init_inputs", tuple)())
        else:
            module = copy.deepcopy(function)
    if varies:
        vary.layer(None, "", module)
    module._apply(lambda weight: weight.to(dtype) if weight.dtype == torch.float32 else weight)
    return module.eval().requires_grad_(False)


class _Variation:
    """Makes the elements of constant weights differ, in the same way for two like modules."""

    def __init__(self) -> None:
        self._seen: Counter[tuple[Any, ...]] = Counter()

    def layer(self, owner: Any, name: str, layer: Any) -> None:
        for weight in _weights(layer).values() if layer is not None else ():
            self._vary(weight.detach())

    def weight(self, owner: Any, name: str, weight: Any) -> None:
        """PyTorch's own layers register a weight before they fill it."""
        if weight is not None and not type(owner).__module__.startswith("torch."):
            self._vary(weight.detach())

    def _vary(self, weight: Any) -> None:
        import torch

        is_float = weight.numel() > 1 and weight.is_floating_point()
        if is_float and weight.min() == weight.max() and weight.isfinite().all():
            kind = (*weight.shape, round(float(weight.min()) * 2**20))
            self._seen[kind] += 1
            rng = np.random.default_rng([self._seen[kind], *map(abs, kind)])
            shifts = torch.from_numpy(rng.uniform(-0.5, 0.5, weight.shape))
            weight.copy_(weight * (1 + shifts) if weight.any() else shifts / 2)


def _weights(module: Any) -> dict[str, Any]:
    """Other buffers are tables and masks, which each module makes for itself."""
    statistics = (pair for pair in module.named_buffers() if "running_" in pair[0])
    return dict([*module.named_parameters(), *statistics])


def _pairs(like: Any, kernel: Any) -> dict[str, str]:
    """For each weight of `like`, the kernel's of that shape whose name is the most alike."""
    ours, free, pairs = _weights(like), _weights(kernel), {}
    for fits in (
        lambda name, other: f".{other}".endswith(f".{name}"),
        lambda name, other: _words(name) and _words(name) <= _words(other),
        lambda name, other: True,
    ):
        for name, weight in ours.items():
            alike = (one for one in free if free[one].shape == weight.shape and fits(name, one))
            if name not in pairs and (found := next(alike, None)):
                pairs[name] = found
                del free[found]
    return pairs


def _words(name: str) -> set[str]:
    return set(re.split("[._]", name)) - {"weight", "bias", "proj"}


def _is_module(function: Any) -> bool:
    return _is_a(function if isinstance(function, type) else type(function), "nn.Module")


def _is_a(kind: Any, base: str) -> bool:
    package, _, name = base.partition(".")
    home = sys.modules.get(f"torch.{package}")
    return isinstance(kind, type) and home is not None and issubclass(kind, getattr(home, name))
