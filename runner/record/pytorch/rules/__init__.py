"""For each ATen op, the calls of our ops that repeat it."""

from nd4py.runner.record.pytorch.rules import (
    drawing,
    image,
    indexing,
    layers,
    moves,
    pointwise,
    recurrent,
    reductions,
)
from nd4py.runner.record.pytorch.rules.table import RULES

__all__ = [
    "RULES",
    "drawing",
    "image",
    "indexing",
    "layers",
    "moves",
    "pointwise",
    "recurrent",
    "reductions",
]
