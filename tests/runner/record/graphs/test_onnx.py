"""What counts as a call in an ONNX model, and the command on whole files."""

import numpy as np
import pytest

from nd4py.runner.errors import UsageError
from nd4py.runner.record.calls import Request
from nd4py.runner.record.journal import Journal, read_journal
from nd4py.runner.record.tally import Tally
from tests.cli.run.cli import nd4py, run, write
from tests.runner.record.graphs.models import model_of, normal, onnx, ops, recorded

from nd4py.core.formats.errors import FormatError  # isort: skip
from nd4py.runner.record.onnx.model import record  # isort: skip

X = {"x": normal(2, 3, 4)}


def test_shape_arithmetic_views_constants_and_dead_nodes_are_no_calls():
    nodes = """s = Shape(x) n = Gather(s, zero) m = Mul(n, three) t = Concat<axis=0>(m, rest)
        rows = Reshape(x, t) wt = Transpose(w) dead = Exp(rows) y = MatMul(rows, wt)"""
    weights = {"zero": [0], "three": [3], "rest": [-1], "w": normal(5, 4)}
    (call,) = recorded(nodes, X, weights)
    assert [(one.shape, one.constant is None) for one in call.inputs] == [
        ((6, 4), True),
        ((4, 5), False),
    ]


def test_arrays_that_are_built_from_sizes_are_calls():
    nodes = "n = Size(x) r = Range(zero, n, one) y = Mul(r, r)"
    assert ops(recorded(nodes, X, {"zero": 0, "one": 1})) == "range multiply"


def test_a_model_without_inputs_computes_on_its_weights():
    assert ops(recorded("y = Relu(x)", {}, X)) == "relu"


@pytest.mark.parametrize(("opset", "shape"), [(11, (2, 12)), (13, (2, 3, 4))])
def test_softmax_once_took_in_all_later_axes(opset, shape):
    (call,) = recorded("y = Softmax<axis=1>(x)", X, opset=opset)
    assert call.inputs[0].shape == shape


def test_old_opsets_give_as_attributes_what_new_ones_give_as_inputs():
    nodes = """a = Clip<min=-0.5, max=1.0>(x) b = Pad<pads=[0, 1, 0, 0, 0, 2], value=3.0>(a)
        c = Slice<starts=[1], ends=[9], axes=[2]>(b) d, e = Split<axis=1, split=[1, 3]>(c)
        f = ReduceSum<axes=[0]>(e) g = Squeeze<axes=[0]>(f) y, i = TopK<k=2>(g)"""
    assert ops(recorded(nodes, X, opset=9)) == "clipbyvalue pad slice slice slice reduce_sum top_k"


def test_layers_are_found_across_the_models_own_functions():
    gate = '<domain: "local", opset_import: ["": 18]> Gate (a) => (b) { b = Sigmoid(a) }'
    assert ops(recorded("s = local.Gate(x) y = Mul(x, s)", X, functions=gate)) == "silu"


def test_a_node_that_we_lack_is_recorded_as_the_function_that_defines_it():
    assert "elu" in ops(recorded("y = Celu<alpha=2.0>(x)", X)).split()


def test_an_unmapped_product_is_listed_with_its_flops_and_the_model_runs_on():
    feeds = {"x": np.full((1, 4, 6, 6), 3, np.uint8)}
    nodes = "c = ConvInteger(x, w) y = Neg(c)"
    missed, after = recorded(nodes, feeds, {"w": np.ones((5, 4, 3, 3), np.uint8)})
    assert (missed.op, missed.flops, after.op) == ("ConvInteger", 2 * 80 * 36, "neg")


@pytest.mark.parametrize(("flag", "wanted"), [(True, "If exp"), (False, "If neg")])
def test_a_branch_is_listed_and_followed(flag, wanted):
    nodes = """y = If(c) <then_branch = a () => (t) { t = Exp(x) },
        else_branch = b () => (e) { e = Neg(x) }>"""
    assert ops(recorded(nodes, X | {"c": np.array(flag)})) == wanted


