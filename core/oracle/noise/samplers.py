"""Noisy runs of the reference of one call: an op's own, or the user's."""

import inspect
import math
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType
from typing import Any, Protocol

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType
from nd4py.core.declare.call import Call
from nd4py.core.oracle.float8 import Casts, Overflow, nearest_overflow
from nd4py.core.oracle.followed import plain
from nd4py.core.oracle.noise.array import Noisy
from nd4py.core.oracle.noise.model import Noise
from nd4py.core.oracle.noise.runs import deviation, noisy_errors
from nd4py.core.oracle.reference import evaluate, listed_results, reference_operands
from nd4py.core.oracle.rounding import Rounding, finite_size

# These make an array from nothing or from another, and would otherwise give a plain one.
_MAKERS = frozenset(
    "array asarray asanyarray ascontiguousarray asfortranarray zeros ones empty full eye arange "  # noqa: SIM905
    "linspace".split()
)
# A reference that takes more steps loops over elements, and following it would take too long.
_MOST_STEPS = 4000
# In half roundings: what may cancel among steps that are not followed.
_CANCELLED_HALVES = 1 / 8

RoundingFor = Callable[[Sequence[DType] | None], Rounding]
"""Takes the dtypes of the results, where the reference has its own."""


class Sampler(Protocol):
    """Gives the errors of each result in one noisy run."""

    rounding: Rounding

    def errors(self, noise: Noise) -> list[Array]: ...


class OpSampler:
    """Noisy runs of an op's reference. A bound in closed form takes no noisy step."""

    def __init__(self, call: Call, outputs: Sequence[Array | None], rounding: Rounding) -> None:
        self._call, self._outputs, self.rounding = call, outputs, rounding

    def errors(self, noise: Noise) -> list[Array]:
        op = self._call.op
        inputs, args = reference_operands(self._call, self._outputs)
        with _quietly():
            if op.bound is None:
                return noisy_errors(op.reference, noise, inputs, args, self._clean)
            errors = op.bound(replace(self.rounding, noise=noise), *inputs, **args)
        errors = errors if noise.steps else None
        listed = errors if isinstance(errors, list | tuple) else [errors] * len(self._clean)
        return [
            np.broadcast_to(0.0 if error is None else np.nan_to_num(error, nan=np.inf), one.shape)
            for error, one in zip(listed, self._clean, strict=True)
        ]

    @cached_property
    def _clean(self) -> list[Array]:
        return evaluate(self._call, self._outputs)


class Specification:
    """What the user's own code says of one call."""

    values: list[Array]
    """Floats are in float64."""
    rounding: Rounding
    dtypes: list[DType] | None = None
    """Those of the results, if the code has any but float64."""
    bounds: list[Array] | None = None
    """Only where there is no noise to judge by."""
    is_defined = True
    """It is not for the mean of nothing, or the like."""
    is_costly = False
    """Whether it is known to round, and a noisy run is worth saving."""
    eager: list[Array] | None = None
    """What it gives in the kernel's own dtypes."""
    parameters: Sequence[str] = ()
    """The names of the weights, whose gradients follow those of the inputs."""
    narrow_results: Mapping[int, DType] = MappingProxyType({})
    """The results that code without `dtypes` casts to a narrow float, by their positions."""
    float8s: Collection[DType] = ()
    """Those that it is seen to cast to."""
    overflow: Overflow | None = None
    """What those casts are taken to do, if that matters."""

    def errors(self, noise: Noise) -> list[Array]:
        return [np.zeros(value.shape) for value in self.values]

    def follow(self, results: Sequence[Array]) -> bool:
        """Where the code leaves a choice, takes that of `results`. Says whether it did."""
        return False


