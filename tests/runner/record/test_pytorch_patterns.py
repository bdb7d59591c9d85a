"""A kernel that is written in pieces is one case, which gives what the pieces gave."""

import math

import pytest

torch = pytest.importorskip("torch")
from torch.nn import functional  # noqa: E402

from tests.runner.record.watching import gives, ops_of, watched  # noqa: E402

GENERATOR = torch.Generator().manual_seed(0)


def normal(*shape):
    return torch.randn(shape, generator=GENERATOR)


X, GAIN, BIAS = normal(2, 4, 5, 8), normal(8), normal(8)
K, V, SLOPES = normal(2, 2, 7, 8), normal(2, 2, 7, 8), normal(4, 1, 7)
ANGLES = normal(5, 4)
COS, SIN = ANGLES.cos(), ANGLES.sin()
TILED, PAIRED = (
    [torch.cat([one, one], -1) for one in (COS, SIN)],
    [one.repeat_interleave(2, -1) for one in (COS, SIN)],
)
TURNS, SEEN = torch.complex(COS, SIN), torch.ones(5, 7, dtype=torch.bool).tril(2)
HIDDEN, CHANNELS = ~SEEN, normal(4, 1, 1)


def rms_norm_of_llama(x):
    wide = x.float()
    return GAIN.to(x.dtype) * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 0.1)).to(
        x.dtype
    )


def rms_norm_without_gain(x):
    return x / (0.1 + (x * x).mean(-1, keepdim=True)).sqrt()


def layer_norm_over_channels(x):
    mean = x.mean(1, keepdim=True)
    spread = (x - mean).pow(2).mean(1, keepdim=True)
    return CHANNELS * ((x - mean) / torch.sqrt(spread + 0.1)) + CHANNELS


def layer_norm_by_variance(x):
    scale = (x.var(-1, unbiased=False, keepdim=True) + 0.1).rsqrt()
    return (x - x.mean(-1, keepdim=True)) * scale * GAIN + BIAS


def gelu_new(x):
    return 0.5 * x * (1.0 + torch.tanh(math.sqrt(2.0 / math.pi) * (x + 0.044715 * x**3.0)))


def gelu_by_erf(x):
    return x * (1.0 + torch.erf(x / 1.41421356)) / 2


def silu_by_exp(x):
    return x / (1 + torch.exp(-x))


def swiglu_of_halves(x):
    gate, up = x.chunk(2, -1)
    return up * (gate * gate.sigmoid())


def rope_of_llama(x):
    return x * TILED[0] + torch.cat((-x[..., 4:], x[..., :4]), -1) * TILED[1]


def rope_of_gptj(x):
    return x * PAIRED[0] + torch.stack((-x[..., 1::2], x[..., ::2]), -1).flatten(-2) * PAIRED[1]


def rope_by_halves(x):
    first, second = x.chunk(2, -1)
    return torch.cat((first * COS - second * SIN, first * SIN + COS * second), -1)


def rope_as_complex_numbers(x):
    return torch.view_as_real(torch.view_as_complex(x.unflatten(-1, (4, 2))) * TURNS)


def repeated(shared):
    return shared[:, :, None].expand(2, 2, 2, 7, 8).reshape(2, 4, 7, 8)


def attention_of_llama(x):
    scores = x @ repeated(K).transpose(2, 3) * 0.3 + SLOPES
    return scores.softmax(-1, dtype=torch.float32).to(x.dtype) @ repeated(V)


def attention_of_gemma(x):
    scores = torch.tanh(x @ repeated(K).mT * 0.3 / 2) * 2
    return scores.masked_fill(HIDDEN, -math.inf).softmax(-1) @ repeated(V)


def attention_with_two_masks(x):
    scores = (SLOPES + torch.einsum("bhid,bhjd->bhij", x, K[:, :1].expand(2, 4, 7, 8))) / 3
    return torch.where(SEEN, scores, -1e9).softmax(-1) @ V[:, :1]


