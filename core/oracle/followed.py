"""What the kinds of array that follow rounding through plain NumPy code have in common."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from nd4py.core.arrays.types import Array
from nd4py.core.oracle.rounding import Rounding

# Roundings allowed to a library function such as exp. Good ones need one to five.
FUNCTION_ROUNDINGS = 4
EXACT = frozenset("negative positive absolute fabs sign copysign maximum minimum fmax fmin".split())  # noqa: SIM905
# The roundings of each other ufunc that is no library function.
ROUNDINGS = {
    **dict.fromkeys((*EXACT, "floor", "ceil", "trunc", "rint", "fmod"), 0),
    **dict.fromkeys(("sqrt", "square", "reciprocal", "remainder"), 1),
    **dict.fromkeys(("add", "subtract", "multiply", "divide"), 1),
}
# These move elements of their first argument, and do no arithmetic.
MOVES = frozenset(
    """reshape ravel transpose swapaxes moveaxis squeeze expand_dims broadcast_to flip roll take
    take_along_axis repeat tile concatenate stack split array_split unstack diagonal diag triu tril
    sliding_window_view pad copy atleast_1d atleast_2d matrix_transpose delete compress""".split()  # noqa: SIM905
)
# These look only at shapes, or return positions.
QUERIES = frozenset(
    "shape ndim size argmax argmin argsort nonzero argwhere count_nonzero searchsorted any all "  # noqa: SIM905
    "isneginf isposinf".split()
)
FILLS = frozenset(("zeros_like", "ones_like", "full_like", "empty_like"))


class Followed(NDArrayOperatorsMixin):
    """An array in a reference's run: `Tracked` for the bound, `Floored` or `Noisy`."""

    value: Array
    rounding: Rounding
    takes_grants = True
    """Whether what `leeway` grants is worth working out."""

    def __len__(self) -> int:
        return len(self.value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def with_more(self, error: Any) -> Any:
        """This array, off by up to `error` more. An infinite error leaves an element unknown."""
        raise NotImplementedError

    def apply(self, function: Any, inputs: Sequence[Any], roundings: float) -> Any:
        """An elementwise step, which itself errs by `roundings` roundings."""
        raise NotImplementedError

    def contract(self, linear: Callable[..., Array], factors: Sequence[Any]) -> Any:
        """A sum of products: `linear` is linear in each of `factors`."""
        raise NotImplementedError


def plain(source: Any) -> Any:
    return source.value if isinstance(source, Followed) else source


def fold_by(
    method: str, options: dict[str, Any], original: np.ufunc, ufunc: np.ufunc, *arrays: Array
) -> Array:
    """`original`'s fold, such as `reduce`, with `ufunc` in its place."""
    if ufunc is not original:
        options = {key: value for key, value in options.items() if key != "initial"}
        if method == "reduce" and ufunc.identity is None:
            options["initial"] = 0
    return getattr(ufunc, method)(*arrays, **options)


def fold_at(target: Any, key: Any, updates: Any) -> tuple[Callable[[np.ufunc, Array], Array], Any]:
    """`ufunc.at` as one fold and its terms: the target's elements, and then the updates."""
    positions = np.arange(target.size).reshape(target.shape)[key]

    def fold(combine: np.ufunc, array: Array) -> Array:
        folded = array[: target.size].copy()
        combine.at(folded, positions.ravel(), array[target.size :])
        return folded.reshape(target.shape)

    return fold, np.concatenate([target.ravel(), np.broadcast_to(updates, positions.shape).ravel()])
