"""A call that is judged in parts gets the verdict of the whole."""

import tracemalloc

import numpy as np
import pytest

from nd4py.core.arrays import dtypes
from nd4py.core.declare import Drawn, all_ops, find_op
from nd4py.core.declare.call import bind
from nd4py.core.declare.parts import Parts
from nd4py.core.declare.samples import sample_calls
from nd4py.core.errors import OpError
from nd4py.core.oracle.expectation import expect, rounding_of
from nd4py.core.oracle.floor import floor_of
from nd4py.core.oracle.reference import evaluate
from nd4py.runner.check.hazards.painting import paint
from nd4py.runner.check.hazards.values import hazards_for
from nd4py.runner.errors import Failed
from nd4py.runner.judge.in_parts import pass_in_parts
from nd4py.runner.judge.oracle import Oracle
from nd4py.runner.judge.values import judge_values, require_count
from nd4py.runner.testing import assert_computes
from nd4py.suites.model.case import Invocation
from tests.support import sample_marks, some

CUT = [
    op.name
    for op in all_ops()
    if (op.split or op.elementwise) and op.widen and dtypes.FLOAT32 in op.dtypes
]
ALWAYS = ("softmax", "rms_norm", "layer_norm", "gelu", "matmul", "attention", "reduce_sum")
MARKS = sample_marks(CUT, "parts", 10, 60) | dict.fromkeys(ALWAYS, ())
EACH_OP = pytest.mark.parametrize("name", [pytest.param(n, marks=MARKS[n]) for n in CUT])


def cut_calls(name, dtype, count):
    calls = sample_calls(find_op(name), dtype, count)
    return [call for call in calls if Parts.of(call) and dtypes.is_float(call.results[0].dtype)]


@EACH_OP
def test_a_part_of_the_call_gives_that_part_of_the_result(name):
    rng = np.random.default_rng(0)
    for call in cut_calls(name, dtypes.FLOAT64, 30):
        parts = Parts.of(call)
        whole = evaluate(call)[0].reshape(parts.shape)
        scattered = {axis: np.unique(rng.integers(n, size=3)) for axis, n in parts.lengths.items()}
        covered = np.zeros(whole.shape, int)
        for tile in parts.tiles(24):
            parts.of_result(covered, tile)[...] += 1
        assert (covered == 1).all()
        for part in (scattered, *list(parts.tiles(24))[-2:]):
            got = evaluate(parts.call_for(part))[0]
            np.testing.assert_allclose(got, parts.of_result(whole, part), 1e-9, 1e-12, strict=True)


def with_hazard(call, hazard, rng):
    def painted(array, _):
        if not dtypes.is_float(array.dtype) or rng.random() < 0.2:
            return array
        drawn = Drawn(array.shape, call.declarations_of(array)[0].values, dtype=array.dtype)
        axis = -1 if array.ndim else None
        return paint(hazard, drawn, rng, call.args, axis=axis, elementwise=False, finite=False)

    return bind(call.op, call.map_inputs(painted), call.args)


@EACH_OP
@pytest.mark.parametrize("dtype", [dtypes.FLOAT32, dtypes.BFLOAT16], ids=str)
def test_the_floor_is_never_above_the_bound(name, dtype):
    rng, calls = np.random.default_rng(0), cut_calls(name, dtype, 12)
    for number, hazard in enumerate(hazards_for(dtype) if calls else ()):
        try:
            call = with_hazard(calls[number % len(calls)], hazard, rng)
        except OpError:
            continue
        with np.errstate(all="ignore"):
            found = floor_of(call, rounding_of(call, "strict"))
            if found is not None:
                (value, size, floor), (due,) = found, expect(call, precision="strict")
                np.testing.assert_allclose(value, due.value, 1e-12)
                is_above = (floor > (due.bound if due.bound is not None else 0)) & (size < np.inf)
                assert not is_above.any(), hazard


def normal(*shape):
    return np.random.default_rng(len(shape) + shape[0]).standard_normal(shape, np.float32)


LARGE = {
    "softmax": lambda: [normal(300, 401)],
    "rms_norm": lambda: [normal(3, 101, 400), normal(400)],
    "gelu": lambda: [normal(300, 401)],
    "multiply": lambda: [normal(300, 401).T, normal(300)],
    "matmul": lambda: [normal(301, 200), normal(200, 299)],
    "attention": lambda: [normal(1, 4, 150, 32), normal(1, 2, 130, 32), normal(1, 2, 130, 32) * 2],
}


