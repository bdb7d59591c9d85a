"""Measures how often sound draws look suspicious, and how small a bias is caught.

    python benchmarks/random_alarms.py [--rounds N]

A false alarm needs a suspicious round and then a decisive one on fresh draws, which is too rare to
count. So this counts how often single rounds reach each level, which must be at most that level.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.declare import find_op
from nd4py.core.declare.call import bind
from nd4py.runner.errors import Failed
from nd4py.runner.judge.draws import (
    DECISIVE,
    GROWTH,
    IN_A_CASE,
    IN_A_SEARCH,
    SUSPICIOUS,
    Effort,
    Frequencies,
)
from nd4py.runner.judge.oracle import Oracle
from nd4py.suites.model.case import Invocation

RNG = np.random.default_rng(0)
LEVELS = (0.5, 0.1, 0.01, SUSPICIOUS)


class Sampler(NamedTuple):
    op: str
    inputs: list[Any]
    args: dict[str, Any]
    draw: Callable[[int], Any]
    """The results of so many calls at once."""

    def judged(self, effort: Effort, seed: int) -> tuple[Frequencies, int]:
        call, first = bind(find_op(self.op), self.inputs, self.args), self.draw(1)[0]
        frequencies = Frequencies(Oracle(Invocation(op=self.op), call, call.arrays), first, seed)
        return frequencies, frequencies.calls_for(effort, first.size)


def dropout(shape: tuple[int, ...], p: float, bias: float = 0) -> Sampler:
    def draw(calls: int) -> Any:
        return (RNG.random((calls, *shape)) >= p + bias) / np.float32(1 - p)

    return Sampler("dropout", [np.ones(shape, np.float32)], {"p": p}, draw)


def tokens(rows: int, width: int, dtype: str, factor: float = 1, **args: Any) -> Sampler:
    logits = dtypes.convert(RNG.normal(size=(rows, width)), dtypes.as_dtype(dtype))
    op = find_op("sample_logits")
    own = bind(op, [logits], args).args
    own["temperature"] *= factor

    def draw(calls: int) -> Any:
        stacked = np.broadcast_to(logits, (calls, rows, width))
        return op.reference(stacked, **own | {"seed": int(RNG.integers(2**62))})

    return Sampler(op.name, [logits], args, draw)


def normal(shape: tuple[int, ...], std: float = 1) -> Sampler:
    def draw(calls: int) -> Any:
        return RNG.normal(0, std, (calls, *shape)).astype(np.float32)

    return Sampler("random_normal", [], {"shape": shape}, draw)


def sound_samplers() -> Iterator[Sampler]:
    yield from (dropout(shape, p) for shape in ((1,), (3, 37)) for p in (0.5, 0.02))
    yield tokens(3, 5, "float32")
    yield tokens(17, 17, "float32", top_p=0.8, top_k=4, temperature=0.6)
    yield tokens(3, 37, "bfloat16", top_p=0.9)
    yield normal((3, 5))
    yield Sampler("randint", [], {"shape": (37,)}, lambda calls: RNG.integers(10, size=(calls, 37)))
    x = np.arange(9)
    yield Sampler("random_shuffle", [x], {}, lambda n: RNG.permuted(np.tile(x, (n, 1)), axis=1))


def is_caught(sampler: Sampler, seed: int) -> bool:
    frequencies, calls = sampler.judged(IN_A_CASE, seed)
    try:
        frequencies.require_due([sampler.draw(calls)], lambda count: [sampler.draw(count)])
    except Failed:
        return True
    return False


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1000, help="For each sound sampler.")
    rounds, chances = parser.parse_args().rounds, []
    for seed, sampler in enumerate(sound_samplers()):
        frequencies, calls = sampler.judged(IN_A_SEARCH, seed)
        chances += [frequencies.one_round([sampler.draw(calls)])[1].chance for _ in range(rounds)]
    shares = {level: np.mean(np.array(chances) <= level) for level in LEVELS}
    for level, share in shares.items():
        print(
            f"level {level:<6g} reached in {share * len(chances):4.0f} of {len(chances):,} rounds"
        )
    bound = (len(GROWTH) - 1) * DECISIVE + SUSPICIOUS ** (len(GROWTH) + 1)
    print(f"a false alarm has a chance of at most {bound:.2g} for each judged call")
    faults: dict[str, Callable[[float], Sampler]] = {
        "dropout of 1,000 elements, p = 0.1 plus": lambda by: dropout((1000,), 0.1, by),
        "8 rows of 50 logits, temperature times 1 plus": lambda by: tokens(
            8, 50, "float32", 1 + by
        ),
        "1,000 normals, deviation 1 plus": lambda by: normal((1000,), 1 + by),
    }
    for name, faulty in faults.items():
        sizes = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2)
        caught = (by for by in sizes if all(is_caught(faulty(by), seed) for seed in range(5)))
        print(f"caught five times in five: {name} {next(caught, 'none')}")
    return int(any(share > level for level, share in shares.items()))


if __name__ == "__main__":
    sys.exit(main())
