"""The random ops: our kernels, the references and the peers all have the declared distribution."""

from functools import partial

import numpy as np
import pytest

from nd4py.core import dispatch, ops
from nd4py.core.backends.cpu.runtime.threads import set_thread_count, thread_limit
from nd4py.core.declare import all_ops, find_op
from nd4py.core.declare.call import bind
from nd4py.core.declare.samples import sample_calls
from nd4py.core.errors import OpError, Unsupported
from nd4py.runner.judge.draws import IN_A_SEARCH, Frequencies, require_support
from nd4py.runner.judge.oracle import Oracle
from nd4py.runner.targets.contender import Request
from nd4py.runner.targets.peers import Peer
from nd4py.suites.model.case import Invocation
from tests.core.backends.cuda.devices import points
from tests.support import sample_marks, shuffled, some

RANDOM = [op for op in all_ops() if op.distribution]
_PAIRS = {f"{op.name}-{dtype}": (op, dtype) for op in RANDOM for dtype in op.dtypes}
_MARKS = sample_marks(_PAIRS, "random kernels", quick=1, slow=2)
_ON_CUDA = shuffled([op.name for op in RANDOM], "random cuda kernels")[:2]
each = pytest.mark.parametrize("op", RANDOM, ids=lambda op: op.name)


def seeded(call, seed):
    return bind(call.op, call.arrays, {**call.args, "seed": seed})


def assert_distributed(call, draw, is_ours=False):
    """`draw` gets the call with one seed after another."""
    oracle = Oracle(Invocation(op=call.op.name), call, call.arrays, is_ours=is_ours)
    seeds = iter(range(10**6))

    def caller(count):
        yield np.stack([draw(seeded(call, next(seeds))) for _ in range(count)])

    (first,) = caller(1)
    assert (first.dtype, first.shape[1:]) == (call.results[0].dtype, call.results[0].shape)
    require_support(oracle, first)
    frequencies = Frequencies(oracle, first[0, ...])
    calls = frequencies.calls_for(IN_A_SEARCH, first.size)
    assert frequencies.require_due(caller(calls), caller) >= calls


@pytest.mark.parametrize(
    ("op", "dtype"), [pytest.param(*_PAIRS[name], id=name, marks=_MARKS[name]) for name in _PAIRS]
)
def test_our_kernel_has_the_distribution(op, dtype):
    for call in some(sample_calls(op, dtype, 6)):
        assert_distributed(call, lambda one: dispatch.run(one)[0], is_ours=True)


@each
def test_the_reference_has_the_distribution(op):
    for call in some(sample_calls(op, op.dtypes[0], 4)):
        assert_distributed(call, lambda one: dispatch.run(one, target="reference")[0])


@pytest.mark.parametrize("name", ["numpy", "torch"])
def test_a_peer_has_the_distributions(name):
    library, peer, compared = pytest.importorskip(name), Peer(name), set()
    if name == "torch":
        library.manual_seed(0)

    def draw(call):
        return peer.collect(peer.prepare(Request(call, call.arrays, [], call.args))())[0]

    for op in (op for op in RANDOM if not isinstance(peer.declaration(op), str)):
        for call in sample_calls(op, op.dtypes[0], 3):
            try:
                assert_distributed(call, draw)
            except Unsupported:
                continue
            compared.add(op.name)
    assert {"sample_logits", "random_normal", "randint", "random_poisson"} <= compared


@pytest.mark.parametrize(
    ("target", "op"),
    [
        point
        for op in RANDOM
        for point in points(op, name=op.name, simulated=op.name in _ON_CUDA, on_gpu=False)
    ],
)
def test_cuda_draws_what_the_cpu_does(target, op):
    for call in some(sample_calls(op, op.dtypes[0], 3)):
        ours, theirs = (dispatch.run(seeded(call, -7), target=t)[0] for t in ("cpu", target))
        np.testing.assert_allclose(theirs.astype(float), ours.astype(float), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "draw",
    [
        partial(ops.dropout, p=0.3),
        pytest.param(partial(ops.sample, top_p=0.9), marks=pytest.mark.slow),
    ],
)
def test_a_seed_fixes_the_result_in_any_layout_and_on_any_threads(draw):
    x = np.random.default_rng(0).normal(size=(700, 300)).astype(np.float32)
    earlier, results = thread_limit(), []
    try:
        for threads, array in (
            (1, x),
            (4, x),
            (4, np.asfortranarray(x)),
            (2, x[::-1].copy()[::-1]),
        ):
            set_thread_count(threads)
            results.append(draw(array, seed=5))
    finally:
        set_thread_count(earlier)
    assert all(np.array_equal(one, results[0]) for one in results)
    assert not np.array_equal(draw(x, seed=6), results[0])


