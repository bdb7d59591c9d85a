"""PyTorch code and kernels for test_like.py."""

import time

import numpy as np
import torch
from torch import nn


def gated(x, y):
    return nn.functional.silu(x) * y


class Gated(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, y):
        ctx.save_for_backward(x, y)
        return x * torch.sigmoid(x) * y

    @staticmethod
    def backward(ctx, grad):
        return gated_backward(*ctx.saved_tensors, grad)


def gated_backward(x, y, grad):
    share = 1 / (1 + np.e**-x)
    return grad * y * share * (1 + x * (1 - share)), grad * x * share


def gated_backward_without_a_term(x, y, grad):
    share = 1 / (1 + np.e**-x)
    return grad * y * share, grad * x * share


class ReadsItsUpstreamAsDense(Gated):
    @staticmethod
    def backward(ctx, grad):
        dense = grad.as_strided(grad.shape, torch.empty(grad.shape).stride())
        return gated_backward(*ctx.saved_tensors, dense)


class DiffersInTraining(Gated):
    @staticmethod
    def forward(ctx, x, y):
        return Gated.forward(ctx, x, y) * (1.001 if any(ctx.needs_input_grad) else 1)


class GivesOneGradient(Gated):
    @staticmethod
    def backward(ctx, grad):
        return gated_backward(*ctx.saved_tensors, grad)[0], None


@torch.library.custom_op("like_code::gated", mutates_args=())
def gated_op(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return gated(x, y)


gated_op.register_autograd(
    Gated.backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs)
)


def gated_in_numpy(x, y):
    return x / (1 + np.exp(-x)) * y


def gated_into(x, y, out):
    torch.mul(x * torch.sigmoid(x), y, out=out)


def gated_in_place(x, y):
    return x.mul_(torch.sigmoid(x) * y), y * 2


def named(x, y):
    return {"gated": gated(x, y), "absent": None, "more": [x + y]}


def reordered(x, y):
    return {"more": [x + y], "absent": None, "gated": gated(x, y)}


def flat(x, y):
    return gated(x, y), x + y


class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear, self.norm = nn.Linear(width, width), nn.LayerNorm(width)

    def forward(self, x, y):
        return self.norm(self.linear(x) + y)


class Renamed(nn.Module):
    def __init__(self, width):
        super().__init__()
        shapes = [(width, width), width, width, width]
        self.weights = nn.ParameterList(torch.zeros(shape) for shape in shapes)

    def forward(self, x, y):
        weight, bias, gain, shift = self.weights
        return nn.functional.layer_norm(x @ weight.T + (bias + y), gain.shape) * gain + shift


class WithoutItsGain(Model):
    def forward(self, x, y):
        return nn.functional.layer_norm(self.linear(x) + y, y.shape[-1:]) + self.norm.bias


class WithABuffer(WithoutItsGain):
    def __init__(self, width):
        super().__init__(width)
        self.register_buffer("unused", torch.ones(1))


class FoldsItsGain(Model):
    def __init__(self, width):
        super().__init__(width)
        self.gain = self.norm.weight.tolist()

    def forward(self, x, y):
        unit = nn.functional.layer_norm(self.linear(x) + y, y.shape[-1:])
        return unit * torch.tensor(self.gain) + self.norm.bias


class Remembers(Model):
    def forward(self, x, y):
        self.last = x + getattr(self, "last", y)
        return self.last


class DetachesItsBias(Model):
    def forward(self, x, y):
        return self.norm(x @ self.linear.weight.T + self.linear.bias.detach() + y)


def get_init_inputs():
    return [8]


def normalised_mean(x, y):
    return nn.functional.layer_norm(x + y, x.shape[-1:]).mean(-1) + 1


def changes_long_inputs(x, y):
    return gated(x.mul_(2) / 2 if x.numel() > 40 else x, y)


def raises(x, y):
    raise KeyError("no such layer")


def hangs(x, y):
    time.sleep(1e6)


def drops_out(x, y):
    return nn.functional.dropout(gated(x, y))


def draws_with_numpy(x, y):
    return x * np.random.rand()


def returns_a_number(x, y):
    return float(x.sum())


def for_tensors(x, y):
    return x.softmax(dim=-1) * y


def routes_in_any_order(x, y):
    weights, experts = (x * y).softmax(-1).topk(4, sorted=False)
    return weights / weights.sum(-1, keepdim=True), experts


def routes_by_rising_index(x, y):
    experts = (x * y).topk(4).indices.sort().values
    return (x * y).gather(-1, experts).softmax(-1), experts


def routes_with_weights_in_another_order(x, y):
    return (x * y).topk(4).values.softmax(-1), routes_by_rising_index(x, y)[1]


def routes_to_the_fifth(x, y):
    experts = (x * y).topk(5).indices[:, [4, 2, 1, 0]]
    return (x * y).gather(-1, experts).softmax(-1), experts


def shares_ties(x):
    return x.amax(-1)


def takes_the_first_tie(x):
    return x.max(-1).values


def takes_the_last_tie(x):
    return x.flip(-1).max(-1).values


def gives_each_tie_all(x):
    peak = x.detach().amax(-1, keepdim=True)
    return ((x - x.detach()) * (x == peak)).sum(-1) + peak[..., 0]
