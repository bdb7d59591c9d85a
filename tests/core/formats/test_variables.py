import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nd4py.core.arrays import dtypes
from nd4py.core.errors import OpError
from nd4py.core.formats.array_files import read_graph_file
from nd4py.core.formats.errors import FormatError
from nd4py.core.formats.samediff import read_graph, read_variable, write_graph, write_variable
from nd4py.core.formats.variable import Kind, Variable
from tests.core.formats.wire import flat_variable, stored_array
from tests.support import SHARED, needs_shared, some

SIX = np.arange(1, 7, dtype="<f4").tobytes()
MATRIX = [2, 2, 3, 3, 1, 8192, 1, 99]
TEXTS = [1, 2, 1, 2**20, 1, 99]


def test_a_clone_shares_nothing_and_is_writable():
    source = Variable(np.ones((2, 3), order="F"), name="a", id=3, read_only=True, external=True)
    clone = source.clone()
    assert not np.shares_memory(clone.array, source.array)
    assert clone.array.flags.f_contiguous
    assert (clone.name, clone.id, clone.external, clone.read_only) == ("a", 3, True, False)
    with pytest.raises(OpError, match="<a:0> is read-only"):
        source.array = np.zeros(1)


@pytest.mark.parametrize(
    ("array", "info"),
    [
        (np.zeros((5, 10), "f4"), [2, 5, 10, 10, 1, 8192, 1, 99]),
        (np.zeros((5, 10), "f4", order="F"), [2, 5, 10, 1, 5, 8192, 1, 102]),
        (np.zeros((), "f4"), [0, 8192, 1, 99]),
        (np.zeros((0, 3), "i4"), [2, 0, 3, 0, 0, 2**17 + 8, 1, 99]),
        (np.zeros(2, "u2"), [1, 2, 1, 2**16 + 2**23, 1, 99]),
        (np.zeros(2, dtypes.BFLOAT16), [1, 2, 1, 2**11, 1, 99]),
    ],
)
def test_writes_the_shape_info_that_nd4j_does(array, info):
    assert stored_array(write_variable(Variable(array)))[0] == info


def test_writes_any_array_contiguous_and_little_endian():
    view = np.arange(12, dtype=">i2").reshape(3, 4)[::-2, 1::2]
    _, buffer, code, byte_order = stored_array(write_variable(Variable(view)))
    assert (buffer, code, byte_order) == (struct.pack("<4h", 9, 11, 1, 3), 8, 0)


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_reads_big_endian(dtype):
    wanted = np.array([0, 1, 100]).astype(dtype)
    swapped = b"".join(wanted[i : i + 1].tobytes()[::-1] for i in range(3))
    data = flat_variable([1, 3, 1, 0, 1, 99], swapped, code=dtypes.CODES[dtype], byte_order=1)
    got = read_variable(data).array
    assert got.dtype == dtype and got.flags.writeable and got.tolist() == wanted.tolist()


def test_follows_strides_and_takes_the_dtype_from_extras():
    variable = read_variable(flat_variable([1, 3, 2, 8192, 0, 99], SIX, code=0))
    assert variable.array.tolist() == [1, 3, 5] and variable.dtype == np.float32


def test_any_byte_but_zero_is_true():
    array = read_variable(flat_variable([1, 3, 1, 0, 1, 99], [0, 2, 255], code=1)).array
    assert array.view(np.uint8).tolist() == [0, 1, 1]


def test_strings_in_both_layouts():
    new = struct.pack("<3q", 0, 2, 3) + "äb".encode()
    old = struct.pack(">4q", 2, 0, 2, 3) + "äb".encode()
    for buffer in (new, old):
        variable = read_variable(flat_variable(TEXTS, buffer, code=50, byte_order=1))
        assert variable.array.tolist() == ["ä", "b"]
    assert stored_array(write_variable(variable))[1] == new


