"""Performs a case: its one call, or its steps in order."""

from nd4py.core.arrays.types import Array
from nd4py.runner.arrays.buffer import Buffer
from nd4py.runner.dump import dumping
from nd4py.runner.errors import CaseError, Failed
from nd4py.runner.judge.written import require_dtype, require_shape
from nd4py.runner.scene import Scene
from nd4py.runner.sharp import require_evidence
from nd4py.runner.trial import Trial
from nd4py.suites.arrays import ArraySpec
from nd4py.suites.model import CheckStep, Invocation, OpStep, Step, TrainStep

# From this many features on, convolution and pooling are faster with the features innermost.
_MANY_FEATURES = 8


def perform(scene: Scene) -> None:
    case = scene.case
    if not case.steps:
        _call(case, scene)
    for number, step in enumerate(case.steps, 1):
        scene.step = number
        try:
            _step(step, scene)
        except Failed as problem:
            problem.failure.message = f"step {number}: {problem.failure.message}"
            raise
        except CaseError as error:
            raise type(error)(f"step {number}: {error}", error.trace) from None


def _step(step: Step, scene: Scene) -> None:
    if isinstance(step, OpStep):
        trial = _call(step, scene)
        if not step.raises:
            _keep(step, trial)
    elif isinstance(step, CheckStep):
        for name, expectations in step.check.items():
            for expectation in expectations:
                scene.check(name, scene.array(name), expectation)
    elif isinstance(step, TrainStep):
        from nd4py.runner.network_step import run_network_step

        run_network_step(step.network, scene)
    else:
        from nd4py.runner.variable_step import run_variable_step

        run_variable_step(step, scene)


def _call(invocation: Invocation, scene: Scene) -> Trial:
    inputs = _optimized(invocation, scene) if scene.case.optimize_data else None
    trial = Trial(invocation, scene, inputs=inputs)
    with dumping(trial):
        trial.run()
    require_evidence(trial, long_sums=True)
    return trial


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
            trial.scene.save(name, kept)


def _optimized(invocation: Invocation, scene: Scene) -> list[Buffer | None]:
    """clDNN's `optimize_data`: the target itself lays out the constants, and then the data."""
    buffers = scene.inputs(invocation)
    for position in [*range(1, len(buffers)), 0][: len(buffers)]:
        if (source := buffers[position]) is None:
            continue
        shape = source.array.shape
        storage = ArraySpec(order="c")
        if position == 0 and len(shape) == 4:
            storage = ArraySpec(layout="byxf" if shape[1] >= _MANY_FEATURES else "bfyx")
        reorder = Invocation(op="reorder", args={}, outputs=(storage,), tolerance="exact")
        trial = Trial(reorder, scene, inputs=[source])
        with dumping(trial, f"reorder{position}"):
            trial.run()
        if (home := trial.outputs[0]) is not None:
            home.buffer.array[...] = trial.results[0]
            buffers[position] = home.buffer
    return buffers
