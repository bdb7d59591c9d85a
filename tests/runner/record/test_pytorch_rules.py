"""Each ATen call becomes cases whose reference, on the real inputs, gives what PyTorch gave."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")
from torch.nn import functional  # noqa: E402

from tests.runner.record.watching import gives, inputs_of, ops_of, results_of, watched  # noqa: E402

GENERATOR = torch.Generator().manual_seed(0)


def normal(*shape):
    return torch.randn(shape, generator=GENERATOR)


def smoothed(*given):
    return functional.interpolate(*given, antialias=True)


X, Y, W, B, IMAGE = normal(4, 6), normal(4, 6), normal(5, 6), normal(5), normal(2, 4, 7, 6)
FILTERS, GAIN, POSITIVE = normal(4, 2, 3, 3), normal(6), normal(4).abs()
ROWS, MASK, HALVES = torch.tensor([3, 0, 1]), X > 0, X.bfloat16()
PLACES = torch.tensor([[5, 0], [1, 2], [3, 4], [0, 1]])
# Each expression, with its ops. The last of them gives its result.
CALLS = """
functional.linear(X, W)                                           matmul
functional.linear(X, W, B)                                        xw_plus_b
torch.addmm(Y, X[:, :5], W, alpha=2, beta=0.5)                    matmul axpy
torch.einsum("bcij,bckj->bcik", IMAGE, IMAGE)                     matmul
functional.conv2d(IMAGE, FILTERS, None, 2, (1, 0), groups=2)      conv2d
functional.conv1d(IMAGE[0, :, :2], FILTERS[:, :, 0], dilation=2)  conv1d
functional.conv_transpose2d(IMAGE, FILTERS, None, 2, 1, 1)        deconv2d
functional.max_pool2d(IMAGE[0], 3, 2, 1, ceil_mode=True)          maxpool2d
functional.avg_pool2d(IMAGE, 3, 1, 1, count_include_pad=False)    avgpool2d
functional.interpolate(IMAGE, scale_factor=(1.7, 2))              resize
functional.interpolate(IMAGE[0], 11, mode="nearest-exact")        resize
functional.interpolate(IMAGE, 9, None, "bilinear", True)          resize
smoothed(IMAGE, None, 0.6, "bicubic")                             resize
smoothed(IMAGE, 4, None, "bilinear", True)                        resize
functional.adaptive_avg_pool2d(IMAGE[0], (3, 4))                  resize
functional.layer_norm(IMAGE, (7, 6), eps=0.1)                     layer_norm
functional.rms_norm(X, (6,), GAIN)                                rms_norm
functional.group_norm(IMAGE, 2, POSITIVE, POSITIVE)               group_norm
functional.batch_norm(IMAGE, POSITIVE, POSITIVE, None, POSITIVE)  batchnorm
functional.batch_norm(IMAGE, None, None, training=True)           moments batchnorm
functional.cross_entropy(X[:3], ROWS, ignore_index=0)             cross_entropy
functional.mse_loss(X, Y)                                         mean_sqerr_loss
functional.embedding(PLACES, W.T)                                 embedding
functional.gelu(X, approximate="tanh")                            gelu
functional.hardsigmoid(X)                                         hardsigmoid
functional.selu(X)                                                selu
functional.glu(X)                                                 sigmoid multiply
functional.pad(X, (2, -1), value=3)                               pad
functional.pad(IMAGE, (1, 2, 2, 0), "reflect")                    pad
functional.pixel_shuffle(IMAGE, 2)                                permute
1 - X                                                             subtract
torch.sub(X, Y, alpha=3)                                          axpy
PLACES / 4                                                        divide
PLACES > 1.5                                                      greater
2**X                                                              pow
MASK & MASK.flip(0)                                               reverse boolean_and
torch.addcdiv(X, Y, GAIN, value=0.3)                              divide axpy
torch.lerp(X, Y, 0.1)                                             subtract axpy
PLACES.clamp(1, 3)                                                maximum minimum
X.masked_fill(MASK, -2)                                           select
HALVES.float()                                                    cast
X.T.contiguous()                                                  identity
torch.cat([X, HALVES], 1)                                         concat
MASK.sum(0)                                                       reduce_sum
IMAGE.var((0, 2), keepdim=True)                                   reduce_variance
X.max(1).values                                                   argmax reduce_max
X.topk(2, 0).values                                               top_k
X[:, ROWS]                                                        gather
X[ROWS, ROWS]                                                     gather_nd
X[MASK]                                                           gather_nd
X.gather(1, PLACES[:3])                                           take_along_axis
X.scatter(1, PLACES, Y)                                           scatter_nd_update
X.index_add(0, ROWS, Y[:3])                                       scatter_add
X.masked_scatter(MASK, Y)                                         scatter_nd_update
torch.isin(PLACES, ROWS)                                          equals reduce_any
torch._foreach_mul([X], 3.0)[0]                                   multiply
"""


@pytest.mark.parametrize("line", CALLS.strip().splitlines(), ids=lambda line: line[:66].strip())
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_call_is_repeated_by_its_cases(tmp_path, line, mode):
    ops = line[66:].split()
    result, cases, unmapped = watched(mode()(lambda: eval(line[:66])), tmp_path)
    assert (ops_of(cases), unmapped) == (sorted(ops), [])
    assert gives(next(case for case in cases if case.op == ops[-1]), result)
    assert torch.equal(result, eval(line[:66]))


def test_values_are_those_before_a_later_write(tmp_path):
    def run():
        x = X.clone()
        x.exp()
        x.relu_()
        x.zero_()

    _, cases, _ = watched(run, tmp_path)
    assert ops_of(cases) == ["exp", "identity", "relu"]
    assert all(np.array_equal(inputs_of(case)[0], X) for case in cases)


def test_reading_values_leaves_a_tensor_resizable(tmp_path):
    x = normal(3)
    watched(x.exp, tmp_path)
    assert x.resize_(1000).shape == (1000,)


def test_stand_ins_are_valid_and_hold_nothing_of_the_real_values(tmp_path):
    q, hidden = normal(1, 2, 5, 4), torch.full((5, 5), -1e9).triu(1)

    def run():
        functional.embedding(PLACES, W.T)
        functional.scaled_dot_product_attention(q, q, q, hidden)
        functional.batch_norm(IMAGE, POSITIVE, POSITIVE)
        POSITIVE.rsqrt()

    _, cases, _ = watched(run, tmp_path, values=False)
    assert ops_of(cases) == ["attention", "batchnorm", "embedding", "rsqrt"]
    for case in cases:
        assert not any(one.file or one.values for one in case.inputs)
        assert np.isfinite(results_of(case)[0]).all()
    mask = inputs_of(next(case for case in cases if case.op == "attention"))[3]
    assert set(mask.ravel()) == {0, -1e9}
    assert (mask == 0).any(-1).all()


def test_autocast_is_recorded_in_the_dtypes_that_it_chose(tmp_path):
    autocast = torch.autocast("cpu", torch.bfloat16)
    _, cases, _ = watched(autocast(lambda: functional.linear(X, W)), tmp_path)
    assert ops_of(cases) == ["cast", "cast", "matmul"]
    assert {one.dtype for one in cases[0].inputs} == {"bfloat16"}


def test_what_cannot_be_mapped_is_listed_and_still_runs(tmp_path):
    sparse = X.to_sparse()
    result, cases, unmapped = watched(lambda: (torch.fft.rfft(X), sparse @ W.T), tmp_path)
    assert not cases
    assert [call.op for call in unmapped] == ["_fft_r2c", "mm"]
    assert torch.equal(result[0], torch.fft.rfft(X))


def test_the_fast_path_of_a_transformer_layer_is_opened(tmp_path):
    layer = torch.nn.TransformerEncoderLayer(6, 2, 8, batch_first=True).eval()
    padding = torch.tensor([[False, False, False, True]])
    run = torch.no_grad()(lambda: layer(X[None], src_key_padding_mask=padding))
    result, cases, unmapped = watched(run, tmp_path)
    assert not unmapped
    assert [ops_of(cases).count(op) for op in ("attention", "layer_norm")] == [1, 2]
    assert torch.equal(result, run())
