"""What an ATen op is to a recording, as its schema and its kernels tell."""

from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch._C import DispatchKey

from nd4py.runner.record.pytorch.rules import RULES
from nd4py.runner.record.pytorch.rules.table import Rule, for_each

# These are no arithmetic: they allocate, fill with a constant, or ask about a tensor.
_IDLE = {
    "empty_like", "zeros_like", "ones_like", "full_like", "new_empty", "new_empty_strided",
    "new_zeros", "new_ones", "new_full", "fill", "zero", "_foreach_zero", "resize", "resize_as",
    "set", "_local_scalar_dense", "is_same_size", "is_set_to", "is_pinned", "_pin_memory",
    "record_stream", "_assert_async", "_assert_tensor_metadata", "_linalg_check_errors",
    "_has_compatible_shallow_copy_type", "_fused_sdp_choice", "equal", "allclose",
}  # fmt: skip
# Their schemas do not say that they are views.
_VIEWS = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes"}
# Each is a kernel that only calls other ops.
_LAYERS = {"_transformer_encoder_layer_fwd", "_native_multi_head_attention", "_trilinear"}
_BACKENDS = {"cpu": DispatchKey.CPU, "cuda": DispatchKey.CUDA}
_EXPLICIT = (
    DispatchKey.CompositeExplicitAutograd,
    DispatchKey.CompositeExplicitAutogradNonFunctional,
)


class Schema(NamedTuple):
    name: str
    """Without the overload, and without the underscore of an op that works in place."""
    parameters: tuple[str, ...]
    defaults: dict[str, Any]
    """For each parameter in order, and `None` where it has none."""
    rule: Rule | None
    written: tuple[str, ...] = ()
    is_view: bool = False
    is_idle: bool = False
    is_composite: bool = False
    """Its kernel calls other ops, and those are recorded in its place."""
    is_generator: bool = False


@cache
def schema_of(op: Any) -> Schema:
    if not hasattr(op, "_schema"):  # an op of higher order, such as `flex_attention`
        return Schema(op.name(), ("x", "y", "z"), {}, None)
    space, _, name = op._schema.name.partition("::")
    in_place = name.endswith("_") and not name.endswith("__")
    name = name[:-1] if in_place else name
    arguments = op._schema.arguments
    later = ("y" if one.name in ("self", "x") else one.name for one in arguments[1:])
    names = ("x", *later)[: len(arguments)]
    pairs = list(zip(names, arguments, strict=True))
    defaults = {key: one.default_value for key, one in pairs}
    defaults = {key: tuple(one) if type(one) is list else one for key, one in defaults.items()}
    written = tuple(key for key, one in pairs if one.alias_info and one.alias_info.is_write)
    if space != "aten":
        is_idle = space in ("prim", "profiler")
        return Schema(f"{space}::{name}", names, defaults, None, written, is_idle=is_idle)
    rule = RULES.get(name) or for_each(RULES.get(name.removeprefix("_foreach_")))
    has = partial(torch._C._dispatch_has_kernel_for_dispatch_key, op.name())
    is_known = torch._C._dispatch_has_kernel(op.name())
    has_backend = not is_known or any(map(has, _BACKENDS.values()))
    is_view = op.is_view or name in _VIEWS or torch.Tag.inplace_view in op.tags
    is_view &= name not in _IDLE
    reads = any("Tensor" in str(one.type) and not one.is_out for one in arguments)
    is_generator = torch.Tag.nondeterministic_seeded in op.tags and (
        in_place or name.endswith("_like") or not reads
    )
    is_idle = name in _IDLE or not (reads or (is_generator and rule))
    if has_backend:
        is_composite = name in _LAYERS
    elif has(DispatchKey.CompositeImplicitAutograd):  # Only seen whole where autograd is off.
        is_composite = not (is_view and has(DispatchKey.ADInplaceOrView))
    else:
        is_composite = any(map(has, _EXPLICIT)) and not (rule or is_view or is_idle or is_generator)
    return Schema(
        name, names, defaults, rule, written, is_view, is_idle, is_composite, is_generator
    )


def kernel_key(op: Any, first: Any) -> Any:
    """The dispatch key of the kernel that a composite op would run, or `None` if it is unknown."""
    if isinstance(first, torch.Tensor) and (first.is_nested or first.layout != torch.strided):
        return None
    backend = _BACKENDS.get(first.device.type) if isinstance(first, torch.Tensor) else None
    keys = (backend, *_EXPLICIT, DispatchKey.CompositeImplicitAutograd)
    has = partial(torch._C._dispatch_has_kernel_for_dispatch_key, op.name())
    return next((key for key in keys if key is not None and has(key)), None)
