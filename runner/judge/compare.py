"""Compares the values of two arrays, and describes the first element that is wrong."""

import sys
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from msgspec.structs import asdict

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType
from nd4py.runner.arrays.poison import bits_of
from nd4py.runner.errors import Failed
from nd4py.runner.judge import tolerances
from nd4py.runner.results import Element, ErrorMap, Failure, FailureKind
from nd4py.suites.model.spec import Margin, Tolerance

_BLOCK = 1 << 15  # its float64 temporaries stay in the cache
# Fewer elements are judged in less time than it takes to load a kernel, or Numba itself.
_WORTH_A_KERNEL, _WORTH_THE_COMPILER = 1 << 20, 1 << 23
# The map of wrong elements fits a terminal, and stays small in the JSON.
_MAP_ROWS, _MAP_COLUMNS = 24, 40


@dataclass
class Wanted:
    """The values that an array should hold, and how far from them it may be."""

    values: Array
    bound: Array | None = None
    """Where it is infinite anything is right, under any tolerance."""
    tolerance: Tolerance | None = None
    """In place of `bound`. With neither, the values must be exact."""
    _rounded: dict[DType, Array] = field(default_factory=dict)

    @cached_property
    def has_nan(self) -> bool:
        with np.errstate(all="ignore"):
            return dtypes.is_float(self.values.dtype) and bool(np.isnan(self.values).any())

    def within(self, bound: Array) -> "Wanted":
        """The same values under another bound."""
        return Wanted(self.values, bound, None, self._rounded)

    def rounded(self, dtype: DType) -> Array:
        if dtype not in self._rounded:
            distinct = tuple(slice(None if stride else 1) for stride in self.values.strides)
            converted = dtypes.convert(self.values[distinct], dtype)
            self._rounded[dtype] = _spread(converted, self.values.shape)
        return self._rounded[dtype]


def wrong_elements(got: Array, wanted: Wanted) -> Array | None:
    """The mask of the elements that are wrong, or `None` if none is."""
    if _passes_at_once(got, wanted):
        return None
    flat = _flattened(got, wanted)
    # Equal bits settle a block, unless rounding has changed an integer's value or NaN is refused.
    is_float = dtypes.is_float(got.dtype)
    trusts_bits = (is_float or got.dtype == wanted.values.dtype) and not (
        is_float and tolerances.rejects_nan(wanted.tolerance)
    )
    wrong = None
    with np.errstate(all="ignore"):
        for start in range(0, got.size, _BLOCK):
            block = slice(start, start + _BLOCK)
            if trusts_bits and (bits_of(flat[0][block]) == bits_of(flat[2][block])).all():
                continue
            found = _measure(flat, block, wanted).wrong
            if found.any():
                wrong = np.zeros(got.size, bool) if wrong is None else wrong
                wrong[block] = found
    return None if wrong is None else wrong.reshape(got.shape)


def _passes_at_once(got: Array, wanted: Wanted) -> bool:
    """Whether a compiled pass shows large floats to be within a tolerance."""
    least = _WORTH_A_KERNEL if "numba" in sys.modules else _WORTH_THE_COMPILER
    if got.size < least or wanted.tolerance is None:
        return False
    if not {got.dtype, wanted.values.dtype}.issubset(dtypes.FLOATS):
        return False
    from nd4py.runner.judge.one_pass import is_surely_close

    rule = asdict(wanted.tolerance) if isinstance(wanted.tolerance, Margin) else {}
    given = {key: value for key, value in rule.items() if value is not None}
    return is_surely_close(got, _spread(wanted.values, got.shape), **given)


def compare(label: str, got: Array, wanted: Wanted) -> None:
    """Raises `Failed` unless every element is right. The shapes must be equal."""
    if (wrong := wrong_elements(got, wanted)) is not None:
        raise mismatch(label, got, wanted, wrong)


