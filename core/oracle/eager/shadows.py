"""The float64 values behind the tensors of one run.

The reference sees ordinary tensors in its own dtypes. Each storage has a float64 twin with the
same layout, so views and writes in place need no rule, and a twin is freed with its tensor.
"""

from dataclasses import dataclass, replace

import torch
from torch.utils.weak import WeakIdKeyDictionary

HALVES = (torch.float16, torch.bfloat16)


@dataclass(frozen=True)
class Origin:
    """What the noise needs to know of where values came from."""

    is_narrow: bool = False
    """Whether they stem from a half type or a float8. A table of angles, say, stays float32."""
    is_computed: bool = False
    cast_to: torch.dtype | None = None
    """For inputs that were really rounded, which a kernel need not do before it uses them."""
    additions: int = 0
    """In the longest chain of steps that led to them. Many make an accumulator."""
    largest_term: torch.Tensor | None = None
    """For a sum of two tensors, which a kernel may regroup with a third."""

    def joined(self, other: "Origin") -> "Origin":
        return Origin(
            self.is_narrow or other.is_narrow,
            self.is_computed or other.is_computed,
            self.cast_to or other.cast_to,
            max(self.additions, other.additions),
        )


@dataclass
class _Twin:
    dtype: torch.dtype
    cells: torch.Tensor | None
    """Flat. `None` where the storage itself is float64."""
    origin: Origin
    clean: torch.Tensor | None = None
    """As `cells`, but without noise. Only some runs keep it."""
    uses: int = 0


def is_inexact(tensor: object) -> bool:
    return isinstance(tensor, torch.Tensor) and (tensor.is_floating_point() or tensor.is_complex())


def widened(dtype: torch.dtype) -> torch.dtype:
    return torch.complex128 if dtype.is_complex else torch.float64


class Shadows:
    """Finds the twin of any tensor."""

    def __init__(self) -> None:
        self._twins = WeakIdKeyDictionary()

    def wide(self, tensor: torch.Tensor) -> torch.Tensor:
        twin = self._twin(tensor)
        if twin is None or twin.cells is None:
            return tensor.detach().to(widened(tensor.dtype))
        cells = twin.cells
        if tensor.is_complex():
            cells = torch.view_as_complex(cells[: len(cells) // 2 * 2].view(-1, 2))
        view = cells.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        return view.conj() if tensor.is_conj() else view

    def clean(self, tensor: torch.Tensor) -> torch.Tensor:
        """The values without noise, where they are known."""
        twin = self._twin(tensor)
        if twin is None or twin.clean is None:
            return self.wide(tensor)
        return twin.clean.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def keep_clean(self, tensor: torch.Tensor, clean: torch.Tensor) -> None:
        """For a real tensor that was just adopted."""
        if twin := self._twin(tensor):
            alike = torch.empty_like(tensor, dtype=torch.float64).copy_(clean)
            twin.clean = alike.as_strided((alike.numel(),), (1,))

    def count_use(self, tensor: torch.Tensor) -> int:
        """How many steps have used the tensor, with this one."""
        if (twin := self._twin(tensor)) is None:
            return 1
        twin.uses += 1
        return twin.uses

    def origin(self, tensor: torch.Tensor) -> Origin:
        twin = self._twin(tensor)
        return twin.origin if twin else Origin(is_narrow=is_inexact(tensor) and tensor.itemsize < 4)

    def adopt(self, wide: torch.Tensor, dtype: torch.dtype, origin: Origin) -> torch.Tensor:
        """A new tensor of `dtype`, with `wide` as its twin."""
        tensor = wide.to(dtype)
        if tensor is wide:
            cells = None
        else:
            if wide.storage_offset() or wide.stride() != tensor.stride():
                wide = torch.empty_like(tensor, dtype=wide.dtype).copy_(wide)
            cells = wide.as_strided((wide.numel(),), (1,))
            cells = torch.view_as_real(cells).view(-1) if wide.is_complex() else cells
        self._twins[tensor.untyped_storage()] = _Twin(dtype.to_real(), cells, origin)
        return tensor

    def write(self, tensor: torch.Tensor, wide: torch.Tensor, origin: Origin) -> None:
        twin, real = self._twin(tensor), tensor.dtype.to_real()
        if twin is None:
            whole = torch.empty(0, dtype=real).set_(tensor.untyped_storage())
            cells = None if real == torch.float64 else whole.double()
            twin = self._twins[tensor.untyped_storage()] = _Twin(real, cells, self.origin(tensor))
        if twin.cells is not None:
            self.wide(tensor).copy_(wide)
        tensor.copy_(wide)
        twin.origin = replace(twin.origin.joined(origin), largest_term=None)
        twin.clean = None

    def forget(self, tensor: torch.Tensor) -> None:
        """Drops the twin of a storage that was written as integers, or resized."""
        self._twins.pop(tensor.untyped_storage(), None)

    def _twin(self, tensor: torch.Tensor) -> _Twin | None:
        twin = self._twins.get(tensor.untyped_storage())
        return twin if twin is not None and twin.dtype == tensor.dtype.to_real() else None
