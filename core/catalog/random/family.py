"""What the random ops share: the seed, and the counters that their kernels draw by."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from nd4py.core.arrays.types import Array, Shape
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.random_bits import fresh_key
from nd4py.core.catalog.shape.making import counting
from nd4py.core.declare import Arg, Int, Op, Positional, declare


def random_op(
    reference: Callable[..., Any],
    *,
    args: Mapping[str, Arg],
    kernel: Callable[..., Any],
    distribution: Callable[..., Any],
    nd4j: Positional | None = None,
    **fields: Any,
) -> Op:
    """Declares an op that also takes a `seed`.

    In its place the reference gets a NumPy generator `rng`, and the kernel a `key`.
    """

    def drawn(*inputs: Any, seed: int | None, **args: Any) -> Any:
        rng = np.random.default_rng(None if seed is None else seed % 2**64)
        return reference(*inputs, rng=rng, **args)

    def keyed(engine: Engine, *given: Any, seed: int | None, **args: Any) -> None:
        kernel(engine, *given, key=engine.drawn_anew(fresh_key) if seed is None else seed, **args)

    def adapt(named: dict[str, Any]) -> None:
        if nd4j and nd4j.adapt:
            nd4j.adapt(named)
        named["seed"] = named.get("seed") or None  # To ND4J, 0 means no seed.

    return declare(
        drawn,
        reference.__name__,
        family="random",
        summary=reference.__doc__,
        args={**args, "seed": Int(None)},
        nd4j=nd4j and replace(nd4j, adapt=adapt),
        widen=False,
        kernel=keyed,
        distribution=lambda *given, seed, **args: distribution(*given, **args),
        **fields,
    )


def positions(engine: Engine, shape: Shape) -> tuple[Array, int, Array]:
    """Operands `row, width, column` that broadcast to `shape`, and so take little room."""
    width = shape[-1] if shape else 1
    rows = counting(engine, prod(shape[:-1])).reshape((*shape[:-1], 1)[: len(shape)])
    return rows, width, counting(engine, width).reshape(shape[-1:])


def wide(array: Array) -> Array:
    return array.astype(np.float64)
