"""References agree with PyTorch, an independent implementation, on generated inputs."""

import numpy as np
import pytest

from nd4py.core.arrays import dtypes
from nd4py.core.declare import find_op
from nd4py.core.declare.samples import sample_calls
from nd4py.core.oracle.expectation import expect
from tests.support import some

torch = pytest.importorskip("torch", reason="PyTorch is an optional peer")
F = torch.nn.functional

_SAME_NAME = """neg abs square reciprocal sqrt rsqrt sign floor ceil trunc rint=round exp expm1 log
exp2 log1p log2 log10 sin cos tan asin acos atan sinh cosh asinh acosh atanh erf erfc isnan isinf
isfinite add subtract multiply divide realdiv=divide reversesubtract=rsub floordiv=floor_divide
floormod=remainder mod=remainder fmod maximum minimum pow tf_atan2=atan2 hypot copysign tanh
sigmoid lgamma digamma igamma igammac equals=eq not_equals=ne less less_equal greater greater_equal
boolean_and=logical_and boolean_or=logical_or boolean_xor=logical_xor boolean_not=logical_not
select=where bitwise_and bitwise_or bitwise_xor bitwise_not shift_bits=bitwise_left_shift
rshift_bits=bitwise_right_shift matrix_diag=diag_embed matrix_inverse=inverse
matrix_determinant=det logdet parallel_stack=stack"""


def _over_axes(function):
    def reduced(x, axis, keepdims, **args):
        axes = tuple(range(x.ndim)) if axis is None else axis
        return function(x, dim=axes, keepdim=keepdims, **args)

    return reduced


def _norm(order):
    return _over_axes(lambda x, **where: torch.linalg.vector_norm(x, order, **where))


def _arg_extreme(function):
    def found(x, axis, keepdims, dtype):
        if not isinstance(axis, tuple):
            return function(x, axis, keepdims)
        return None

    return found


def _running(function):
    def run(x, axis, exclusive, reverse):
        flip = (lambda y: y.flip(axis)) if reverse else (lambda y: y)
        return None if exclusive else flip(function(flip(x), axis))

    return run


def _along_last(function):
    def normalized(x, gain, bias, axis, gain_axis, epsilon):
        result = function(x.movedim(axis, -1), gain.shape, gain, eps=epsilon)
        return (result if bias is None else result + bias).movedim(-1, axis)

    return normalized


def _unweighted(function, **fixed):
    def loss(predictions, weights, labels, reduction, **args):
        terms = function(predictions, labels, reduction="none", **fixed, **args) * weights
        return {"none": terms, "sum": terms.sum()}.get(reduction)

    return loss


def _scattered(how):
    def scatter(x, indices, updates):
        rows = updates.reshape(-1, *x.shape[1:])
        spread = indices.reshape(-1, *[1] * (x.ndim - 1)).expand_as(rows)
        return x.scatter_reduce(0, spread, rows, how)

    return scatter


def _segments(how):
    def reduce(x, ids, count):
        spread = ids.reshape(-1, *[1] * (x.ndim - 1)).expand_as(x)
        start = torch.full((count, *x.shape[1:]), float(how == "prod"), dtype=x.dtype)
        return start.scatter_reduce(0, spread, x, how, include_self=False)

    return reduce


def _attention(q, k, v, mask, causal, scale, window, window_size, softcap, alignment):
    k, v = (one.repeat_interleave(q.shape[1] // k.shape[1], 1) for one in (k, v))
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    scores = softcap * (scores / softcap).tanh() if softcap else scores
    if mask is not None:
        scores = (
            scores.masked_fill(~mask, -torch.inf) if mask.dtype == torch.bool else scores + mask
        )
    own = k.shape[2] - q.shape[2] if alignment == "bottom_right" else 0
    seen = torch.ones(scores.shape[2:], dtype=bool)
    for left, right in (window_size, (-1, 0 if causal else -1), [(window or 0) - 1] * 2):
        seen = seen if left < 0 else seen.triu(own - left)
        seen = seen if right < 0 else seen.tril(own + right)
    return scores.masked_fill(~seen, -torch.inf).softmax(-1) @ v


def _rope_positions(x, positions, base, interleaved, rotary_dim):
    width = rotary_dim or x.shape[-1]
    angles = positions[..., None] / base ** (torch.arange(0, width, 2, dtype=float) / width)
    turned = _rope(x[..., :width], angles.cos(), angles.sin(), interleaved)
    return torch.cat([turned, x[..., width:]], -1)


def _rope(x, cos, sin, interleaved):
    pairs = x.unflatten(-1, (-1, 2)) if interleaved else x.unflatten(-1, (2, -1)).mT
    turned = torch.view_as_real(torch.view_as_complex(pairs.contiguous()) * torch.complex(cos, sin))
    return (turned if interleaved else turned.mT).flatten(-2)


def _lrn(x, depth, bias, alpha, beta):
    size = 2 * depth + 1
    return F.local_response_norm(x.movedim(-1, 1), size, alpha * size, beta, bias).movedim(1, -1)


def _batchnorm(x, mean, var, gamma, beta, axis, epsilon):
    if isinstance(axis, tuple):
        return None
    result = F.batch_norm(x.movedim(axis, 0)[None], mean, var, gamma, beta, eps=epsilon)
    return result[0].movedim(0, axis)


def _pad(x, padding, mode, value):
    flat = [count for pair in padding[::-1] for count in pair]
    if mode == "constant":
        return F.pad(x, flat, value=value)
    return F.pad(x[None], flat, "reflect")[0] if mode == "reflect" else None


def _clipped_together(arrays, limit):
    norm = torch.nn.utils.get_total_norm(arrays)
    return [*(x * (limit / norm).clamp(max=1) for x in arrays), norm]


def _stepped(optimizer, grad, state, **options):
    """The update that one of PyTorch's optimisers makes from this state."""
    parameter = torch.zeros_like(grad, requires_grad=True)
    parameter.grad = grad
    stepper = optimizer([parameter], foreach=False, **options)
    stepper.state[parameter].update(step=torch.tensor(0.0), **state)
    stepper.step()
    return [-parameter.detach(), *state.values()]


# A counterpart returns None for arguments that PyTorch lacks.
COUNTERPARTS = {
    **{word.split("=")[0]: getattr(torch, word.split("=")[-1]) for word in _SAME_NAME.split()},
    "clipbyvalue": torch.clamp,
    "truncatediv": lambda x, y: torch.div(x, y, rounding_mode="trunc"),
    "zeta": torch.special.zeta,
    "polygamma": lambda n, x: sum(torch.where(n == k, torch.polygamma(k, x), 0) for k in range(8)),
    "relu": lambda x, cutoff: x.clamp(min=cutoff),
    "relu6": lambda x, cutoff: F.hardtanh(x, cutoff, 6),
    "thresholdedrelu": lambda x, threshold: F.threshold(x, threshold, 0),
    "lrelu": lambda x, alpha: F.leaky_relu(x, alpha),
    "elu": F.elu,
    "selu": F.selu,
    "silu": F.silu,
    "mish": F.mish,
    "softplus": F.softplus,
    "softsign": F.softsign,
    "hardtanh": F.hardtanh,
    "hardswish": F.hardswish,
    "log_sigmoid": F.logsigmoid,
    "swiglu": lambda gate, x: F.silu(gate) * x,
    "gelu": lambda x, approximate: F.gelu(x, approximate="tanh" if approximate else "none"),
    "softmax": lambda x, axis: x.softmax(axis),
    "log_softmax": lambda x, axis: x.log_softmax(axis),
    "reduce_sum": _over_axes(torch.sum),
    "reduce_mean": _over_axes(torch.mean),
    "reduce_max": _over_axes(torch.amax),
    "reduce_min": _over_axes(torch.amin),
    "reduce_any": _over_axes(torch.any),
    "reduce_all": _over_axes(torch.all),
    "reduce_logsumexp": _over_axes(torch.logsumexp),
    "reduce_variance": _over_axes(torch.var),
    "reduce_stdev": _over_axes(torch.std),
    "reduce_norm1": _norm(1),
    "reduce_norm2": _norm(2),
    "reduce_norm_max": _norm(np.inf),
    "reduce_prod": lambda x, axis, keepdims: (
        x.prod(axis, keepdims) if isinstance(axis, int) else None
    ),
    "argmax": _arg_extreme(torch.argmax),
    "argmin": _arg_extreme(torch.argmin),
    "cumsum": _running(torch.cumsum),
    "cumprod": _running(torch.cumprod),
    "bincount": lambda x, weights, minlength, maxlength, dtype: x.bincount(weights, minlength)[
        :maxlength
    ],
    "layer_norm": _along_last(F.layer_norm),
    "rms_norm": _along_last(F.rms_norm),
    "group_norm": lambda x, gain, bias, groups, epsilon: torch.group_norm(
        x, groups, gain, bias, epsilon
    ),
    "batchnorm": _batchnorm,
    "lrn": _lrn,
    "rope": _rope,
    "rope_positions": _rope_positions,
    "attention": _attention,
    "embedding": lambda table, indices: F.embedding(indices, table),
    "cross_entropy": F.cross_entropy,
    "absolute_difference_loss": _unweighted(F.l1_loss),
    "mean_sqerr_loss": _unweighted(F.mse_loss),
    "huber_loss": _unweighted(F.huber_loss),
    "log_poisson_loss": lambda *inputs, full, **args: (
        None if full else _unweighted(F.poisson_nll_loss)(*inputs, **args)
    ),
    "sigm_cross_entropy_loss": lambda p, w, y, smoothing, **args: _unweighted(
        F.binary_cross_entropy_with_logits
    )(p, w, y * (1 - smoothing) + smoothing / 2, **args),
    "softmax_cross_entropy_loss_with_logits": lambda logits, labels, axis: F.cross_entropy(
        logits.movedim(axis, 0)[None], labels.movedim(axis, 0)[None], reduction="none"
    )[0],
    "sparse_softmax_cross_entropy_loss_with_logits": lambda labels, logits: F.cross_entropy(
        logits.movedim(-1, 0)[None], labels[None], reduction="none"
    )[0],
    "quantize": lambda x, scale, zero_point, dtype: torch.quantize_per_tensor(
        x.float(), scale, zero_point, getattr(torch, f"q{dtype}")
    ).int_repr(),
    "top_k": lambda x, k, axis, largest, sorted: list(x.topk(k, axis, largest)) if sorted else None,
    "sort": lambda x, axis, descending: x.sort(axis, descending).values,
    "argsort": lambda x, axis, descending, stable: x.argsort(
        dim=axis, descending=descending, stable=True
    ),
    "nth_element": lambda x, n, descending: (
        x.kthvalue(x.shape[-1] - n if descending else n + 1).values
    ),
    "gather": lambda x, indices, axis: x[(slice(None),) * (axis % x.ndim) + (indices,)],
    "where": lambda condition, x, y: (
        condition.argwhere() if x is None else torch.where(condition, x, y)
    ),
    "scatter_add": _scattered("sum"),
    "scatter_mul": _scattered("prod"),
    "scatter_max": _scattered("amax"),
    "scatter_min": _scattered("amin"),
    "unsorted_segment_sum": _segments("sum"),
    "unsorted_segment_mean": _segments("mean"),
    "unsorted_segment_prod": _segments("prod"),
    "unsorted_segment_max": _segments("amax"),
    "unsorted_segment_min": _segments("amin"),
    "concat": lambda arrays, axis: torch.cat(arrays, axis),
    "stack": lambda arrays, axis: torch.stack(arrays, axis),
    "unstack": lambda x, axis: list(x.unbind(axis)),
    "split": lambda x, sections, axis: list(x.tensor_split(sections, axis)),
    "meshgrid": lambda arrays, indexing: list(torch.meshgrid(arrays, indexing=indexing)),
    "permute": lambda x, axes: x.permute(tuple(range(x.ndim))[::-1] if axes is None else axes),
    "expand_dims": lambda x, axis: x.unsqueeze(axis),
    "broadcast_to": lambda x, shape: x.broadcast_to(shape),
    "tile": lambda x, reps: x.tile(reps),
    "repeat": lambda x, repeats, axis: x.repeat_interleave(repeats[0], axis),
    "roll": lambda x, shift, axis: x.roll(shift, axis) if isinstance(axis, int) else None,
    "pad": _pad,
    "triu": lambda x, k: x.triu(k),
    "tril": lambda x, k: x.tril(k),
    "trace": lambda x: torch.einsum("...ii", x[..., : min(x.shape[-2:]), : min(x.shape[-2:])]),
    "cross": torch.linalg.cross,
    "tensormmul": lambda a, b, a_axes, b_axes: torch.tensordot(a, b, (list(a_axes), list(b_axes))),
    "xw_plus_b": lambda x, w, bias, transpose_w: F.linear(x, w if transpose_w else w.T, bias),
    "prelu": lambda x, alpha: x.clamp(min=0) + alpha * x.clamp(max=0),
    "hardsigmoid": lambda x, divisor: F.hardsigmoid(x * 6 / divisor),
    "cast": lambda x, dtype, **_: x.to(getattr(torch, dtype)) if dtype.startswith("int") else None,
    "dequantize": lambda x, scale, zero_point, dtype: (x.double() - zero_point) * scale,
    "count_nonzero": _over_axes(lambda x, **where: torch.sum(x != 0, **where)),
    "moments": _over_axes(lambda x, **where: list(torch.var_mean(x, correction=0, **where))[::-1]),
    "percentile": lambda x, axis, keepdims, q, method: (
        x.quantile(q / 100, axis, keepdims, interpolation=method)
        if method != "nearest" and isinstance(axis, int)
        else None
    ),
    "histogram_fixed_width": lambda x, low, high, bins: x.clamp(low, high).histc(bins, low, high),
    "clip_by_global_norm": _clipped_together,
    "take_along_axis": lambda x, indices, axis: x.gather(axis, indices),
    "gather_nd": lambda x, indices: x[indices.unbind(-1)],
    "scatter_nd_add": lambda x, indices, updates: x.index_put(indices.unbind(-1), updates, True),
    "onehot": lambda indices, depth, axis, on, off, dtype: (
        F.one_hot(indices, depth + 1)[..., :depth].movedim(-1, axis) * (on - off) + off
    ),
    "invert_permutation": torch.argsort,
    "reverse": lambda x, axis: x.flip(tuple(range(x.ndim)) if axis is None else axis),
    "squeeze": lambda x, axis: x.squeeze() if axis is None else x.squeeze(axis),
    "reshape": lambda x, shape, order: x.reshape(shape) if order == "c" else None,
    "mirror_pad": lambda x, padding, mode: _pad(x, padding, mode, 0),
    "matrix_diag_part": torch.linalg.diagonal,
    "lin_space": lambda start, stop, num, dtype: torch.linspace(start, stop, num, dtype=float),
    "range": lambda start, stop, step, dtype: (
        torch.arange(start, stop, step, dtype=float) if step > 0 and dtype != "int32" else None
    ),
    "cholesky": torch.linalg.cholesky,
    "log_matrix_determinant": lambda a: torch.linalg.slogdet(a).logabsdet,
    "solve": lambda a, b, adjoint: torch.linalg.solve(a.mT if adjoint else a, b),
    "triangular_solve": lambda a, b, lower, adjoint: torch.linalg.solve_triangular(
        a.mT if adjoint else a, b, upper=lower == adjoint
    ),
    "lstsq": lambda a, b, l2: None if l2 else torch.linalg.lstsq(a, b, driver="gelsd").solution,
    "lu": lambda a, dtype: torch.linalg.lu_factor(a).LU,
    "svd": lambda a, **args: torch.linalg.svdvals(a),
    "ada_grad_updater": lambda grad, squares, lr, epsilon: _stepped(
        torch.optim.Adagrad, grad, {"sum": squares}, lr=lr, eps=epsilon
    ),
    "rms_prop_updater": lambda grad, squares, lr, decay, epsilon: _stepped(
        torch.optim.RMSprop, grad, {"square_avg": squares}, lr=lr, alpha=decay, eps=epsilon
    ),
    "ada_delta_updater": lambda grad, squares, steps, rho, epsilon: _stepped(
        torch.optim.Adadelta,
        grad,
        {"square_avg": squares, "acc_delta": steps},
        rho=rho,
        eps=epsilon,
    ),
}


def _tensors(given):
    if isinstance(given, list):
        return [_tensors(one) for one in given]
    return given if given is None else torch.from_numpy(given.copy())


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", COUNTERPARTS)
def test_reference_agrees_with_torch(name):
    op = find_op(name)
    compared = 0
    dtype = next(one for one in (dtypes.FLOAT64, dtypes.INT32, *op.dtypes) if one in op.dtypes)
    for call in some(sample_calls(op, dtype, 25)):
        theirs = COUNTERPARTS[name](*_tensors(call.inputs), **call.args)
        if theirs is None:
            continue
        outputs = theirs if isinstance(theirs, list) else [theirs]
        for ours, one in zip(expect(call), outputs, strict=False):
            assert ours.value.shape == one.shape, call.args
            specified = np.broadcast_to(ours.bound is None or ours.bound < np.inf, one.shape)
            got, wanted = ours.value[specified], one.numpy()[specified]
            np.testing.assert_allclose(got, wanted, rtol=1e-7, atol=1e-9, err_msg=str(call.args))
            compared += got.size
    assert compared


def test_square_root_of_a_matrix_squares_back():
    for call in some(sample_calls(find_op("sqrtm"), dtypes.FLOAT64, 10)):
        root = torch.from_numpy(expect(call)[0].value)
        np.testing.assert_allclose(root @ root, call.inputs[0], atol=1e-12)
