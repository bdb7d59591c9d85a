"""The judge beside what people write by hand: the op in float64, and then `assert_close`."""

import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from targets.records import Figure, side_by_side

Shapes = list[tuple[int, ...]]
_ROWS = [(1024, 4096)], [(1001, 4190)]
_CALLS: dict[str, Sequence[Shapes]] = {
    "softmax": _ROWS,
    "rms_norm": [[x, x[-1:]] for (x,) in _ROWS],
    "gelu": _ROWS,
    "matmul": ([(1024, 1024)] * 2, [(1000, 1100), (1100, 977)]),
    "attention": ([(1, 8, 1024, 64)] * 3, [(2, 3, 1111, 80)] * 3),
}
# Each multiplies the work by ten.
_TENFOLD: dict[str, Shapes] = {
    "softmax": [(10240, 4096)],
    "matmul": [(2206, 2206)] * 2,
    "attention": [(1, 8, 3238, 64)] * 3,
}


def beside_assert_close(
    ops: Sequence[str], wanted: Callable[[str], bool], threads: int, budget: float
) -> Iterator[Figure]:
    for op in ops:
        for shapes in _CALLS[op]:
            if wanted(name := f"assert_computes {op} {'x'.join(map(str, shapes[0]))}"):
                ours, theirs, size = _contenders(op, shapes)
                figure = side_by_side(name, ours, {"torch": theirs}, threads, budget)
                figure.remark = f"peak {1 + _peak(ours) / size:.1f}× the arrays"
                yield figure


def growth(wanted: Callable[[str], bool], threads: int, budget: float) -> Iterator[Figure]:
    """Ten judgements of a small call stand as the peer of one of ten times the work."""
    for op in filter(wanted, _TENFOLD):
        small, large = (_contenders(op, shapes)[0] for shapes in (_CALLS[op][0], _TENFOLD[op]))
        peers = {"ten small calls": lambda small=small: [small() for _ in range(10)]}
        figure = side_by_side(f"assert_computes {op}", large, peers, threads, budget)
        figure.remark = f"memory grows {_peak(large) / _peak(small):.1f}×"
        yield figure


def _contenders(op: str, shapes: Shapes) -> tuple[Callable[[], Any], Callable[[], Any], int]:
    """Ours, the check by hand, and the bytes of the call's arrays."""
    import torch
    from torch.nn import functional

    from nd4py.runner.testing import assert_computes

    functions: dict[str, Any] = {
        "softmax": partial(functional.softmax, dim=-1),
        "rms_norm": lambda x, gain: functional.rms_norm(x, gain.shape, gain, 1e-5),
        "gelu": functional.gelu,
        "matmul": torch.matmul,
        "attention": functional.scaled_dot_product_attention,
    }
    generator = torch.Generator().manual_seed(0)
    inputs = [torch.randn(shape, generator=generator) for shape in shapes]
    got = functions[op](*inputs)

    def by_hand() -> None:
        due = functions[op](*(one.double() for one in inputs))
        torch.testing.assert_close(got, due.float(), rtol=1e-3, atol=1e-3)

    size = sum(one.nbytes for one in (got, *inputs))
    return partial(assert_computes, got, op, *inputs), by_hand, size


def _peak(call: Callable[[], object]) -> int:
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
