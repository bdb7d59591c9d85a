"""`skipgram` and `cbow` on generated calls. The `nlp` suite holds the written cases."""

import numpy as np
import pytest

from nd4py.core import OpError, dispatch, ops
from nd4py.core.arrays import dtypes
from nd4py.core.catalog.word2vec import reference
from nd4py.core.declare import find_op
from nd4py.core.declare.call import bind
from nd4py.core.declare.samples import sample_calls
from nd4py.core.oracle.expectation import expect
from nd4py.core.oracle.reference import evaluate
from tests.support import some

both_ops = pytest.mark.parametrize(
    "op", [find_op("skipgram"), find_op("cbow")], ids=lambda op: op.name
)


def assert_kernel_is_exact(call):
    wanted = evaluate(call)
    for got, value in zip(dispatch.run(call), wanted, strict=True):
        np.testing.assert_array_equal(got.astype(np.float64), value.astype(np.float64))


@both_ops
@pytest.mark.parametrize("dtype", dtypes.FLOATS, ids=str)
def test_the_kernel_rounds_as_the_reference_does(op, dtype):
    for call in some(sample_calls(op, dtype, 60)):
        assert_kernel_is_exact(call)


@both_ops
def test_any_strides_and_values_that_are_not_finite(op):
    rng = np.random.default_rng(0)
    for call in some(sample_calls(op, dtypes.FLOAT32, 60)):
        for index, array in enumerate(call.inputs):
            if array is not None and array.ndim:
                call.inputs[index] = array = np.asfortranarray(array[::-1].repeat(2, 0))[::-2]
                if array.dtype == np.float32:
                    array[rng.random(array.shape) < 0.03] = rng.choice([np.nan, np.inf, -np.inf])
        assert_kernel_is_exact(call)


def share_outside_bound(op, monkeypatch, name, replacement):
    calls = sample_calls(op, dtypes.FLOAT32, 60)
    expectations = [expect(call) for call in calls]
    monkeypatch.setattr(reference, name, replacement)
    return np.mean([
        any(
            (np.abs(got - wanted.value) > wanted.bound).any()
            for got, wanted in zip(evaluate(call), outputs, strict=True)
            if wanted.bound is not None
        )
        for call, outputs in zip(calls, expectations, strict=True)
    ])  # fmt: skip


@both_ops
def test_the_bound_admits_a_dot_product_summed_backwards(op, monkeypatch):
    assert share_outside_bound(op, monkeypatch, "dot", lambda a, b: sum((a * b)[::-1])) == 0


@both_ops
def test_the_bound_sees_the_next_slot_of_the_sigmoid_table(op, monkeypatch):
    right = reference.slot
    assert share_outside_bound(op, monkeypatch, "slot", lambda *args: right(*args) + 1) > 0.5


def one_step(**changes):
    none, no_rows = np.zeros(0, np.float32), np.zeros(0, np.int32)
    inputs = {
        "target": np.array(0, np.int32), "ng_starter": no_rows, "indices": np.int32([1]),
        "codes": np.int8([0]), "syn0": np.ones((2, 1), np.float32),
        "syn1": np.zeros((2, 1), np.float32), "syn1_neg": none, "exp_table": np.float32([0, 1]),
        "neg_table": none, "alpha": np.array(1.0), "seed": np.array(1), "inference": none,
    }  # fmt: skip
    return list((inputs | changes).values())


def test_the_bound_spans_both_slots_at_an_edge():
    inputs = one_step(syn0=np.ones((2, 2), np.float32), syn1=np.float32([[0, 0], [1, -1]]))
    bound = expect(bind(find_op("skipgram"), inputs, {}))[5].bound
    assert bound[1].min() >= 1
    assert not bound[0].any()


def test_the_outputs_are_the_inputs_and_lookup_tables_may_be_read_only():
    inputs = one_step(exp_table=np.broadcast_to(np.float32(0.5), 10))
    outputs = ops.execute("skipgram", inputs, inplace=True)
    assert all(output is given for output, given in zip(outputs, inputs, strict=True))
    assert inputs[5].tolist() == [[0], [0.5]]


def test_tables_that_overlap_are_refused():
    table = np.ones((2, 2), np.float32)
    ops.execute("skipgram", one_step(syn0=table[:, :1], syn1=table[:, 1:]), inplace=True)
    with pytest.raises(OpError, match="syn0 and syn1 must not overlap"):
        ops.execute("skipgram", one_step(syn0=table, syn1=table), inplace=True)


def test_the_traffic_counts_only_the_rows_that_are_used():
    tables = {name: np.ones((1000, 8), np.float32) for name in ("syn0", "syn1")}
    inputs = one_step(indices=np.int32([1, 2, 1]), codes=np.int8([0, 0, 0]), **tables)
    assert bind(find_op("skipgram"), inputs, {}).byte_count() == 2 * (1 + 2) * 8 * 4
