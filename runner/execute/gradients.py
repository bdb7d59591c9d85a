"""The call that gives the gradients of another: the same inputs, then the upstream gradients."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from msgspec.structs import replace

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, DType, Shape
from nd4py.core.declare import find_op
from nd4py.core.errors import OpError
from nd4py.runner.errors import CaseError
from nd4py.runner.judge.oracle import Due
from nd4py.suites.model.arrays import ArraySpec
from nd4py.suites.model.case import Backward, Invocation

_Call = TypeVar("_Call", bound=Invocation)
# A scaled loss makes gradients large, and a mean over a batch makes them small.
_SCALES = {"normal": 1.0, "large": 2.0**8, "small": 2.0**-10}


def gradient_call(forward: _Call, dues: Sequence[Due]) -> _Call:
    """The backward call for `forward`, whose expected outputs are `dues`."""
    backward = forward.backward if isinstance(forward.backward, Backward) else Backward()
    floats = [due for due in dues if dtypes.is_float(due.dtype)][: 1 if forward.op else None]
    if not floats:
        raise CaseError("`backward` needs a result of floats, and there is none")
    upstream = tuple(
        _upstream(backward, index, due.wanted.values.shape, due.dtype)
        for index, due in enumerate(floats)
    )
    changes: dict[str, Any] = {"backward": replace(backward, upstream=len(upstream))}
    if backward.kernel is not None:
        changes["kernel"] = backward.kernel
    if forward.op is not None:
        try:
            changes |= {"op": find_op(f"grad({forward.op})").name, "reference": None}
        except OpError as error:
            raise CaseError(str(error)) from None
    inputs = (*forward.inputs, *upstream)
    return replace(forward, inputs=inputs, outputs=(), expect="reference", **changes)


def _upstream(backward: Backward, index: int, shape: Shape, dtype: DType) -> ArraySpec:
    """An upstream gradient. Its values depend on its shape alone, so a saved case needs no seed."""
    values = _values(backward.values, np.random.default_rng([index, *shape]), shape)
    steps = [int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))]
    storage: dict[str, Any] = {}
    if backward.storage == "f":
        storage = {"order": "f"}
    elif backward.storage == "strided" and values.size:
        storage = {"strides": tuple(2 * step for step in steps)}
    elif backward.storage == "broadcast" and values.size:  # as `sum().backward()` gives it
        values = np.full(shape, values.flat[np.abs(values).argmax()])
        storage = {"strides": (0,) * len(shape)}
    flat: Any = dtypes.convert(values, dtype).ravel()
    return ArraySpec(dtype=dtype.name, shape=shape, values=flat, **storage)


def _values(kind: str, rng: np.random.Generator, shape: Shape) -> Array:
    if kind in _SCALES:
        return np.asarray(rng.standard_normal(shape) * _SCALES[kind])
    values = np.full(shape, float(kind == "ones"))
    values.flat[-1:] = 1.0
    return values
