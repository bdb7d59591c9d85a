"""Eager PyTorch as a peer, on the host or on a GPU."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.tensors import as_numpy, as_tensor
from nd4py.core.arrays.types import DType
from nd4py.core.declare import Op, find_op
from nd4py.core.declare.call import Call
from nd4py.core.declare.samples import sample_calls
from nd4py.core.errors import Unsupported
from nd4py.runner.targets.peers.recipes import Recipes, Thunk, lacks, stage
from nd4py.runner.targets.peers.torch import (
    coding,
    drawing,
    formulas,
    images,
    layers,
    moves,
    recurrent,
    windows,
)

RECIPES: Recipes = {
    **formulas.RECIPES,
    **layers.RECIPES,
    **moves.RECIPES,
    **recurrent.RECIPES,
    **windows.RECIPES,
    **images.RECIPES,
    **coding.RECIPES,
    **drawing.RECIPES,
}
# These differ from autograd's in their inputs or their outputs. At a negative base, `pow_bp` gives
# the exponent a gradient of 0 and PyTorch gives it NaN.
_OTHER_GRADIENTS = ("pow_bp", "concat_bp", "rope_bp")
_SAMPLES = 4  # Enough to come upon a call that the recipe can follow.

# cuDNN would round float32 operands to TF32, which is another problem than the one set.
torch.backends.cudnn.allow_tf32 = False
torch.backends.cudnn.benchmark = True
# Likewise, cuBLAS would add up the parts of a long product in the half type.
torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False


def probe() -> str:
    return str(torch.__version__)


def has(op: Op) -> bool:
    return op.name in RECIPES or (op.gradient_of in RECIPES and op.name not in _OTHER_GRADIENTS)


def computes_in(op: Op, dtype: DType) -> bool:
    """PyTorch says that it has no kernel for a dtype only when it is called."""
    is_windowed = op.name.startswith(("maxpool", "avgpool", "upsampling"))
    if (dtype.kind == "u" and dtype.itemsize > 1) or (is_windowed and not dtypes.is_float(dtype)):
        return False
    for call in sample_calls(op, dtype, _SAMPLES):
        try:
            prepare(call, None)()
        except Unsupported:
            continue
        except Exception as error:  # Any other is for a search to report.
            return not isinstance(error, NotImplementedError)
        break
    return True


def prepare(call: Call, out: Any) -> Thunk:
    lacks(call.results[0].dtype == dtypes.UINT64, "results in uint64")
    inputs = call.map_inputs(_tensor)
    for index in call.op.mutates:
        lacks(_needs_copy(call.inputs[index]), "negative strides")
    if call.op.name not in RECIPES:
        return _backward(call, inputs)
    if out is not None:
        out = inputs[0] if out is call.inputs[0] else _tensor(out, out.dtype)
    return stage(RECIPES[call.op.name], call.op, inputs, call.args, out)


to_numpy = as_numpy


def both_passes(call: Call) -> Thunk:
    """For a gradient op: the forward pass and then the backward one."""
    return _backward(call, call.map_inputs(_tensor), with_forward=True)


def _backward(call: Call, inputs: list[Any], with_forward: bool = False) -> Thunk:
    """Autograd's backward pass as the bare call. The forward pass is made beforehand."""
    *operands, grad = inputs
    forward = find_op(str(call.op.gradient_of))
    given = [each for each in operands if each is not None and each.is_floating_point()]
    leaves = [each.requires_grad_() for each in given[: len(call.results)]]
    lacks(len(leaves) != len(call.results), "gradient of integers")
    args = {name: call.args.get(name, arg.default) for name, arg in forward.args.items()}
    staged = stage(RECIPES[forward.name], forward, operands, args, None)

    def run() -> Any:
        results = staged()
        return results[0] if isinstance(results, list) else results

    result = run()
    grad = grad.reshape(result.shape) if grad.numel() == result.numel() else grad.expand_as(result)
    if with_forward:
        return lambda: torch.autograd.grad(run(), leaves, grad, retain_graph=True)
    return partial(torch.autograd.grad, result, leaves, grad, retain_graph=True)


def _needs_copy(array: Any) -> bool:
    return min(array.strides, default=0) < 0


def _tensor(array: Any, dtype: DType) -> Tensor:
    lacks(dtype.kind == "u" and dtype.itemsize > 1, f"arithmetic in {dtype}")
    if not isinstance(array, np.ndarray):
        from nd4py.core.backends.cuda.interop import as_torch

        return as_torch(array).to(getattr(torch, dtype.name))
    return as_tensor(array.astype(dtype, copy=_needs_copy(array) or not array.flags.writeable))
