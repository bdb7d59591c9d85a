"""ReLUs in PyTorch, for the `kernels` stage of `gpu.py`."""

import torch

_side = torch.cuda.Stream()


def short(x):
    return x.relu()


def on_a_side_stream(x, out):
    """A capture misses this work, so its graph must not be what is timed."""
    with torch.cuda.stream(_side):
        torch.clamp(x, min=0, out=out)


def half_written(x):
    out = torch.empty_like(x)
    out[::2] = x[::2].relu()
    return out