def test_a_placeholder_keeps_a_scalar_shape_apart_from_none():
    scalar = Variable(kind=Kind.PLACEHOLDER, dtype="int32", shape=())
    assert read_variable(write_variable(scalar)).shape == ()
    assert read_variable(write_variable(Variable(kind=Kind.ARRAY))).shape is None


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (flat_variable(MATRIX, SIX, pair=None), "has no id"),
        (flat_variable(kind=1), "constant needs an array"),
        (flat_variable(kind=3), "placeholder needs a shape"),
        (flat_variable(kind=4), "not a kind"),
        (flat_variable(kind=3, shape=[-2]), "negative size"),
        (flat_variable(MATRIX, SIX[:-1]), "too short"),
        (flat_variable(MATRIX), "no buffer"),
        (flat_variable(MATRIX[:-1], SIX), "has 8 entries, not 7"),
        (flat_variable([33] + [1] * 69, SIX), "rank 33"),
        (flat_variable([1, -1, 1, 8192, 1, 99], SIX), "negative size"),
        (flat_variable([1, 2**40, 0, 8192, 1, 99], SIX), "too short"),
        (flat_variable([1, 3, 3, 8192, 1, 99], SIX), "leave a buffer"),
        (flat_variable([1, 3, -1, 8192, 1, 99], SIX), "leave a buffer"),
        (flat_variable([1, 3, 1, 8192, 1, 97], SIX), "not an order"),
        (flat_variable([1, 3, 1, 8192 + 2, 1, 99], SIX), "sparse"),
        (flat_variable([3, 0, 2**62, 2**62, 0, 0, 0, 8192, 1, 99]), "overflow"),
        (flat_variable(MATRIX, SIX, code=9), "two dtypes"),
        (flat_variable(MATRIX, SIX, code=15), "QINT8"),
        (flat_variable(MATRIX, SIX, code=77), "77 is not"),
        (flat_variable(MATRIX, SIX, byte_order=2), "not a byte order"),
        (flat_variable(TEXTS, struct.pack("<3q", 0, 9, 3) + b"abc", code=50), "leave its buffer"),
        (flat_variable(TEXTS, struct.pack("<3q", 0, 1, 1) + b"\xff", code=50), "not UTF-8"),
        (b"", "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refuses(data, message):
    with pytest.raises(FormatError, match=message):
        read_variable(data)


def test_refuses_a_small_file_that_stands_for_a_vast_one():
    data = bytearray(write_graph([Variable(np.zeros(10_000))] + [Variable()] * 500))
    start = data.index(struct.pack("<I", 501)) + 4
    first = struct.unpack_from("<I", data, start)[0]
    for item in range(501):
        struct.pack_into("<I", data, start + 4 * item, first - 4 * item)
    with pytest.raises(FormatError, match="again and again"):
        read_graph(data)


GRAPH = write_graph(
    [
        Variable(np.arange(6.0).reshape(2, 3).T, name="w", id=1),
        Variable(np.array(["a", "bc"], object), name="s", id=2, kind=Kind.CONSTANT),
        Variable(name="p", id=3, kind=Kind.PLACEHOLDER, dtype="f16", shape=(-1, 2)),
    ]
)


def test_every_truncation_is_refused():
    assert [variable.name for variable in read_graph(GRAPH).variables] == ["w", "s", "p"]
    for length in range(len(GRAPH) - 3):
        with pytest.raises(FormatError):
            read_graph(GRAPH[:length])


@settings(max_examples=400)
@given(st.dictionaries(st.integers(0, len(GRAPH) - 1), st.integers(0, 255), max_size=4))
def test_a_damaged_graph_is_refused_or_reads_as_something_small_and_writable(changes):
    try:
        graph = read_graph(bytes(changes.get(place, byte) for place, byte in enumerate(GRAPH)))
    except FormatError:
        return
    assert sum(v.array.size for v in graph.variables if v.has_array) <= len(GRAPH)
    assert repr(read_graph(write_graph(graph.variables)).variables) == repr(graph.variables)


def samediff(name):
    graph = read_graph_file(SHARED / "data/samediff" / name)
    return graph, {variable.name: variable for variable in graph.variables}


@needs_shared
def test_all_real_graphs_load_and_survive_being_written():
    graphs = [read_graph_file(path) for path in (SHARED / "data/samediff").glob("*.fb")]
    variables = [variable for graph in graphs for variable in graph.variables]
    with_arrays = [variable for variable in variables if variable.has_array]
    assert (len(graphs), len(variables), len(with_arrays)) == (20, 292, 89)
    assert sum(len(graph.nodes) for graph in graphs) == 171
    for graph in some(graphs):
        inputs = {pair for node in graph.nodes for pair in node.inputs}
        assert inputs <= {(variable.id, variable.index) for variable in graph.variables}
    for variable in some(with_arrays):
        again = read_variable(write_variable(variable))
        assert repr(again) == repr(variable) and np.array_equal(again.array, variable.array)


@needs_shared
def test_what_real_graphs_hold():
    graph, named = samediff("pad_1D.fb")
    assert named["in_1"].array.tolist() == [[1, 1]] and named["in_2"].array == 10
    assert named["in_0"].array[:2].tolist() == pytest.approx([0.7787856, 0.8011978])
    (node,) = graph.nodes
    assert (node.op_name, node.inputs, node.iargs) == ("pad", ((2, 0), (1, 0), (3, 0)), (0,))
    assert samediff("identity_n_2.fb")[1]["IdentityN:1"].index == 1
    assert samediff("simpleif_0_alt.fb")[1]["input_1"].shape == ()
    assert samediff("non2d_0A.fb")[1]["scalarA"].kind == Kind.PLACEHOLDER
    empty = samediff("scalar_float32.fb")[1]["assert_equal/Const"]
    assert (empty.dtype, empty.shape) == (np.int32, (0,))
    for file in ("assertsomething.fb", "scalar_float32.fb"):
        texts = [v.array[()] for name, v in samediff(file)[1].items() if name.endswith("data_2")]
        assert "x (in_0/read:0) = " in texts
