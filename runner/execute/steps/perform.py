"""Performs a case: its one call, or its steps in order."""

from collections.abc import Sequence

from nd4py.core.arrays.types import Array
from nd4py.runner.arrays.buffer import Buffer
from nd4py.runner.errors import CaseError, Failed
from nd4py.runner.execute.context import CaseContext
from nd4py.runner.execute.dump import dumping
from nd4py.runner.execute.gradients import gradient_call
from nd4py.runner.execute.sharp_inputs import require_evidence
from nd4py.runner.execute.stretching import StretchedTrial
from nd4py.runner.execute.trial import Trial
from nd4py.runner.judge.draws import require_same_draws
from nd4py.runner.judge.written import require_dtype, require_shape
from nd4py.runner.targets.user.autograd import AutogradKernel
from nd4py.suites.model.arrays import ArraySpec
from nd4py.suites.model.case import CheckStep, Invocation, OpStep, Step, TrainStep

# From this many features on, convolution and pooling are faster with the features innermost.
_MANY_FEATURES = 8
# A search sizes its calls by the forward op, whose gradient by differences costs far more.
_MOST_GRADIENT_WORK = 2**28


def perform(context: CaseContext) -> None:
    case = context.case
    if not case.steps:
        _call(case, context)
    for number, step in enumerate(case.steps, 1):
        context.step = number
        try:
            _step(step, context)
        except Failed as problem:
            problem.failure.message = f"step {number}: {problem.failure.message}"
            raise
        except CaseError as error:
            raise type(error)(f"step {number}: {error}", error.trace) from None


def _step(step: Step, context: CaseContext) -> None:
    if isinstance(step, OpStep):
        trial = _call(step, context)
        if not step.raises:
            _keep(step, trial)
    elif isinstance(step, CheckStep):
        for name, expectations in step.check.items():
            for expectation in expectations:
                context.check(name, context.array(name), expectation)
    elif isinstance(step, TrainStep):
        from nd4py.runner.execute.steps.network import run_network_step

        run_network_step(step.network, context)
    else:
        from nd4py.runner.execute.steps.variable import run_variable_step

        run_variable_step(step, context)


def _call(invocation: Invocation, context: CaseContext) -> Trial:
    inputs = _optimized(invocation, context) if context.case.optimize_data else None
    if stretch := context.case.stretch:
        trial: Trial = StretchedTrial(invocation, context, stretch)
    else:
        trial = Trial(invocation, context, inputs=inputs)
    if invocation.kernel is not None or invocation.op is not None:
        _judged(trial)
    if invocation.backward and not invocation.upstream_count:
        backward = Trial(gradient_call(invocation, trial.oracle.dues), context)
        is_vast = backward.call is not None and backward.call.flop_count() > _MOST_GRADIENT_WORK
        if not (context.is_search and is_vast):
            _judged_backward(backward, trial)
        context.results = trial.results
    return trial


def _judged(trial: Trial, stage: str = "") -> None:
    with dumping(trial, stage):
        trial.run()
    require_evidence(trial, long_sums=True)


def _judged_backward(backward: Trial, forward: Trial) -> None:
    """Judges the gradients, and the forward pass again: it may take another path for training."""
    kernel = backward.contender
    if not isinstance(kernel, AutogradKernel):
        _judged(backward, "backward")
        if kernel.is_users and forward.results:
            _require_one_mask(forward, forward.results, backward)
        return
    kernel.forward_results = []
    with dumping(backward, "backward"):
        backward.run()
    results = kernel.collect_forward()
    forward.judge_again(results, ", when its inputs require gradients")
    _require_one_mask(forward, results, backward)
    require_evidence(backward, long_sums=True)


def _require_one_mask(forward: Trial, results: Sequence[Array], backward: Trial) -> None:
    if forward.oracle.is_random and backward.results:
        try:
            require_same_draws(forward.oracle, results[0], backward.oracle, backward.results[0])
        except Failed as problem:
            problem.failure.call = backward.description
            raise


def _keep(step: OpStep, trial: Trial) -> None:
    """Leaves the results in the named outputs, and under the names that the step saves."""
    if len(step.save) > len(trial.results):
        raise CaseError(f"`save` has {len(step.save)} names for {len(trial.results)} outputs")
    for index, result in enumerate(trial.results):
        home = trial.outputs[index] if index < len(trial.outputs) else None
        kept: Array | Buffer = result
        if home is not None:
            kept = home.buffer
            if kept.array is not result:  # the contender returned an array of its own
                require_dtype(f"output {index}", result.dtype, kept.dtype)
                require_shape(f"output {index}", result.shape, kept.array.shape)
                kept.array[...] = result
                kept.push()
        if index < len(step.save) and (name := step.save[index]):
            trial.context.save(name, kept)


def _optimized(invocation: Invocation, context: CaseContext) -> list[Buffer | None]:
    """clDNN's `optimize_data`: the target itself lays out the constants, and then the data."""
    buffers = context.inputs(invocation)
    for position in [*range(1, len(buffers)), 0][: len(buffers)]:
        if (source := buffers[position]) is None:
            continue
        shape = source.array.shape
        storage = ArraySpec(order="c")
        if position == 0 and len(shape) == 4:
            storage = ArraySpec(layout="byxf" if shape[1] >= _MANY_FEATURES else "bfyx")
        reorder = Invocation(op="reorder", args={}, outputs=(storage,), tolerance="exact")
        trial = Trial(reorder, context, inputs=[source])
        with dumping(trial, f"reorder{position}"):
            trial.run()
        if (home := trial.outputs[0]) is not None:
            home.buffer.array[...] = trial.results[0]
            buffers[position] = home.buffer
    return buffers
