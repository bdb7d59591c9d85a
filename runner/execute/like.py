"""PyTorch code as the specification: runs it, and blames it for its own faults."""

import random
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.tensors import as_numpy, as_tensor, is_tensor
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.errors import Unsupported
from nd4py.core.oracle.noise.samplers import RoundingFor, Specification
from nd4py.runner.arrays.poison import bits_of
from nd4py.runner.errors import CaseError, NoSpecification, summary_of, trace_of
from nd4py.runner.execute.context import CaseContext
from nd4py.runner.targets.user.autograd import (
    flattened,
    float_positions,
    gradients,
    zeros_for_none,
)
from nd4py.runner.workers.watchdog import clock
from nd4py.suites.model.address import Address
from nd4py.suites.model.case import Invocation

# Eager code is slower than a kernel, and a noisy run takes some tens of eager ones.
_TIMEOUTS_PER_RUN, _TIMEOUTS_PER_NOISY_RUN = 2, 40
# Results that are this near for unrelated inputs pass the loosest tolerance in common use.
_ALIKE = 1e-2
_NEARLY_CONSTANT = (
    "the result of {name} hardly depends on its inputs, so a kernel that ignores them may pass"
)
_FIRST = 8
_searched: Counter[str | None] = Counter()
"""How many calls of searches each specification has had in this process."""
_probed: set[str] = set()
"""The specifications whose dependence on their inputs a search has looked at."""


def sample_like(
    invocation: Invocation,
    context: CaseContext,
    args: dict[str, Any],
    inputs: Sequence[Array | None],
    rounding_for: RoundingFor,
) -> Specification:
    """Runs the code as it is and in float64. Raises `CaseError` if it is no specification."""
    with clock.compiling():
        from nd4py.core.oracle.eager.mode import DrawsRandomNumbers
        from nd4py.core.oracle.eager.sampler import EagerSampler

    code = _Code(invocation, context, args, inputs)
    try:
        sampler = EagerSampler(code, code.arrays, rounding_for, bool(code.upstream))
    except (CaseError, Unsupported):
        raise
    except DrawsRandomNumbers as error:
        raise code.draws(str(error)) from None
    except (Exception, SystemExit) as error:
        raise CaseError(f"{code.name} raised {summary_of(error)}", trace_of(error)) from None
    if code.upstream:
        sampler.follow(context.results)  # those of the forward call
    if sampler.unfollowed:
        ops = ", ".join(sampler.unfollowed)
        context.warn(f"rounding is not followed through {ops}, so the limits there are estimates")
    if context.is_search and not code.upstream:
        _searched[invocation.like] += 1
    # A search has its resolution from its first calls.
    sampler.is_costly |= (
        sampler.rounds and context.is_search and _searched[invocation.like] > _FIRST
    )
    if code.is_nearly_constant(context.is_search):
        context.warn(_NEARLY_CONSTANT.format(name=code.name))
    sampler.parameters = list(code.built.parameters)
    return sampler


