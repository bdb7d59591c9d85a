"""The ops behind `interpolate`, and adaptive average pooling."""

from functools import partial
from typing import Any

from nd4py.core.errors import require
from nd4py.runner.record.calls import Operand
from nd4py.runner.record.pytorch.rules.operands import reshaped
from nd4py.runner.record.pytorch.rules.table import RULES, Calls, call

_NEAREST = {"coordinates": "asymmetric", "nearest_mode": "floor"}
_ANTIALIASED = {"antialias": True, "exclude_outside": True}
_FILTERS: dict[str, dict[str, Any]] = {
    **{f"upsample_nearest{rank}d": _NEAREST for rank in (1, 2, 3)},
    **{
        f"_upsample_nearest_exact{rank}d": {"nearest_mode": "round_prefer_ceil"}
        for rank in (1, 2, 3)
    },
    **{
        f"upsample_{name}": {"mode": "linear"} for name in ("linear1d", "bilinear2d", "trilinear3d")
    },
    "upsample_bicubic2d": {"mode": "cubic"},
    "_upsample_bilinear2d_aa": {"mode": "linear", **_ANTIALIASED},
    "_upsample_bicubic2d_aa": {"mode": "cubic", "cubic_coefficient": -0.5, **_ANTIALIASED},
    "_upsample_lanczos2d_aa": {"mode": "lanczos3", **_ANTIALIASED},
}


def _upsample(
    filtering: dict[str, Any], x: Operand, out: Operand, align_corners: bool = False, **others: Any
) -> Calls:
    sizes, lengths = x.shape[2:], out.shape[2:]
    if align_corners and "antialias" not in filtering:
        return call("resize", x, sizes=lengths, coordinates="align_corners", **filtering)
    given = [one for name, one in others.items() if name.startswith("scales")]
    if align_corners:  # With antialiasing PyTorch spaces the outputs so, but aligns no corner.
        require(min(*sizes, *lengths) > 1, "aligns the corners of a single pixel")
        given = [(length - 1) / (size - 1) for size, length in zip(sizes, lengths, strict=True)]
    if not any(given):
        return call("resize", x, sizes=lengths, **filtering)
    axes = list(zip(given, sizes, lengths, strict=True))
    scales = tuple(scale or length / size for scale, size, length in axes)
    is_implied = all(scale and int(scale * size) == length for scale, size, length in axes)
    return call("resize", x, sizes=None if is_implied else lengths, scales=scales, **filtering)


def _adaptive_pool(rank: int, x: Operand, out: Operand) -> Calls:
    batch = (1,) * (rank + 2 - len(x.shape))
    pooled = call("resize", reshaped(x, batch + x.shape), sizes=out.shape[-rank:], mode="adaptive")
    return pooled._replace(results=[(out.dtype, batch + out.shape)])


RULES.update({name: partial(_upsample, filtering) for name, filtering in _FILTERS.items()})
RULES.update({f"_adaptive_avg_pool{rank}d": partial(_adaptive_pool, rank) for rank in (2, 3)})
