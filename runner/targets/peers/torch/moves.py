"""The ops that pick or rearrange elements, in PyTorch. A view is copied to make it an array."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from nd4py.core.arrays.axes import axis_indices
from nd4py.core.arrays.types import Axes, Shape
from nd4py.runner.targets.peers.recipes import Recipes, Staged, Thunk, join, lacks, unmapped


def _copy(x: Tensor) -> Thunk:
    return partial(x.clone, memory_format=torch.contiguous_format)


def _copied(view: Callable[..., Any]) -> Staged:
    return Staged(wraps(view)(lambda *inputs, **args: _copy(view(*inputs, **args))))


def _permuted(x: Tensor, axes: Shape | None) -> Tensor:
    return x.permute(tuple(range(x.ndim))[::-1] if axes is None else axes)


def _sliced(x: Tensor, begin: Shape, size: Shape) -> Tensor:
    for axis, (start, length) in enumerate(zip(begin, size, strict=True)):
        x = x.narrow(axis, start, x.shape[axis] - start if length < 0 else length)
    return x


def _wrapped(indices: Tensor, size: int) -> Tensor:
    """PyTorch's gathers and scatters take no index that counts from the end."""
    return indices.long() % max(size, 1)


def _gather(x: Tensor, indices: Tensor, axis: int) -> Thunk:
    axis %= x.ndim
    flat = _wrapped(indices, x.shape[axis]).reshape(-1)
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    return lambda: x.index_select(axis, flat).view(shape)


def _take_along_axis(x: Tensor, indices: Tensor, axis: int) -> Thunk:
    return partial(torch.take_along_dim, x, _wrapped(indices, x.shape[axis]), axis)


def _scatter(fold: str | None, x: Tensor, indices: Tensor, updates: Tensor) -> Thunk:
    unmapped(updates.shape != indices.shape + x.shape[1:], "scatter of updates in another shape")
    rows = _wrapped(indices, len(x)).reshape(-1)
    updates = updates.reshape(len(rows), *x.shape[1:])
    if fold in (None, "sum"):
        return partial(torch.index_add if fold else torch.index_copy, x, 0, rows, updates)
    cells = rows.view(-1, *[1] * (x.ndim - 1)).expand_as(updates)
    return partial(torch.scatter_reduce, x, 0, cells, updates, fold)


def _coordinates(indices: Tensor) -> tuple[Tensor, ...]:
    unmapped(not indices.shape[-1], "index of no axes")
    return indices.long().unbind(-1)


def _gather_nd(x: Tensor, indices: Tensor) -> Thunk:
    return partial(torch.ops.aten.index, x, _coordinates(indices))


def _scatter_nd(x: Tensor, indices: Tensor, updates: Tensor) -> Thunk:
    shape = indices.shape[:-1] + x.shape[indices.shape[-1] :]
    unmapped(updates.shape != shape, "scatter of updates in another shape")
    return partial(torch.index_put, x, _coordinates(indices), updates)


def _pad(x: Tensor, padding: Any, mode: str, value: Any) -> Thunk:
    unmapped(mode != "constant" or not x.ndim, "pad but of an array with a constant")
    unmapped(not (x.is_floating_point() or value in (0, 1)), "pad of integers with such a value")
    sizes = [size for pair in reversed(padding) for size in pair]
    return partial(functional.pad, x, sizes, value=value)


def _roll(x: Tensor, shift: Any, axis: Axes) -> Thunk:
    axes = () if axis is None else axis_indices(axis, x.ndim)
    shifts = shift if isinstance(shift, tuple) else (shift,)
    unmapped(len(shifts) != max(len(axes), 1) or axis == (), "roll but by one shift for each axis")
    return partial(torch.roll, x, shifts, axes)


def _repeat(x: Tensor, repeats: Any, axis: int) -> Thunk:
    lacks(not x.ndim, "repeat of a scalar along an axis")
    counts = torch.tensor(repeats, dtype=torch.int64, device=x.device)
    return partial(torch.repeat_interleave, x, counts, axis)


RECIPES: Recipes = {
    "identity": Staged(_copy),
    "reorder": Staged(lambda x, out: _copy(x) if out is None else partial(out.copy_, x)),
    "permute": _copied(_permuted),
    "transpose": _copied(_permuted),
    "reshape": _copied(lambda x, shape: x.reshape(shape)),
    "broadcast_to": _copied(lambda x, shape: x.expand(shape)),
    "expand_dims": _copied(lambda x, axis: x.unsqueeze(axis)),
    "squeeze": _copied(lambda x, axis: x.squeeze(axis_indices(axis, x.ndim))),
    "slice": _copied(_sliced),
    "concat": Staged(partial(join, torch.cat)),
    "stack": lambda arrays, axis: torch.stack(arrays, axis),
    "split": lambda x, sections, axis: [one.clone() for one in x.tensor_split(sections, axis)],
    "unstack": lambda x, axis: [one.clone() for one in x.unbind(axis)],
    "tile": lambda x, reps: x.tile(reps),
    "repeat": Staged(_repeat),
    "reverse": lambda x, axis: x.flip(axis_indices(axis, x.ndim)),
    "roll": Staged(_roll),
    "pad": Staged(_pad),
    "triu": lambda x, k: x.triu(k),
    "tril": lambda x, k: x.tril(k),
    "matrix_diag": torch.diag_embed,
    "where": lambda condition, x, y: (
        torch.nonzero(condition) if x is None else torch.where(condition.bool(), x, y)
    ),
    "gather": Staged(_gather),
    "gather_nd": Staged(_gather_nd),
    "scatter_nd_update": Staged(_scatter_nd),
    "take_along_axis": Staged(_take_along_axis),
    "scatter_upd": Staged(partial(_scatter, None)),
    "scatter_add": Staged(partial(_scatter, "sum")),
    "scatter_mul": Staged(partial(_scatter, "prod")),
    "scatter_max": Staged(partial(_scatter, "amax")),
    "scatter_min": Staged(partial(_scatter, "amin")),
}