def test_loops_are_listed_and_each_trip_counts():
    loop = """z, y = Loop(trips, "", x) <body = b (int64 i, bool c, s) => (d, t, u)
        { d = Identity(c) t = Mul(s, x) u = Neg(t) }>"""
    assert ops(recorded(loop, X, {"trips": 2}, outputs="y, z")) == "Loop" + " multiply neg" * 2
    scan = """z, y = Scan(start, x) <num_scan_inputs=1, scan_input_axes=[1],
        scan_input_directions=[1], scan_output_axes=[2],
        body = b (s, item) => (t, u) { t = Add(s, item) u = Identity(t) }>"""
    assert ops(recorded(scan, X, {"start": normal(2, 4)}, outputs="y, z")) == "Scan" + " add" * 3


def encoder(folder, **saving):
    nodes = """["/embed/Gather"] e = Gather(table, ids) ["/layer.0/proj/MatMul"] p = MatMul(e, w)
        ["/layer.0/act/Sigmoid"] s = Sigmoid(p) ["/layer.0/act/Mul"] y = Mul(p, s)"""
    ids = np.zeros((1, 1), np.int64)
    model = model_of(nodes, {"ids": ids}, {"table": normal(7, 16), "w": normal(16, 8)})
    for dim, name in zip(model.graph.input[0].type.tensor_type.shape.dim, "bn", strict=True):
        dim.dim_param = name
    onnx.save(model, folder / "net.onnx", **saving)
    return folder / "net.onnx"


def calls_of(source, *inputs):
    request = Request(source, source.with_suffix(".yaml"), inputs=inputs)
    record(request, Tally(Journal(source.parent), 0))
    return read_journal(source.parent).calls


def test_a_recorded_model_passes_and_a_planted_fault_fails(tmp_path):
    encoder(tmp_path)
    words = "record", "net.onnx", "-o", "net.yaml", "--values"
    refused = nd4py(tmp_path, *words, "--input", "b=2")
    assert (refused.code, "give --input n=N" in refused.err) == (2, True)
    assert nd4py(tmp_path, *words, "--input", "ids=2,50").code == 0
    write(tmp_path, {"k.py": "import numpy as np\ndef silu(x): return x / (1 + np.exp(-1.01 * x))"})
    outcome = run(tmp_path, "net.yaml", "--target", "onnxruntime", "--kernel", "silu=k.py:silu")
    assert {name: case["status"] for name, case in outcome.cases.items()} == {
        "layer.0.proj matmul": "passed",
        "embed embedding": "passed",
        "layer.0.act silu": "failed",
    }


def test_external_data_is_read_beside_the_model(tmp_path):
    source = encoder(tmp_path, save_as_external_data=True, location="net.data", size_threshold=0)
    assert [call.case["op"] for call in calls_of(source, "1,9")] == ["embedding", "matmul", "silu"]
    (tmp_path / "net.data").unlink()
    with pytest.raises(
        FormatError, match=r"net\.onnx: the tensor 'table' cannot be read.*net\.data"
    ):
        calls_of(source, "1,9")


def test_ids_outside_the_table_are_an_error_that_names_the_node(tmp_path):
    with pytest.raises(UsageError, match=r"Gather node '/embed/Gather' cannot run.*\b7\b"):
        calls_of(encoder(tmp_path), "ids=1,4:7..9")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (lambda whole: whole[: len(whole) // 2], "truncated"),
        (lambda whole: b"", "no graph"),
        (lambda whole: b"version https://git-lfs.github.com/spec/v1\n", "no ONNX model"),
        (
            lambda whole: whole.replace(b"table", b"cable", 1),
            "nothing in it makes the value 'cable'",
        ),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, content, words):
    source = encoder(tmp_path)
    source.write_bytes(content(source.read_bytes()))
    with pytest.raises(FormatError, match=words):
        calls_of(source, "1,4")


def test_stand_ins_for_class_numbers_lie_within_the_classes(tmp_path):
    feeds = {"x": normal(2, 3, 9), "target": np.ones((2, 9), np.int64)}
    onnx.save(model_of("y = SoftmaxCrossEntropyLoss(x, target)", feeds), tmp_path / "loss.onnx")
    (call,) = calls_of(tmp_path / "loss.onnx")
    assert call.case["inputs"][1]["random"] == {"low": 0, "high": 2}
