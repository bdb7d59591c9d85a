import json
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nd4py.core.arrays import dtypes
from nd4py.core.formats.array_files import read_array
from nd4py.core.formats.contents import describe_file
from nd4py.core.formats.errors import FormatError
from nd4py.core.formats.samediff import write_graph
from nd4py.core.formats.variable import Variable
from tests.support import some

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def safetensors(header, data):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def tensor(dtype="F32", shape=(2, 3), offsets=(0, 24)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arrays")
    np.save(folder / "a.npy", X)
    np.savez_compressed(folder / "a.npz", x=X, y=X + 1)
    header = {"__metadata__": {"by": "me"}, "y": tensor(), "x": tensor(offsets=(24, 48))}
    (folder / "a.safetensors").write_bytes(safetensors(header, (X + 1).tobytes() + X.tobytes()))
    (folder / "a.fb").write_bytes(write_graph([Variable(X + 1, name="y"), Variable(X, name="x")]))
    return folder


SUFFIXES = pytest.mark.parametrize("suffix", ["npy", "npz", "safetensors", "fb"])


@SUFFIXES
def test_reads_and_describes(files, suffix):
    array = read_array(files / f"a.{suffix}", None if suffix == "npy" else "x")
    assert array.dtype == X.dtype and array.flags.writeable and array.tolist() == X.tolist()
    rows = describe_file(files / f"a.{suffix}")[0]
    assert ("float32", "[2, 3]", "0.0, 1.0, 2.0, 3.0, 4.0, 5.0") in [row[-3:] for row in rows]


@pytest.mark.parametrize(
    "array",
    [X.T, X.astype(">f8"), X.astype(dtypes.BFLOAT16), X > 2, X[:0], np.int8(3)],
    ids=["f order", "big-endian", "bfloat16", "bool", "empty", "scalar"],
)
def test_reads_what_numpy_saves(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    got = read_array(tmp_path / "a.npy")
    assert got.dtype.name == array.dtype.name and got.dtype.isnative
    assert got.shape == array.shape and got.tolist() == array.tolist()


def test_asks_for_a_name_and_suggests_one(files):
    with pytest.raises(FormatError, match=r"a\.npz: holds several arrays; pick a `name`: 'x', 'y'"):
        read_array(files / "a.npz")
    with pytest.raises(FormatError, match="no array named 'xx'; did you mean 'x'"):
        read_array(files / "a.fb", "xx")


def test_never_unpickles(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    np.savez(tmp_path / "a.npz", trap=np.array([Trap()]), x=X)
    with pytest.raises(FormatError, match="nothing is ever unpickled"):
        read_array(tmp_path / "a.npz", "trap")
    assert read_array(tmp_path / "a.npz", "x").sum() == 15
    assert "unpickled" in describe_file(tmp_path / "a.npz")[0][1][-1]
    assert not (tmp_path / "ran").exists()


def test_a_stated_size_is_checked_before_it_is_allocated(tmp_path):
    with open(tmp_path / "a.npy", "wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
        np.lib.format.write_array_header_1_0(file, header)
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.write(tmp_path / "a.npy", "x.npy")
    (tmp_path / "a.safetensors").write_bytes(safetensors({"x": tensor(shape=[10**12])}, bytes(24)))
    (tmp_path / "b.safetensors").write_bytes(b"\xff" * 16)
    for path in some(tmp_path.iterdir()):
        with pytest.raises(FormatError, match="truncated"):
            read_array(path)


def test_summarises_a_larger_array(tmp_path):
    np.save(tmp_path / "a.npy", np.array([1, 2, 3, 4, 5, np.nan, np.inf], dtypes.BFLOAT16))
    assert describe_file(tmp_path / "a.npy")[0][1][-1] == "1.0 to 5.0, mean 3, 1 NaN, 1 infinite"


@SUFFIXES
@settings(max_examples=150)
@given(st.dictionaries(st.integers(0, 999), st.integers(0, 255), max_size=3), st.integers(0, 2))
def test_a_damaged_file_is_read_or_refused_by_name(files, suffix, changes, cut):
    data = bytearray((files / f"a.{suffix}").read_bytes())
    for place, byte in changes.items():
        data[place % len(data)] = byte
    path = files / f"damaged.{suffix}"
    path.write_bytes(data[: len(data) - 20 * cut])
    try:
        assert describe_file(path)
    except FormatError as error:
        assert str(error).startswith(str(path))


def test_a_file_of_nothing_but_pickles_is_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}]))
    with pytest.raises(FormatError, match="nothing is ever unpickled"):
        describe_file(tmp_path / "a.npy")
