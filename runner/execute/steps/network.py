"""Runs a `network` step: trains on the target, and holds the outcome to the reference network's."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array
from nd4py.core.errors import OpError, Unsupported
from nd4py.core.network import Network
from nd4py.core.network.layers import Parameters
from nd4py.core.network.reference import ReferenceNetwork
from nd4py.runner.errors import CaseError, failed
from nd4py.runner.execute.context import CaseContext
from nd4py.runner.judge.compare import Wanted, compare
from nd4py.runner.judge.refusals import as_failure
from nd4py.runner.judge.written import require_dtype
from nd4py.runner.memo import Memo
from nd4py.suites.model.network_step import Limits, NetworkStep
from nd4py.suites.model.spec import Margin

# A bias just before a batch norm has no gradient. Its update is rounding, with no norm to go by.
_NO_UPDATE = 1e-12


class _Outcome(NamedTuple):
    initial: Parameters
    trained: Parameters
    afterwards: Parameters
    """Once the outputs have been taken, which must change nothing."""
    inference: Array
    training: Array
    scores: Array

    def update(self, name: str) -> Array:
        return self.trained[name].astype(np.float64) - self.initial[name].astype(np.float64)


_references = Memo(64 << 20, lambda outcome: 3 * sum(a.nbytes for a in outcome.trained.values()))


def run_network_step(step: NetworkStep, context: CaseContext) -> None:
    if not context.target.has_engine:
        raise Unsupported(f"the {context.target.name} target cannot train a network")
    batch = context.array(step.features), context.array(step.labels)
    context.target.admit(batch[0].size)
    defaults = _default_dtypes()
    with _blaming_the_target(), context.clocked(), context.code.in_state_of(context.target):
        network = Network(**_settings(step), dtype=step.dtype, target=context.target.name)
        got = _train(network, step.fits, *batch)
        afterwards = _default_dtypes()
    if afterwards != defaults:
        raise failed("dtype", f"the network changed the default dtypes to {afterwards}")
    for name, array in {
        "inference": got.inference,
        "training": got.training,
        **got.trained,
    }.items():
        require_dtype(name, array.dtype, dtypes.as_dtype(step.dtype or defaults[1]))
        context.save(name, array)
    context.save("scores", got.scores)
    context.save(
        "update_norms", np.array([np.linalg.norm(got.update(name)) for name in got.trained])
    )

    limits = next(
        (found for name, found in step.limits.items() if name == network.dtype.name), None
    )
    if limits is None:
        raise CaseError(f"`limits` has no entry for the network's dtype, {network.dtype}")
    _require_own_kernels(network, context.target.name)
    _require_close(got, _reference(step, *batch), limits)
    _require_sane(got, limits, step.score_falls)


def _default_dtypes() -> tuple[str, str]:
    return dtypes.default_dtype().name, dtypes.default_float_dtype().name


def _settings(step: NetworkStep) -> dict[str, Any]:
    layers = tuple(spec.layer() for spec in step.layers)
    names = "input_shape", "seed", "learning_rate"
    return {"layers": layers, **{name: getattr(step, name) for name in names}}


@contextmanager
def _blaming_the_target() -> Iterator[None]:
    """Turns a refusal into an error of the suite, and any other exception into a failure."""
    try:
        yield
    except OpError:
        raise
    except Exception as error:
        raise as_failure(error) from None


def _train(network: Any, fits: int, features: Array, labels: Array) -> _Outcome:
    initial = network.parameters()
    scores = [network.fit(features, labels) for _ in range(fits)]
    trained = network.parameters()
    outputs = [network.output(features, train) for train in (False, True)]
    scores += [network.score(features, labels, train) for train in (True, False)]
    return _Outcome(
        initial, trained, network.parameters(), outputs[0], outputs[1], np.array(scores)
    )


def _reference(step: NetworkStep, *batch: Array) -> _Outcome:
    settings = _settings(step)
    key = (*settings.values(), step.fits, *((a.dtype, a.shape, a.tobytes()) for a in batch))
    return _references.get(key, lambda: _train(ReferenceNetwork(**settings), step.fits, *batch))


def _require_own_kernels(network: Network, target: str) -> None:
    for index, kernels in enumerate(network.kernels()):
        if set(kernels.values()) != {target}:
            raise failed("mismatch", f"layer {index} must run on {target} alone, but ran {kernels}")


def _require_close(got: _Outcome, wanted: _Outcome, limits: Limits) -> None:
    # The updates come first: a wrong gradient hardly moves the outputs, and they name its layer.
    for name in reversed(got.trained):
        limit = limits.updates.get(name, limits.updates.get("all"))
        size = np.linalg.norm(wanted.update(name))
        error = np.linalg.norm(got.update(name) - wanted.update(name))
        if limit is not None and size > _NO_UPDATE and not error <= limit * size:
            share = f"{error / size:.3g} of its norm, and the limit is {limit:g}"
            raise failed("gradient", f"the update of {name} is off by {share}", array=name)
    for name in ("inference", "training", "scores"):
        _compare(name, getattr(got, name), getattr(wanted, name), getattr(limits, name))
    for name, values in got.trained.items():
        _compare(name, values, wanted.trained[name], limits.parameters)


def _require_sane(got: _Outcome, limits: Limits, score_falls: bool) -> None:
    for name, values in got.trained.items():
        compare(f"{name}, after an output,", got.afterwards[name], Wanted(values))
    for name in ("inference", "training"):
        sums = getattr(got, name).astype(np.float64).sum(axis=1)
        _compare(f"the row sums of {name}", sums, np.ones(sums.shape), limits.row_sums)
    if score_falls and not (np.diff(got.scores[:-1]) < 0).all():
        raise failed("mismatch", f"the score must fall at each fit, but went {got.scores[:-1]}")


def _compare(label: str, got: Array, wanted: Array, limit: float) -> None:
    compare(label, got.astype(np.float64), Wanted(wanted, None, Margin(atol=limit)))
