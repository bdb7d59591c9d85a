"""What a product loses where it quantises its activations, as `precision: int8` declares.

Each block of activations is rounded to the nearest of 255 levels that reach its largest magnitude.
The blocks are ggml's: as long as those of the weights (q8_K), or of 32 (q8_0 and q8_1). Their
scales, and the sums that offsets are multiplied by, may be kept in float16.
"""

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.blocks import BlockFormat
from nd4py.core.oracle.noise.model import Noise
from nd4py.core.oracle.rounding import Rounding, finite_size

_SHORTEST_BLOCK, _LARGEST_CODE = 32, 127
_HALF = np.finfo(np.float16)
_HALF_UNIT, _HALF_UNDERFLOW = float(_HALF.eps) / 2, float(_HALF.smallest_subnormal) / 2
# The noise test admits twice a run's errors, for other formulas. Here there is just one rounding.
_KNOWN_ROUNDING = 0.7
_TIE = 2.0**-12  # In steps: what float32 may move a quotient by, with room to spare.


def quantizing_error(
    rounding: Rounding, format: BlockFormat, x: Array, weights: Array, offsets: Array | None
) -> Array:
    """The bound, or one noisy run's error. `offsets` are `[n, group]`, if any are summed apart."""
    is_known = (np.abs(x) <= _LARGEST_CODE * float(_HALF.max)).all(-1, keepdims=True)
    x = np.where(is_known, x, 0.0)
    size, noise = np.abs(x), rounding.noise
    short, step = (_steps(size, block) for block in (_SHORTEST_BLOCK, _longest_block(format)))
    # A quotient in a half type is a few roundings off, and so may take the code beside its own.
    relative = _HALF_UNIT + 3 * rounding.intermediate_unit
    drift = np.fmin(relative + _HALF_UNDERFLOW / short, 1.0)
    most = np.minimum(size, step / 2)
    if noise is None:
        error = (most + drift * (size + most)) @ np.abs(weights).T
    else:
        noise.count_step()
        residues = _KNOWN_ROUNDING * _residues(noise, x, short, step)
        error = (residues + drift * x * _by_block(noise, x.shape)) @ weights.T
    if offsets is not None:
        sums, slack = np.abs(_sums(x, format)), _sums(most, format)
        reach = np.abs(_sums(x, format, _SHORTEST_BLOCK)).max(-1, keepdims=True)
        is_known &= reach < _HALF.max / 2
        if noise is None:
            drifts = _sums(drift, format) / format.group + _HALF_UNIT
            error += (drifts * (sums + slack) + _HALF_UNDERFLOW) @ np.abs(offsets).T
        else:
            kept = _HALF_UNIT * (sums + slack) + _HALF_UNDERFLOW * (slack > 0)
            drifted = _sums(drift * x * _by_block(noise, x.shape), format)
            error += (drifted + kept * _draw(noise, sums.shape)) @ offsets.T
    return np.where(is_known, error * (1 if noise is None else noise.gain), np.inf)


def shift_by_exact_sums(format: BlockFormat, x: Array, offsets: Array) -> tuple[Array, Array]:
    """How results move where offsets meet the sums of `x` itself, as in ggml's GPU kernels.

    The second array says how much further either way of breaking ties may move them.
    """
    x = np.where(np.isfinite(x), x, 0.0)
    step = _steps(np.abs(x), _SHORTEST_BLOCK)
    residues = _rounded(x, step) - x
    is_tie = np.abs(residues) > (0.5 - _TIE) * step
    lost = _sums(np.where(is_tie, 0, residues), format)
    return -lost @ offsets.T, _sums(is_tie * step / 2, format) @ np.abs(offsets).T


def _longest_block(format: BlockFormat) -> int:
    return max(format.size, _SHORTEST_BLOCK)


def _steps(size: Array, block: int) -> Array:
    """For each element, the distance between the levels of its block."""
    peaks = np.maximum.reduceat(size, np.arange(0, size.shape[-1], block), axis=-1)
    return np.repeat(peaks, block, axis=-1)[:, : size.shape[-1]] / _LARGEST_CODE


def _sums(x: Array, format: BlockFormat, length: int = 0) -> Array:
    return np.add.reduceat(x, np.arange(0, x.shape[-1], length or format.group), axis=-1)


def _rounded(x: Array, step: Array, shift: float = 0.0) -> Array:
    levels = np.rint(finite_size(x / step) + shift) - shift
    return np.sign(x) * levels * step


def _residues(noise: Noise, x: Array, short: Array, step: Array) -> Array:
    """Equal activations err alike, so coherent runs round: as ggml does, or to a shifted grid."""
    if not noise.is_coherent:
        return np.minimum(np.abs(x), step / 2) * _draw(noise, x.shape)
    way = noise.number // 2 % 3
    rounded = _rounded(x, short if way == 1 else step, noise.rng.random() * (way == 2))
    return np.clip(rounded - x, -np.abs(x), np.abs(x))


def _draw(noise: Noise, shape: tuple[int, ...]) -> Array:
    return noise.rng.uniform(-1, 1, () if noise.is_coherent else shape) * np.ones(shape)


def _by_block(noise: Noise, shape: tuple[int, ...]) -> Array:
    rows, length = shape
    shares = _draw(noise, (rows, -(-length // _SHORTEST_BLOCK)))
    return np.repeat(shares, _SHORTEST_BLOCK, axis=-1)[:, :length]
