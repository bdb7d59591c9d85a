"""Tables of offsets, made once for each layout."""

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np

from nd4py.core.arrays.types import Array, Shape
from nd4py.core.backends.cpu.runtime.programs import table


class Move(NamedTuple):
    """A run of one row of an image, and the cell of a buffer that it is copied to or from."""

    source: Any
    cell: Any
    length: Any


def offsets(indices: Any, steps: Any) -> Array:
    """The flat offset of every combination of these indices, in row-major order."""
    scaled = (
        np.asarray(index, np.int64) * step for index, step in zip(indices, steps, strict=True)
    )
    return reduce(np.add.outer, scaled, np.zeros(1, np.int64)).ravel()


def row_major_steps(shape: Sequence[int]) -> list[int]:
    return [prod(shape[axis + 1 :]) for axis in range(len(shape))]


def run_inside(first: int, stride: int, count: int, size: int, cell: int = 0) -> Move:
    """Of `count` positions from `first` on, whose cells start at `cell`, those within an axis."""
    skipped = max(0, -(first // stride))
    length = min(count, -((first - size) // stride)) - skipped
    return Move(first + skipped * stride, cell + skipped, max(length, 0))


def moves_of(runs: Sequence[Sequence[Move]], stride: Shape, steps: Shape, cell_steps: Any) -> Array:
    """A table of `Move`s, from the runs along each axis."""
    sources, cells = [], []
    for axis, step in zip(runs[:-1], stride, strict=False):
        sources.append(np.concatenate([run.source + step * np.arange(run.length) for run in axis]))
        cells.append(np.concatenate([run.cell + np.arange(run.length) for run in axis]))
    last = table([run for run in runs[-1] if run.length]).reshape(-1, 3)
    columns = offsets([*sources, last[:, 0]], steps), offsets([*cells, last[:, 1]], cell_steps)
    return np.stack([*columns, np.resize(last[:, 2], len(columns[0]))], axis=1)


def joined(parts: Sequence[Array]) -> tuple[Array, list[tuple[int, int]]]:
    """The tables one after another, and the first and last row of each."""
    edges = np.cumsum([0, *map(len, parts)]).tolist()
    return np.concatenate(parts), list(pairwise(edges))
