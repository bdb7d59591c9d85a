"""A repeated call may skip its checks, and must still give what the long way gives."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from nd4py.core import OpError, dispatch, ops, set_default_dtype
from nd4py.core.arrays import dtypes
from nd4py.core.backends.cpu.runtime import objects
from nd4py.core.backends.cpu.runtime.objects import layout_digester
from nd4py.core.declare import all_ops, find_op
from nd4py.core.declare.call import bind
from nd4py.core.declare.samples import sample_calls
from nd4py.core.fastpath.replay import Recorder
from nd4py.runner.execute.case import run_case
from nd4py.runner.settings import Settings
from nd4py.suites.load.loading import load_text
from tests.support import sample_marks, some

_REPEATS = 4
_ALWAYS = ("add", "softmax", "layer_norm", "reduce_variance", "matmul", "gather", "cumsum")
_MARKS = sample_marks([op.name for op in all_ops()], "shortcuts", quick=4, slow=8)
_MARKS |= dict.fromkeys(_ALWAYS, ())


def _outcome(function, *given, **named):
    try:
        results = function(*given, **named)
    except OpError as error:
        return str(error)
    results = results if isinstance(results, list | tuple) else [results]
    return [(one.dtype, one.shape, one.tobytes()) for one in results]


def _flat(inputs):
    return [one for entry in inputs for one in (entry if isinstance(entry, list) else [entry])]


@pytest.mark.parametrize(
    "op", [pytest.param(op, id=op.name, marks=_MARKS[op.name]) for op in all_ops()]
)
def test_later_calls_see_new_values(op):
    rng = np.random.default_rng(0)

    def long_way(arrays, args):
        return dispatch.run(bind(op, arrays, args))

    def copies(arrays):
        return [one if one is None else one.copy() for one in arrays]

    for call in some(sample_calls(op, op.dtypes[0], 4)):
        arrays = _flat(call.inputs)
        call.args |= {"seed": 1} if op.distribution else {}
        for _ in range(_REPEATS):
            got = _outcome(getattr(ops, op.name), *copies(arrays), **call.args)
            assert got == _outcome(long_way, copies(arrays), call.args)
            arrays = [
                one if one is None else rng.permuted(one.ravel()).reshape(one.shape)
                for one in arrays
            ]


def _on_its_shortcut(monkeypatch, name, *given, **args):
    """The op's function, once the long way would raise a TypeError."""
    function = ops.as_function(find_op(name))
    for _ in range(2):
        function(*(one.copy() for one in given), **args)
    monkeypatch.setattr(dispatch, "run", None)
    return function


@pytest.mark.parametrize(
    ("name", "indices", "rest"),
    [
        ("embedding", [3, 0, 1, 2], ()),
        ("gather", [3, -4, 1, 2], ()),
        ("gather_nd", [[3, 3], [0, 1]], ()),
        ("scatter_add", [3, 0, 3, 2], (np.ones((4, 4), np.float32),)),
        ("cross_entropy", [3, -100, 1, 2], ()),
    ],
)
def test_a_check_on_values_is_never_skipped(monkeypatch, name, indices, rest):
    x, indices = np.random.default_rng(0).random((4, 4), np.float32), np.array(indices)
    function = _on_its_shortcut(monkeypatch, name, x, indices, *rest)
    turned = indices[::-1].copy()
    got = function(x, turned, *rest)
    monkeypatch.undo()
    np.testing.assert_allclose(got, function(x, turned, *rest, target="reference"), 1e-6)
    for place, bad in itertools.product(range(indices.size), (4, -5)):
        wrong = indices.copy()
        wrong.flat[place] = bad
        with pytest.raises(OpError, match=f"{name}: .* holds {bad},"):
            function(x, wrong, *rest)


@pytest.mark.parametrize(("name", "args"), [("dropout", {}), ("sample_logits", {"top_k": 40})])
@pytest.mark.parametrize("seed", [None, 3])
def test_a_replay_draws_again_unless_it_is_seeded(monkeypatch, name, args, seed):
    x = np.ones((50, 50), np.float32)
    first = getattr(ops, name)(x, seed=seed, **args).tobytes()
    function = _on_its_shortcut(monkeypatch, name, x, seed=seed, **args)
    draws = {first, *(function(x, seed=seed, **args).tobytes() for _ in range(_REPEATS))}
    assert len(draws) == (_REPEATS + 1 if seed is None else 1)


def test_a_shortcut_changes_the_input_that_it_is_given(monkeypatch):
    encode = _on_its_shortcut(monkeypatch, "encode_threshold", np.zeros(4, "f4"), threshold=1.0)
    residual, message = encode(x := np.array([0, 1.5, -3, 0.5], "f4"), threshold=1.0)
    assert residual is x and x.tolist() == [0, 0.5, -2, 0.5] and message[4:].tolist() == [2, -3]


