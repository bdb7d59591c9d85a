"""The noise of each class of ATen op. Every tensor here is a float64 twin."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.oracle.eager import classes
from nd4py.core.oracle.eager.shadows import is_inexact
from nd4py.core.oracle.followed import FUNCTION_ROUNDINGS
from nd4py.core.oracle.leeway import lost_in_logsumexp
from nd4py.core.oracle.noise import ties
from nd4py.core.oracle.noise.array import Noisy
from nd4py.core.oracle.noise.model import Noise
from nd4py.core.oracle.noise.steps import noisy_step
from nd4py.core.oracle.noise.sums import error_of_sum
from nd4py.core.oracle.rounding import finite_size


def as_tensor(array: Any) -> Tensor:
    return torch.from_numpy(np.asarray(array))


def pointwise(noise: Noise, op: Any, args: Sequence[Any], options: dict[str, Any]) -> Tensor:
    name = classes.name_of(op)
    if name in classes.ADDITIONS:
        first, second = (_operand(one) for one in (args[1::-1] if name == "rsub" else args[:2]))
        scale = options.get("alpha", args[2] if len(args) > 2 else 1)
        operands = [first, second if scale == 1 else second * scale]
        return as_tensor(noisy_step(noise, np.add if name == "add" else np.subtract, operands, 1))
    if name == "mul":
        return as_tensor(noisy_step(noise, np.multiply, list(map(_operand, args)), 1))
    places = [at for at, one in enumerate(args) if isinstance(one, Tensor | float | int)]

    def function(*operands: Array) -> Array:
        given = list(args)
        for at, operand in zip(places, operands, strict=True):
            if is_inexact(args[at]):
                given[at] = as_tensor(operand)
        return op(*given, **options).numpy()

    is_square = name == "pow" and isinstance(args[1], int | float) and args[1] in (1, 2)
    roundings = 1 if name in classes.ARITHMETIC or is_square else FUNCTION_ROUNDINGS
    return as_tensor(noisy_step(noise, function, [_operand(args[at]) for at in places], roundings))


def _operand(value: Any) -> Array:
    return value.double().numpy() if isinstance(value, Tensor) else np.asarray(value, np.float64)


def summed(
    noise: Noise, linear: Callable[..., Tensor], factors: Sequence[Tensor], terms: int = 1
) -> Tensor:
    """`linear(*factors)` with noise. An average of `terms` elements errs as their sum does."""
    total = linear(*factors)
    # The sizes of the sums need no more precision than the kernel has, and are much quicker so.
    dtype = torch.float32 if noise.rounding.dtype == dtypes.FLOAT32 else torch.float64

    def rough(*arrays: Array) -> Array:
        return linear(*(as_tensor(array).to(dtype) for array in arrays)).double().numpy() * terms

    arrays = [factor.numpy() for factor in factors]
    return total + as_tensor(error_of_sum(noise, rough, arrays, total.numpy() * terms) / terms)


def product(noise: Noise, op: Any, args: Sequence[Any], options: dict[str, Any]) -> Tensor:
    name = classes.name_of(op)
    count, rest = classes.PRODUCTS[name], list(args)
    bias = rest[2] if name == "convolution" else None
    if bias is not None:
        rest[2] = None
    factors = [one.double() for one in args[:count]]
    options = {key: value for key, value in options.items() if key != "dtype"}
    total = summed(noise, lambda *parts: op(*parts, *rest[count:], **options), factors)
    if bias is None:
        return total
    # The sum may start from the bias.
    start = bias.reshape(-1, *[1] * (total.ndim - 2)).numpy()
    lost = noise.rounding.unit * math.sqrt(args[1][0].numel()) * np.abs(start)
    return as_tensor(noise.shaken(noisy_step(noise, np.add, [total.numpy(), start], 1), lost))


def convolution_backward(noise: Noise, op: Any, args: Sequence[Any]) -> list[Tensor | None]:
    grad, x, weight, *geometry, wanted = args

    def for_input(grad: Tensor, weight: Tensor) -> Tensor:
        return op(grad, x.to(grad.dtype), weight, *geometry, [True, False, False])[0]

    def for_weight(grad: Tensor, x: Tensor) -> Tensor:
        return op(grad, x, weight.to(grad.dtype), *geometry, [False, True, False])[1]

    def for_bias(grad: Tensor) -> Tensor:
        return grad.sum([0, *range(2, grad.ndim)])

    sums: list[Any] = [(for_input, [grad, weight]), (for_weight, [grad, x]), (for_bias, [grad])]
    return [summed(noise, *one) if want else None for one, want in zip(sums, wanted, strict=True)]


def scattered(noise: Noise, op: Any, args: Sequence[Any], options: dict[str, Any]) -> Tensor:
    """A scatter that adds, with the noise of one sum over the old values and the new."""
    at = classes.SCATTERS[classes.name_of(op)]
    start, added = args[0], args[at] * options.get("alpha", 1)

    def linear(terms: Tensor) -> Tensor:
        first, second = terms.split([start.numel(), added.numel()])
        return op(first.view(start.shape), *args[1:at], second.view(added.shape), *args[at + 1 :])

    return summed(noise, linear, [torch.cat([start.flatten(), added.flatten()])])


def averaged(noise: Noise, op: Any, args: Sequence[Any], options: dict[str, Any]) -> Tensor:
    def linear(x: Tensor) -> Tensor:
        others = (one.to(x.dtype) if is_inexact(one) else one for one in args[1:])
        return op(x, *others, **options)

    name, terms = classes.name_of(op), 1
    if name in ("avg_pool2d", "avg_pool3d"):
        terms = math.prod(args[1]) ** (int(name[-2]) if len(args[1]) == 1 else 1)
    elif name.startswith("_adaptive") and not name.endswith("backward"):
        terms = math.ceil(math.prod(args[0].shape[-len(args[1]) :]) / max(math.prod(args[1]), 1))
    result = summed(noise, linear, args[:1], max(terms, 1))
    return as_tensor(noisy_step(noise, np.multiply, [result.numpy(), np.ones(())], 1))


def _through_logsumexp(noise: Noise, shares: Tensor, logits: Tensor, dim: int, *_: Any) -> Tensor:
    """A softmax as `exp(logits - logsumexp)`, whose rows need not add up to one exactly."""
    lost = lost_in_logsumexp(logits.amax(dim, keepdim=True).numpy(), noise.rounding.unit)
    return shares * as_tensor(noise.scattered(np.ones(lost.shape), lost))


def _less_logsumexp(noise: Noise, logs: Tensor, logits: Tensor, dim: int, *_: Any) -> Tensor:
    """A log softmax as `logits - logsumexp`, whose whole row shares the error of the latter."""
    lost = lost_in_logsumexp(logits.amax(dim, keepdim=True).numpy(), noise.rounding.unit)
    return logs + as_tensor(noise.scattered(np.zeros(lost.shape), lost))


def _with_another_mean(
    noise: Noise, slopes: Tensor, grad: Tensor, shares: Tensor, dim: int, *_: Any
) -> Tensor:
    """A softmax's gradient, with each row's mean of `grad` found by other terms of a like size.

    FlashAttention takes it from the rounded output.
    """
    sizes = finite_size(grad.where(shares > 0, 0.0).numpy())
    size = np.maximum(sizes.max(dim, keepdims=True), np.median(finite_size(grad.numpy())))
    lost = max(noise.cancelled, noise.rounding.intermediate_unit) * size
    return slopes + shares * as_tensor(noise.scattered(np.zeros(lost.shape), lost))


# What other formulas for these ops lose, beyond the noise of their decompositions.
LEEWAYS: dict[Any, Callable[..., Tensor]] = {
    classes.aten._softmax.default: _through_logsumexp,
    classes.aten._log_softmax.default: _less_logsumexp,
    classes.aten._softmax_backward_data.default: _with_another_mean,
}


def statistic(noise: Noise, op: Any, given: dict[str, Any], is_narrow: bool) -> Tensor:
    x, name, dim = given["self"].double(), classes.name_of(op), given.get("dim")
    noisy = Noisy(np.atleast_1d(x.numpy()), noise, is_computed=False, is_narrow=is_narrow)
    axis = dim if isinstance(dim, int) else tuple(dim or ()) or None
    options = {} if name == "cumprod" else {"keepdims": given.get("keepdim", False)}
    if name == "var":
        options["ddof"] = 1 if given.get("correction") is None else given["correction"]
    result = as_tensor(getattr(np, name)(noisy, axis, **options).value)
    return result if x.ndim else result.reshape(())


def ranked(noise: Noise, op: Any, given: dict[str, Any], keys: Tensor) -> Any:
    """A sort or a top k by `keys`, with ties in any order."""
    x, name, dim = given["self"], classes.name_of(op), given.get("dim")
    if given.get("stable"):
        order = op(keys, stable=True, dim=dim, descending=given["descending"])[1]
        return x.gather(dim, order), order
    if name in ("sort", "topk"):
        is_falling = given.get("descending") or given.get("largest")
        # NaN ranks above every number.
        array = np.nan_to_num(keys.numpy(), nan=np.inf, posinf=np.finfo(np.float64).max)
        order = as_tensor(ties.argsort(noise, -array if is_falling else array, dim))
        order = order.narrow(dim, 0, given.get("k", x.shape[dim])).contiguous()
        return x.gather(dim, order), order
    find = ties.argmax if name.endswith("max") else ties.argmin
    if name.startswith("arg"):
        return as_tensor(find(noise, keys.numpy(), dim, given["keepdim"]))
    places = as_tensor(find(noise, keys.numpy(), dim, True))
    found = x.gather(dim, places), places
    return found if given["keepdim"] else tuple(one.squeeze(dim) for one in found)


def tied(noise: Noise, is_equal: Tensor, x: Tensor) -> Tensor:
    """The ties that a backward pass finds. No noise parts infinities, so chance does."""
    return is_equal & ~(x.isinf() & as_tensor(noise.rng.random(x.shape) < 0.5))


def forget_singular(noise: Noise, solution: Tensor, clean: Tensor) -> None:
    """Makes NaN of each solution of which the noise has left no digit, or that may overflow.

    More noise makes such a matrix less singular, so no run shows how far off a sound solver may be.
    """
    axes = tuple(range(max(solution.ndim - 2, 0), solution.ndim))
    moved, size = (one.abs().square().sum(axes, True) for one in (solution - clean, clean))
    solution.masked_fill_((4 * moved > size) | (size.sqrt() > noise.rounding.largest), torch.nan)


def blurred(noise: Noise, tensor: Any, terms: int, is_normwise: bool = False) -> Any:
    """An operand or a result of an op that no rule knows, which may sum this many terms.

    With `is_normwise` even a zero moves, by a rounding of the largest element of its matrix.
    """
    if not is_inexact(tensor) or not tensor.numel():
        return tensor
    size = tensor.abs().nan_to_num(0.0, 0.0, 0.0)
    width = noise.unseen_share(terms, is_stored=False) * (size + size.median() * (terms > 1))
    if is_normwise and size.ndim > 1:
        width = width + noise.rounding.unit * size.amax((-2, -1), True)
    shares = as_tensor(noise.gain * noise.rng.uniform(-1, 1, (*tensor.shape, 2)))
    return tensor + width * (
        torch.view_as_complex(shares) if tensor.is_complex() else shares[..., 0]
    )


def rounded(noise: Noise, result: Tensor, dtype: torch.dtype) -> Tensor:
    """A result that the code itself keeps in `dtype`, and that may overflow there."""
    if result.is_complex() or dtype == torch.float64:
        return result
    limits, array = torch.finfo(dtype), result.numpy()
    unit, rounding = limits.eps / 2, noise.rounding
    if unit <= rounding.unit or (rounding.half is not None and rounding.is_strict):
        return result
    size = finite_size(array)
    array = noise.kept(array, unit * size + np.minimum(size, limits.tiny * unit), unit)
    if (overflows := size > limits.max).any():
        array = np.where(overflows, np.where(array < 0, -np.inf, np.nan), array)
    return as_tensor(array)
