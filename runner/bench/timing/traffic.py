"""The bytes that a call cannot avoid moving."""

from math import prod

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.runner.arrays.poison import bits_of
from nd4py.runner.bench.timing.fresh_inputs import is_arbitrary
from nd4py.runner.execute.trial import Trial

# Ops of these families have no float result that is a view, or that a few elements decide.
_READ_EVERYTHING = ("activation", "matmul", "norm", "reduce")


def distinct_bytes(array: Array) -> int:
    """The bytes that an array's elements occupy. An axis of stride zero counts once."""
    sizes = (size for size, stride in zip(array.shape, array.strides, strict=True) if stride)
    return min(array.itemsize * prod(sizes), array.nbytes)


def least_bytes(trial: Trial) -> int:
    """For a trial that has just been judged. A view costs nothing, and nor do fresh zero pages."""
    inputs = [entry for entry in dict.fromkeys(trial.inputs) if entry]
    if not trial.contender.memory.is_host and not trial.contender.writes_outputs:
        results = []  # These are copies, which do not show whether the kernel gave a view.
    else:
        results = [
            result
            for result in trial.results
            if not any(np.may_share_memory(result, entry.buffer.cells) for entry in inputs)
        ]
    written = sum(
        min(distinct_bytes(result), int(np.count_nonzero(bits_of(result))) * result.itemsize)
        for result in results
    )
    if not _reads_everything(trial) or not all(map(is_arbitrary, inputs)):
        return written
    return written + sum(distinct_bytes(entry.before) for entry in inputs)


def _reads_everything(trial: Trial) -> bool:
    call = trial.call
    if call is None or call.op.gradient_of or call.op.name == "assign" or not call.flop_count():
        return False
    arrays = [*call.arrays, *trial.results]
    is_float = all(dtypes.is_float(array.dtype) for array in arrays)
    return is_float and (call.op.elementwise or call.op.family in _READ_EVERYTHING)
