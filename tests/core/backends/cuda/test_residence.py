"""Arrays stay on the device, and behave there as NumPy's views do."""

import re

import numpy as np
import pytest

from nd4py.core import ops
from nd4py.core.backends.engine import load_engine
from nd4py.core.errors import Unsupported
from nd4py.core.network import Network
from nd4py.runner.execute.case import run_case
from nd4py.runner.settings import Settings
from nd4py.runner.targets.registry import find_target
from nd4py.suites.load.loading import load_suites
from tests.core.backends.cuda.devices import needs, points

_EITHER = pytest.mark.parametrize("target", points(name="device"))
_TINY = re.compile(r"tiny images.*=float32")
_STEPS = """
cases:
  - name: three steps on one array
    arrays: {x: {shape: [3000], fill: 1}}
    steps:
      - {op: add, inputs: [x, x], save: [y], args: {}}
      - {op: add, inputs: [x, y], save: [z], args: {}}
      - {op: add, inputs: [y, z], outputs: [x], args: {}}
      - check: {x: {fill: 5}}
"""


def spy_on(device, method, monkeypatch):
    """The sizes of the transfers from now on."""
    sizes, move = [], getattr(device, method)
    monkeypatch.setattr(device, method, lambda *args: (sizes.append(args[-1].size), move(*args)))
    return sizes


@_EITHER
def test_each_array_of_a_case_is_uploaded_once(target, tmp_path, monkeypatch):
    (tmp_path / "steps.yaml").write_text(_STEPS)
    [case] = load_suites([str(tmp_path / "steps.yaml")])
    find_target(target).probe()  # It uploads an array of its own.
    uploads = spy_on(load_engine(target).device, "write", monkeypatch)
    assert run_case(case, Settings(target=target)).status == "passed"
    assert len(uploads) == len("xyz")


@needs("cuda-sim")
def test_training_moves_only_the_batch_and_the_probabilities(monkeypatch):
    case = next(case for case in load_suites(["data-types"]) if _TINY.search(case.id))
    device, fit, moved = load_engine("cuda-sim").device, Network.fit, []
    uploads, downloads = (spy_on(device, way, monkeypatch) for way in ("write", "read"))

    def watched_fit(network, features, labels):
        del uploads[:], downloads[:]
        score = fit(network, features, labels)
        moved.append((uploads[:], downloads[:], features.size, labels.size))
        return score

    monkeypatch.setattr(Network, "fit", watched_fit)
    assert run_case(case, Settings(target="cuda-sim")).status == "passed"
    assert moved
    for sent, fetched, features, labels in moved:
        assert (sent, fetched) == ([4 * features, 4 * labels], [4 * labels])


@_EITHER
@pytest.mark.parametrize(
    "take",
    [
        lambda x: x[::-1, 1:, ::2],
        lambda x: np.moveaxis(x, 0, -1)[2],
        lambda x: np.broadcast_to(x[1, :, :1], (2, 4, 3)),
        lambda x: x.T.reshape(6, 10),
        lambda x: x[1, 2, 3, ...],
        lambda x: x[:, :0],
    ],
)
def test_a_view_holds_what_numpys_does(target, take):
    host = np.arange(60, dtype=np.float32).reshape(3, 4, 5)
    np.testing.assert_array_equal(np.asarray(take(load_engine(target).asarray(host))), take(host))


@_EITHER
def test_numpy_never_computes_on_a_device_array(target):
    x = load_engine(target).asarray(np.ones(3, np.float32))
    with pytest.raises(Unsupported, match=f"numpy.sum has no {target} kernel"):
        np.sum(x)
    with pytest.raises(TypeError):
        np.exp(x)


@needs("cuda")
@pytest.mark.parametrize(("fetches", "plans"), [(False, 1), (True, 3)])
def test_a_prepared_call_is_planned_once_unless_it_fetches_on_gpu(fetches, plans):
    engine, planned = load_engine("cuda"), []
    x, out = (engine.asarray(np.zeros(5, np.int8)) for _ in range(2))

    def call():
        planned.append(np.asarray(x) if fetches else None)
        engine.copy(out, x.copy()[::-1])

    prepared = engine.device.prepared(call)
    for start in range(3):
        engine.copy(x, values := np.arange(start, start + 5, dtype=np.int8))
        prepared()
        np.testing.assert_array_equal(np.asarray(out), values[::-1])
    assert len(planned) == plans


@needs("cuda")
def test_offsets_beyond_32_bits_on_gpu():
    engine, step = load_engine("cuda"), 2**30 + 7
    ends = engine.empty((4 * step + 1,), np.dtype(np.int8))[::step]
    engine.copy(ends, np.arange(5, dtype=np.int8))
    np.testing.assert_array_equal(np.asarray(ends[4, ...]), 4)
    assert np.asarray(ops.reduce_sum(ends[::-1], target="cuda")) == 10
