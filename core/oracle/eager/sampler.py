"""Runs of the user's PyTorch code: as it is, in float64, and with noise."""

import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.tensors import as_numpy, as_tensor
from nd4py.core.arrays.types import Array, DType
from nd4py.core.oracle.eager import rules
from nd4py.core.oracle.eager.mode import Float64Mode
from nd4py.core.oracle.eager.shadows import is_inexact
from nd4py.core.oracle.eager.unsorted import InKernelsOrder, is_unsorted_top_k
from nd4py.core.oracle.float8 import Overflow, differs, nearest_overflow
from nd4py.core.oracle.noise.model import Noise
from nd4py.core.oracle.noise.runs import deviation
from nd4py.core.oracle.noise.samplers import RoundingFor, Specification, cancelling_scales
from nd4py.core.oracle.rounding import finite_size

# Below this many rounded elements a noisy run costs little, and gives the pass its resolution.
_CHEAP = 1 << 15
# A backward kernel computes again what autograd saves, so errors that cancel there do not in it.
_RECOMPUTED = 4
_WORTH_THREADS = 1 << 20  # Input elements.
Code = Callable[[Sequence[torch.Tensor]], Sequence[torch.Tensor]]


class EagerSampler(Specification):
    """Samples a user's PyTorch code.

    The eager run says what is due and what the code itself loses, which no kernel need beat.
    """

    def __init__(
        self,
        code: Code,
        inputs: Sequence[Array],
        rounding_for: RoundingFor,
        has_gradients: bool = False,
    ) -> None:
        self._code, self._inputs, self._has_gradients = code, inputs, has_gradients
        self._order: AbstractContextManager[Any] = nullcontext()
        self._run_cleanly()
        self.dtypes: list[DType] = [result.dtype for result in self.eager]
        self.rounding = rounding_for(self.dtypes)

    def follow(self, results: Sequence[Array]) -> bool:
        indices = [one for one in results if one.dtype.kind in "iu"]
        if is_reordered := bool(self._has_free_order and indices):
            self._order = InKernelsOrder(indices)
            self._run_cleanly()
        if not (self._may_overflow and self.is_defined):
            return is_reordered
        ways = {way: self._run(Float64Mode(overflow=way), self._inputs) for way in Overflow}
        self.overflow = nearest_overflow(ways, results)
        self.values = ways[self.overflow]
        pairs = zip(ways[Overflow.NOT_FINITE], ways[Overflow.SATURATED], strict=True)
        self._overflowed = [differs(*pair) for pair in pairs]
        return True

    def _run_cleanly(self) -> None:
        tensors, mode, watcher = list(map(_copied, self._inputs)), Float64Mode(), _Watcher()
        with _threads_for(self._inputs), self._order:
            self.eager: list[Array] = list(map(as_numpy, self._code(tensors)))
        self.values = self._run(mode, self._inputs, watcher=watcher)
        self._has_escaped, self._has_free_order = bool(watcher.escapes), watcher.has_free_order
        self.float8s, self._may_overflow = mode.casts.dtypes, mode.casts.may_overflow
        self._overflowed = [np.zeros((), bool)] * len(self.values)
        """The elements that depend on whether a cast to a float8 saturates."""
        self.unfollowed = [*mode.unfollowed, *watcher.escapes]
        self.rounds, self.is_costly = mode.rounded_elements > 0, mode.rounded_elements > _CHEAP
        if [one.shape for one in self.values] != [one.shape for one in self.eager]:
            self.values, self.is_defined = self.eager, False  # Rounding has decided a shape.

    def errors(self, noise: Noise) -> list[Array]:
        is_loud = abs(noise.gain) > 1
        if self._has_gradients and self.rounding.intermediate_unit == self.rounding.unit:
            noise.gain *= 1 if self.rounding.precision else _RECOMPUTED
        jolt = noise if self._has_gradients and is_loud else None
        # That is dear, so the first run does without. A coherent run must keep its errors' signs.
        recomputes = self._has_gradients and noise.number > 0 and not noise.is_coherent
        try:
            results = self._run(Float64Mode(noise, recomputes, self.overflow), self._inputs, jolt)
        except Exception:  # The code need not accept other values than it was given.
            results = self.values
        if [one.shape for one in results] != [one.shape for one in self.values]:
            results = self.values
        with np.errstate(all="ignore"):
            return [self._errors(noise, index, result) for index, result in enumerate(results)]

    def _errors(self, noise: Noise, index: int, result: Array) -> Array:
        value, dtype, overflowed = self.values[index], self.dtypes[index], self._overflowed[index]
        own = np.where(overflowed, 0.0, deviation(noise, self.eager[index], value))
        is_undefined = np.isnan(value) & ~overflowed
        if not dtypes.is_float(dtype) or dtypes.is_float8(dtype):
            moved = own if noise.number % 8 == 1 and noise.gain else deviation(noise, result, value)
            return np.where(is_undefined, np.inf, moved)
        if self._has_escaped:
            longest = max(size for one in self._inputs for size in (1, *one.shape))
            result = rules.blurred(noise, torch.from_numpy(result), longest).numpy()
        if noise.has_called_a_function:
            result = noise.scattered(result, noise.cancelled * self._scales[index])
        errors = deviation(noise, result, value)
        if self.rounding.half is not None and self.rounding.is_strict:
            own = np.where(np.isfinite(own), 0.0, own)
        errors = np.where(np.abs(own) > np.abs(errors), own, errors)
        return np.where(is_undefined, np.inf, errors)

    @cached_property
    def _scales(self) -> list[float]:
        return cancelling_scales(
            self.values, self._inputs, lambda inputs: self._run(Float64Mode(), inputs)
        )

    def _run(
        self,
        mode: Float64Mode,
        inputs: Sequence[Array],
        noise: Noise | None = None,
        watcher: Any = None,
    ) -> list[Array]:
        """With `noise`, the inputs are moved off any kink."""
        tensors = list(map(_copied, inputs))
        if noise is not None:
            tensors = [self._off_its_kinks(mode, noise, tensor) for tensor in tensors]
        with _threads_for(inputs), _plainly(), mode, self._order, watcher or nullcontext():
            results = self._code(tensors)
        wide = (mode.shadows.wide(one) if is_inexact(one) else one for one in results)
        return [np.array(as_numpy(one), order="C") for one in wide]

    def _off_its_kinks(self, mode: Float64Mode, noise: Noise, tensor: torch.Tensor) -> torch.Tensor:
        """At a tie for a maximum, or at relu's 0, the gradient of either side is right."""
        if not tensor.is_floating_point():
            return tensor
        wide = tensor.double().numpy()
        width = self.rounding.unit * finite_size(wide) + self.rounding.smallest_normal
        moved = torch.from_numpy(np.asarray(noise.scattered(wide, width)))
        return mode.shadows.adopt(moved, tensor.dtype, mode.shadows.origin(tensor))


