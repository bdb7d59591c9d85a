"""The hazards of memory catch each kind of fault, save it, and accuse no sound kernel."""

import os
import resource
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

KERNELS = Path(__file__).with_name("kernels.py")
DENSE = "--contiguous --rank 1"
ROWS = "--input v,d --input int64:n:0..v-1 --min-size 1 --contiguous"
BYTES = "--reference k.py:scaled --input n --input uint8:n:120..130 --contiguous --finite"
NUMBA = """
import numba

@numba.njit(parallel=True)
def neg(x, out):
    for at in numba.prange(x.size):
        out[at] = -x[at] if x[at + 1] != 12345 else -x[at] + 1
"""
slow = partial(pytest.param, marks=pytest.mark.slow)


@pytest.fixture(autouse=True)
def kernels(tmp_path):
    shutil.copy(KERNELS, tmp_path / "k.py")


def coverage_of(ran):
    assert ran.code == 0, ran.text
    return ran.cases[0]["coverage"]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (f"loads_whole_vectors --op neg {DENSE}", "read 12 bytes past the end of input 0"),
        slow(f"loads_whole_vectors --op neg {DENSE} --allow overread=8", "--allow overread=12"),
        (f"peeks_before_the_start --op neg {DENSE}", "read 4 bytes before the start of input 0"),
        (f"scaled_with_a_masked_tail {BYTES} --allow overread=1", "where they are 0xff"),
        slow("mirrors_a_gram_matrix --op matmul --rank 2", "is a transposed view of the memory of"),
        slow("takes_an_overlap_for_the_same --op subtract", "are overlapping slices of one array"),
        (f"redoes_its_last_vector --op neg {DENSE} --alias", "17 and not a multiple of 16"),
        slow("redoes_its_last_vector --reference k.py:negative --input n --alias", "when out is x"),
        ("reads_indices_as_int64 --op embedding", "Fails with int32 indices"),
        slow("views_indices_as_int64 --op embedding", "embedding(float32[2,1], int32[2])"),
        ("finds_rows_in_32_bits --op neg --rank 2", "float32[3,1] strides [1073741824, 1]"),
        slow("finds_rows_in_32_bits --op neg --rank 2 --multiple-of 8", "neg(float32[8,8] strides"),
        slow("finds_rows_in_32_bits --op neg --input 4096,2", "only when x has far rows"),
        (f"embeds_by_32_bit_offsets --op embedding {ROWS} --huge", "beyond 2^31 elements"),
    ],
    ids=lambda value: value.split()[0],
)
def test_a_fault_is_explained_and_its_case_fails_again(words, said, check, command):
    ran = check(f"k.py:{words} -x --save found.yaml", calls=60)
    assert ran.code == 1
    assert said in ran.text
    assert [case["status"] for case in command("run found.yaml --seed 3").cases] == ["failed"]


@pytest.mark.slow
def test_int32_indices_meet_far_strides(check):
    ran = check("k.py:offsets_in_the_dtype_of_its_indices --op embedding -x")
    assert "strides [1073741824, 1], int32[" in ran.text


@pytest.mark.slow
def test_a_stray_read_on_another_thread_of_numba(check):
    ran = check(f"my.py:neg --op neg {DENSE} -x", NUMBA, calls=10)
    assert ran.findings[0]["failure"]["message"] == "read 4 bytes past the end of input 0"


@pytest.mark.slow
def test_tensors_get_the_hazards(check):
    pytest.importorskip("torch")
    ran = check("k.py:tensor_loads_whole_vectors --like k.py:negative --input n -x", calls=10)
    assert "read 12 bytes past the end of input 0" in ran.text
    ran = check("k.py:gated --like k.py:gated --make k.py:gated_inputs --backward", calls=60)
    assert {"inputs that share memory", "far strides"} < {*coverage_of(ran)["hazards"]["memory"]}


def test_a_declared_overread_passes_unless_the_result_depends_on_it(check):
    assert (
        check(f"k.py:loads_whole_vectors --op neg {DENSE} --allow overread=12", calls=60).code == 0
    )
    ran = check(f"k.py:adds_what_lies_beyond --op reduce_sum {DENSE} --allow overread=64 -x")
    assert "that NaN was read from outside input 0" in ran.text


@pytest.mark.slow
def test_every_array_is_aligned_as_declared(check, command):
    assert check("k.py:needs_an_aligned_start --op neg --align 128", calls=150).code == 0
    assert check("k.py:needs_an_aligned_start --op neg --align 64 -x", calls=150).code == 1
    assert command("check k.py:negative --op neg --align 48").code == 2


