"""The rows that are not one op. Where there are two implementations, their results must agree."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np

from targets.records import Figure, side_by_side

Filter = Callable[[str], bool]


def word2vec(rows: Sequence[str], wanted: Filter, threads: int, budget: float) -> Iterator[Figure]:
    """Seconds for a million words. `word2vec.py quality` compares the results."""
    from word2vec import speeds

    for row, ours, theirs in speeds(list(filter(wanted, rows)), threads):
        yield Figure(
            case=f"{row}, a million words",
            threads=threads,
            seconds=1e6 / ours,
            peers={"gensim": 1e6 / theirs},
            ratios={"gensim": ours / theirs},
        )


def comparing(wanted: Filter, threads: int, budget: float) -> Iterator[Figure]:
    from nd4py.runner.testing import assert_close

    got = np.random.default_rng(0).standard_normal(10_000_000, np.float32)
    near = np.nextafter(got, np.float32(0))
    peers = {"assert_allclose": partial(np.testing.assert_allclose, got, near, 1e-6)}
    for name, rule in (("2 ULP", {"ulps": 2}), ("rtol 1e-6", {"rtol": 1e-6}), ("the default", {})):
        if wanted(name := f"assert_close within {name}"):
            yield side_by_side(
                name, partial(assert_close, got, near, **rule), peers, threads, budget
            )


def training(wanted: Filter, threads: int, budget: float) -> Iterator[Figure]:
    import torch

    from nd4py.core.network import BatchNorm, Convolution, Dense, MaxPooling, Network

    convolution = Convolution(channels=3, activation="tanh")
    layers = [convolution, MaxPooling(), BatchNorm(), convolution, Dense(10)]
    for batch, side in ((32, 28), (37, 31)):
        if not wanted(name := f"batch {batch} of {side}x{side}"):
            continue
        rng = np.random.default_rng(0)
        images, classes = rng.random((batch, 1, side, side), np.float32), np.arange(batch) % 10
        network = Network(layers, (1, side, side), dtype="float32")
        peers = {
            f"torch{label}": _torch_step(network.parameters(), images, classes, layout)
            for label, layout in (("", torch.contiguous_format), (" nhwc", torch.channels_last))
        }
        ours = partial(network.fit, images, np.eye(10, dtype=np.float32)[classes])
        for _ in range(2):  # the second score shows that the updates agree
            np.testing.assert_allclose([step() for step in peers.values()], ours(), rtol=1e-3)
        yield side_by_side(name, ours, peers, threads, budget)


def _torch_step(start: dict[str, Any], images: Any, classes: Any, layout: Any) -> Any:
    import torch
    from torch.nn import functional

    held = {name: torch.tensor(values) for name, values in start.items()}
    held |= {name: held[name].contiguous(memory_format=layout) for name in ("W0", "W3")}
    mean, variance = held.pop("mean2"), 100 ** held.pop("log10stdev2")
    trained = [values.requires_grad_() for values in held.values()]
    images, classes = torch.tensor(images).contiguous(memory_format=layout), torch.tensor(classes)

    def step() -> float:
        x = functional.conv2d(functional.pad(images, (0, 1, 0, 1)), held["W0"], held["b0"]).tanh()
        x = functional.max_pool2d(functional.pad(x, (0, 1, 0, 1), value=-torch.inf), 2, 1)
        x = functional.batch_norm(x, mean, variance, held["gamma2"], held["beta2"], True, eps=1e-3)
        x = functional.conv2d(functional.pad(x, (0, 1, 0, 1)), held["W3"], held["b3"]).tanh()
        loss = functional.cross_entropy(torch.addmm(held["b4"], x.flatten(1), held["W4"]), classes)
        gradients = torch.autograd.grad(loss, trained)
        with torch.no_grad():
            torch._foreach_add_(trained, gradients, alpha=-0.01)
        return loss.item()

    return step


_GROWING: dict[str, tuple[Callable[[int], list[tuple[int, ...]]], int, int]] = {
    "exp": (lambda n: [(n,)], 10_000_000, 100_000_000),
    "softmax": (lambda n: [(n, 1000)], 10_000, 100_000),
    "reduce_sum": (lambda n: [(n, 1000)], 20_000, 200_000),
    "matmul": (lambda n: [(n, n)] * 2, 640, 1379),
    "conv2d": (lambda n: [(n, 64, 56, 56), (3, 3, 64, 64)], 2, 20),
    "attention": (lambda n: [(1, 2, n, 64)] * 3, 1024, 3238),
}
"""For each op its shapes, and two sizes that part its work tenfold. Both outgrow the caches."""


def growth(wanted: Filter, threads: int, budget: float) -> Iterator[Figure]:
    """Ten calls on a small problem stand as the peer of one call on ten times the work."""
    from nd4py.core import ops

    rng = np.random.default_rng(0)
    for name in filter(wanted, _GROWING):
        shapes, *sizes = _GROWING[name]
        small, large = (
            partial(getattr(ops, name), *(rng.random(shape, np.float32) for shape in shapes(size)))
            for size in sizes
        )
        figure = side_by_side(
            name, large, {"ten small calls": partial(_ten_times, small)}, threads, budget
        )
        figure.remark = f"memory grows {_memory_of(large) / _memory_of(small):.1f}×"
        yield figure


def _memory_of(call: Callable[[], object]) -> int:
    """With no memory left from earlier calls to recycle."""
    from nd4py.core.backends.cpu.runtime import memory
    from nd4py.runner.bench.machine.caches import peak_growth

    _in_use = call(), call()  # A repeated call would else write over its last results.
    with patch.multiple(memory, _blocks=[], _huge_blocks=[]):
        return peak_growth(call)


def _ten_times(call: Callable[[], object]) -> None:
    for _ in range(10):
        call()