class UserSampler(Specification):
    """Noisy runs of any NumPy function.

    Its steps are followed as far as they can be. Where some cannot, as inside SciPy, its inputs and
    results are shaken too, by what a sum of as many terms as reach one result would lose.
    """

    def __init__(
        self,
        reference: Callable[..., Any],
        inputs: Sequence[Array],
        rounding: Rounding,
        source: Any = None,
    ) -> None:
        """`source` is the user's own function, where `reference` only arranges its arguments."""
        self._reference, self._inputs, self.rounding = reference, inputs, rounding
        self._globals = getattr(inspect.unwrap(source or reference), "__globals__", {})
        self._is_followed, self._has_unseen_steps = True, False
        with warnings.catch_warnings(record=True) as complaints, np.errstate(all="warn"):
            warnings.simplefilter("always")
            returned = self._returned(self._widened())
        self.values = self._own_values = [_as(one, dtypes.FLOAT64) for one in returned]
        self.narrow_results = {
            at: one.dtype for at, one in enumerate(returned) if dtypes.is_narrow(one.dtype)
        }
        self.float8s = set(filter(dtypes.is_float8, self.narrow_results.values()))
        self.is_defined = not (complaints and any(array.size == 0 for array in inputs))

    def follow(self, results: Sequence[Array]) -> bool:
        """NumPy's casts to a float8 do not saturate, and the kernel's may."""
        own, earlier = self._own_values, self.overflow
        self.values, self.overflow = own, None
        if any(map(_is_finite_elsewhere, results, own)):
            # Code whose steps cannot be followed keeps its own casts.
            with _quietly(), suppress(Exception):
                ways = {way: self._values_if(way) for way in Overflow}
                self.overflow = nearest_overflow(ways, results)
                self.values = ways[self.overflow]
        return self.overflow is not earlier

    def _values_if(self, overflow: Overflow) -> list[Array]:
        if overflow is Overflow.NOT_FINITE:
            return self._own_values
        noise = Noise(self.rounding, 0, gain=0.0)
        noise.casts = Casts(overflow)
        results = self._followed(noise, self._widened())
        if not noise.casts.may_overflow:
            return self._own_values
        pairs = zip(self._own_values, results, strict=True)
        return [np.where(np.isfinite(own), own, other) for own, other in pairs]

    def errors(self, noise: Noise) -> list[Array]:
        noise.casts = Casts(self.overflow)
        with _quietly():
            try:
                results = self._noisy_results(noise)
            except Exception:  # A reference need not accept other values than it was given.
                results = self.values
            if [one.shape for one in results] != [one.shape for one in self.values]:
                results = self.values
            return [deviation(noise, *pair) for pair in zip(results, self.values, strict=True)]

    def _noisy_results(self, noise: Noise) -> list[Array]:
        is_shaken = self._has_unseen_steps
        inputs = self._shaken_inputs(noise) if is_shaken else self._widened()
        if self._is_followed:
            try:
                results = self._followed(noise, inputs)
            except Exception:
                self._is_followed, noise.has_escaped = False, True
                self._has_unseen_steps = True
                return self._noisy_results(noise)
        else:
            # In the working dtype, the reference makes its own rounding errors.
            narrow = self.rounding.dtype if noise.number % 4 > 1 else dtypes.FLOAT64
            results = self._results([_as(one, narrow) for one in inputs])
        if noise.has_escaped and not is_shaken:
            self._has_unseen_steps = True
            return self._noisy_results(noise)
        noise.steps += is_shaken
        noise.has_branched |= is_shaken
        return [
            self._finished(noise, one, index) if one.dtype.kind == "f" else one
            for index, one in enumerate(results)
        ]

    def _followed(self, noise: Noise, inputs: Sequence[Array]) -> list[Array]:
        noise.steps, noise.most_steps = 0, _MOST_STEPS
        noisy = [
            one if one.dtype == bool else Noisy(one, noise, False, dtypes.is_narrow(given.dtype))
            for one, given in zip(inputs, self._inputs, strict=True)
        ]
        names = [name for name, value in self._globals.items() if value is np]
        self._globals.update(dict.fromkeys(names, _NoisyNumPy(noise)))
        try:
            return self._results(noisy)
        finally:
            self._globals.update(dict.fromkeys(names, np))

    def _shaken_inputs(self, noise: Noise) -> list[Array]:
        inputs = self._widened()
        # Squares of these may leave the working dtype's range in a step that is not seen.
        least, most = math.sqrt(self.rounding.tiny), math.sqrt(self.rounding.largest / self._terms)
        for index, array in enumerate(inputs):
            if dtypes.is_float(array.dtype):
                size = finite_size(array)
                array = noise.scattered(array, noise.unseen_share(self._terms) * size)
                if noise.number % 4 == 1:
                    array = array * np.select([size > most, abs(array) < least], [np.inf, 0], 1)
                    noise.has_overflowed |= bool((size > most).any())
                inputs[index] = np.asarray(array)
        return inputs

    def _finished(self, noise: Noise, result: Array, index: int) -> Array:
        cancelled = noise.cancelled if noise.has_called_a_function else 0.0
        if self._has_unseen_steps:
            result = noise.scattered(result, noise.unseen_share(self._terms) * finite_size(result))
            cancelled = max(noise.cancelled, _CANCELLED_HALVES * self.rounding.intermediate_unit)
        return noise.scattered(result, cancelled * self._scales[index]) if cancelled else result

    @cached_property
    def _scales(self) -> list[float]:
        return cancelling_scales(self.values, self._widened(), self._results)

    @cached_property
    def _terms(self) -> int:
        """Estimates how many input elements reach one result, by changing ever fewer of them."""
        rng, terms = np.random.default_rng(0), 1
        while terms < max((one.size for one in self._inputs), default=0):
            inputs = [
                one * np.where(rng.random(one.shape) * terms < 1 / 4, rng.uniform(1.01, 1.02), 1)
                if dtypes.is_float(one.dtype)
                else one
                for one in self._widened()
            ]
            pairs = zip(self._results(list(map(np.asarray, inputs))), self.values, strict=True)
            moved = (
                (one != value)[np.isfinite(value) & (value != 0)]
                for one, value in pairs
                if one.shape == value.shape
            )
            if not any(mask.size and mask.mean() > 0.4 for mask in moved):
                break
            terms *= 4
        return terms

    def _widened(self) -> list[Array]:
        return [_as(array, dtypes.FLOAT64) for array in self._inputs]

    def _results(self, inputs: Sequence[Any]) -> list[Array]:
        return [_as(one, dtypes.FLOAT64) for one in self._returned(inputs)]

    def _returned(self, inputs: Sequence[Any]) -> list[Array]:
        results = self._reference(*inputs)
        listed = listed_results(results) if isinstance(results, tuple) else [results]
        return [np.asarray(plain(one)) for one in listed]