def test_a_pass_says_what_out_as_an_input_did(check):
    ran = check(f"k.py:redoes_its_last_vector --op neg {DENSE}", calls=5)
    assert coverage_of(ran)["hazards"]["alias"][0].startswith("out must not be x (mismatch")
    assert "out as an input passed" in check("k.py:negative_into --op neg", calls=5).text
    assert "--alias changed nothing" in check("k.py:negative --op neg --alias", calls=5).text


@pytest.mark.slow
def test_blas_passes_every_hazard(check):
    hazards = coverage_of(check("k.py:product --op matmul --rank 2", calls=150))["hazards"]
    assert len(hazards["memory"]) == 4


def test_a_width_that_is_refused_is_no_fault(check):
    coverage = coverage_of(check("k.py:takes_two_widths --op embedding", calls=100))
    assert "int32 indices" in coverage["hazards"]["memory"]
    assert any(
        one.startswith("int16 indices, int8 indices: refused") for one in coverage["left_out"]
    )


@pytest.mark.slow
def test_what_needs_too_much_memory_is_left_out(check, monkeypatch):
    monkeypatch.setenv("ND4PY_MAX_KERNEL_BYTES", "5e7")
    ran = check("k.py:copies_its_whole_span --op neg --rank 2 --huge", calls=40)
    assert ran.code == 0
    assert "left out far strides: the kernel took more than" in ran.text
    assert "--huge left out x[-1] in float32: the arrays need 8 GiB" in ran.text


def test_a_cap_on_address_space_blames_no_kernel(tmp_path):
    words = "check k.py:loads_whole_vectors --op neg --contiguous --calls 20"
    ran = subprocess.run(
        [sys.executable, "-m", "nd4py.cli.main", *words.split()],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30)),
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "protected pages: the address space is capped at 1 GiB" in " ".join(ran.stdout.split())


@pytest.mark.parametrize("fence", ["start", "end"])
def test_our_own_op_of_several_results_passes_against_a_protected_page(command, tmp_path, fence):
    case = f"{{name: best, op: top_k, inputs: [[1.0, 4.0, 3.0]], args: {{k: 2}}, fence: {fence}}}"
    (tmp_path / "s.yaml").write_text(f"cases: [{case}]")
    assert [one["status"] for one in command("run s.yaml -j 1").cases] == ["passed"]


def test_cases_of_a_suite(command, tmp_path):
    (tmp_path / "s.yaml").write_text("""
defaults: {op: neg, inputs: [[1, 0, 3]]}
cases:
  - {name: runaway, kernel: "k.py:runs_away", fence: end}
  - {name: middle, kernel: "k.py:skips_a_slice_far_in", stretch: {axes: [0], at: 1, by: 5000000}}
  - {name: sound, kernel: "k.py:negative", stretch: {axes: [0], at: 1, by: 5000000}}
  - {name: mean, op: reduce_mean, kernel: "numpy:mean", stretch: {axes: [0], at: 1, by: 9}}
  - {name: peak, op: argmax, kernel: "numpy:argmax", stretch: {axes: [0], at: 1, by: 70000}}
  - {name: short, op: argmax, kernel: "k.py:argmax_16", stretch: {axes: [0], at: 1, by: 70000}}
""")
    runaway, middle, sound, mean, peak, short = command("run s.yaml -j 1").cases
    assert "past the end of input 0, and then crashed" in runaway["failure"]["message"]
    assert (middle["failure"]["got"], sound["status"]) == (7, "passed")
    assert "does not follow from that of a small call" in mean["reason"]
    assert (peak["status"], short["status"]) == ("passed", "failed")


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ("inputs: [{shape: [2], shares: 0}, [1, 2]]", "there is no earlier input 0"),
        ("inputs: [[1], [2]], outputs: [{shares: 0, order: f}]", "takes no other key"),
        ("inputs: [[1], [2]], align: 24", "must be a power of two"),
        ("inputs: [[1], [2]], stretch: {axes: [0], at: 0, by: 5}", "for each of the 2 inputs"),
    ],
)
def test_bad_keys_are_refused(keys, said, command, tmp_path):
    (tmp_path / "s.yaml").write_text(f"cases: [{{name: a, op: add, {keys}}}]")
    ran = command("run s.yaml")
    assert ran.code == 2
    assert said in ran.text
