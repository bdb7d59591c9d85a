"""Any PyTorch code is a specification: a float64 version passes, and a small fault does not."""

import pytest

from nd4py.core.arrays.tensors import as_numpy
from nd4py.runner.errors import Failed
from nd4py.runner.judge.oracle import Oracle
from nd4py.runner.judge.values import judge_values, require_count
from nd4py.suites.model.case import Invocation

torch = pytest.importorskip("torch")
F = torch.nn.functional


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def listed(results):
    return list(results) if isinstance(results, tuple) else [results]


class Judge:
    def __init__(self, code, *inputs, has_gradients=False):
        from nd4py.core.oracle.eager.sampler import EagerSampler

        def sample(arrays, rounding_for):
            return EagerSampler(lambda xs: listed(code(*xs)), arrays, rounding_for, has_gradients)

        self.oracle = Oracle(Invocation(), None, list(map(as_numpy, inputs)), reference=sample)

    def passes(self, *results):
        arrays = list(map(as_numpy, results))
        try:
            require_count(self.oracle, arrays)
            sights = [judge_values(self.oracle, arrays, index) for index in range(len(arrays))]
        except Failed as problem:
            assert problem.failure.kind == "mismatch"
            self.message = problem.failure.message
            return False
        assert not any(sight.is_blind for sight in sights)
        return True


def in_place(x):
    y = x.clone()
    y[:, ::2].mul_(3).add_(x[:, 1::2])
    y.t()[0] = y.sum(1)
    y[y > 2] = 0.5
    return y.exp_()


def by_its_values(x):
    rows = [row.cumsum(0) if row[0] > 0 else row / row.abs().max().item() for row in x]
    return torch.stack(rows)


def rotated(x):
    angles = torch.arange(len(x))[:, None] * 100.0 ** -(torch.arange(16) / 16)
    turns = torch.polar(torch.ones_like(angles), angles)
    pairs = torch.view_as_complex(x.to(torch.promote_types(x.dtype, torch.float32)).view(-1, 16, 2))
    return torch.view_as_real(pairs * turns).flatten(1).to(x.dtype)


def image(x):
    return x.view(1, 4, 8, 8)


CODE = {
    "gated": lambda x: F.silu(x @ x.T) * F.gelu(x[:, :8]),
    "norms": lambda x: F.layer_norm(x, (32,)) + F.rms_norm(x, (32,)) + F.normalize(x),
    "group norm": lambda x: F.group_norm(image(x), 2) + F.instance_norm(image(x)),
    "attention": lambda x: F.scaled_dot_product_attention(*[image(x)] * 3, is_causal=True),
    "loss": lambda x: F.cross_entropy(x, torch.arange(8), label_smoothing=0.1),
    "convolution": lambda x: F.conv2d(image(x), x.view(16, 4, 2, 2), x[0, :16], padding=1),
    "pooling": lambda x: F.avg_pool2d(image(x), 2) * F.max_pool2d(image(x), 2),
    "resizing": lambda x: F.interpolate(image(x), scale_factor=1.5, mode="bilinear"),
    "statistics": lambda x: x.std(0) + x.logsumexp(0) + (1 + x / 8).prod(0),
    "scatter": lambda x: x[:3].index_add(0, torch.arange(8) % 3, x),
    "embedding": lambda x: F.embedding(torch.tensor([1, 1, 5]), x) * x[0],
    "einsum": lambda x: torch.einsum("ij,ik,ik->jk", x, x, x),
    "top k": lambda x: x.topk(4).values.softmax(-1),
    "in place": in_place,
    "by its values": by_its_values,
    "complex": rotated,
}


@pytest.mark.parametrize("name", CODE)
@pytest.mark.parametrize(
    ("dtype", "fault"), [(torch.float32, 1.001), (torch.bfloat16, 1.25)], ids=str
)
def test_exact_and_eager_results_pass_and_wrong_ones_fail(name, dtype, fault):
    code, x = CODE[name], normal(8, 32, dtype=dtype)
    judge, exact = Judge(code, x), code(x.double())
    assert judge.passes(exact.to(dtype))
    assert judge.passes(code(x))
    assert not judge.passes((exact * fault).to(dtype))
    assert not judge.oracle.specification.unfollowed


