"""A target stands for a library of kernels. This one has two, written as Python loops."""

import math

import numpy as np

from nd4py.runner.targets.target import Target

_KERNELS = {
    "tanh": math.tanh,
    "snake": lambda x, frequency: x + math.sin(frequency * x) ** 2 / frequency,
}


class Loops(Target):
    has_engine = False

    def declare(self, op):
        """What the kernel for an op takes, which here is any call. `None` if there is no kernel."""
        return {} if op.name in _KERNELS else None

    def prepare(self, request):
        """Gives the bare call, which `run` makes once and `bench` many times."""
        name = request.call.op.name
        (x,), (out,) = request.inputs, request.outputs

        def call():
            for index in np.ndindex(x.shape):
                out[index] = _KERNELS[name](float(x[index]), **request.args)
            return out

        return call
