"""Copies, casts, and the ops that join, pad or repeat."""

from functools import partial
from typing import Any

from nd4py.core.errors import require
from nd4py.runner.record.calls import Operand
from nd4py.runner.record.pytorch.rules.operands import expanded, promoted, reshaped, viewed
from nd4py.runner.record.pytorch.rules.table import RULES, Calls, call, rule


@rule("clone _to_copy")
def _copy(x: Operand, out: Operand) -> Calls:
    return call("identity", x) if x.dtype == out.dtype else call("cast", x, dtype=out.dtype)


@rule("copy")
def _copy_from(src: Any, out: Operand) -> Calls:
    source = src if isinstance(src, Operand) else promoted(out.dtype, src)[0]
    extra = max(len(source.shape) - len(out.shape), 0)
    return _copy(expanded(reshaped(source, source.shape[extra:]), out.shape), out)


def _join(op: str, x: tuple[Operand, ...], dim: int, out: Operand) -> Calls:
    """PyTorch lets an empty vector stand for an empty array of any rank."""
    parts = [one for one in x if one.shape != (0,)]
    return call(op, *promoted(out.dtype, *parts), axis=dim)


RULES["cat"], RULES["stack"] = partial(_join, "concat"), partial(_join, "stack")


def _pad(mode: str, x: Operand, pad: Any = None, padding: Any = None, value: Any = 0) -> Calls:
    """PyTorch starts from the last axis, and crops where a size is negative."""
    sizes = [*(pad or padding or ()), *[0] * 2 * len(x.shape)][: 2 * len(x.shape)]
    pairs = list(zip(sizes[::2], sizes[1::2], strict=True))[::-1]
    kept = tuple(slice(max(-before, 0), min(after, 0) or None) for before, after in pairs)
    added = [(max(before, 0), max(after, 0)) for before, after in pairs]
    return call("pad", viewed(x, lambda x: x[kept]), padding=added, mode=mode, value=value)


RULES["constant_pad_nd"] = partial(_pad, "constant")
for _rank in (1, 2, 3):
    RULES[f"reflection_pad{_rank}d"] = partial(_pad, "reflect")
    RULES[f"replication_pad{_rank}d"] = partial(_pad, "edge")


@rule("repeat")
def _tile(x: Operand, repeats: tuple[int, ...]) -> Calls:
    shape = (1,) * (len(repeats) - len(x.shape)) + x.shape
    return call("tile", reshaped(x, shape), reps=repeats)


@rule("flip")
def _flip(x: Operand, dims: tuple[int, ...]) -> Calls:
    return call("reverse", x, axis=dims) if dims and x.shape else call("identity", x)


@rule("roll")
def _roll(x: Operand, shifts: tuple[int, ...], dims: tuple[int, ...]) -> Calls:
    return call("roll", x, shift=shifts, axis=dims or None)


def _triangle(op: str, x: Operand, diagonal: int) -> Calls:
    return call(op, x, k=diagonal)


RULES |= {name: partial(_triangle, name) for name in ("tril", "triu")}


@rule("pixel_shuffle")
def _pixel_shuffle(x: Operand, upscale_factor: int) -> Calls:
    """Our `depth_to_space` orders the channels otherwise."""
    require(len(x.shape) > 2, "has no channels")
    blocks = (-1, upscale_factor, upscale_factor, *x.shape[-2:])
    return [call("permute", reshaped(x, blocks), axes=(0, 3, 1, 4, 2))]


@rule("pixel_unshuffle")
def _pixel_unshuffle(x: Operand, downscale_factor: int, out: Operand) -> Calls:
    blocks = (-1, out.shape[-2], downscale_factor, out.shape[-1], downscale_factor)
    return [call("permute", reshaped(x, blocks), axes=(0, 2, 4, 1, 3))]