def test_an_overlap_is_noticed_on_a_later_call():
    memory = np.arange(40, dtype=np.float32)
    for _ in range(_REPEATS):
        ops.cumsum(memory[:8], out=memory[32:])
    ops.cumsum(memory[:8], out=memory[1:9])
    assert memory[1:9].tolist() == np.arange(8).cumsum().tolist()


def test_an_output_that_has_become_read_only_is_refused():
    x, out = np.ones(4, np.float32), np.ones(4, np.float32)
    for _ in range(_REPEATS):
        ops.exp(x, out=out)
    out.flags.writeable = False
    with pytest.raises(OpError, match="read-only"):
        ops.exp(x, out=out)


def test_arguments_that_python_calls_equal_stay_apart():
    x = np.ones((2, 3), np.float32)
    for _ in range(_REPEATS):
        ops.softmax(x, axis=1)
    with pytest.raises(OpError):
        ops.softmax(x, axis=True)
    for zero in [0.0] * _REPEATS + [-0.0]:
        result = ops.leaky_relu(-x, alpha=zero)
    assert not np.signbit(result).any()


def test_a_new_default_dtype_is_followed():
    try:
        for dtype in ["float32"] * _REPEATS + ["float64"]:
            set_default_dtype(dtype)
            assert ops.eye(rows=2).dtype == dtype
    finally:
        set_default_dtype("float32")


def test_a_long_call_with_one_result_can_be_repeated():
    for value in range(_REPEATS):
        assert ops.reduce_max(np.full(6_000_000, value, np.float32)) == value


def test_threads_that_replay_one_call_share_no_temporaries():
    def losses(target):
        logits, targets = np.tile(np.arange(8, dtype="f4"), (200, 1)), np.full(200, target)
        return {ops.cross_entropy(logits, targets).item() for _ in range(300)}

    due = list(map(losses, range(4)))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(losses, range(4))) == due


@pytest.mark.parametrize("size", [4, 100_003])
def test_results_do_not_share_memory(size):
    x = np.ones(size, np.float32)
    results = [ops.add(x, x * count) for count in range(2 * _REPEATS)]
    assert [result[0] for result in results] == list(range(1, 2 * _REPEATS + 1))


def test_no_two_layouts_have_one_digest():
    memory = np.zeros(4096, np.uint8)
    arrays = [
        np.ndarray(shape, dtype, buffer, offset, strides)
        for dtype in (*dtypes.ALL, ">f4")
        for rank in range(3)
        for shape in itertools.product((1, 2, 8), repeat=rank)
        for strides in itertools.product((8, 16, -8), repeat=rank)
        for buffer, offset in ((memory, 2048), (memory.tobytes(), 2048))
    ]
    arrays.append(np.ndarray((2,), np.float32, memory, 1, (8,)))
    calls = [((one,), None) for one in arrays] + [((), one) for one in arrays]
    calls += [(pair, None) for pair in itertools.product(arrays[::40], repeat=2)]
    digests = {layout_digester()(id(given), id(out)) for given, out in calls}
    assert len(digests - {0}) == len(calls)
    others = [(value,) for value in (1.0, None, [1], memory.view(np.recarray))]
    assert not any(layout_digester()(id(given), id(None)) for given in others)


def test_a_shortcut_takes_no_other_layout_when_digests_collide(monkeypatch):
    monkeypatch.setattr(objects, "layout_digester", lambda: lambda inputs, out: 1)
    add = ops.as_function(find_op("add"))
    x = np.arange(64, dtype=np.float32).reshape(8, 8)
    for other in [x] * _REPEATS + [x.T, x[:2], x[:, ::2], x.ravel(), x.view(np.int32), x[::-1]]:
        assert _outcome(add, other, other) == _outcome(np.add, other, other)
    out = np.zeros((8, 16), np.float32)
    add(x, x, out=out[:, ::2])
    assert (out[:, ::2] == 2 * x).all() and not out[:, 1::2].any()


@pytest.mark.parametrize("place", ["ARRAY_DATA", "TUPLE_ITEMS", "TUPLE_SIZE", "_DTYPE_NAME"])
def test_a_field_that_has_moved_is_noticed(monkeypatch, place):
    assert objects._are_fields_in_place()
    monkeypatch.setattr(objects, place, getattr(objects, place) - 8)
    assert not objects._are_fields_in_place()


@pytest.mark.parametrize("op", ["exp", "softmax", "moments"])
def test_a_case_fails_if_only_the_replay_is_wrong(monkeypatch, op):
    text = (
        f"cases: [{{name: a, op: {op}, args: {{}}, inputs: [{{shape: [3, 8], random: normal}}]}}]"
    )
    (case,) = load_text(text, Path("s.yaml"))
    assert run_case(case, Settings()).status == "passed"
    sound = Recorder.replay

    def one_element_off(recorder):
        replay = sound(recorder)

        def faulty(arrays):
            replay(arrays)
            arrays[-1].flat[0] += 1

        return faulty

    monkeypatch.setattr(Recorder, "replay", one_element_off)
    failure = run_case(case, Settings()).failure
    assert failure.kind == "mismatch" and "on the fast path" in failure.message
