import json
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nd4py.core.arrays import dtypes
from nd4py.core.formats import array_files
from nd4py.core.formats.array_files import read_array, write_arrays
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


def every_value(dtype):
    return np.arange(256, dtype=np.uint8).reshape(8, 32).view(dtype)


@pytest.mark.parametrize("dtype", dtypes.FLOAT8S, ids=str)
def test_a_float8_that_numpy_saved_is_never_guessed(tmp_path, dtype):
    path = tmp_path / "a.npz"
    np.savez(path, x=every_value(dtype))
    if dtype == dtypes.E5M2:  # Its descriptor is its own.
        assert read_array(path).dtype == dtype
        with pytest.raises(FormatError, match="cannot be the bits of float8_e4m3fn"):
            read_array(path, bits_of="float8_e4m3fn")
    else:
        assert "does not say which dtype" in describe_file(path)[0][1][-1]
        with pytest.raises(FormatError, match=r"'x' holds raw bytes, .* give the `dtype`"):
            read_array(path)
    got = read_array(path, bits_of=dtype)
    assert got.dtype == dtype and got.tobytes() == bytes(range(256))


@pytest.mark.parametrize("name", ["a.npz", "a.safetensors"])
def test_every_dtype_comes_back_as_it_was_written(tmp_path, name):
    arrays = {str(dtype): every_value(dtype).T for dtype in dtypes.STORABLE if dtype.kind != "b"}
    arrays |= {"mask": X > 2, "scalar": np.array(3, dtypes.E4M3FN), "empty": X[:0]}
    write_arrays(tmp_path / name, arrays)
    for key, array in arrays.items():
        got = read_array(tmp_path / name, key)
        assert (got.dtype, got.shape, got.tobytes()) == (array.dtype, array.shape, array.tobytes())
    assert len(describe_file(tmp_path / name)[0]) == 1 + len(arrays)


def test_numpy_loads_the_archives_that_we_write(tmp_path):
    write_arrays(tmp_path / "a.npz", {"x": X, "y": every_value(dtypes.E5M2)}, compress=True)
    with np.load(tmp_path / "a.npz") as archive:
        assert archive["x"].tolist() == X.tolist() and archive["y"].tobytes() == bytes(range(256))


def test_float8_agrees_with_the_safetensors_package(tmp_path):
    torch, theirs = pytest.importorskip("torch"), pytest.importorskip("safetensors.torch")
    codes = torch.arange(256, dtype=torch.uint8)
    tensors = {one.name: codes.clone().view(getattr(torch, one.name)) for one in dtypes.FLOAT8S}
    theirs.save_file(tensors, tmp_path / "theirs.safetensors")
    arrays = {name: read_array(tmp_path / "theirs.safetensors", name) for name in tensors}
    for name, array in arrays.items():
        np.testing.assert_array_equal(array.astype(np.float32), tensors[name].float().numpy())
    write_arrays(tmp_path / "ours.safetensors", arrays | {"wide": X})
    loaded = theirs.load_file(tmp_path / "ours.safetensors")
    assert loaded.pop("wide").tolist() == X.tolist() and len(loaded) == len(tensors)
    for name, tensor in loaded.items():
        assert tensor.dtype == tensors[name].dtype and tensor.view(torch.uint8).equal(codes)


def test_one_array_is_read_without_the_others(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("other.npy", "not an array")
        with archive.open("x.npy", "w") as member:
            np.save(member, X)
    assert read_array(tmp_path / "a.npz", "x").tolist() == X.tolist()


def test_an_index_is_read_once_and_again_when_its_file_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(array_files, "_TICK_NANOSECONDS", 0)
    path, before = tmp_path / "a.npz", array_files._kept_index.cache_info().misses
    np.savez(path, x=X, y=X + 1)
    assert [read_array(path, name)[0, 0] for name in "xyx"] == [0, 1, 0]
    assert array_files._kept_index.cache_info().misses == before + 1
    np.savez(path, z=X, y=X + 2, x=X)
    assert read_array(path, "y")[0, 0] == 2


def test_a_flipped_bit_of_an_archive_is_noticed(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.ones(10_000))
    data = bytearray((tmp_path / "a.npz").read_bytes())
    data[40_000] ^= 1
    (tmp_path / "a.npz").write_bytes(data)
    with pytest.raises(FormatError, match="Bad CRC"):
        read_array(tmp_path / "a.npz")
