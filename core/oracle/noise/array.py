"""Arrays that pick up rounding errors at random on their way through plain NumPy code."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial, partialmethod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.oracle import followed, propagation
from nd4py.core.oracle.followed import EXACT, FUNCTION_ROUNDINGS, ROUNDINGS, Followed, plain
from nd4py.core.oracle.noise import ties
from nd4py.core.oracle.noise.model import ACCUMULATOR, Noise
from nd4py.core.oracle.noise.steps import is_float, noisy_step
from nd4py.core.oracle.noise.sums import error_of_running_mean, error_of_sum
from nd4py.core.oracle.rounding import finite_size, is_held_by

_WITHOUT_ARITHMETIC = (
    followed.MOVES
    | followed.QUERIES
    | followed.FILLS
    | frozenset(
        """where select clip sort partition max min amax amin nanmax nanmin nan_to_num copyto put
        put_along_axis putmask fill_diagonal hstack vstack dstack column_stack block append insert
        hsplit vsplit fliplr flipud rot90 broadcast_arrays meshgrid flatnonzero digitize unique isin
        result_type can_cast iscomplexobj isrealobj real array_equal""".split()  # noqa: SIM905
    )
)
_JUMPING = frozenset(
    "floor ceil trunc rint fmod remainder floor_divide sign signbit copysign heaviside "  # noqa: SIM905
    "arctan2".split()
)
# For each sum of products, the positions of the arguments in which it is linear.
_SUMS = {
    **dict.fromkeys(("sum", "cumsum", "trace"), slice(1)),
    **dict.fromkeys("dot vdot inner outer tensordot convolve correlate".split(), slice(2)),  # noqa: SIM905
    "einsum": slice(1, None),
}
_CHOICES = {
    one.__name__: one for one in (ties.argmax, ties.argmin, ties.argsort, ties.argpartition)
}


class Noisy(Followed):
    """The values of one noisy run. What cannot be followed is run plainly, and noted in `noise`."""

    def __init__(
        self, value: Any, noise: Noise, is_computed: bool = True, is_narrow: bool = False
    ) -> None:
        self.value, self.noise, self.rounding = np.asarray(value), noise, noise.rounding
        self.is_computed = is_computed
        self.is_narrow = is_narrow
        """Whether it stems from data of a half type. A table of angles, say, is kept in float32."""
        self.additions = 0
        """In the longest chain of steps that led to it. Many make an accumulator."""
        self._largest_term: Array | None = None
        """Of a chain of additions, which a kernel may regroup."""
        self._drift: Array | None = None
        """The error of a mean. A running mean has another at each element."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self.value, name)
        if name in _SUMS or name in _CHOICES or name in _COMPOSITES:
            return partial(getattr(np, name), self)
        if name in ("item", "tolist", "tobytes", "view", "flat", "data", "ctypes"):
            self._escape()
            return found
        return partial(self.moved, found) if callable(found) else self._like(found, [self])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        self._escape()
        return np.array(self.value, dtype, copy=copy)

    def _as_number(self, convert: Callable[[Any], Any]) -> Any:
        self._escape()
        return convert(self.value[()])

    __float__ = partialmethod(_as_number, float)
    __int__ = partialmethod(_as_number, int)
    __index__ = partialmethod(_as_number, operator.index)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        return self._like(self.value[_unwrapped(key)], [self])

    def __setitem__(self, key: Any, source: Any) -> None:
        self.value[_unwrapped(key)] = _unwrapped(source)
        for one in _noisy_in(source):
            self.is_computed |= one.is_computed
            self.is_narrow |= one.is_narrow

    def astype(self, dtype: Any, *args: Any, **kwargs: Any) -> Any:
        value, dtype = self.value, np.dtype(dtype)
        if is_float(value) and (dtype.kind in "iu" or dtypes.is_float8(dtype)):
            value, self.noise.has_branched = self._consumed([self])[0], True
            if dtypes.is_float8(dtype):
                value = self.noise.casts.made(value.astype(np.float64), value.astype(dtype))
        elif dtypes.is_float(dtype) and dtype.itemsize < value.itemsize:
            # The kernel need not round where the reference does.
            lost = np.where(is_held_by(value, dtype), 0.0, float(dtypes.finfo(dtype).eps) / 2)
            value = self.noise.shaken(value, lost * finite_size(value))
            self.noise.count_step()
        return self._like(value.astype(dtype, *args, **kwargs), [self])

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        (out, *_), where = kwargs.pop("out", (None,)), True
        if method == "at":
            return self._fold_at(ufunc, *inputs)
        if method != "__call__":
            result = self._fold(ufunc, method, inputs, kwargs)
        elif ufunc.signature is not None:
            result = self.contract(partial(ufunc, **kwargs), inputs)
        else:
            where = plain(kwargs.pop("where", True))
            step = partial(ufunc, **kwargs) if kwargs else ufunc
            result = self.apply(step, inputs, ROUNDINGS.get(ufunc.__name__, FUNCTION_ROUNDINGS))
        if out is None:
            return result
        np.copyto(plain(out), plain(result), "unsafe", where)
        if isinstance(out, Noisy) and isinstance(result, Noisy):
            out.is_computed, out.is_narrow = True, out.is_narrow or result.is_narrow
            out.additions = result.additions
        # `total += term` goes on with what is returned, even if `total` was a plain array.
        return out if isinstance(out, Noisy) else self._like(out, [result])

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        name = function.__name__
        if name in _SUMS:
            where = _SUMS[name]

            def linear(*factors: Array) -> Array:
                others = list(_unwrapped(args))
                others[where] = factors
                return function(*others, **_unwrapped(kwargs))

            if "out" not in kwargs:
                return self.contract(linear, args[where])
        elif name in _CHOICES:
            return _CHOICES[name](self.noise, self._compared(args[:1])[0], *args[1:], **kwargs)
        elif name in _COMPOSITES:
            try:
                return _COMPOSITES[name](*args, **kwargs)
            except TypeError:  # It has an option that is not followed.
                pass
        self.noise.has_escaped |= name not in _WITHOUT_ARITHMETIC
        self.noise.has_branched |= name in ("searchsorted", "digitize", "unique", "isin")
        return self.moved(function, *args, **kwargs)

    def with_more(self, error: Any) -> Noisy:
        is_known = np.isfinite(error)
        width = np.where(is_known, error, 0.0)
        value = np.broadcast_to(self.value, np.broadcast_shapes(self.shape, width.shape))
        return self._computed(np.where(is_known, self.noise.shaken(value, width), np.nan), [self])

    def apply(self, function: Any, inputs: Sequence[Any], roundings: float) -> Any:
        name = getattr(function, "__name__", "")
        self.noise.has_branched |= name in _JUMPING
        if name == "power" and type(inputs[1]) in (int, float) and inputs[1] == 2:
            roundings = ROUNDINGS["square"]
        if name in EXACT or name.startswith(("is", "logical", "signbit")):
            return self.moved(function, *inputs)
        if name.startswith(("less", "greater", "equal", "not_equal")):
            return function(*self._compared(inputs))
        if getattr(function, "nout", 1) > 1:
            self._escape()
            return self.moved(function, *inputs)
        operands = self._consumed(inputs)
        value = noisy_step(self.noise, function, operands, roundings) if roundings else None
        result = self._computed(function(*operands) if value is None else value, inputs)
        if not isinstance(result, Noisy) or not is_float(result.value):
            return result
        if function in (np.add, np.subtract):
            result.additions += 1
            result._regroup(inputs)
        elif function is np.divide and result._is_stored:  # It may multiply by a reciprocal.
            result.value = self.noise.stored(result.value)
        return result

    def contract(self, linear: Callable[..., Array], factors: Sequence[Any]) -> Any:
        operands = [np.asarray(one) for one in self._consumed(factors, len(factors) > 1)]
        total = np.asarray(linear(*operands))
        if is_float(total):
            noisy = total + error_of_sum(self.noise, linear, operands, total)
            total = noisy.astype(total.dtype, copy=False)
        return self._computed(total, factors)

    def moved(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """The result of a function that adds no error."""
        result = function(*_unwrapped(args), **_unwrapped(kwargs))
        return self._like(result, [self, *_noisy_in(args)])

    @property
    def _is_stored(self) -> bool:
        return self.is_narrow and self.rounding.stored is not None

    def _escape(self) -> None:
        self.noise.has_escaped |= is_float(self.value)

    def _like(self, result: Any, sources: Sequence[Any]) -> Any:
        """`result` as a noisy array. Integers are noisy only if they stem from noisy integers."""
        if isinstance(result, list | tuple) and any(isinstance(one, np.ndarray) for one in result):
            return [self._like(one, sources) for one in result]
        if not isinstance(result, np.ndarray | np.generic):
            return result
        noisy = list(_noisy_in(sources))
        if not is_float(result):
            self.noise.has_escaped |= result.dtype.kind == "c"
            if result.dtype.kind not in "iu" or all(is_float(one.value) for one in noisy):
                return result
        is_computed = any(one.is_computed for one in noisy)
        made = Noisy(result, self.noise, is_computed, any(one.is_narrow for one in noisy))
        made.additions = max((one.additions for one in noisy), default=0)
        return made

    def _computed(self, value: Any, sources: Sequence[Any]) -> Any:
        result = self._like(value, sources)
        if isinstance(result, Noisy):
            result.is_computed = True
            self.noise.count_step()
        return result

    def _consumed(self, sources: Sequence[Any], is_product: bool = False) -> list[Any]:
        """The operands as an inexact step of a kernel sees them."""
        rounding, noise = self.rounding, self.noise
        is_stored = any(one._is_stored for one in _noisy_in(sources))
        operands = []
        for source in sources:
            value = _unwrapped(source)
            is_input = isinstance(source, Noisy) and not source.is_computed
            if isinstance(value, list | tuple):
                value = np.asarray(value)
            if is_float(value):
                wide = np.asarray(value)
                if is_input and (error := rounding.of_operand(wide)) is not None:
                    wide = noise.truncated(wide, error)
                elif is_product and rounding.precision is not None and not is_input:
                    wide = noise.truncated(wide, rounding.operand_step(wide))
                is_sum = getattr(source, "additions", 0) >= ACCUMULATOR and not is_product
                may_round = not is_sum and (rounding.rounds_inputs or not is_input)
                if is_stored and rounding.stored and may_round:
                    is_computed = isinstance(source, Noisy) and source.is_computed
                    is_held = np.False_ if is_computed else is_held_by(wide, rounding.stored)
                    wide = wide if is_held.all() else np.where(is_held, wide, noise.stored(wide))
                # A Python number stays one, so that NumPy promotes as it does without noise.
                value = (
                    float(wide) if type(value) is float else wide.astype(value.dtype, copy=False)
                )
            operands.append(value)
        return operands

    def _compared(self, sources: Sequence[Any]) -> list[Any]:
        """The operands of a comparison. Coherent runs round them, so equal values stay equal."""
        values = _unwrapped(sources)
        self.noise.has_branched |= any(map(is_float, values))
        if not self.noise.is_coherent:
            return values
        is_stored = any(one._is_stored and one.is_computed for one in _noisy_in(sources))
        held = self.rounding.stored if is_stored else self.rounding.dtype
        return [
            np.asarray(one).astype(held).astype(np.float64) if is_float(one) else one
            for one in values
        ]

    def _regroup(self, terms: Sequence[Any]) -> None:
        """Adds what a sum or difference loses where a kernel takes its terms otherwise."""
        sizes = (
            [finite_size(plain(term)) for term in terms]
            if self._is_stored and self.additions < ACCUMULATOR
            else []
        )
        for term, other in zip(terms, sizes[::-1] or (None, None), strict=True):
            if not isinstance(term, Noisy):
                continue
            if term._drift is not None and term.size < self.size:
                self.value = self.value + term._drift * self.noise.signs(self.shape)
            if other is not None and term._largest_term is not None:
                self.value = self.noise.stored(self.value, np.maximum(term._largest_term, other))
        self._largest_term = np.maximum(*sizes) if sizes else None

    def _fold(self, ufunc: Any, method: str, inputs: Sequence[Any], options: Any) -> Any:
        if method == "outer":
            left, right = inputs
            return ufunc(np.reshape(left, np.shape(left) + (1,) * np.ndim(right)), right)

        def fold(combine: np.ufunc, array: Array) -> Array:
            arrays = array, *_unwrapped(inputs[1:])
            return followed.fold_by(method, _unwrapped(options), ufunc, combine, *arrays)

        return self._folded(ufunc, fold, inputs[0])

    def _fold_at(self, ufunc: Any, target: Any, key: Any, updates: Any) -> None:
        target[...] = self._folded(ufunc, *followed.fold_at(target, _unwrapped(key), updates))

    def _folded(self, ufunc: Any, fold: propagation.Folding, terms: Any) -> Any:
        if ufunc is np.add:
            return self.contract(partial(fold, ufunc), [terms])
        if ufunc is not np.multiply or not is_float(plain(terms)):
            self.noise.has_escaped |= ufunc.__name__ not in EXACT and is_float(plain(terms))
            return self.moved(fold, ufunc, terms)
        factors = propagation.Operand(self._consumed([terms])[0], None)
        product = self._computed(np.asarray(fold(ufunc, factors.value)), [terms])
        return product.with_more(propagation.of_folded_product(fold, factors, self.rounding) / 2)

    def _mean(self, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Noisy:
        axes = normalize_axis_tuple(range(self.ndim) if axis is None else axis, self.ndim)
        count = math.prod(self.shape[one] for one in axes)
        terms = self if is_float(self.value) else self.astype(np.float64)
        mean = np.sum(terms, axes, dtype, keepdims=keepdims)
        rows = np.moveaxis(terms.value, axes, range(-len(axes), 0)).reshape(mean.size, count)
        value = mean.value / count + error_of_running_mean(self.noise, rows).reshape(mean.shape)
        # Each term may be divided first, and underflow.
        mean.value = self.noise.shaken(value, np.sqrt(count) * self.rounding.tiny * (value != 0))
        if mean._is_stored:  # The sum may be kept before it is divided.
            mean.value = self.noise.stored(mean.value)
        elif self.noise.number % 4 < 2:  # It cancels at half the elements, so not in every run.
            drift = value - rows.mean(-1).reshape(mean.shape)
            mean._drift = np.where(np.isfinite(drift), drift, 0.0)
        return mean


def _variance(
    x: Noisy, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False
) -> Any:
    total = np.sum(np.square(x - x._mean(axis, keepdims=True)), axis, dtype, keepdims=keepdims)
    return total / np.float64(max(x.size / max(total.size, 1) - ddof, 0))


def _norm(x: Noisy, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord is not None and not (ord == 2 and (isinstance(axis, int) or x.ndim == 1)):
        raise TypeError("only the Euclidean norm is followed")
    return np.sqrt(np.sum(np.square(x), axis, keepdims=keepdims))


def _round(x: Noisy, decimals: int = 0) -> Any:
    if not is_float(x.value):
        return x.moved(np.round, x, decimals)
    return np.rint(x * 10.0**decimals) / 10.0**decimals if decimals else np.rint(x)


def _cumprod(x: Noisy, axis: int | None = None) -> Any:
    return np.multiply.accumulate(x.ravel() if axis is None else x, axis or 0)


_COMPOSITES: dict[str, Callable[..., Any]] = {
    "mean": Noisy._mean,
    "var": _variance,
    "std": lambda *args, **kwargs: np.sqrt(_variance(*args, **kwargs)),
    "norm": _norm,
    "round": _round,
    "around": _round,
    "prod": lambda x, axis=None, **options: np.multiply.reduce(x, axis, **options),
    "cumprod": _cumprod,
}


def _unwrapped(given: Any) -> Any:
    if isinstance(given, list | tuple):
        return (list if isinstance(given, list) else tuple)(map(_unwrapped, given))
    if isinstance(given, dict):
        return {key: _unwrapped(value) for key, value in given.items()}
    return plain(given)


def _noisy_in(given: Any) -> Iterator[Noisy]:
    if isinstance(given, Noisy):
        yield given
    elif isinstance(given, list | tuple):
        for one in given:
            yield from _noisy_in(one)