def mismatch(label: str, got: Array, wanted: Wanted, wrong: Array) -> Failed:
    problem = located("mismatch", label, wrong)
    failure, first = problem.failure, int(wrong.argmax())
    flat = _flattened(got, wanted)
    with np.errstate(all="ignore"):
        found = _measure(flat, slice(first, first + 1), wanted)
    is_float = dtypes.is_float(got.dtype)
    failure.got = number(flat[0][first])
    failure.wanted = number(flat[2 if is_float else 1][first])
    failure.error, failure.bound = float(found.error[0]), float(np.ravel(found.allowed)[0])
    if is_float and tolerances.counts_ulps(wanted.tolerance):
        failure.unit = "ulps"
    failure.worst = _worst(flat, wrong, wanted)
    failure.message = f"{element_name(failure)} is {failure.got}, wanted {failure.wanted}"
    if np.isfinite(failure.error) and failure.bound:
        unit = " ULPs" if failure.unit == "ulps" else ""
        failure.message += f": off by {failure.error:.3g}{unit}, {failure.bound:.3g} allowed"
    elif np.isnan(failure.wanted) and tolerances.rejects_nan(wanted.tolerance):
        failure.message += ": under `eps` a NaN matches nothing"
    if got.size > 1:
        failure.message += f" ({failure.wrong:,} of {failure.total:,} wrong)"
    return problem


def _worst(flat: list[Any], wrong: Array, wanted: Wanted) -> Element | None:
    """The element that is the most times beyond its bound, unless that is the first wrong one."""
    places = np.flatnonzero(wrong)
    with np.errstate(all="ignore"):
        found = _measure(flat, places, wanted)
        allowed = np.broadcast_to(found.allowed, places.shape)
        error = np.nan_to_num(found.error.astype(np.float64), nan=np.inf, posinf=np.inf)
        at = int(np.argmax(error / allowed if allowed.all() else error))
    if not at:
        return None
    return Element(
        index=[int(one) for one in np.unravel_index(places[at], wrong.shape)],
        got=number(flat[0][places[at]]),
        wanted=number(flat[2 if dtypes.is_float(flat[0].dtype) else 1][places[at]]),
        error=float(found.error[at]),
        bound=float(allowed[at]),
    )


def located(kind: FailureKind, label: str, wrong: Array) -> Failed:
    """A failure with the positions of the wrong elements, and as yet no message."""
    failure = Failure(
        kind=kind,
        message="",
        array=label,
        index=[int(at) for at in np.unravel_index(wrong.argmax(), wrong.shape)],
        wrong=int(np.count_nonzero(wrong)),
        total=wrong.size,
        map=_error_map(wrong),
    )
    return Failed(failure, wrong)


def element_name(failure: Failure) -> str:
    return f"{failure.array} at {failure.index}" if failure.index else str(failure.array)


def number(element: Any) -> bool | int | float:
    """An element as a Python number, with the fewest digits that identify it in its dtype."""
    element = np.asarray(element)
    if not dtypes.is_float(element.dtype):
        return element.item()
    with np.errstate(all="ignore"):
        return float(str(element.astype(dtypes.working_dtype(element.dtype))[()]))


def _spread(array: Array, shape: Any) -> Array:
    return array if array.shape == shape else np.broadcast_to(array, shape)


def _flattened(got: Array, wanted: Wanted) -> list[Any]:
    parts = (got, wanted.values, wanted.rounded(got.dtype), wanted.bound)
    return [part if part is None else _spread(part, got.shape).reshape(-1) for part in parts]


def _measure(flat: list[Any], block: slice | Array, wanted: Wanted) -> tolerances.Measure:
    got, values, rounded = (part[block] for part in flat[:3])
    bound = None if flat[3] is None else flat[3][block]
    return tolerances.measure(got, values, rounded, bound, wanted.tolerance)


def _error_map(wrong: Array) -> ErrorMap:
    grid = wrong.reshape(-1, wrong.shape[-1] if wrong.ndim else 1)
    rows, columns = (
        np.linspace(0, size, min(size, most) + 1).astype(int)
        for size, most in zip(grid.shape, (_MAP_ROWS, _MAP_COLUMNS), strict=True)
    )
    bands = np.split(grid, rows[1:-1])
    shares = np.array(
        [[cell.mean() for cell in np.split(band, columns[1:-1], axis=1)] for band in bands]
    )
    # Rounded upward, so that one wrong element among millions still shows.
    return ErrorMap(shape=list(wrong.shape), cells=(np.ceil(shares * 1000) / 1000).tolist())
