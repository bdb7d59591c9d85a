"""Non-maximum suppression: keeps the best boxes, and drops those that overlap a better one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.axes import require_rank, require_shape
from nd4py.core.arrays.types import Array
from nd4py.core.backends.engine import Engine
from nd4py.core.backends.folds import MAXIMUM
from nd4py.core.backends.steps import converted
from nd4py.core.declare import FLOAT, Drawn, Int, Like, Picker, Positional, Real, declare, promotion
from nd4py.core.declare.call import Call
from nd4py.core.declare.corners import Expect, taking
from nd4py.core.errors import require
from nd4py.core.oracle.expectation import Expected

# Three areas of two sides each, their sum and the quotient.
_OVERLAP_ROUNDINGS = 16
_ARGS = {
    "max_output": Int(low=0, samples=(100, 3, 1, 0)),
    "threshold": Real(0.5, samples=(0.3, 0.7, 0.0, 1.0)),
    "score_threshold": Real(-math.inf, samples=(0.0, 0.5)),
}


def _intersections_over_unions(boxes: Array, chosen: int) -> Array:
    low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
    areas = (high - low).prod(-1)
    shared = (np.minimum(high, high[chosen]) - np.maximum(low, low[chosen])).clip(0).prod(-1)
    return np.where(shared > 0, shared / (areas + areas[chosen] - shared), 0.0)


def _shared_length(a: float, b: float, c: float, d: float) -> float:
    return max(min(max(a, b), max(c, d)) - max(min(a, b), min(c, d)), 0.0)


def _overlap(
    y0: float, x0: float, y1: float, x1: float, v0: float, u0: float, v1: float, u1: float
) -> float:
    shared = _shared_length(y0, y1, v0, v1) * _shared_length(x0, x1, u0, u1)
    union = abs((y1 - y0) * (x1 - x0)) + abs((v1 - v0) * (u1 - u0)) - shared
    return shared / union if shared > 0.0 else 0.0


def _exceeds(value: float, limit: float, or_equals: bool) -> bool:
    return (value > limit) | (or_equals & (value == limit))


def _survives(is_alive: bool, overlap: float, threshold: float, drops_at: bool) -> bool:
    return is_alive & (not _exceeds(overlap, threshold, drops_at))


def _as_held(limit: float, values: Array) -> float:
    """Libraries hold the threshold in the working dtype, so a score of 0.4 equals one of 0.4."""
    return float(dtypes.convert(limit, dtypes.working_dtype(values.dtype)))


@dataclass(frozen=True)
class _Suppression:
    has_boxes: bool
    """Otherwise the first input is the matrix of overlaps itself."""
    drops_at: bool
    """Whether a box goes where its overlap, or its score, equals the threshold."""

    def overlaps(self, boxes: Array, chosen: int) -> Array:
        if self.has_boxes:
            return _intersections_over_unions(boxes.astype(np.float64), chosen)
        return boxes[:, chosen].astype(np.float64)

    def candidates(self, scores: Array, limit: float) -> Array:
        is_above: Any = np.greater if self.drops_at else np.greater_equal
        return is_above(scores.astype(np.float64), _as_held(limit, scores))

    def survivors(self, overlaps: Array, threshold: float) -> Array:
        return ~(overlaps >= threshold if self.drops_at else overlaps > threshold)

    def reference(
        self, boxes: Array, scores: Array, max_output: int, threshold: float, score_threshold: float
    ) -> Array:
        alive, kept = self.candidates(scores, score_threshold), list[int]()
        for index in np.argsort(-scores.astype(np.float64), kind="stable"):
            if alive[index] and len(kept) < max_output:
                kept.append(index)
                alive &= self.survivors(self.overlaps(boxes, index), _as_held(threshold, boxes))
        return np.array(kept, np.int64)

    def infer(self, boxes: Array, scores: Array, **args: Any) -> Like:
        require_rank("scores", scores.shape, 1, 1)
        name, width = ("boxes", 4) if self.has_boxes else ("overlaps", len(scores))
        if scores.size or boxes.size:
            require_shape(name, boxes.shape, (len(scores), width))
        is_share = 0 <= args["threshold"] <= 1 or not self.has_boxes
        require(is_share, f"threshold must be from 0 to 1, not {args['threshold']}")

        @np.errstate(all="ignore")
        def count() -> tuple[int]:
            return (len(self.reference(np.asarray(boxes), np.asarray(scores), **args)),)

        return Like.indices(count, usual=dtypes.INT32)

    def any_greedy_order(self, call: Call, got: Sequence[Array], expect: Expect) -> list[Expected]:
        """Equal scores come in any order, and an overlap within rounding goes either way."""
        (boxes, scores), threshold = call.inputs, _as_held(call.args["threshold"], call.inputs[0])
        unit = float(dtypes.finfo(boxes.dtype).eps) / 2 * self.has_boxes
        wide, order = scores.astype(np.float64), got[0].tolist()
        may_live = self.candidates(scores, call.args["score_threshold"])
        must_live, is_valid = may_live.copy(), True
        for index in order:
            is_valid = 0 <= index < len(wide) and may_live[index]
            if not (is_valid := is_valid and not (wide[must_live] > wide[index]).any()):
                break
            with np.errstate(all="ignore"):
                overlaps = self.overlaps(boxes, index)
            may_live &= self.survivors(overlaps * (1 - _OVERLAP_ROUNDINGS * unit), threshold)
            must_live &= self.survivors(overlaps * (1 + _OVERLAP_ROUNDINGS * unit), threshold)
            may_live[index] = must_live[index] = False
        is_valid = is_valid and (len(order) == call.args["max_output"] or not must_live.any())
        return [taking(np.asarray(is_valid), got[0], *expect(call))]

    def kernel(self, engine: Engine, out: None, boxes: Array, scores: Array, **args: Any) -> Array:
        """The host picks one box after another, and the engines strike out those it overlaps."""
        count, drops_at, kept = len(scores), np.bool_(self.drops_at), list[int]()
        order, place = engine.empty((count,), dtypes.INT64), engine.empty((1,), dtypes.INT64)
        alive, ranked = (engine.empty((count,), dtypes.BOOL) for _ in range(2))
        overlaps = engine.empty((count,), dtypes.FLOAT64)
        wide = converted(engine, boxes, dtypes.FLOAT64)
        engine.argsort(order, scores, True)
        engine.map(_exceeds, alive, scores, _as_held(args["score_threshold"], scores), ~drops_at)
        threshold, indices = _as_held(args["threshold"], boxes), np.asarray(order).tolist()
        while len(kept) < min(args["max_output"], count):
            engine.gather(ranked, alive, order)
            engine.arg_reduce(MAXIMUM, place, ranked.view(dtypes.UINT8))
            best = indices[int(np.asarray(place)[0])]
            if not np.asarray(alive[best : best + 1])[0]:
                break
            kept.append(best)
            if self.has_boxes:
                sides = [one[:, at] for one in (wide, wide[best : best + 1]) for at in range(4)]
                engine.map(_overlap, overlaps, *sides)
            column = overlaps if self.has_boxes else wide[:, best]
            engine.map(_survives, alive, alive, column, threshold, drops_at)
            engine.copy(alive[best : best + 1], False)
        return engine.asarray(np.array(kept, np.int32))

    def domain(self, pick: Picker) -> list[Drawn]:
        count = pick.size("boxes", 0, 256)

        def boxes(rng: np.random.Generator) -> Array:
            """They crowd around a few objects, as a detector's do."""
            objects = rng.uniform(0, 4, (count // 4 + 1, 2))
            centres = rng.choice(objects, count) + rng.normal(0, 0.1, (count, 2))
            halves = rng.uniform(0.4, 0.7, (count, 2))
            return np.concatenate([centres - halves, centres + halves], -1)

        first = Drawn((count, 4), make=boxes) if self.has_boxes else Drawn((count, count), (0, 1))
        # Which of two equal scores wins may change how many boxes are kept, so none are equal.
        scores = Drawn((count,), make=lambda rng: (rng.permutation(count) - count // 4) / 256)
        return [first, scores]

    def declare(self, name: str, summary: str, inputs: str) -> None:
        first = "boxes" if self.has_boxes else "overlaps"
        declare(
            self.reference,
            name,
            summary=summary,
            inputs={first: FLOAT, "scores": FLOAT},
            args=_ARGS,
            nd4j=Positional(
                inputs=f"{first} scores {inputs}",
                targs="[threshold] [score_threshold]",
                iargs="[max_output]",
                output_dtypes=(dtypes.INT64,),
            ),
            promote=promotion.none_allowed,
            infer=self.infer,
            widen=False,
            nearest=self.any_greedy_order,
            kernel=self.kernel,
            domain=self.domain,
        )


_ALL_AS_INPUTS = "[max_output] [threshold] [score_threshold]"
_Suppression(has_boxes=True, drops_at=False).declare(
    "non_max_suppression",
    "The positions of up to `max_output` boxes, best first. A box, two opposite corners, is "
    "dropped if its score is below `score_threshold`, or its intersection over union with a box "
    "that is kept exceeds `threshold`.",
    _ALL_AS_INPUTS,
)
_Suppression(has_boxes=True, drops_at=True).declare(
    "non_max_suppression_v3",
    "`non_max_suppression`, which also drops a box that is exactly at either threshold.",
    _ALL_AS_INPUTS,
)
_Suppression(has_boxes=False, drops_at=True).declare(
    "non_max_suppression_overlaps",
    "`non_max_suppression_v3`, given `overlaps[box, kept box]` in place of the boxes.",
    "[max_output]",
)