def verdicts(name, inputs, got):
    """Whether it passes in parts, and whether it passes whole."""
    call = bind(find_op(name), inputs, {})
    oracle = Oracle(Invocation(op=name), call, call.arrays)
    in_parts = pass_in_parts(oracle, [got]) is not None
    try:
        require_count(oracle, [got])
        return in_parts, not judge_values(oracle, [got], 0).is_blind
    except Failed:
        return in_parts, False


def right_result(name, inputs):
    return evaluate(bind(find_op(name), inputs, {}))[0].astype(np.float32)


@pytest.mark.parametrize("name", LARGE)
def test_errors_of_growing_size_stop_passing_in_parts_no_later_than_whole(name):
    inputs = LARGE[name]()
    right, seen = right_result(name, inputs), []
    for roundings in (0, 3, 12, 50, 100, 200, 4000):
        seen.append(verdicts(name, inputs, right * np.float32(1 + roundings * 2.0**-24)))
    assert seen[0] == (True, True) and seen[-1] == (False, False)
    assert (True, False) not in seen


@pytest.mark.parametrize("name", LARGE)
@pytest.mark.parametrize("wrong", [np.nan, 1.001])
def test_one_wrong_element_is_found_wherever_it_lies(name, wrong):
    inputs = LARGE[name]()
    right, call = right_result(name, inputs), bind(find_op(name), inputs, {})
    is_large = np.flatnonzero(np.abs(right) > np.median(np.abs(right)))
    for place in some(is_large[[0, is_large.size // 2, -1]]):
        got = right.copy()
        got.flat[place] *= wrong
        assert pass_in_parts(Oracle(Invocation(op=name), call, call.arrays), [got]) is None


def test_a_tiny_probability_is_held_to_its_own_size():
    x = normal(300, 401)
    x[177, 5] = -40
    got = right_result("softmax", [x])
    got[177, 5] = 0
    with pytest.raises(AssertionError, match=r"at \[177, 5\] is 0"):
        assert_computes(got, "softmax", x)


def test_only_a_zero_stands_for_a_probability_that_underflows():
    x = normal(300, 401)
    x[:, ::9] = -200
    got = right_result("softmax", [x])
    assert verdicts("softmax", [x], got) == (True, True)
    got[177, 9] = 1e-30
    assert verdicts("softmax", [x], got) == (False, False)


def test_a_product_of_small_integers_must_be_exact():
    inputs = [np.rint(one) for one in LARGE["matmul"]()]
    got = right_result("matmul", inputs)
    assert verdicts("matmul", inputs, got) == (True, True)
    got[-1, -1] = np.nextafter(got[-1, -1], np.float32(np.inf))
    assert verdicts("matmul", inputs, got) == (False, False)


def test_a_product_with_a_scalar_one_must_be_exact():
    inputs = [normal(300, 401), np.array(-1, np.float32)]
    assert verdicts("multiply", inputs, -inputs[0]) == (True, True)
    assert verdicts("multiply", inputs, np.nextafter(-inputs[0], 0)) == (False, False)


def test_rows_of_nan_widen_no_limit():
    x = normal(300, 401)
    x[:170, 0] = np.nan
    inputs = [x, np.ones(401, np.float32)]
    got = right_result("layer_norm", inputs)
    got[np.abs(got) < 1e-3] += np.float32(1e-6)
    assert verdicts("layer_norm", inputs, got) == (False, False)


def test_a_result_that_mostly_underflows_has_its_evidence_counted_in_parts():
    x = normal(300, 401) * 60
    got, call = right_result("softmax", [x]), bind(find_op("softmax"), [x], {})
    oracle = Oracle(Invocation(op="softmax"), call, call.arrays)
    sight = pass_in_parts(oracle, [got])
    require_count(oracle, [got])
    assert sight == judge_values(oracle, [got], 0) and sight.is_patchy


def test_narrow_heads_with_many_scores_are_judged_in_parts():
    inputs = [normal(1, 4, 300, 2), normal(1, 2, 400, 2), normal(1, 2, 400, 2) + 3]
    got = right_result("attention", inputs)
    assert verdicts("attention", inputs, got) == (True, True)
    got[0, 3, -1] *= 1.001
    assert verdicts("attention", inputs, got) == (False, False)


def test_a_right_result_on_inputs_that_show_nothing_is_still_inconclusive():
    x, gain = normal(300, 401) * np.float32(1e30), np.ones(401, np.float32)
    with pytest.raises(AssertionError, match="inconclusive"):
        assert_computes(right_result("rms_norm", [x, gain]), "rms_norm", x, gain)


def test_the_judge_takes_less_memory_than_the_arrays():
    x = normal(1024, 2048)
    got = right_result("softmax", [x])
    tracemalloc.start()
    assert_computes(got, "softmax", x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes
