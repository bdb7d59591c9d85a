"""Reductions, scans, sorting and losses."""

from functools import partial
from math import prod
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.errors import OpError, require
from nd4py.runner.record.calls import Operand, Recorded
from nd4py.runner.record.pytorch.rules.operands import derived, filled, reshaped, typed
from nd4py.runner.record.pytorch.rules.table import RULES, Calls, call, rule

REDUCTIONS = ("none", "mean", "sum")
"""A loss's, by ATen's numbers."""
_NORMS = {1: "reduce_norm1", 2: "reduce_norm2", np.inf: "reduce_norm_max"}


def _along(op: str, x: Operand, dim: Any, keepdim: bool, **args: Any) -> Recorded:
    axes = (dim,) if isinstance(dim, int) else dim
    axis = None if not (axes and x.shape) else axes if axes[1:] else axes[0]
    return call(op, x, axis=axis, keepdims=keepdim, **args)


def _accumulated(x: Operand, out: Operand) -> Operand:
    """Our sums widen integers by themselves."""
    is_widened = out.dtype == dtypes.INT64 and x.dtype.kind == "i"
    return x if is_widened else typed(x, out.dtype)


def _reduction(op: str, x: Operand, out: Operand, dim: Any = None, keepdim: bool = False) -> Calls:
    return _along(op, _accumulated(x, out), dim, keepdim)


def _search(op: str, x: Operand, dim: Any = None, keepdim: bool = False) -> Calls:
    return [_along(op, x, dim, keepdim)]


def _extreme(name: str, x: Operand, dim: Any = None, keepdim: bool = False) -> Calls:
    """With an axis, PyTorch finds the positions too."""
    ops = [f"reduce_{name}"] if dim is None else [f"arg{name}", f"reduce_{name}"]
    return [_along(op, x, dim, keepdim) for op in ops]


def _spread(
    ops: tuple[str, ...], x: Operand, dim: Any = None, correction: Any = None, keepdim: bool = False
) -> Calls:
    require(correction in (None, 0, 1), "has a correction other than 0 or 1")
    spread = _along(ops[0], x, dim, keepdim, unbiased=correction != 0)
    return [*(_along(op, x, dim, keepdim) for op in ops[1:]), spread]


def _scan(op: str, x: Operand, dim: int, out: Operand) -> Calls:
    return call(op, _accumulated(x, out), axis=dim)


for _name in ("sum", "mean", "prod", "logsumexp"):
    RULES[_name] = partial(_reduction, f"reduce_{_name}")
for _name in ("max", "min"):
    RULES[_name] = partial(_extreme, _name)
    RULES[f"a{_name}"] = partial(_search, f"reduce_{_name}")
    RULES[f"arg{_name}"] = partial(_search, f"arg{_name}")
for _name, _op in (("var", "reduce_variance"), ("std", "reduce_stdev")):
    RULES[_name] = partial(_spread, (_op,))
    RULES[f"{_name}_mean"] = partial(_spread, (_op, "reduce_mean"))
RULES |= {name: partial(_search, f"reduce_{name}") for name in ("all", "any")}
RULES |= {name: partial(_scan, name) for name in ("cumsum", "cumprod")}
RULES["count_nonzero"] = partial(_search, "count_nonzero")


@rule("aminmax")
def _both_extremes(x: Operand, dim: Any, keepdim: bool) -> Calls:
    return [_along(op, x, dim, keepdim) for op in ("reduce_min", "reduce_max")]


@rule("linalg_vector_norm norm")
def _norm(
    x: Operand, out: Operand, ord: Any = None, p: Any = 2, dim: Any = None, keepdim: bool = False
) -> Calls:
    if (order := p if ord is None else ord) not in _NORMS:
        raise OpError(f"is of the order {order}")
    return _along(_NORMS[order], typed(x, out.dtype), dim, keepdim)


@rule("_softmax _safe_softmax")
def _softmax(x: Operand, dim: int, out: Operand) -> Calls:
    return call("softmax", typed(x, out.dtype), axis=dim)


@rule("_log_softmax")
def _log_softmax(x: Operand, dim: int, out: Operand) -> Calls:
    return call("log_softmax", typed(x, out.dtype), axis=dim)


@rule("topk")
def _top_k(x: Operand, k: int, dim: int, largest: bool, sorted: bool) -> Calls:
    return call("top_k", x, k=k, axis=dim, largest=largest, sorted=sorted)


@rule("sort")
def _sort(x: Operand, dim: int, descending: bool, stable: Any = False) -> Calls:
    return [
        call("argsort", x, axis=dim, descending=descending, stable=bool(stable)),
        call("sort", x, axis=dim, descending=descending),
    ]


@rule("bincount")
def _bincount(x: Operand, weights: Operand | None, minlength: int) -> Calls:
    return [call("bincount", x, weights, minlength=minlength)]


@rule("isin")
def _is_in(x: Operand, invert: bool, test_elements: Any = None, test_element: Any = None) -> Calls:
    require(isinstance(x, Operand), "looks for one number")
    sought = typed(test_element if test_elements is None else test_elements, x.dtype)
    pair = reshaped(x, (*x.shape, 1)), reshaped(sought, (-1,))
    found = derived(dtypes.BOOL, (*x.shape, *pair[1].shape), np.equal, *pair)
    if invert:
        missed = derived(dtypes.BOOL, found.shape, np.logical_not, found)
        return [call("not_equals", *pair), call("reduce_all", missed, axis=-1)]
    return [call("equals", *pair), call("reduce_any", found, axis=-1)]


@rule("_unique2")
def _unique(x: Operand) -> Calls:
    return [call("unique_with_counts", reshaped(x, (-1,)))]


@rule("mse_loss_backward")
def _squared_error_gradient(x: Operand, y: Operand, target: Operand, reduction: int) -> Calls:
    share = 2 / prod(y.shape) if REDUCTIONS[reduction] == "mean" else 2
    errors = derived(y.dtype, y.shape, np.subtract, y, target)
    factor = derived(y.dtype, x.shape, lambda grad: share * grad, x)
    return [call("subtract", y, typed(target, y.dtype)), call("multiply", errors, factor)]


def _loss(
    op: str,
    x: Operand,
    target: Operand,
    reduction: int,
    weight: Operand | None = None,
    pos_weight: Operand | None = None,
    beta: float = 1,
    delta: float | None = None,
) -> Calls:
    require(weight is None and pos_weight is None, "has weights")
    require(beta == 1, "has a beta")
    args = {"reduction": REDUCTIONS[reduction]} | ({} if delta is None else {"delta": delta})
    return call(op, x, filled(x.dtype, (), 1), typed(target, x.dtype), **args)


for _name, _op in (
    ("mse_loss", "mean_sqerr_loss"),
    ("huber_loss", "huber_loss"),
    ("smooth_l1_loss", "huber_loss"),
    ("binary_cross_entropy_with_logits", "sigm_cross_entropy_loss"),
):
    RULES[_name] = partial(_loss, _op)
