"""Arrays in awkward storage, inside guards that must survive."""

import numpy as np

from nd4py.core.arrays import dtypes

_GUARD = 0x5A


def random_values(rng, shape, dtype):
    """Small whole numbers, so that every order of summing gives one result."""
    return dtypes.convert(rng.integers(0 if dtype.kind in "ub" else -8, 9, shape), dtype)


class Stored:
    """`values` with their axes in any order, and unless `dense` with gaps and reversed axes."""

    def __init__(self, rng, values, dense=False, order=None):
        order = rng.permutation(values.ndim) if order is None else np.array(order)
        steps = [1 if dense else int(rng.choice([1, 1, 1, 1, 2, -1])) for _ in order]
        pads = [0 if dense else int(rng.choice([0, 0, 3])) for _ in order]
        sizes = [values.shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)]
        padded = np.add(sizes, pads).astype(int)
        self._memory = np.full((padded.prod() + 256) * values.itemsize, _GUARD, np.uint8)
        block = self._memory.view(values.dtype)[128:-128].reshape(padded)
        inner = block[(*map(slice, sizes), ...)][(*(slice(None, None, s) for s in steps), ...)]
        self.array = inner.transpose(np.argsort(order))
        self.array[...] = values

    def take(self):
        """Its values, once the bytes around them are seen to be unchanged."""
        values = self.array.copy()
        self.array.view(f"u{values.itemsize}")[...] = int.from_bytes([_GUARD] * values.itemsize)
        assert (self._memory == _GUARD).all(), "memory outside the array was written"
        return values


def random_shape(rng, size):
    """About `size` elements, on axes that are mostly tiny or just off a vector's width."""
    sizes = [1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 64, 70]
    shape = [int(one) for one in rng.choice(sizes, rng.integers(0, 4))]
    shape.insert(
        rng.integers(len(shape) + 1), -(-size // int(np.prod(shape))) + int(rng.integers(3))
    )
    return tuple(shape)
