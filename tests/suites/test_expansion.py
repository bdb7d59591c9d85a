import pickle

import pytest

from nd4py.core.declare import all_ops
from nd4py.suites.load.selection import select
from nd4py.suites.model.arrays import Arange, Expectation, Range, Span
from nd4py.suites.model.spec import Margin
from tests.suites.loaded import PATH, load, one

MATRIX = """
    suite: mine
    defaults: {op: softmax, tags: [slow], tolerance: {ulps: 4}}
    cases:
      - name: wide
        matrix: {dtype: [float32, f16], side: [3, 5]}
        inputs: [{shape: [2, $side], dtype: $dtype, random: normal}]
        when:
          - {match: {dtype: float16, side: 5}, xfail: sums in half precision}
          - {match: {side: [3, 5], target: cuda}, skip: not on $side}
          - {match: {side: 5}, tags: [odd]}
      - {name: plain, inputs: [[1]], tolerance: exact, tags: []}
"""


def test_a_matrix_gives_one_case_for_each_point():
    cases = load(MATRIX)
    assert [case.id for case in cases] == [
        "mine/wide[dtype=float32,side=3]",
        "mine/wide[dtype=float32,side=5]",
        "mine/wide[dtype=f16,side=3]",
        "mine/wide[dtype=f16,side=5]",
        "mine/plain",
    ]
    assert (cases[3].inputs[0].shape, cases[3].inputs[0].dtype) == ((2, 5), "float16")
    assert [case.tolerance for case in cases[3:]] == [Margin(ulps=4), "exact"]
    assert [(case.file, case.line) for case in cases[3:]] == [(str(PATH), 5), (str(PATH), 12)]
    assert pickle.loads(pickle.dumps(cases)) == cases


def test_when_picks_points_and_targets():
    assert [bool(case.xfail) for case in load(MATRIX)] == [False, False, False, True, False]
    assert not any(case.skip for case in load(MATRIX))
    assert [case.skip for case in load(MATRIX, target="cuda")][:2] == ["not on 3", "not on 5"]


@pytest.mark.parametrize(
    ("filters", "positions"),
    [
        ({"keyword": "F16"}, [2, 3]),
        ({"ids": ["mine/plain", "mine/wide"]}, [4]),
        ({"tags": ["odd"]}, [1, 3]),
        ({"exclude_tags": ["slow"], "keyword": "wide"}, [1, 3]),
    ],
)
def test_selection(filters, positions):
    cases = load(MATRIX)
    assert select(cases, **filters) == [cases[position] for position in positions]


def test_ranges_entries_and_arithmetic():
    cases = load("""
        cases:
          - name: costs $5 in $HOME
            op: exp
            matrix: {k: {from: 5, to: 9, step: 4}, size: [{rows: 2, fill: -1.5}]}
            inputs:
              - shape: [$size.rows, $k * 2 + 1]
                fill: $size.fill
                patch: [{at: [0, "1:$k-1"], fill: $k / 2}]
    """)
    spec = cases[1].inputs[0]
    assert cases[1].id == "s/costs $5 in $HOME[k=9,size={rows:2,fill:-1.5}]"
    assert (spec.shape, spec.fill) == ((2, 19), -1.5)
    assert (spec.patch[0].at, spec.patch[0].fill) == ((0, Span(1, 8)), 4.5)


def test_an_axis_named_dtype_sets_the_dtype():
    cases = load("cases: [{name: a, op: exp, matrix: {dtype: [f16, f64]}, inputs: [[1]]}]")
    assert [case.inputs[0].dtype for case in cases] == ["float16", "float64"]


def test_points_share_what_they_have_in_common():
    cases = load("""
        cases:
          - name: a
            op: add
            matrix: {i: {from: 1, to: 200}, j: {from: 1, to: 50}}
            inputs: [{shape: [$j]}, [1]]
    """)
    assert len({case.id for case in cases}) == 10_000
    assert len({id(case.inputs) for case in cases}) == 50


def test_an_index_keeps_its_own_dtype():
    case = one("op: decode_threshold, dtype: f64, inputs: [[1], [0, 1, 0, 0]]")
    assert [spec.dtype for spec in case.inputs] == ["float64", "int32"]


def test_short_forms():
    case = one(
        "op: add, arrays: {x: {values: 2}}, inputs: [x, [[1, 2], [3, 4]]], expect: [x, null], "
        "args: {}, tags: fast, inplace: 0"
    )
    assert (case.arrays["x"].shape, case.inputs[1].shape) == ((), (2, 2))
    assert case.inputs[1].values == (1, 2, 3, 4)
    assert case.expect == (Expectation(copy="x"), None)
    assert (case.tags, case.inplace, case.is_named) == (("fast",), (0,), True)


def test_over_and_step_may_stand_inside_or_beside():
    beside = one(
        "op: add, inputs: [{shape: [2], arange: {}, over: [0]}, "
        "{shape: [2], random: {low: 0, high: 1}, step: 0.5}]"
    )
    assert (beside.inputs[0].arange, beside.inputs[1].random) == (
        Arange(over=(0,)),
        Range(0, 1, 0.5),
    )


def test_the_counting_fill_resumes():
    planes = "{shape: [2, 2, 3, 3], arange: {start: 1, over: [0, 1], resume: true}}"
    case = one(f"op: layer_norm, inputs: [{planes}, {planes}, {planes}]")
    assert [spec.arange.start for spec in case.inputs] == [1, 5, 9]


def test_defaults_give_way_to_another_kind_of_case():
    steps, hunt, positional = load("""
        defaults: {op: softmax, inputs: [[1]], args: {axis: 0}, tolerance: exact}
        cases:
          - {name: a, steps: [{op: exp, inputs: [[0]], expect: [[1]]}]}
          - {name: b, domain: {multiple-of: 4}}
          - {name: c, iargs: [0]}
    """)
    assert (steps.op, steps.steps[0].tolerance) == (None, "exact")
    assert (hunt.inputs, hunt.args, hunt.domain.multiple_of) == ((), {"axis": 0}, 4)
    assert not positional.is_named


def test_each_point_knows_the_one_that_it_must_agree_with():
    cases = load("""
        cases:
          - name: a
            op: exp
            matrix: {order: [c, f], n: [1, 2]}
            inputs: [{shape: [2, $n], order: $order}]
            agree: {across: order}
    """)
    baselines = [case.agree[0].baseline for case in cases]
    assert baselines[:2] == [None, None]
    assert [case.id for case in baselines[2:]] == [case.id for case in cases[:2]]
    assert cases[0].group == cases[2].group != cases[1].group == cases[3].group


def test_an_axis_of_ops():
    def names(families):
        matrix = f"matrix: {{op: {{ops: {families}}}}}"
        return [case.op for case in load(f"cases: [{{name: a, op: $op, domain: {{}}, {matrix}}}]")]

    assert names("all") == [op.name for op in all_ops()]
    assert {"softmax", "matmul"} <= set(names("[Activation, matmul]"))
    assert "add" not in names("activation")
