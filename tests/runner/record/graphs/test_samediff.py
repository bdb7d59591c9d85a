"""SameDiff graphs, by ND4J's convention."""

import numpy as np
import pytest

from nd4py.core.formats.errors import FormatError
from nd4py.core.formats.samediff import Graph, Node
from nd4py.core.formats.variable import Kind, Variable
from nd4py.runner.errors import UsageError
from nd4py.runner.record.calls import Request, Unmapped
from nd4py.runner.record.journal import Journal, read_journal
from nd4py.runner.record.samediff.graph import record, run_graph
from nd4py.runner.record.tally import Tally
from tests.cli.run.cli import nd4py, run
from tests.support import SHARED, needs_shared

SAMPLES = SHARED / "data" / "samediff"
X, Y = np.random.default_rng(0).standard_normal((2, 3, 3))


def node(id, op, *inputs, **fields):
    """`op` is a name, or a legacy op's type and number."""
    kind, number, name = ("CUSTOM", 0, op) if isinstance(op, str) else (*op, "")
    lists = dict.fromkeys(("targs", "iargs", "bargs", "dargs", "dimensions"), ()) | fields
    return Node(id, f"n{id}", kind, number, name, tuple((one, 0) for one in inputs), (), **lists)


def recorded(folder, nodes, arrays, wishes=()):
    variables = [
        one if isinstance(one, Variable) else Variable(one, id=id, kind=Kind.CONSTANT)
        for id, one in enumerate(arrays, 1)
    ]
    results = run_graph(Graph(0, variables, nodes, (), (), ()), wishes, Tally(Journal(folder), 0))
    return results, read_journal(folder)


@pytest.mark.parametrize(
    ("op", "count", "fields", "wanted"),
    [
        (("TRANSFORM_STRICT", 29), 1, {}, np.tanh(X)),
        (("TRANSFORM_STRICT", 53), 1, {}, X / (1 + np.exp(-1.702 * X))),
        (
            ("TRANSFORM_STRICT", 55),
            1,
            {},
            X / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (X + 0.044715 * X**3))),
        ),
        (("TRANSFORM_SAME", 7), 1, {}, 1 - X),
        (("TRANSFORM_SAME", 19), 1, {"targs": (-0.5, 0.25)}, X.clip(-0.5, 0.25)),
        (("SCALAR", 4), 1, {"scalar": 3.0}, 3 / X),
        (("SCALAR", 35), 1, {"scalar": 0.25}, np.where(X < 0, X / 4, X)),
        (("SCALAR", 39), 1, {"scalar": 0.5}, np.maximum(X, 0.5)),
        (("SCALAR_BOOL", 11), 1, {"scalar": 0.1}, X <= 0.1),
        (("PAIRWISE", 6), 2, {}, X - Y),
        (("REDUCE_FLOAT", 0), 1, {"dimensions": (1,), "bargs": (True, True)}, X.mean(1)[:, None]),
        (("REDUCE_SAME", 4), 1, {"dimensions": (2**31 - 1,)}, np.abs(X).sum()),
        (("REDUCE_BOOL", 1), 1, {"dimensions": (0,), "bargs": (True, True)}, X.all(0)[None]),
        (("INDEX_REDUCE", 3), 1, {"dimensions": (0,), "bargs": (False, True)}, abs(X).argmin(0)),
        (("SUMMARYSTATS", 1), 1, {"dimensions": (1,)}, X.std(1, ddof=1)),
        (("REDUCE_3", 1), 2, {"dimensions": (1,)}, np.linalg.norm(X - Y, axis=1)),
        (("REDUCE_3", 3), 2, {}, (X * Y).sum()),
    ],
)
def test_a_legacy_op_is_known_by_its_number(tmp_path, op, count, fields, wanted):
    results, recording = recorded(tmp_path, [node(9, op, *(1, 2)[:count], **fields)], [X, Y])
    np.testing.assert_allclose(results[9, 0], wanted, 1e-12, strict=True)
    assert all(isinstance(call.case, dict) for call in recording.calls)


