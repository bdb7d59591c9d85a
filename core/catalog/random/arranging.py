"""Ops that move their input at random."""

import random
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.axes import require_rank
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.random_bits import bits
from nd4py.core.backends.steps import part, sorting_order, take
from nd4py.core.catalog.random.family import random_op
from nd4py.core.catalog.shape.making import counting
from nd4py.core.declare import ANY, Ints, Like, Picker, Positional
from nd4py.core.errors import require
from nd4py.core.oracle.distributions.arrangements import Cropped, Shuffled


def random_shuffle(x: Array, rng: Any) -> Array:
    """x with its first axis in a random order. Every order is as likely as any other."""
    return x[rng.permutation(len(x))]


def _infer_shuffle(x: Array, seed: int | None) -> Like:
    require_rank("x", x.shape, 1)
    return Like(x.shape, x.dtype)


def _shuffle_kernel(engine: Engine, out: Array, x: Array, key: int) -> None:
    keys = engine.empty((x.shape[0],), dtypes.INT64)
    engine.map(bits, keys, key, counting(engine, x.shape[0]))
    take(engine, out, x, sorting_order(engine, keys))


random_op(
    random_shuffle,
    inputs={"x": ANY},
    args={},
    infer=_infer_shuffle,
    kernel=_shuffle_kernel,
    distribution=lambda rounding, x: Shuffled(x),
    domain=lambda pick: [pick.shape("x", min_rank=1)],
)


def _window(starts: Any, shape: Shape) -> list[slice]:
    return [slice(start, start + size) for start, size in zip(starts, shape, strict=True)]


def random_crop(x: Array, shape: Shape, rng: Any) -> Array:
    """A window of x with this shape. Every place for it is as likely as any other."""
    return part(x, _window(rng.integers(np.subtract(x.shape, shape) + 1), shape))


def _infer_crop(x: Array, shape: Shape, seed: int | None) -> Like:
    require_rank("x", x.shape, 1)
    fits = len(shape) == x.ndim and np.less_equal(shape, x.shape).all()
    require(fits, f"a window of shape {list(shape)} does not fit x, of shape {list(x.shape)}")
    return Like(shape, x.dtype)


def _crop_kernel(engine: Engine, out: Array, x: Array, shape: Shape, key: int) -> None:
    """The place is drawn on the host, as it decides which view is copied."""
    host = random.Random(key)
    starts = [host.randint(0, spare) for spare in np.subtract(x.shape, shape).tolist()]
    engine.copy(out, part(x, _window(starts, shape)))


def _crop_domain(pick: Picker) -> list[Any]:
    if "shape" not in pick.args:
        pick.args["shape"] = pick.shape("out", min_rank=1, max_rank=3)
    sizes = enumerate(pick.args["shape"], -len(pick.args["shape"]))
    return [tuple(size + pick.size(f"spare[{axis}]", 0, 40) for axis, size in sizes)]


random_op(
    random_crop,
    inputs={"x": ANY},
    args={"shape": Ints(low=0)},
    nd4j=Positional(inputs="x shape", iargs="[seed]"),
    infer=_infer_crop,
    kernel=_crop_kernel,
    distribution=lambda rounding, x, shape: Cropped(x, shape),
    domain=_crop_domain,
    traffic=lambda x, shape, seed: 2 * x.dtype.itemsize * int(np.prod(shape)),
)
