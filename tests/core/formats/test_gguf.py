import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nd4py.core.arrays import dtypes
from nd4py.core.formats.array_files import find_entry, read_array
from nd4py.core.formats.contents import describe_file
from nd4py.core.formats.errors import FormatError
from tests.core.formats.wire import gguf_file

X = np.arange(6, dtype=np.float32).reshape(2, 3)
# A scale of 0.5, and the codes 0, 1, ... 31.
Q8_0 = np.float16(0.5).tobytes() + bytes(range(32))
TENSORS = [("x", (2, 3), 0, X.tobytes()), ("w", (2, 32), 8, Q8_0 * 2), ("v", (32,), 6, bytes(22))]


def saved(folder, data):
    (folder / "a.gguf").write_bytes(data)
    return folder / "a.gguf"


def test_inspect_shows_weights_and_lists_a_type_that_we_lack(tmp_path):
    path = saved(tmp_path, gguf_file([*TENSORS, ("new", (4,), 99, bytes(4))]))
    assert describe_file(path)[0][2:] == [
        ("w", "q8_0", "[2, 32]", "0.0 to 15.5, mean 7.75"),
        ("v", "q5_0", "[32]", "not supported"),
        ("new", "ggml type 99", "[4]", "not supported"),
    ]
    assert read_array(path, "w").tobytes() == Q8_0 * 2 and read_array(path, "w").shape == (2, 34)
    with pytest.raises(FormatError, match=r"a\.gguf: 'v' holds q5_0, not a dtype or block format"):
        read_array(path, "v")


def test_a_file_that_ends_anywhere_before_its_last_tensor_does_is_truncated(tmp_path):
    data = gguf_file(TENSORS)
    assert read_array(saved(tmp_path, data), "x").tolist() == X.tolist()
    for length in range(len(data)):
        with pytest.raises(FormatError, match=r"a\.gguf: is truncated"):
            read_array(saved(tmp_path, data[:length]), "x")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"PK\3\4" + bytes(40), "is not a GGUF file"),
        (b"GGUF\1" + bytes(40), "has GGUF version 1"),
        (b"GGUF" + struct.pack("<IQQ", 3, 2**62, 0), "the description of tensor 1 runs to byte"),
        (b"GGUF" + struct.pack("<IQQQcI", 3, 0, 1, 1, b"k", 13), "'k' has the unknown type 13"),
        (gguf_file([("w", (2, 48), 8, bytes(102))]), "rows of 48 values, .* q8_0 blocks of 32"),
        (gguf_file(TENSORS[:1] * 2), "two of its tensors have one name"),
        (gguf_file(TENSORS, alignment=48), "'general.alignment' is no uint32 power of two"),
        (gguf_file([("x", (9,), 0, bytes(4)), *TENSORS[1:]]), "'w' overlaps another tensor"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_refused_for_its_cause(tmp_path, data, cause):
    with pytest.raises(FormatError, match=cause):
        describe_file(saved(tmp_path, data))


@settings(max_examples=60)
@given(st.dictionaries(st.integers(0, 999), st.integers(0, 255), max_size=3))
def test_any_damage_is_read_or_refused_by_name(tmp_path_factory, changes):
    data = bytearray(gguf_file(TENSORS))
    for place, byte in changes.items():
        data[place % len(data)] = byte
    path = saved(tmp_path_factory.getbasetemp(), data)
    try:
        assert describe_file(path)
    except FormatError as error:
        assert str(error).startswith(str(path))


@pytest.mark.parametrize(("alignment", "endian"), [(32, "LITTLE"), (4096, "LITTLE"), (8, "BIG")])
def test_reads_what_the_gguf_package_writes(tmp_path, alignment, endian):
    gguf = pytest.importorskip("gguf")
    rng, kinds = np.random.default_rng(0), gguf.GGMLQuantizationType
    writer = gguf.GGUFWriter(tmp_path / "a.gguf", "llama", endianess=gguf.GGUFEndian[endian])
    writer.add_array("words", ["", "naïve", "x" * 300])
    writer.add_array("nested", [[1, 2], [3]])
    writer.add_float64("rate", 0.5)
    writer.add_custom_alignment(alignment)
    writer.add_bool("flag", True)
    plain = {
        name: rng.normal(0, 50, (2, 3, 5)).astype(name)
        for name in ("float16", "float32", "float64", "int8", "int16", "int32", "int64")
    }
    for name, array in plain.items():
        writer.add_tensor(name, array.copy())
    sizes = {kind: size for kind, size in gguf.GGML_QUANT_SIZES.items() if size[0] > 1}
    del sizes[kinds.Q8_1]  # ggml has changed its size, and writes it to no file.
    blocks = {kind: rng.integers(256, size=(3, 2 * sizes[kind][1]), dtype="u1") for kind in sizes}
    for kind, data in blocks.items():
        writer.add_tensor(kind.name.lower(), data, raw_dtype=kind)
    halves = X.astype(dtypes.BFLOAT16)
    if endian == "LITTLE":
        writer.add_tensor("halves", halves.view(np.uint8), raw_dtype=kinds.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    path = tmp_path / "a.gguf"
    for name, array in plain.items():
        np.testing.assert_array_equal(read_array(path, name), array, strict=True)
    listed = {name: (dtype, shape) for name, dtype, shape, _ in describe_file(path)[0]}
    for kind, (values, _) in sizes.items():
        dtype, shape = listed[kind.name.lower()]
        assert dtype.endswith(kind.name.lower()) and shape == f"[3, {2 * values}]"
    if endian == "BIG":
        with pytest.raises(FormatError, match="holds big-endian q4_0"):
            read_array(path, "q4_0")
        return
    np.testing.assert_array_equal(read_array(path, "halves"), halves, strict=True)
    for name in ("q4_0", "q8_0", "q4_k", "q6_k", "mxfp4", "nvfp4"):
        assert find_entry(path, name).format == name
        np.testing.assert_array_equal(read_array(path, name), blocks[kinds[name.upper()]])