def test_a_broadcast_op_lays_y_along_its_dimensions(tmp_path):
    results, _ = recorded(tmp_path, [node(9, ("BROADCAST", 1), 1, 2, dimensions=(0,))], [X, Y[0]])
    np.testing.assert_array_equal(results[9, 0], X - Y[0][:, None])


def test_placeholders_are_fed_and_shape_arithmetic_is_no_call(tmp_path):
    ids = Variable(name="ids", id=2, kind=Kind.PLACEHOLDER, dtype="int32", shape=(-1,))
    nodes = [node(5, "reshape", 3, 4), node(4, "shape_of", 3), node(3, "gather", 1, 2, iargs=(0,))]
    results, recording = recorded(tmp_path, nodes, [X, ids], ("ids=20",))
    assert [call.case["op"] for call in recording.calls] == ["gather", "reshape"]
    assert {tuple(row) for row in results[5, 0]} == {tuple(row) for row in X}
    with pytest.raises(UsageError, match="give --input ids=SHAPE"):
        recorded(tmp_path, nodes, [X, ids])


def test_calls_whose_arguments_come_as_arrays_stay_apart(tmp_path):
    nodes = [node(4, "tile", 1, 2), node(5, "tile", 1, 3)]
    _, recording = recorded(tmp_path, nodes, [X, np.int32([1, 2]), np.int32([2, 1])])
    assert [call.case["inputs"][1]["values"] for call in recording.calls] == [[1, 2], [2, 1]]


def test_what_follows_an_unknown_op_is_listed_too(tmp_path):
    nodes = [
        node(2, ("TRANSFORM_STRICT", 19), 1),
        node(3, "tanh", 2),
        node(4, "novel", 3),
        node(5, "tanh", 4),
    ]
    _, recording = recorded(tmp_path, nodes, [X])
    legacy, mapped, novel, lost = (call.case for call in recording.calls)
    assert (legacy.op, mapped["op"], novel.op) == ("TRANSFORM_STRICT 19", "tanh", "novel")
    assert lost == Unmapped("tanh", 0, "it needs the result of novel")
    assert "could not run" in recording.notes[-1]


@pytest.mark.parametrize(("reads", "words"), [(2, "needs its own result"), (7, "has no value")])
def test_a_graph_that_cannot_run_is_refused(tmp_path, reads, words):
    with pytest.raises(FormatError, match=words):
        recorded(tmp_path, [node(2, "tanh", reads)], [X])


@needs_shared
def test_real_files_are_recorded_unless_they_have_control_flow(tmp_path):
    refused, missed = [], set()
    for path in sorted(SAMPLES.glob("*.fb")):
        try:
            record(Request(path, tmp_path / "s.yaml"), Tally(Journal(tmp_path), 0))
        except UsageError as error:
            refused.append("has control flow" in str(error))
        else:
            cases = [call.case for call in read_journal(tmp_path).calls]
            missed |= {path.stem for case in cases if isinstance(case, Unmapped)}
    assert refused == [True] * 7
    assert all(name.startswith(("tensor_array", "identity_n")) for name in missed)


@needs_shared
@pytest.mark.slow
def test_the_suite_of_a_real_file_passes(tmp_path):
    source = SAMPLES / "channels_last_b1_k2_s1_d1_SAME_crelu.fb"
    assert nd4py(tmp_path, "record", source, "-o", "s.yaml", "--values").code == 0
    cases = run(tmp_path, "s.yaml", "--target", "numpy").cases
    assert cases["conv2d.CRelu.Relu relu"]["status"] == "passed"
    assert cases["conv2d.Conv2D conv2d"]["status"] == "passed"


def test_a_node_that_its_op_refuses_is_listed_with_the_reason(tmp_path):
    _, recording = recorded(tmp_path, [node(3, "concat", 1, 2, iargs=(5,))], [X, Y])
    assert "axis 5" in recording.calls[0].case.reason
