"""The parts of a hunt that need no kernel."""

import numpy as np
import pytest

from nd4py.core.arrays import dtypes
from nd4py.core.declare import Drawn, find_op
from nd4py.runner.check.cost_model import CostModel
from nd4py.runner.check.generate.example import build
from nd4py.runner.check.generate.first_round import first_round
from nd4py.runner.check.generate.shapes import find_home
from nd4py.runner.check.generate.strategies import Plan
from nd4py.runner.check.hazards import sizes
from nd4py.runner.check.hazards.painting import paint
from nd4py.runner.check.hazards.values import WHOLE_RANGE, hazards_for
from nd4py.runner.check.shrink.error_pattern import describe_wrong
from nd4py.runner.check.shrink.size_rule import rule_for, sizes_to_try
from nd4py.runner.check.subject import Signature, subject_of
from nd4py.suites.model.case import Case, Domain
from tests.support import some


def painted(hazard, drawn, finite=False):
    rng = np.random.default_rng(0)
    return paint(hazard, drawn, rng, {}, axis=None, elementwise=True, finite=finite)


def first_calls(op, seed=0, recipes=Plan.alone):
    signature = Signature(frozenset(find_op(op).args))
    subject = subject_of(Case(name=op, op=op), Domain(), signature)
    plan = Plan(subject, find_home(subject, dtypes.FLOAT32, seed), seed)
    return list(filter(None, (build(subject, recipe) for recipe in recipes(plan))))


def test_the_first_round_multiplies_a_transposed_matrix_by_a_vector():
    """ONNX Runtime 1.32 gets this wrong, and the README says that it is found."""
    calls = first_calls("matmul", recipes=lambda plan: [one.recipe for one in first_round(plan)])
    assert any(
        one.call.args["transpose_a"] and one.data["b"].ndim == 1 and one.data["a"].ndim == 2
        for one in calls
    )


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_every_hazard_keeps_to_its_inputs_range(dtype):
    for hazard in some(hazards_for(dtype)):
        for shape in ((), (1,), (3, 37)):
            array = painted(hazard, Drawn(shape, (1, 50), dtype=dtype), finite=True)
            assert (array.shape, array.dtype) == (shape, dtype)
            assert dtype.kind == "b" or ((array >= 1) & (array <= 50)).all(), hazard


@pytest.mark.parametrize("dtype", dtypes.HALVES, ids=str)
def test_a_sweep_holds_every_value_of_a_half_type(dtype):
    bits = np.arange(2**16, dtype=np.uint16)
    with np.errstate(invalid="ignore"):
        numbers = bits[~np.isnan(bits.view(dtype))]
    assert np.isin(numbers, painted(WHOLE_RANGE, Drawn((256, 256), dtype=dtype)).view("u2")).all()


def test_the_ladder_surrounds_every_power_of_two_that_16_bits_reach():
    assert {2**power + step for power in range(17) for step in (-1, 0, 1)} <= set(sizes.LADDER)


def test_the_calls_follow_from_the_seed():
    def data(seed):
        return [call.data["x"].tobytes() for call in first_calls("softmax", seed)]

    assert data(1) == data(1) != data(2)


def test_attention_meets_masked_blocks_tile_edges_and_a_single_query():
    calls = first_calls("attention")
    lengths = {(call.data["q"].shape[2], call.data["k"].shape[2]) for call in calls}
    assert any(queries == 1 and keys > 64 for queries, keys in lengths)
    assert any(queries == keys > 64 and keys % 64 for queries, keys in lengths)
    masked = [call for call in calls if call.recipe.answers.get("masked keys") == "a leading block"]
    assert any(call.data["k"].shape[2] > 128 for call in masked)


def test_indices_are_repeated_and_ignored():
    rows = [call.data["indices"].ravel() for call in first_calls("embedding")]
    assert any(len(row) > 8 and len(set(row)) == 1 for row in rows)
    assert any(
        np.any(list(call.data.values())[1] == call.sketch.args["ignore_index"])
        for call in first_calls("cross_entropy")
    )


@pytest.mark.parametrize(
    ("fails", "smallest", "words"),
    [
        (lambda n: n > 1024, 1025, "at least 1025"),
        (lambda n: n > 64 and n % 16, 65, "at least 65 and not a multiple of 16"),
        (lambda n: n % 2, 1, "odd"),
        (lambda n: n % 32 == 0, 32, "a multiple of 32"),
        (lambda n: n == 100, 100, "100"),
        (lambda n: n <= 8, 1, "at most 8"),
        (lambda n: n & (n - 1), 3, "not a power of two"),
    ],
)
def test_the_rule_of_the_failing_sizes_is_found(fails, smallest, words):
    tried = {size: bool(fails(size)) for size in (smallest, *sizes_to_try(smallest))}
    assert str(rule_for(tried)) == words


@pytest.mark.parametrize(
    ("part", "words"),
    [
        (np.s_[:, 17:], "the last 3 elements of each row (12 of 80)"),
        (np.s_[2], "row 2 (20 of 80)"),
        (np.s_[1:], "every row but the first (60 of 80)"),
        (np.s_[:], "every element"),
        (np.s_[[0, 1, 2, 3], [0, 1, 0, 1]], "within the first 2 elements of each row (4 of 80)"),
        (np.arange(80).reshape(4, 20) != 7, "nearly everywhere (79 of 80)"),
    ],
)
def test_the_wrong_elements_are_placed(part, words):
    wrong = np.zeros((4, 20), bool)
    wrong[part] = True
    assert describe_wrong(wrong) == words


def test_a_stream_with_nothing_to_offer_ends():
    subject = subject_of(Case(name="", op="exp"), Domain(max_size=2), Signature(frozenset()))
    plan = Plan(subject, find_home(subject, dtypes.FLOAT32, 0), 0)
    assert list(plan.pairs()) == list(plan.long_axes()) == []


def test_an_empty_call_does_not_make_ordinary_ones_look_slow():
    pace = CostModel()
    pace.record("width", work=1, seconds=0.002)
    assert pace.predict("width", 2000) < 0.01


def test_many_rows_have_a_pace_of_their_own():
    pace = CostModel()
    pace.record("columns", 10**5, 0.001)
    pace.record("rows", 10**5, 1.0)
    assert pace.predict("rows", 10**6) > 5 > pace.predict("columns", 10**6)