@pytest.mark.parametrize("name", sorted(CODE.keys() - {"in place"}))
def test_so_do_gradients(name):
    def gradient(x):
        result = CODE[name](x.requires_grad_())
        return torch.autograd.grad(result, x, normal_like(result))[0]

    def normal_like(result):
        return upstream.to(result.dtype)

    x = normal(8, 32)
    upstream = normal(1, *CODE[name](x).shape)[0]
    judge, exact = Judge(gradient, x, has_gradients=True), gradient(x.double())
    assert judge.passes(exact.float())
    assert not judge.passes((exact * 1.001).float())
    assert not judge.oracle.specification.unfollowed


def test_a_failure_says_how_far_off_the_kernel_and_the_eager_code_are():
    x = normal(8, 32, dtype=torch.bfloat16)
    judge = Judge(lambda x: x * x, x)
    assert not judge.passes(x * x * 1.1)
    assert "the kernel is 10% off, and the eager code 0.1" in judge.message


def test_an_op_that_no_rule_knows_is_named_and_still_judged():
    x = normal(6, 6)
    judge = Judge(torch.linalg.matrix_exp, x)
    assert judge.passes(torch.linalg.matrix_exp(x.double()).float())
    assert not judge.passes(torch.linalg.matrix_exp(x) * 1.01)
    assert judge.oracle.specification.unfollowed == ["linalg_matrix_exp"]


def test_a_solver_may_reach_the_zeros_of_a_sparse_result_by_cancelling():
    x, turn = torch.zeros(40, 40), torch.linalg.qr(normal(40, 40)).Q
    x[:4, :4] = normal(4, 4) + 3 * torch.eye(4)
    judge = Judge(torch.linalg.matrix_exp, x)
    turned = turn.T @ torch.linalg.matrix_exp((turn @ x @ turn.T).double()).float() @ turn
    right = torch.linalg.matrix_exp(x)
    assert judge.passes(torch.where(right == 0, turned / 16, right))
    assert not judge.passes(right + 1e-3) and not judge.passes(right * 1.01)


def test_only_the_inverse_of_a_matrix_that_is_singular_in_float32_goes_unjudged():
    x = normal(3, 60, 60) + 20 * torch.eye(60)
    x[0] = 1 + normal(60, 60).abs() * 1e-7
    judge, right = Judge(torch.linalg.inv, x), torch.linalg.inv(x)
    assert judge.passes(right * torch.tensor([-300, 1, 1]).view(3, 1, 1))
    assert not judge.passes(right * torch.tensor([1, 1, 1.001]).view(3, 1, 1))


def test_an_inverse_that_overflows_may_have_nan_anywhere():
    x = torch.tensor([[0, 0, 1e-38], [2e-39, 0, 0], [-4e-39, 1e-38, 0]])
    x = torch.stack([x, torch.eye(3), torch.eye(3)])
    assert Judge(torch.linalg.inv, x).passes(torch.linalg.inv(x.mT).mT)


def test_a_tensor_that_pytorch_fills_without_an_op_keeps_its_values():
    def loss(x):
        return F.ctc_loss(x[:, None].log_softmax(-1), torch.tensor([[1, 2, 3]]), (16,), (3,))

    x = normal(16, 8)
    judge = Judge(loss, x)
    assert judge.passes(loss(x.double()).float()) and not judge.passes(loss(x) * 1.01)


def test_a_tie_of_a_top_k_may_go_either_way_and_a_wrong_member_fails():
    x = torch.tensor([[0.0, 3, 1, 1, 1, -2]])
    judge = Judge(lambda x: x.softmax(-1).topk(2).indices, x)
    assert all(judge.passes(torch.tensor([[1, tied]])) for tied in (2, 3, 4))
    assert not any(judge.passes(torch.tensor([wrong])) for wrong in ([1, 0], [2, 3], [1, 1]))


def test_either_code_passes_at_a_rounding_boundary():
    judge = Judge(lambda x: (x / 0.3).round().to(torch.int8), torch.tensor([2.5, 7.2]) * 0.3)
    assert all(judge.passes(torch.tensor([code, 7], dtype=torch.int8)) for code in (2, 3))
    assert not judge.passes(torch.tensor([2, 8], dtype=torch.int8))