def attention_of_one_head(x):
    return functional.scaled_dot_product_attention(x[:, 0], K[:, 0], V[:, 0], is_causal=True)


def attention_with_a_bool_mask(x):
    return functional.scaled_dot_product_attention(x, K, V, SEEN, enable_gqa=True)


OPS = ("rms_norm", "layer_norm", "gelu", "silu", "swiglu", "rope", "attention")
KERNELS = [(op, one) for op in OPS for name, one in dict(globals()).items() if name.startswith(op)]


@pytest.mark.parametrize(("op", "kernel"), KERNELS)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_pieces_are_one_case(tmp_path, op, kernel, mode):
    result, cases, unmapped = watched(mode()(lambda: kernel(X)), tmp_path)
    assert (ops_of(cases), unmapped) == ([op], [])
    assert gives(cases[0], result)


@pytest.mark.parametrize(
    ("op", "kernel"),
    [
        *KERNELS,
        ("conv2d", lambda x: functional.conv2d(x, V.view(2, 4, 7, 4), padding=2)),
        ("softmax", lambda x: x.softmax(1)),
        ("layer_norm", lambda x: functional.layer_norm(x, (8,), GAIN)),
    ],
)
def test_its_backward_pass_is_one_case(tmp_path, op, kernel):
    x = X.clone().requires_grad_()
    upstream = normal(*kernel(X).shape)
    (grad,), cases, unmapped = watched(
        lambda: torch.autograd.grad(kernel(x), x, upstream.clone()), tmp_path
    )
    # Autograd pads the gradient of a part back to the whole.
    assert ([one for one in ops_of(cases) if op in one], unmapped) == ([op, f"{op}_bp"], [])
    assert set(ops_of(cases)) <= {op, f"{op}_bp", "identity", "concat"}
    grad = {swiglu_of_halves: grad[..., :4], attention_of_one_head: grad[:, 0]}.get(kernel, grad)
    assert gives(next(case for case in cases if case.op == f"{op}_bp"), grad)


def test_a_norm_that_widens_its_input_is_recorded_in_the_narrow_dtype(tmp_path):
    x = X.bfloat16()
    result, cases, _ = watched(lambda: rms_norm_of_llama(x), tmp_path)
    assert ops_of(cases) == ["cast", "rms_norm"]
    assert [one.dtype for one in cases[0].inputs] == ["bfloat16", "bfloat16"]
    assert gives(cases[0], result, 2e-2)


def test_shared_heads_are_recorded_as_the_model_holds_them(tmp_path):
    _, (case,), _ = watched(lambda: attention_of_llama(X), tmp_path, values=False)
    assert [one.shape for one in case.inputs] == [X.shape, K.shape, V.shape, SLOPES.shape]


@pytest.mark.parametrize(
    "near_miss",
    [
        lambda x: x * torch.sigmoid(1.702 * x),
        lambda x: 0.5 * x * (1 + torch.tanh(0.79 * (x + 0.044715 * x**3))),
        lambda x: x * torch.rsqrt((x + 1).pow(2).mean(-1, keepdim=True) + 0.1),
        lambda x: (x - x.mean(-1, keepdim=True)) * (x.var(-1, keepdim=True) + 0.1).rsqrt(),
        lambda x: x * TILED[0] + torch.cat((-x[..., :4], x[..., 4:]), -1) * TILED[1],
        lambda x: (x @ repeated(K).mT).softmax(-2) @ repeated(V),
        lambda x: (x @ repeated(K).mT).relu().softmax(-1) @ repeated(V),
    ],
)
def test_what_only_looks_like_a_kernel_stays_in_pieces(tmp_path, near_miss):
    _, cases, unmapped = watched(lambda: near_miss(X), tmp_path)
    assert len(cases) > 1 and not unmapped
    assert set(ops_of(cases)).isdisjoint(OPS)
