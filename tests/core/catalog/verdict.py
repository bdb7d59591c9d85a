"""What the runner says of a kernel that gives a certain answer."""

from dataclasses import replace

import numpy as np

from nd4py.core import dispatch
from nd4py.core.oracle.expectation import expect
from nd4py.runner.errors import Failed
from nd4py.runner.execute.context import CaseContext
from nd4py.runner.execute.trial import Trial
from nd4py.runner.settings import Settings
from nd4py.runner.targets.contender import Contender
from nd4py.suites.model.arrays import ArraySpec
from nd4py.suites.model.case import Case


class Answer(Contender):
    name, writes_outputs = "answer", False

    def __init__(self, results):
        self.results = results

    def prepare(self, request):
        return lambda: self.results


def run_and_expect(call, target="cpu"):
    """Our kernel's results, and the reference's answer unless the kernel searches for another."""
    copied = replace(call, inputs=call.map_inputs(lambda array, _: array.copy()))
    results = dispatch.run(copied, target=target)  # Some ops change their inputs.
    searches = any(like.format for like in call.results)
    return results, call.op.nearest(call, results, expect) if searches else expect(call)


def passes(op, inputs, answer, **args):
    specs = [
        ArraySpec(shape=one.shape, dtype=one.dtype.name, values=one.ravel())
        for one in map(np.asarray, inputs)
    ]
    case = Case(name="answer", op=op, inputs=tuple(specs), args=args, expect="reference")
    try:
        Trial(case, CaseContext(case, Settings()), Answer(answer)).run()
    except Failed:
        return False
    return True
