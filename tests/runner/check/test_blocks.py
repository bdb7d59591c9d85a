"""Hunts on block formats: their hazards, what a failure says, and the ways to describe weights."""

from pathlib import Path

import numpy as np
import pytest

from nd4py.core.arrays import dtypes
from nd4py.core.declare import Drawn, all_formats
from nd4py.runner.check.hazards.blocks import packed_hazards, paint_blocks
from tests.runner.check.collection import ggml_blocks

FAULTY = Path(__file__).with_name("collection") / "faulty_blocks.py"
DECODER = """
def weights(packed):
    blocks = packed.reshape(*packed.shape[:-1], packed.shape[-1] // 34, 34)
    d = blocks[..., :2].view(np.float16).astype(np.float32)
    return (d * blocks[..., 2:].view(np.int8)).reshape(*d.shape[:-2], 32 * d.shape[-2])

def product(x, packed):
    return x @ weights(packed).T

def unsigned(x, packed):
    positive = packed.copy()
    positive[:, 1::34] &= 127
    return product(x, positive)

def inputs(m=2, n=3, blocks=2, kept=False):
    from nd4py.core.declare import find_format
    from nd4py.runner.testing import keep

    packed = find_format("q8_0").encode(np.random.randn(n, 32 * blocks))
    return np.random.randn(m, 32 * blocks).astype(np.float32), keep(packed) if kept else packed

def kept_inputs(m=2, n=3, blocks=2):
    return inputs(m, n, blocks, kept=True)
"""
OP = "--op matmul_blocks --arg format=q8_0"


def painted(hazard, format, shape=(6, 512)):
    drawn = Drawn(format.packed_shape(shape), dtype=dtypes.UINT8, format=format.name)
    return paint_blocks(hazard, drawn, format, np.random.default_rng(0))


@pytest.mark.parametrize("format", all_formats(), ids=lambda format: format.name)
def test_every_hazard_is_valid_and_unlike_the_others(format):
    arrays = [painted(hazard, format) for hazard in packed_hazards(format)]
    assert all(format.is_valid(array).all() for array in arrays)
    assert len({array.tobytes() for array in arrays}) == len(arrays) >= 13


def test_the_hazards_are_what_they_are_called():
    (format,) = (one for one in all_formats() if one.name == "q8_0")
    d, codes = ({}, {})
    for hazard in packed_hazards(format):
        d[hazard], codes[hazard] = ggml_blocks.q8_0(painted(hazard, format))
    assert (d["negative scales"] < 0).any() and (d["zero scales"] == 0).any()
    assert ((d["subnormal scales"] > 0) & (d["subnormal scales"] < 2**-14)).all()
    assert (d["the largest scales"] == 65504).all() and (d["the lowest scales"] == -65504).all()
    assert set(codes["extreme codes"].flat) == {-128, 127}
    assert codes["one block in each row"].any(-1).sum(-1).tolist() == [1] * 6


def test_a_failure_names_the_block_and_the_field_and_fails_again(check, command):
    kernel = f"{FAULTY}:q8_0_product_takes_its_scale_as_unsigned"
    ran = check(f"{kernel} {OP} -x --save found.yaml")
    assert "fails with d = -1 (negative) in bytes 0, 1 of block [0, 0]" in ran.why
    assert "format: q8_0, fields: {d: {values: [-1]}, qs: {fill: 1}}" in ran.findings[0]["case"]
    (again,) = command("run found.yaml").cases
    assert again["failure"]["message"].endswith("q8_0 block [0, 0], which has d = -1 (negative)")


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("kernel", "words", "said"),
    [
        ("q4_0_product_loses_an_odd_block", "matmul_blocks q4_0", "blocks is at least 3 and odd"),
        (
            "q4_k_product_loses_the_top_bit_of_its_last_scale",
            "matmul_blocks q4_k",
            "scales[7] = 63 in bytes 7, 15 of block [0, 0], and 1 elsewhere",
        ),
        (
            "q4_0_quantiser_wraps_an_opposite_peak",
            "quantize_blocks q4_0",
            "q4_0 block [0, 0] of output 0 decodes with an RMS error",
        ),
    ],
)
def test_what_is_said_of_a_fault_is_its_cause(check, command, kernel, words, said):
    op, format = words.split()
    assert said in check(f"{FAULTY}:{kernel} --op {op} --arg format={format} -x --save s.yaml").text
    assert command("run s.yaml").code == 1


