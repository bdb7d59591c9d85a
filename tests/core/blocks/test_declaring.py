"""A format is declared once, and the ops, their kernels and their judges all follow."""

import numpy as np
import pytest

from nd4py.core import OpError, ops
from nd4py.core.blocks import BlockFormat, Field, bits
from nd4py.core.blocks.gguf import FORMATS
from nd4py.core.declare import block_formats, declare_format, find_format
from nd4py.runner.testing import assert_computes
from tests.core.backends.cuda.devices import needs
from tests.core.blocks.others import AWKWARD, OTHERS, half
from tests.support import sample_marks

_MARKS = sample_marks(OTHERS, "declared formats", quick=1, slow=3)


@pytest.fixture(autouse=True)
def registry(monkeypatch):
    monkeypatch.setattr(block_formats, "_by_name", dict(FORMATS))


def test_an_awkward_block_decodes_as_its_bits_say():
    codes, scales = [n * 5 % 8 for n in range(20)], np.float32([0.375, -2.1])
    word = sum(code << 3 * n for n, code in enumerate(codes))
    word |= int.from_bytes(scales.tobytes(), "little") << 60
    packed = np.frombuffer(word.to_bytes(16, "little"), np.uint8)
    assert (AWKWARD.decode(packed) == (np.array(codes) - 3) * scales.repeat(10)).all()
    assert (AWKWARD.pack({"qs": [codes], "d": [scales.view(np.uint32)]}) == packed).all()


@pytest.mark.parametrize("format", [*FORMATS.values(), AWKWARD], ids=lambda format: format.name)
def test_writing_a_field_leaves_the_others(format):
    rng = np.random.default_rng(0)
    blocks = rng.integers(0, 256, (5, format.nbytes), np.uint8)
    wanted = {name: field.read(blocks) for name, field in format.fields.items()}
    for name, field in format.fields.items():
        wanted[name] = rng.integers(0, 2**field.width, (5, field.count))
        field.write(blocks, wanted[name])
        assert all((one.read(blocks) == wanted[key]).all() for key, one in format.fields.items())


@pytest.mark.parametrize("target", ["cpu", pytest.param("cuda-sim", marks=needs("cuda-sim"))])
@pytest.mark.parametrize("name", [pytest.param(name, marks=_MARKS[name]) for name in OTHERS])
def test_a_declared_format_has_all_three_kernels(name, target):
    format = declare_format(OTHERS[name])
    x = np.random.default_rng(0).standard_normal((2, 2 * format.size), np.float32)
    packed = ops.quantize_blocks(x, format=name, target=target)
    assert_computes(packed, "quantize_blocks", x, format=name)
    for op, inputs in (("dequantize_blocks", [packed]), ("matmul_blocks", [x, packed])):
        got = getattr(ops, op)(*inputs, format=name, target=target)
        assert_computes(got, op, *inputs, format=name)


def _declared(*fields, decode="d * qs"):
    return BlockFormat("mine", fields, decode, lambda x: {})


def _codes(at=2):
    return Field("qs", "code", bits(at, 32, 4))


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: _declared(half("d", 0), _codes(at=1)), "uses a bit of byte 1 twice"),
        (lambda: _declared(half("d", 0)), "needs one field of codes, not 0"),
        (lambda: _declared(half("d", 0), _codes(), decode="d * q"), "each of d, qs once"),
        (lambda: _declared(half("d", 0), _codes(), decode="d + qs"), "must decode as"),
        (lambda: _declared(Field("d", "scale", bits(0, 3, 4)), _codes()), "cannot share"),
        (lambda: _declared(half("d", 0), _codes()).encode(np.ones(32)), "gives no d"),
        (lambda: Field("d", "scale", bits(0, 1, 8), dtype="float16"), "8 bits for a float16"),
        (lambda: Field("qs", "code", bits(0, 8, 4), table=[0, 1]), "a table of 16 values"),
        (lambda: Field("qs", "codes", bits(0, 8, 4)), "a scale or a code"),
    ],
)
def test_a_wrong_declaration_says_why(declare, message):
    with pytest.raises(OpError, match=message):
        declare()


def test_a_name_keeps_its_layout():
    first = declare_format(_declared(half("d", 0), _codes()))
    assert declare_format(_declared(half("d", 0), _codes())) is first
    with pytest.raises(ValueError, match="declared twice"):
        declare_format(_declared(half("d", 0), _codes(at=3)))


def test_the_environment_names_files_of_formats(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(
        "from nd4py.core.declare import declare_format\n"
        "from tests.core.blocks.others import AWKWARD\n"
        "declare_format(AWKWARD)\n"
    )
    monkeypatch.setenv("ND4PY_FORMATS", str(tmp_path / "mine.py"))
    assert find_format("Awkward") is AWKWARD
    monkeypatch.setenv("ND4PY_FORMATS", str(tmp_path / "absent.py"))
    with pytest.raises(OpError, match=r"absent\.py, which ND4PY_FORMATS names, cannot be loaded"):
        find_format("other")