class _Watcher(TorchFunctionMode):
    """Notes where floats leave PyTorch, to take steps that are not seen, and any unsorted top k."""

    def __init__(self) -> None:
        super().__init__()
        self.escapes: dict[str, None] = {}
        self.has_free_order = False

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), options: Any = None
    ) -> Any:
        name = getattr(function, "__name__", "")
        if name in ("numpy", "tolist", "__array__") and is_inexact(args[0]):
            self.escapes[f"Tensor.{name}"] = None
        self.has_free_order |= is_unsorted_top_k(function, args, options or {})
        return function(*args, **options or {})


def _copied(array: Array) -> torch.Tensor:
    """A copy with the same strides, since the code may refuse some as the kernel does."""
    if not array.size or min(array.strides, default=0) < 0:
        return as_tensor(np.array(array, order="C"))
    span = sum((size - 1) * step for size, step in zip(array.shape, array.strides, strict=True))
    bits = array.view(f"u{array.itemsize}")
    cells = as_strided(bits, (span // array.itemsize + 1,), (array.itemsize,)).copy()
    return as_tensor(as_strided(cells, array.shape, array.strides).view(array.dtype))


@contextmanager
def _threads_for(inputs: Sequence[Array]) -> Iterator[None]:
    """On a busy machine, threads that wait for each other make a small op far slower."""
    threads = torch.get_num_threads()
    is_small = threads > 1 and sum(array.size for array in inputs) < _WORTH_THREADS
    if is_small:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        if is_small:
            torch.set_num_threads(threads)


@contextmanager
def _plainly() -> Iterator[None]:
    """Turns off the fused paths whose insides the dispatcher does not show."""
    was_fast, was_mkldnn = torch.backends.mha.get_fastpath_enabled(), torch.backends.mkldnn.enabled
    is_compiling = "torch._dynamo" in sys.modules
    torch.backends.mha.set_fastpath_enabled(False)
    torch.backends.mkldnn.enabled = False
    try:
        with (
            sdpa_kernel(SDPBackend.MATH),
            warnings.catch_warnings(action="ignore"),
            np.errstate(all="ignore"),
            torch.compiler.set_stance("force_eager") if is_compiling else nullcontext(),
        ):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_fast)
        torch.backends.mkldnn.enabled = was_mkldnn