@pytest.mark.exhaustive
def test_a_fault_of_one_pattern_is_saved_bit_for_bit(check, command):
    source = """
    def decode(packed):
        from nd4py.core.declare import find_format

        codes = packed.reshape(-1, 17)[:, 1:]
        return find_format("mxfp4").decode(packed).astype(np.float32) + (codes & 15 == 8).any()
    """
    words = "my.py:decode --op dequantize_blocks --arg format=mxfp4 --input mxfp4:32 --save s.yaml"
    assert check(f"{words} -x", source).code == command("run s.yaml").code == 1


@pytest.mark.parametrize(
    "words",
    [
        pytest.param("--op matmul_blocks --input m,k --input q8_0:n,k", marks=pytest.mark.slow),
        pytest.param(f"{OP} --input m,32*g --input uint8:n,34*g", marks=pytest.mark.exhaustive),
        pytest.param(f"{OP} --make my.py:inputs", marks=pytest.mark.slow),
        pytest.param(
            "--reference my.py:product --input m,k --input q8_0:n,k", marks=pytest.mark.exhaustive
        ),
    ],
)
def test_weights_that_the_user_describes_get_the_hazards_of_blocks(check, words):
    assert "field d of" in check(f"my.py:unsigned {words} -x", DECODER).why


@pytest.mark.exhaustive
def test_weights_that_a_maker_keeps_stay_as_they_are(check):
    assert check(f"my.py:unsigned {OP} --make my.py:kept_inputs", DECODER, calls=60).code == 0


@pytest.mark.exhaustive
def test_a_kernel_gets_whole_blocks_in_any_storage(check):
    """This one raises unless the bytes of each block are adjacent."""
    (case,) = check(f"my.py:product {OP}", DECODER, calls=250).cases
    assert case["status"] == "passed" and "padded rows" in case["coverage"]["hazards"]["storage"]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("check --input m,48 --input q8_0:n,48", "48 weights, which is no whole number of q8_0"),
        ("check --input m,k --input q9_9:n,k", "unknown block format 'q9_9'; the formats are"),
        ("check --input m,k --input q4_0:n,k --arg format=q8_0", "contradicts an --input in q4_0"),
        ("check --input m,32 --input uint8:n,35 --arg format=q8_0", "a whole number of blocks"),
        ("bench --input 1,32 --input 4,35 --arg format=q8_0", "35 bytes, which is no whole number"),
        ("bench --input 1,k --input q8_0:4,k --size k=40", "40 weights, which is no whole number"),
    ],
)
def test_refusals(command, words, said):
    ran = command(f"{words} my.py:product --op matmul_blocks", DECODER)
    assert ran.code == 2 and said in ran.text


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    ["--op matmul_blocks --input 1,64 --input q8_0:8,64", f"{OP} --make my.py:inputs"],
)
def test_bench_times_packed_weights(command, words):
    (case,) = command(f"bench my.py:product {words} --budget 0.05", DECODER).cases
    assert case["status"] == "passed"


def test_weights_that_show_nothing_are_replaced_by_sharper_ones(command, tmp_path):
    inputs = "[{shape: [2, 64], random: normal}, {format: q8_0, shape: [3, 64]}]"
    case = f"{{name: a, op: matmul_blocks, kernel: 'my.py:nothing', inputs: {inputs}}}"
    (tmp_path / "s.yaml").write_text(f"cases: [{case}]")
    ran = command("run s.yaml", "def nothing(x, packed): return np.zeros((2, 3), np.float32)")
    assert ran.code == 1 and "tried with random values" in ran.text
