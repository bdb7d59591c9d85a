"""Runs PyTorch code in float64, op by op, while the code sees its own dtypes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from nd4py.core.arrays import tensors
from nd4py.core.oracle.eager import classes, rules
from nd4py.core.oracle.eager.rules import as_tensor
from nd4py.core.oracle.eager.shadows import HALVES, Origin, Shadows, is_inexact, widened
from nd4py.core.oracle.float8 import Casts, Overflow
from nd4py.core.oracle.noise.model import ACCUMULATOR, Noise
from nd4py.core.oracle.rounding import finite_size, is_held_by


class DrawsRandomNumbers(Exception):
    """Raised when the reference draws random numbers. It names the op that did."""


class Float64Mode(TorchDispatchMode):
    """The dispatch mode of one run, with or without `noise`. Both decompose the same ops."""

    def __init__(
        self, noise: Noise | None = None, recomputes: bool = False, overflow: Overflow | None = None
    ) -> None:
        """Under `recomputes`, two uses of a value need not see the same error."""
        super().__init__()
        self.shadows, self._noise, self._recomputes = Shadows(), noise, recomputes
        self.casts = Casts(overflow)
        self._depth = 0
        """Of decompositions. The maximum that a softmax subtracts in one takes no gradient."""
        self.rounded_elements = 0
        """The results of all the inexact steps."""
        self.unfollowed: dict[str, None] = {}
        """The ops that no rule knows."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """PyTorch would otherwise import its compiler, which takes seconds."""
        return False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), options: Any = None) -> Any:
        options = options or {}
        if classes.is_composite(op):
            with self:
                return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **options)
        if torch.Tag.nondeterministic_seeded in op.tags:
            _require_no_draw(op, args, options)
        if classes.is_view(op):
            if classes.name_of(op) in ("resize", "resize_as", "set"):
                self.shadows.forget(args[0])
            return op(*args, **options)
        if classes.name_of(op) in classes.UNFILLED:  # No twin yet: C++ may fill it unseen.
            return op(*args, **options).zero_()
        if op._schema.is_mutable and (written := self._write(op, args, options)) is not None:
            return written
        if self._noise and classes.name_of(op) in classes.ROUTERS and torch.is_grad_enabled():
            self._noise.has_routed |= args[0].requires_grad and not self._depth
        has_floats = any(map(is_inexact, _leaves((args, options))))
        if has_floats and (decomposition := classes.decomposition_of(op)):
            self._depth += 1
            with self:
                result = decomposition(*args, **options)
            self._depth -= 1
            if self._noise and (leeway := rules.LEEWAYS.get(op)) and result.numel() and result.ndim:
                wide = self.shadows.wide(result)
                wide.copy_(leeway(self._noise, wide, *map(self._wide, args)))
            if result is not NotImplemented:
                return result
        return self._step(op, args, options)

    def _write(self, op: Any, args: Sequence[Any], options: dict[str, Any]) -> Any:
        """An op in place, or with `out`, is the plain op and then a copy."""
        target = options.get("out", args[0] if args else None)
        if not isinstance(target, Tensor) or op.namespace != "aten":
            return None
        if not is_inexact(target) and not any(map(is_inexact, _leaves(args))):
            self.shadows.forget(target)
            return op(*args, **options)
        name = classes.name_of(op).replace("_index_put_impl", "index_put")
        if name == "copy":
            result = args[1].expand_as(target)
            if result.dtype != target.dtype:
                result = self._step(
                    classes.aten._to_copy.default, [result], {"dtype": target.dtype}
                )
        elif "out" in options or (
            name != op.overloadpacket.__name__ and hasattr(classes.aten, name)
        ):
            with self:
                plain = {key: value for key, value in options.items() if key != "out"}
                result = getattr(classes.aten, name)(*args[: 4 if "put" in name else None], **plain)
        else:
            return None
        if target.shape != result.shape:
            self.shadows.forget(target.resize_(result.shape))
        if not is_inexact(target):
            return target.copy_(result)
        if result.dtype != target.dtype:
            result = self._step(classes.aten._to_copy.default, [result], {"dtype": target.dtype})
        self.shadows.write(target, self.shadows.wide(result).clone(), self.shadows.origin(result))
        return target

    def _step(self, op: Any, args: Sequence[Any], options: dict[str, Any]) -> Any:
        name, leaves = classes.name_of(op), _leaves((args, options))
        floats = list(filter(is_inexact, leaves))
        dtype = _claimed_dtype(leaves, floats)
        origin = reduce(Origin.joined, map(self.shadows.origin, floats), Origin())
        is_exact = _is_exact(name, args, options, dtype)
        is_narrowing = name == "_to_copy" and floats and not is_exact and dtype.is_floating_point
        if is_narrowing and (not origin.is_computed or dtype.itemsize == 1):
            return self._cast(args[0], dtype, origin)
        if not is_exact:
            additions = origin.additions + (name in classes.ADDITIONS)
            origin = replace(origin, is_computed=True, cast_to=None, additions=additions)
        elif not floats or name.endswith("_like") or name.startswith("new_"):
            origin = Origin()
        is_product = classes.PRODUCTS.get(name, 0) > 1 or name == "convolution_backward"
        is_consumed = self._noise and not is_exact and name != "_to_copy"
        read = partial(self._consumed, origin, is_product) if is_consumed else self._wide
        wide_args, wide_options = _mapped(read, (list(args), options))
        try:
            with nullcontext() if floats else _float64_by_default():
                result = self._result(op, wide_args, wide_options, origin, is_exact, bool(floats))
        except RuntimeError:
            if name in classes.KNOWN:
                raise
            # It has no float64 kernel, so its result is as exact as it makes it.
            result = _mapped(self._wide, op(*args, **options))
            result = _mapped(partial(self._blurred, leaves), result)
        if self._noise and name in classes.ADDITIONS and self._is_stored(origin):
            result, origin = self._regrouped(result, args[:2], wide_args[:2], origin)
        result = _mapped(partial(self._produced, dtype, origin, is_exact), result)
        if self._recomputes and floats and name in classes.CONTINUOUS and _is_real(result):
            clean_args, clean_options = _mapped(self._clean, (list(args), options))
            self.shadows.keep_clean(result, op(*clean_args, **clean_options))
        return result

    def _cast(self, tensor: Tensor, dtype: torch.dtype, origin: Origin) -> Tensor:
        """Really rounds: either nothing else has happened to the values, or this quantises them."""
        is_quantised = dtype.itemsize == 1
        if self._noise and is_quantised and origin.is_computed:
            self._noise.has_branched = True
            wide = self._consumed(origin, False, tensor)
        else:
            wide = self.shadows.wide(tensor)
        origin = replace(
            origin,
            is_narrow=origin.is_narrow or dtype in HALVES,
            cast_to=None if is_quantised else dtype,
        )
        cast = wide.to(dtype)
        if not is_quantised:
            return self.shadows.adopt(cast.double(), dtype, origin)
        cast = tensors.as_tensor(self.casts.made(wide.numpy(), tensors.as_numpy(cast)))
        return self.shadows.adopt(cast.double(), dtype, origin)

    def _result(
        self, op: Any, args: Any, options: Any, origin: Origin, is_exact: bool, has_floats: bool
    ) -> Any:
        name, noise = classes.name_of(op), self._noise
        leaves = _leaves((args, options))
        is_complex = any(isinstance(one, Tensor) and one.is_complex() for one in leaves)
        is_pointwise = torch.Tag.pointwise in op.tags
        if name not in classes.KNOWN and has_floats and not is_pointwise:
            self.unfollowed[name] = None
        if noise is None:
            return op(*args, **options)
        if has_floats and name in classes.JUMPING:
            noise.has_branched = True
        if name == "eq" and has_floats and torch._C._current_graph_task_id() >= 0:
            return rules.tied(noise, op(*_mapped(partial(self._compared, origin), args)), args[0])
        if name in classes.COMPARISONS and not name.startswith(("threshold", "hardtanh")):
            return op(*_mapped(partial(self._compared, origin), args), **options)
        given = _by_name(op, args, options) if name in classes.RANKINGS | classes.STATISTICS else {}
        if name in classes.RANKINGS and "dim" in given and args[0].ndim and args[0].numel():
            noise.has_branched = True
            return rules.ranked(noise, op, given, self._compared(origin, args[0].double()))
        if is_exact or name in classes.STEPS or name == "_to_copy":
            noise.has_branched |= name == "_to_copy" and has_floats and not is_exact
            return op(*args, **options)
        if not has_floats:
            return rules.blurred(noise, op(*args, **options), 1)
        if is_complex or not (name in classes.KNOWN or is_pointwise) or name == "polar":
            blur = partial(self._blurred, [] if is_pointwise else leaves)
            operands = _mapped(partial(blur, is_normwise="linalg" in name), args)
            results = op(*operands, **options)
            if name in classes.SOLVERS and abs(noise.gain) <= 1:
                rules.forget_singular(noise, _leaves(results)[0], _leaves(op(*args, **options))[0])
            return _mapped(blur, results)
        if name in classes.PRODUCTS:
            return rules.product(noise, op, args, options)
        if name == "convolution_backward":
            return tuple(rules.convolution_backward(noise, op, args))
        if name in classes.SCATTERS:
            return rules.scattered(noise, op, args, options)
        if name in classes.AVERAGES:
            return rules.averaged(noise, op, args, options)
        if name in classes.STATISTICS:
            return rules.statistic(noise, op, given, origin.is_narrow)
        noise.has_branched |= options.get("rounding_mode") is not None
        return rules.pointwise(noise, op, args, options)

    def _wide(self, value: Any) -> Any:
        if isinstance(value, torch.dtype) and (value.is_floating_point or value.is_complex):
            return widened(value)
        return self.shadows.wide(value) if is_inexact(value) else value

    def _clean(self, value: Any) -> Any:
        return self.shadows.clean(value) if _is_real(value) else self._wide(value)

    def _recomputed(self, value: Tensor, array: Any) -> Any:
        """`array`, perhaps with its error reversed. The runs take turns at two ways to choose."""
        assert self._noise is not None
        uses = self.shadows.count_use(value)
        if (uses % 2) if self._noise.number % 4 else self._noise.rng.integers(2):
            return array
        reversed_ = 2 * self.shadows.clean(value).numpy() - array
        return np.where(np.isfinite(reversed_), reversed_, array)

    def _is_stored(self, origin: Origin) -> bool:
        return origin.is_narrow and bool(self._noise and self._noise.rounding.stored)

    def _consumed(self, step: Origin, is_product: bool, value: Any) -> Any:
        """An operand as an inexact step of a kernel sees it. A half type was rounded when made."""
        noise, wide = self._noise, self._wide(value)
        assert noise is not None
        if not is_inexact(wide) or wide.is_complex():
            return wide
        rounding, origin, array = noise.rounding, self.shadows.origin(value), wide.numpy()
        if self._recomputes:
            array = self._recomputed(value, array)
        if is_product and rounding.precision is not None:
            cut = rounding.operand_step(array) if origin.is_computed else rounding.of_operand(array)
            array = array if cut is None else noise.truncated(array, cut)
        if origin.cast_to is not None:
            array = rules.rounded(noise, as_tensor(array), origin.cast_to).numpy()
        is_kept = value.dtype in HALVES or (origin.additions >= ACCUMULATOR and not is_product)
        if rounding.stored and step.is_narrow and not is_kept:
            if origin.is_computed:
                array = noise.stored(array)
            elif rounding.rounds_inputs:
                array = np.where(is_held_by(array, rounding.stored), array, noise.stored(array))
        return as_tensor(array)

    def _compared(self, step: Origin, wide: Any) -> Any:
        """Really rounded, in some runs: equal values must stay equal, and near ones may meet."""
        noise = self._noise
        assert noise is not None
        is_float = isinstance(wide, float) or (is_inexact(wide) and not wide.is_complex())
        if not (noise.is_coherent and is_float):
            return wide
        held = noise.rounding.stored if self._is_stored(step) else noise.rounding.dtype
        rounded = np.asarray(wide).astype(held).astype(np.float64)
        return float(rounded) if isinstance(wide, float) else as_tensor(rounded)

    def _blurred(self, operands: Sequence[Any], value: Any, is_normwise: bool = False) -> Any:
        if self._noise is None:
            return value
        self._noise.has_branched = True
        sizes = [size for one in operands if isinstance(one, Tensor) for size in one.shape]
        return rules.blurred(self._noise, value, max(sizes, default=1), is_normwise)

    def _regrouped(
        self, total: Any, terms: Sequence[Any], wide: Sequence[Any], origin: Origin
    ) -> tuple[Any, Origin]:
        """A kernel may add the terms of a chain in another order, and round another partial sum."""
        if not all(is_inexact(one) and not one.is_complex() for one in wide):
            return total, origin
        assert self._noise is not None
        sizes = [finite_size(one.numpy()) for one in wide]
        for term, other in zip(terms, sizes[::-1], strict=True):
            largest = self.shadows.origin(term).largest_term
            if (
                largest is not None
                and largest.shape == term.shape
                and origin.additions < ACCUMULATOR
            ):
                total = as_tensor(
                    self._noise.stored(total.numpy(), np.maximum(largest.numpy(), other))
                )
        return total, replace(origin, largest_term=as_tensor(np.maximum(*sizes)))

    def _produced(self, dtype: torch.dtype, origin: Origin, is_exact: bool, wide: Any) -> Any:
        """A result in the dtype that the code expects, with the noise of rounding to that."""
        if not is_inexact(wide):
            return wide
        dtype = dtype if dtype.is_floating_point or dtype.is_complex else torch.get_default_dtype()
        if wide.is_complex() != dtype.is_complex:
            dtype = (
                torch.promote_types(dtype, torch.complex64)
                if wide.is_complex()
                else dtype.to_real()
            )
        self.rounded_elements += 0 if is_exact else wide.numel()
        if self._noise and not is_exact:
            self._noise.count_step()
            wide = rules.rounded(self._noise, wide, dtype)
        is_narrow = origin.is_narrow or dtype in HALVES
        return self.shadows.adopt(wide, dtype, replace(origin, is_narrow=is_narrow))


@contextmanager
def _float64_by_default() -> Iterator[None]:
    """For a quotient of integers, and for the ops that make a tensor."""
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(default)


def _is_real(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def _is_exact(name: str, args: Sequence[Any], options: dict[str, Any], dtype: torch.dtype) -> bool:
    if name == "_to_copy":
        source = args[0].dtype
        if not (dtype.is_floating_point or dtype.is_complex):
            return not is_inexact(args[0])
        return source in (dtype, torch.bool) or dtype.itemsize > source.itemsize
    if name.endswith("index_put"):
        return not (args[3] if len(args) > 3 else options.get("accumulate"))
    groups = classes.EXACT, classes.COMPARISONS, classes.RANKINGS
    return any(name in group for group in groups) and options.get("reduce") is None


def _claimed_dtype(leaves: Sequence[Any], floats: Sequence[Tensor]) -> torch.dtype:
    """The dtype that the op is asked for, or else that to which PyTorch promotes its operands."""
    if asked := [one for one in leaves if isinstance(one, torch.dtype)]:
        return asked[0]
    ruling = [one.dtype for one in floats if one.ndim] or [one.dtype for one in floats]
    # PyTorch promotes no float8, so an op that mixes one with others computes in those.
    ruling = [one for one in ruling if one.itemsize > 1] or ruling[:1]
    return reduce(torch.promote_types, ruling or [torch.get_default_dtype()])


def _by_name(op: Any, args: Sequence[Any], options: dict[str, Any]) -> dict[str, Any]:
    declared = op._schema.arguments
    given = dict(zip((one.name for one in declared), args, strict=False))
    return {one.name: one.default_value for one in declared} | given | options


def _require_no_draw(op: Any, args: Sequence[Any], options: dict[str, Any]) -> None:
    """Dropout and its like carry the tag even where they are switched off."""
    given = _by_name(op, args, options)
    if not any(key in given and not given[key] for key in ("train", "training", "dropout_p")):
        raise DrawsRandomNumbers(f"aten.{op.overloadpacket.__name__}")


def _mapped(change: Callable[[Any], Any], nest: Any) -> Any:
    """PyTorch's own `tree_map` would take most of a small op's time."""
    if isinstance(nest, list | tuple):
        parts = [_mapped(change, part) for part in nest]
        return parts if isinstance(nest, list) else tuple(parts)
    if isinstance(nest, dict):
        return {key: _mapped(change, part) for key, part in nest.items()}
    return change(nest)


def _leaves(nest: Any) -> list[Any]:
    found: list[Any] = []
    _mapped(found.append, nest)
    return found