class _NoisyNumPy:
    """Stands for NumPy in the reference's file, so that the arrays made there are followed too."""

    def __init__(self, noise: Noise) -> None:
        self._nothing = Noisy(np.zeros((), np.int64), noise, is_computed=False)

    def __getattr__(self, name: str) -> Any:
        found = getattr(np, name)
        if name not in _MAKERS:
            return found
        return lambda *args, **kwargs: self._nothing.moved(found, *args, **kwargs)


def cancelling_scales(
    values: Sequence[Array],
    inputs: Sequence[Array],
    run: Callable[[Sequence[Array]], Sequence[Array]],
) -> list[float]:
    """For each result, the size of the terms that may cancel in it. None exceeds 1.

    They are no larger than the inputs, nor than the result is when no input is extreme.
    """
    largest = min(1.0, max(map(_largest, inputs), default=0))
    scales = list(map(_largest, values))
    if min(scales) < largest:
        tamed = [
            np.asarray(one.clip(-1, 1), one.dtype) if dtypes.is_float(one.dtype) else one
            for one in inputs
        ]
        with suppress(Exception):  # A reference need not accept them.
            scales = list(map(max, scales, map(_largest, run(tamed))))
    return [min(scale, largest) for scale in scales]


def _is_finite_elsewhere(got: Array, value: Array) -> bool:
    """Whether the kernel has a number where the reference has none."""
    is_alike = got.shape == value.shape and dtypes.is_float(value.dtype)
    return is_alike and bool((np.isfinite(got) & ~np.isfinite(value)).any())


def _largest(array: Array) -> float:
    return float(finite_size(array).max(initial=0))


def _as(array: Array, dtype: Any) -> Array:
    """A copy of the array, in `dtype` if it holds floats."""
    return array.astype(dtype if dtypes.is_float(array.dtype) else array.dtype)


@contextmanager
def _quietly() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        yield
