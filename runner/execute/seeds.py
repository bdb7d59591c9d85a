"""The seeds that a random kernel is called with."""

from collections.abc import Iterator

import numpy as np

_LIMIT = 2**30  # Any seed plus an index still fits an int32.


def scattered_seeds(run_seed: int, step: int, given: int | None) -> Iterator[int]:
    """Distinct, never 0, and far apart: many sound generators give like draws for near seeds."""
    entropy = [run_seed % 2**64, step, (given or 0) % 2**64]
    rng = np.random.default_rng(np.random.SeedSequence(entropy, spawn_key=tuple(b"seeds")))
    seen = {given}
    while True:
        for seed in rng.integers(1, _LIMIT, 64).tolist():
            if seed not in seen:
                seen.add(seed)
                yield seed
