"""Holds a kernel to its reference on small integers, whose sums are exact in any order."""

import numpy as np

from nd4py.core import ops

_GUARD = 99


def stored(values, order=None, step=1):
    """The values inside a larger array of guard cells, with the axes laid out in this order."""
    order = range(values.ndim) if order is None else order
    shape = [values.shape[axis] * abs(step) + 3 for axis in order]
    inner = tuple(slice(1, -2) for _ in shape)
    every = tuple(slice(None, None, step) for _ in shape)
    view = np.full(shape, _GUARD, values.dtype)[inner][every].transpose(np.argsort(order))
    view[...] = values
    return view


def dense(values):
    return values


def padded(values):
    return stored(values)


def transposed(values):
    return stored(values, [*range(values.ndim - 2), values.ndim - 1, values.ndim - 2])


def scattered(values):
    return stored(values, step=-2)


def assert_exact(op, shapes, dtype="float32", store=dense, high=4, **args):
    """Three calls on different values, since the third is replayed from a recording of the second.

    `store` lays out every array, or is a list with one for each input and then the output.
    """
    function, rng = getattr(ops, op), np.random.default_rng(0)
    stores = store if isinstance(store, list) else [store] * (len(shapes) + 1)
    for _ in range(3):
        inputs = [
            None if shape is None else lay(rng.integers(-high, high, shape).astype(dtype))
            for shape, lay in zip(shapes, stores, strict=False)
        ]
        inputs = [array for array in inputs if array is not None]
        named = {"grad": inputs.pop()} if op.endswith("_bp") else {}
        wanted = function(*inputs, **named, **args, target="reference")
        if named:
            # By position where it can be, because only such calls are replayed.
            given = (*inputs, named.pop("grad")) if None not in shapes else inputs
            got = function(*given, **named, **args)
        else:
            got = function(*inputs, **args, out=stores[-1](np.full_like(wanted, _GUARD)))
            _assert_guards_survive(got)
        for one, other in zip(
            *(r if isinstance(r, tuple) else (r,) for r in (got, wanted)), strict=True
        ):
            np.testing.assert_array_equal(one, other, strict=True)


def _assert_guards_survive(out):
    if out.base is not None:
        kept = out.copy()
        out[...] = _GUARD
        assert (out.base == _GUARD).all()
        out[...] = kept
