"""The sizes at which kernels change their code path."""

import numpy as np

ORDINARY = (3, 5, 4, 7, 6, 2)
"""Dealt out in turn, so that the sides of an ordinary input are unequal."""

_PRIMES = (11, 13, 37, 67, 101, 251, 521, 1031)  # No block size divides them.
# Sizes that people choose, and that are no powers of two.
_ROUND = (6, 10, 12, 24, 48, 80, 96, 100, 192, 384, 768, 1000)
# Kernels have code of their own for widths that models use, such as heads of 80 and 96.
_BETWEEN_POWERS = {6, 13, 48, 80, 96, 100}
# A signed 16-bit index gives out at 2^15, and an unsigned one or a grid dimension at 2^16.
_LAST_POWER = 16
# Past the limits of 16-bit indices and grids, up to a million.
_BEYOND = (2**17 + 1, 2**18 + 1, 2**20 + 1)


def _around_powers(offset: int, first: int, last: int) -> list[int]:
    return [2**power + offset for power in range(first, last + 1)]


SHORT = tuple(
    sorted(
        {size for offset in (-1, 0, 1) for size in _around_powers(offset, 0, 7)} | _BETWEEN_POWERS
    )
)
"""From an empty axis to just over 128."""

JUST_OVER = tuple(_around_powers(1, 8, _LAST_POWER))
LONG = (
    *JUST_OVER,
    *(size for size in (*_ROUND, *_PRIMES) if size not in SHORT),
    *_around_powers(0, 8, _LAST_POWER),
    *_around_powers(-1, 8, _LAST_POWER),
    *_BEYOND,
)
"""The likeliest first: a size just over a power of two has both whole blocks and a tail."""

LADDER = tuple(sorted({*SHORT, *LONG}))
NO_LIMIT = 2**31

WIDTHS = (
    *(64, 128, 32, 16, 8, 4, 2, 1, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768),
    *(48, 80, 96, 160, 192, 320, 384, 576, 640, 768, 896, 1000, 1152, 1280, 1536, 1600, 2304, 2560),
    *(2880, 3072, 3584, 5120, 6144, 6656, 7168, 11008, 12288, 13824, 14336, 28672, 32000, 50257),
)
"""Those that a kernel may be written for alone: blocks, and the heads and layers of models."""
ROUND_WIDTHS = tuple(
    size for size in range(1, 2**14) if size <= 256 or size % 64 == 0 or size % 100 == 0
)


def random_size(rng: np.random.Generator, largest: int) -> int:
    """A size up to `largest`, with each octave equally likely and often beside a boundary."""
    size = 2 ** rng.uniform(0, np.log2(max(largest, 1) + 1))
    if rng.random() < 0.5:
        block = 2 ** max(0, int(np.log2(size)) - int(rng.integers(3)))
        size = round(size / block) * block + int(rng.integers(-1, 2))
    return max(1, min(int(size), largest))


def boundaries(size: int) -> list[int]:
    """The positions of an axis where a block of any power-of-two size starts or ends."""
    edges = [size - 1, 0, size // 2]
    for power in range(size.bit_length() - 1, 0, -1):
        block = 2**power
        tail = size // block * block
        edges += [block, block - 1, tail, tail - 1]
    return [edge for edge in dict.fromkeys(edges) if 0 <= edge < size]


def hazards_of(shape: tuple[int, ...]) -> list[str]:
    """The names of what is notable in a shape."""
    longest = max(shape, default=0)
    found = {
        "empty": 0 in shape,
        "size 1": 1 in shape,
        "primes": any(size in _PRIMES for size in shape),
        "just under a power of two": any(_is_power(size + 1) for size in shape),
        "a power of two": any(_is_power(size) for size in shape),
        "just over a power of two": any(_is_power(size - 1) for size in shape),
        "unequal sides": len(set(shape)) > 1,
        "a long axis with several rows": longest > 1024 and np.prod(shape) > longest,
        "beyond 16-bit indices": longest > 2**_LAST_POWER,
    }
    return [f"rank {len(shape)}", *(name for name, holds in found.items() if holds)]


def _is_power(size: int) -> bool:
    return size >= 8 and size.bit_count() == 1