class _Code:
    """The user's function or module, from flat tensors to flat tensors."""

    def __init__(
        self,
        invocation: Invocation,
        context: CaseContext,
        args: dict[str, Any],
        inputs: Sequence[Array | None],
    ) -> None:
        assert invocation.like is not None
        self._address = invocation.like
        self.name = f"the reference {Address.parse(invocation.like).short}"
        self.built, self._function, self._signature = context.code.like(invocation, inputs)
        self.upstream = invocation.upstream_count
        self._signature.warnings(inputs[: len(inputs) - self.upstream])
        self.arrays = [array for array in inputs if array is not None]
        self._args, self._inplace, self._timeout = args, invocation.inplace, context.timeout
        self._has_run = False

    def __call__(self, tensors: Sequence[Any]) -> list[Any]:
        if self._has_run:
            with clock.blaming("the judge", _TIMEOUTS_PER_NOISY_RUN * self._timeout):
                return self._results(tensors)
        self._has_run, generators, state = True, _generators(), _state(self.built.function)
        with clock.blaming("the reference", _TIMEOUTS_PER_RUN * self._timeout):
            results = self._results(tensors)
        if _generators() != generators:
            raise self.draws("NumPy's or Python's generator")
        self._require_unchanged(tensors)
        if _state(self.built.function) != state:
            self._require_settled()
        return results

    def is_nearly_constant(self, only_once: bool) -> bool:
        """Tries two unrelated sets of floats. An axis of one element proves nothing."""
        floats = [array for array in self.arrays if dtypes.is_float(array.dtype)]
        if self.upstream or not floats or min(floats[0].shape[1:] or floats[0].shape or [0]) < 2:
            return False
        if only_once and self._address in _probed:
            return False
        _probed.add(self._address)
        rng = np.random.default_rng(0)
        try:
            first, second = self._flat_results(rng.random), self._flat_results(rng.standard_normal)
        except Exception:  # The code need not accept them.
            return False
        with np.errstate(all="ignore"):
            least = np.sqrt(first.size) * np.finfo(np.float32).eps
            is_alike = first.shape == second.shape and first.size > 0
            return (
                is_alike
                and np.linalg.norm(first - second) <= _ALIKE * np.linalg.norm(first) + least
            )

    def _flat_results(self, draw: Callable[[Shape], Any]) -> Array:
        arrays = (
            dtypes.made_to_fit(draw(one.shape), one.dtype) if dtypes.is_float(one.dtype) else one
            for one in self.arrays
        )
        results = self([as_tensor(np.array(one, order="C")) for one in arrays])
        return np.concatenate([as_numpy(one).astype(np.float64).ravel() for one in results])

    def draws(self, source: str) -> CaseError:
        return NoSpecification(
            f"{self.name} draws random numbers ({source}), so no kernel can repeat it;"
            " pass them in as an input"
        )

    def _results(self, tensors: Sequence[Any]) -> list[Any]:
        if not self.upstream:
            return self._forward(tensors)
        inputs, upstream = tensors[: -self.upstream], tensors[-self.upstream :]
        places, parameters = float_positions(inputs), list(self.built.parameters.values())
        found = gradients(self._forward, inputs, places, parameters, upstream)
        return zeros_for_none(found, [*(inputs[at] for at in places), *parameters])

    def _forward(self, tensors: Sequence[Any]) -> list[Any]:
        returned = self._signature.bound(self._function, tensors, None, self._args)()
        written = [tensors[at] for at in self._inplace]
        others = [one for one in flattened(returned) if not any(one is own for own in written)]
        for result in (*written, *others) or [returned]:
            if not is_tensor(result) or result.is_sparse or not _is_supported(result.dtype):
                what = f"a tensor of {result.dtype}" if is_tensor(result) else type(result).__name__
                raise NoSpecification(f"{self.name} returned {what}, which nd4py cannot judge")
        return [*written, *others]

    def _require_settled(self) -> None:
        """A table that a module makes on its first call is no state."""
        state = _state(self.built.function)
        self([as_tensor(np.array(one, order="C")) for one in self.arrays])
        if _state(self.built.function) != state:
            raise NoSpecification(
                f"{self.name} keeps state from call to call; pass that in as an input"
            )

    def _require_unchanged(self, tensors: Sequence[Any]) -> None:
        for at, (tensor, array) in enumerate(zip(tensors, self.arrays, strict=True)):
            now = as_numpy(tensor)
            is_same = now.shape == array.shape and np.array_equal(bits_of(now), bits_of(array))
            if not is_same and at not in self._inplace:
                hint = f"clone it first, or say --inplace {at} if the kernel is to do so too"
                raise NoSpecification(f"{self.name} changed its input {at}; {hint}")


def _is_supported(dtype: Any) -> bool:
    return any(str(dtype) == f"torch.{ours.name}" for ours in dtypes.RECORDS)


def _state(module: Any) -> list[Any]:
    """Changes when a module writes one of its tensors, or takes another in its place."""
    parts = module.modules() if hasattr(module, "modules") else ()
    held = (one for part in parts for one in (*vars(part).values(), *part._buffers.values()))
    return [(id(one), one._version) for one in held if is_tensor(one)]


def _generators() -> tuple[Any, ...]:
    _, keys, *rest = np.random.get_state()
    return np.asarray(keys).tobytes(), *rest, random.getstate()