def test_a_half_type_stays_below_the_open_end():
    call = bind(find_op("rand"), [], {"shape": 70_000, "high": 10, "dtype": "bfloat16"})
    assert dispatch.run(seeded(call, 0))[0].max() < 10
    assert_distributed(call, lambda one: dispatch.run(one)[0], is_ours=True)


def test_without_a_seed_each_call_draws_anew():
    x = np.ones(256, np.float32)
    assert len({ops.dropout(x).tobytes() for _ in range(6)}) == 6


def test_nd4j_gives_the_probability_of_keeping():
    x = np.ones(4000, np.float32)
    (kept,) = ops.execute("dropout", [x], targs=[0.8], iargs=[119])
    assert set(kept.tolist()) == {0, 1.25} and 0.77 < kept.mean() / 1.25 < 0.83
    (gradient,) = ops.execute("dropout_bp", [x, 2 * x], targs=[0.8], iargs=[119])
    assert np.array_equal(gradient, 2 * kept)


SHAPE, LOGITS = np.array([2, 3]), np.zeros((4, 5), np.float32)


@pytest.mark.parametrize(
    ("name", "inputs", "lists", "form"),
    [
        ("randomuniform", [SHAPE], {"targs": [1, 2]}, "float32 (2, 3)"),
        ("randomuniform", [SHAPE, np.int32(1), np.int32(9)], {"iargs": [9]}, "int32 (2, 3)"),
        ("randomnormal", [SHAPE], {"targs": [0, 1]}, "float32 (2, 3)"),
        ("random_bernoulli", [SHAPE], {"targs": [0.5]}, "float32 (2, 3)"),
        ("random_exponential", [SHAPE], {"targs": [0.25]}, "float32 (2, 3)"),
        ("random_gamma", [SHAPE, np.ones(4), np.ones((5, 1))], {}, "float64 (2, 3, 5, 4)"),
        ("random_poisson", [np.array([7]), LOGITS], {"iargs": [3]}, "float32 (7, 4, 5)"),
        ("random_multinomial", [LOGITS, np.int32(9)], {"iargs": [0]}, "int64 (4, 9)"),
        ("random_multinomial", [LOGITS, np.int32(9)], {"iargs": [1, 9]}, "int32 (9, 5)"),
        ("random_multinomial", [LOGITS, np.int32(9)], {}, "int64 (9, 5)"),
        ("random_crop", [LOGITS, SHAPE], {}, "float32 (2, 3)"),
        ("random_shuffle", [LOGITS], {}, "float32 (4, 5)"),
        (
            "alpha_dropout_bp",
            [LOGITS] * 2,
            {"targs": [0.5, 1, 2, 3], "iargs": [1]},
            "float32 (4, 5)",
        ),
    ],
)
def test_nd4js_convention(name, inputs, lists, form):
    (result,) = ops.execute(name, inputs, **lists, target="reference")
    assert f"{result.dtype} {result.shape}" == form


@pytest.mark.parametrize(
    ("name", "inputs", "args", "words"),
    [
        ("dropout", [LOGITS], {"p": 1.5}, "from 0 to 1"),
        ("dropout", [LOGITS], {"noise_shape": (3,)}, "broadcast"),
        ("sample", [LOGITS[:, :0]], {}, "nothing to draw"),
        ("sample", [LOGITS], {"top_p": 2}, "from 0 to 1"),
        ("randint", [], {"shape": 2, "low": 3, "high": 3}, "below high"),
        ("randint", [], {"shape": 2, "high": 300, "dtype": "int8"}, "does not fit int8"),
        ("random_normal", [], {"shape": 2, "dtype": "int32"}, "dtype must be"),
        ("random_crop", [LOGITS], {"shape": (5, 5)}, "does not fit"),
    ],
)
def test_a_call_without_a_distribution_is_refused(name, inputs, args, words):
    with pytest.raises(OpError, match=words):
        bind(find_op(name), inputs, args)
