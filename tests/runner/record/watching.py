"""Records a function in this process, and works out what the suite's cases give."""

import tempfile
import threading
from pathlib import Path

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.declare import find_op
from nd4py.core.declare.call import bind
from nd4py.core.oracle.reference import evaluate
from nd4py.runner.arrays.values import generate, patched
from nd4py.runner.record.calls import Request, Unmapped
from nd4py.runner.record.journal import Journal, read_journal
from nd4py.runner.record.pytorch.mode import Watcher
from nd4py.runner.record.pytorch.recorder import Recorder
from nd4py.runner.record.tally import Tally
from nd4py.runner.record.writing import SuiteWriter
from nd4py.suites.load.loading import load_text


def watched(function, folder, values=True):
    """What it returns, the cases of its suite, and the calls that have none."""
    scratch = Path(tempfile.mkdtemp(dir=folder))
    recorder = Recorder(Tally(Journal(scratch), 10**7 * values))
    with Watcher(recorder, threading.RLock()):
        result = function()
    recorder.flush()
    calls = read_journal(scratch).calls
    unmapped = [call.case for call in calls if isinstance(call.case, Unmapped)]
    mapped = [call for call in calls if isinstance(call.case, dict)]
    if not mapped:
        return result, [], unmapped
    suite = scratch / "model.yaml"
    SuiteWriter(Request(Path("model.py"), suite), mapped).write([], [])
    return result, load_text(suite.read_text(), suite), unmapped


def inputs_of(case):
    def values(spec):
        dtype = dtypes.as_dtype(spec.dtype)
        if spec.file:
            return np.load(spec.file).view(dtype)
        return patched(generate(spec, spec.shape, dtype, (0,)), spec, (0,))

    return list(map(values, case.inputs))


def results_of(case):
    return evaluate(bind(find_op(case.op), inputs_of(case), case.args))


def gives(case, tensor, tolerance=1e-4, position=0):
    """Whether the case's reference gives these values, in whatever shape."""
    got, wanted = results_of(case)[position].ravel(), tensor.detach().double().numpy().ravel()
    return got.shape == wanted.shape and np.allclose(got, wanted, tolerance, tolerance)


def ops_of(cases):
    return sorted(case.op for case in cases for _ in range(int(case.weight)))