def test_either_slope_passes_at_a_kink():
    def gradient(x):
        return torch.autograd.grad(x.requires_grad_().relu().sum(), x)[0]

    judge = Judge(gradient, torch.tensor([-1.0, 0, 2]), has_gradients=True)
    assert all(judge.passes(torch.tensor([0, slope, 1])) for slope in (0.0, 0.5, 1.0))
    assert not judge.passes(torch.tensor([1.0, 0, 1]))


def test_an_element_that_the_code_itself_overflows_is_not_judged():
    def norm(x):
        return x / (x * x).sum(-1, keepdim=True).sqrt()

    x = normal(2, 8, dtype=torch.float16) * torch.tensor([[300], [1]], dtype=torch.float16)
    judge = Judge(norm, x)
    assert judge.passes(norm(x)) and judge.passes(norm(x.float()).half())
    assert not judge.passes(norm(x) * 1.1)


def test_the_state_of_a_scan_may_not_be_kept_in_a_half_type():
    def scan(x, kept=lambda state: state):
        state = torch.zeros(x.shape[1])
        for row in x.float():
            state = kept(state + row)
        return state.to(x.dtype)

    x = normal(200, 16, dtype=torch.bfloat16).abs()
    judge = Judge(scan, x)
    assert judge.passes(x.float().sum(0).bfloat16())
    assert not judge.passes(scan(x, lambda state: state.bfloat16().float()))


def test_the_exact_result_is_not_rounded_inside_a_decomposition():
    x = normal(8, 32, dtype=torch.bfloat16)
    (exact,) = Judge(F.gelu, x).oracle.specification.values
    assert abs(exact - F.gelu(x.double()).numpy()).max() < 1e-14


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_quantiser_that_truncates_or_is_one_off_fails(dtype):
    def codes(x, rounded=torch.round, zero=64):
        return (rounded(x / (x.abs().amax(-1, keepdim=True) / 63)) + zero).to(torch.uint8)

    x = normal(8, 64, dtype=dtype)
    judge = Judge(codes, x)
    assert judge.passes(codes(x.double())) and judge.passes(codes(x))
    assert not judge.passes(codes(x, torch.trunc))
    assert not judge.passes(codes(x, zero=63))


def test_a_cast_of_the_inputs_and_a_quantising_one_really_round():
    x = normal(8, 64)
    truncated = (x.view(torch.int32) & -(2**16)).view(torch.float32).bfloat16()
    judge = Judge(torch.Tensor.bfloat16, x)
    assert judge.passes(x.bfloat16()) and not judge.passes(truncated)
    judge = Judge(lambda x: (x * 3).to(torch.float8_e4m3fn).float(), x)
    assert judge.passes((x * 3).to(torch.float8_e4m3fn).float()) and not judge.passes(x * 3)


def test_a_stable_sort_keeps_its_ties_and_no_index_comes_twice():
    ids = torch.tensor([1, 0, 1, 0])
    judge = Judge(lambda ids: ids.argsort(stable=True), ids)
    assert judge.passes(torch.tensor([1, 3, 0, 2]))
    assert not judge.passes(torch.tensor([3, 1, 2, 0]))
    judge = Judge(lambda x: x.topk(2, dim=0).indices, torch.tensor([[1.0, 0], [1, 5], [1, 4]]))
    assert judge.passes(torch.tensor([[2, 1], [0, 2]]))
    assert not judge.passes(torch.tensor([[0, 1], [0, 2]]))


def test_tied_maxima_share_their_gradient_and_do_not_each_take_it():
    def gradient(x):
        return torch.autograd.grad(x.requires_grad_().amax(-1).sum(), x)[0]

    judge = Judge(gradient, torch.tensor([[2.0, 2, 0, 2], [0, 1, 2, 3]]), has_gradients=True)
    assert judge.passes(torch.tensor([[0.0, 1, 0, 0], [0, 0, 0, 1]]))
    assert not judge.passes(torch.tensor([[1.0, 1, 0, 1], [0, 0, 0, 1]]))


def test_steps_outside_pytorch_are_named_and_not_taken_for_exact():
    x = normal(4, 4000)
    judge = Judge(lambda x: torch.from_numpy(x.numpy().cumsum(-1)), x)
    assert judge.passes(x.double().cumsum(-1).float())
    assert not judge.passes(x.cumsum(-1) * 1.01)
    assert judge.oracle.specification.unfollowed == ["Tensor.numpy"]
