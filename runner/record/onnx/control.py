"""Control flow, followed as these inputs lead it. `run(body, *inputs)` gives a body's outputs."""

from collections.abc import Callable
from itertools import count
from typing import Any, TypeAlias

import numpy as np

from nd4py.runner.record.onnx.graph import Graph

Run: TypeAlias = Callable[..., list[Any]]


def _if(run: Run, condition: Any, *, then_branch: Graph, else_branch: Graph) -> list[Any]:
    return run(then_branch if condition.item() else else_branch)


def _stacked(rows: list[Any], axis: int = 0) -> Any:
    return np.stack(rows, axis) if rows else np.empty(0, np.float32)


def _loop(run: Run, trips: Any = None, goes_on: Any = None, *given: Any, body: Graph) -> list[Any]:
    state, steps = list(given), []
    condition = np.array(True) if goes_on is None else goes_on
    for trip in count() if trips is None else range(trips.item()):
        if not condition.item():
            break
        condition, *made = run(body, np.array(trip, np.int64), condition, *state)
        state = made[: len(state)]
        steps.append(made[len(state) :])
    scanned = range(len(body.outputs) - len(state) - 1)
    return state + [_stacked([step[index] for step in steps]) for index in scanned]


def _scan(run: Run, *inputs: Any, body: Graph, num_scan_inputs: int, **ways: Any) -> list[Any]:
    def way(side: str, index: int) -> tuple[int, slice]:
        axis, is_backward = (
            ways[key][index] if key in ways else 0
            for key in (f"scan_{side}_axes", f"scan_{side}_directions")
        )
        return axis, slice(None, None, -1 if is_backward else 1)

    state, sequences, steps = list(inputs[:-num_scan_inputs]), [], []
    for index, x in enumerate(inputs[-num_scan_inputs:]):
        axis, order = way("input", index)
        sequences.append(np.moveaxis(x, axis, 0)[order])
    for items in zip(*sequences, strict=False):
        made = run(body, *state, *(np.asarray(item, order="C") for item in items))
        state = made[: len(state)]
        steps.append(made[len(state) :])
    ends = [way("output", index) for index in range(len(body.outputs) - len(state))]
    return state + [
        _stacked([step[index] for step in steps[order]], axis)
        for index, (axis, order) in enumerate(ends)
    ]


CONTROL: dict[str, Callable[..., list[Any]]] = {"If": _if, "Loop": _loop, "Scan": _scan}
