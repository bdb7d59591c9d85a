"""PyTorch modules and autograd functions as plain callables. Two modules get the same weights."""

import copy
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from types import ModuleType
from typing import Any

from nd4py.runner.targets.user.loading import Loaded


@dataclass(frozen=True)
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
    all alike are made to differ, unless the kernel's could not then be made the same.
    """
    if not _is_module(like.function):
        return Built(runnable(like.function))
    module = _instance(like.function, like.module, dtype)
    pairs = {name: name for name in _weights(module)}
    if kernel is not None and kernel is not like:
        theirs = (
            _instance(kernel.function, like.module, dtype) if _is_module(kernel.function) else None
        )
        pairs = _pairs(module, theirs)
    is_paired = len(pairs) == len(_weights(module))
    if is_paired and isinstance(like.function, type):
        _unsettle(module)
    parameters = {name: one for name, one in module.named_parameters() if name in pairs}
    return Built(module, parameters if is_paired else {}, is_paired)


@cache
def built_kernel(kernel: Loaded, home: ModuleType, like: Any, dtype: Any, device: str) -> Built:
    """`home` is the specification's file, and `like` the specification as it was built."""
    import torch

    if not _is_module(kernel.function):
        return Built(runnable(kernel.function))
    module = _instance(kernel.function, home, dtype).to(device)
    if not _is_module(like):
        return Built(module)
    ours, theirs, pairs = _weights(like), _weights(module), _pairs(like, module)
    if len(pairs) < len(ours):
        return Built(module, has_same_weights=False)
    with torch.no_grad():
        for name, paired in pairs.items():
            theirs[paired].copy_(ours[name])
    return Built(module, {name: theirs[pairs[name]] for name, _ in like.named_parameters()})


def _instance(function: Any, home: ModuleType, dtype: Any) -> Any:
    """The module, built from a fixed seed, in `eval` mode and with float32 weights in `dtype`."""
    import torch

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        if isinstance(function, type):
            module = function(*getattr(home, "get_init_inputs", tuple)())
        else:
            module = copy.deepcopy(function)
    module._apply(lambda weight: weight.to(dtype) if weight.dtype == torch.float32 else weight)
    return module.eval().requires_grad_(False)


def _weights(module: Any) -> dict[str, Any]:
    return dict([*module.named_parameters(), *module.named_buffers()])


def _pairs(like: Any, kernel: Any) -> dict[str, str]:
    """For each weight of `like`, the kernel's: by the end of its name, or else by its shape.

    There are none if the kernel keeps further tensors, which may have been made from its weights.
    """
    if kernel is None:
        return {}
    ours, free, pairs = _weights(like), _weights(kernel), {}
    for by_name in (True, False):
        for name, weight in ours.items():
            alike = (one for one in free if free[one].shape == weight.shape)
            fitting = (one for one in alike if not by_name or f".{one}".endswith(f".{name}"))
            if name not in pairs and (found := next(fitting, None)):
                pairs[name] = found
                del free[found]
    return {} if _loose_tensors(kernel) + len(free) > _loose_tensors(like) else pairs


def _loose_tensors(module: Any) -> int:
    tensor = sys.modules["torch"].Tensor
    return sum(isinstance(one, tensor) for part in module.modules() for one in vars(part).values())


def _unsettle(module: Any) -> None:
    import torch

    generator = torch.Generator().manual_seed(0)
    statistics = (one for name, one in module.named_buffers() if "running_" in name)
    for weight in (*module.parameters(), *statistics):
        if weight.is_floating_point() and weight.numel() and weight.min() == weight.max():
            shifts = torch.rand(weight.shape, generator=generator) - 0.5
            weight.copy_(weight * (1 + shifts) if weight.any() else shifts / 2)


def _is_module(function: Any) -> bool:
    return _is_a(function if isinstance(function, type) else type(function), "nn.Module")


def _is_a(kind: Any, base: str) -> bool:
    package, _, name = base.partition(".")
    home = sys.modules.get(f"torch.{package}")
    return isinstance(kind, type) and home is not None and issubclass(kind, getattr(home, name))
