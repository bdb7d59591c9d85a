"""Gives the members of an unsorted top k in the kernel's order, since any order is right."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from nd4py.core.arrays.types import Array

_PARAMETERS = ("input", "k", "dim", "largest", "sorted")


def is_unsorted_top_k(function: Any, args: Sequence[Any], options: dict[str, Any]) -> bool:
    given = dict(zip(_PARAMETERS, args, strict=False)) | options
    return getattr(function, "__name__", "") == "topk" and not given.get("sorted", True)


class InKernelsOrder(TorchFunctionMode):
    """Orders each unsorted top k as the kernel's indices of that shape are ordered."""

    def __init__(self, indices: Sequence[Array]) -> None:
        super().__init__()
        self._indices = {one.shape: torch.tensor(one.astype("int64")) for one in indices[::-1]}

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), options: Any = None
    ) -> Any:
        result = function(*args, **options or {})
        if not is_unsorted_top_k(function, args, options or {}) or not result[1].numel():
            return result
        theirs = self._indices.get(tuple(result[1].shape))
        if theirs is None:
            return result
        dim = (dict(zip(_PARAMETERS, args, strict=False)) | (options or {})).get("dim", -1)
        order = _matched(result[1].movedim(dim, -1), theirs.movedim(dim, -1)).movedim(-1, dim)
        return type(result)([one.gather(dim, order) for one in result])


def _matched(ours: torch.Tensor, theirs: torch.Tensor) -> torch.Tensor:
    """The permutation of each row of `ours` that puts shared members where `theirs` has them."""
    lengthened = 1 + int(torch.maximum(ours.max(), theirs.max()))

    def shared_first(row: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
        ranked = other.sort().values.contiguous()
        places = torch.searchsorted(ranked, row.contiguous()).clamp(max=row.shape[-1] - 1)
        return (row + lengthened * (ranked.gather(-1, places) != row)).argsort(stable=True)

    return shared_first(ours, theirs).gather(-1, shared_first(theirs, ours).argsort(stable=True))
