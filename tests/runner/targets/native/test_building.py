"""Compiling, its cache, the user's own build, and cases that travel."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from nd4py.runner.scheduling.dask.shipping import pack
from nd4py.runner.targets.native.compiling import compiled
from nd4py.suites.load.loading import load_suites
from tests.cli.run.cli import nd4py, run, write
from tests.cli.run.test_spreading import local_cluster

RELU = """
    #include "floor.h"
    void relu(const float *x, float *out, long n) {
        for (long i = 0; i < n; i++) out[i] = x[i] < 0 ? FLOOR : x[i];
    }
"""
PROJECT = {"src/k.c": RELU, "my include/floor.h": '#include "low.h"\n#define FLOOR LOW\n'}
RIGHT, WRONG = ({"my include/low.h": f"#define LOW {low}\n"} for low in (0, 1))
INCLUDE = "-I'my include'"
MAKE = f"echo built >> log && cc -shared -fPIC {INCLUDE} src/k.c -o libk.so"
CALL = ["--op", "relu", "--call", "x, out, x.size"]
SUITE = f"""
    defaults: {{op: relu, call: "x, out, x.size", inputs: [[-1, 2]]}}
    cases:
      - {{name: source, kernel: "src/k.c:relu", cflags: "{INCLUDE}"}}
      - {{name: library, kernel: "libk.so:relu", build: "{MAKE}"}}
      - {{name: again, kernel: "./libk.so:relu", build: "{MAKE}"}}
"""
each_way = pytest.mark.parametrize(
    "words",
    [["src/k.c:relu", "--cflags", INCLUDE], ["libk.so:relu", "--build", MAKE]],
    ids=["source", "library"],
)


def test_a_build_is_reused_until_a_header_or_a_flag_changes(tmp_path, monkeypatch):
    write(tmp_path, {**PROJECT, **RIGHT, "cc": f'#!/bin/sh\necho >> {tmp_path}/log\ncc "$@"\n'})
    (tmp_path / "cc").chmod(0o755)
    monkeypatch.setenv("CC", str(tmp_path / "cc"))

    def build(more=""):
        return compiled(str(tmp_path / "src/k.c"), f"'-I{tmp_path}/my include' {more}")

    with ThreadPoolExecutor(3) as pool:
        (first,) = set(pool.map(build, [""] * 3))
    (tmp_path / "log").unlink()
    assert build() == first
    assert not (tmp_path / "log").exists()
    write(tmp_path, WRONG)
    edited = build()
    write(tmp_path, {"src/floor.h": "#define FLOOR 2\n"})  # It hides the other.
    libraries = [first, edited, build(), build("-O0")]
    assert len({Path(library).read_bytes() for library in libraries}) == 4


def test_a_compilers_error_is_shown_as_it_is(command):
    write(".", {**PROJECT, "my include/low.h": "#error no floor here\n"})
    write(".", {"k.yaml": SUITE.partition("      - {name: library")[0]})
    for words in (["check", "src/k.c:relu", *CALL, "--cflags", INCLUDE], ["run", "k.yaml"]):
        ran = command(words)
        assert ran.code == 2
        assert "low.h:1:2: error:" in ran.text
        assert "no floor here" in ran.text


def test_no_compiler_is_one_sentence(tmp_path):
    write(tmp_path, PROJECT)
    ran = nd4py(tmp_path, "check", "src/k.c:relu", *CALL, env={"CC": "no-such-cc"})
    assert ran.code == 2
    assert ran.err.count("\n") == 1
    assert "needs a C compiler, and there is no 'no-such-cc'" in ran.err


def test_a_failed_build_shows_what_it_printed(command):
    ran = command(["check", "libk.so:relu", *CALL, "--build", "echo no rule >&2; exit 3"])
    assert ran.code == 2
    assert "failed with status 3: no rule" in ran.text


def test_two_builds_of_one_library_are_refused(command):
    write(".", {**PROJECT, **RIGHT, "k.yaml": SUITE.replace("-fPIC", "-fPIC -O3", 1)})
    ran = command("run k.yaml")
    assert ran.code == 2
    assert "libk.so is built by both" in ran.text


@each_way
def test_a_saved_case_follows_its_project_to_another_place(tmp_path, words):
    write(tmp_path / "old", {**PROJECT, **WRONG, "cases/empty": ""})
    found = nd4py(tmp_path / "old", "check", *words, *CALL, "-x", "--save", "cases/found.yaml")
    assert found.code == 1
    (tmp_path / "old").rename(tmp_path / "new")
    assert [case["status"] for case in run(tmp_path, "new/cases").cases.values()] == ["failed"]
    write(tmp_path / "new", RIGHT)
    assert run(tmp_path, "new/cases").code == 0


def test_a_suite_builds_once_and_dask_gets_what_it_needs(tmp_path):
    write(tmp_path / "project", {**PROJECT, **RIGHT, "k.yaml": SUITE})
    assert run(tmp_path, "project/k.yaml").code == 0
    assert (tmp_path / "project/log").read_text() == "built\n"
    packed = pack(load_suites([str(tmp_path / "project/k.yaml")]))
    assert {os.path.basename(path) for path in packed} == {"k.c", "floor.h", "low.h", "libk.so"}


@pytest.mark.slow
def test_dask_gives_the_same_verdicts(tmp_path):
    write(tmp_path, {**PROJECT, **WRONG, "k.yaml": SUITE})
    with local_cluster(1) as cluster:
        ran = run(tmp_path, "k.yaml", "--scheduler", cluster.scheduler_address)
    assert [case["failure"]["kind"] for case in ran.cases.values()] == ["mismatch"] * 3


@pytest.mark.slow
@each_way
def test_another_revision_is_built_from_its_own_headers(tmp_path, words):
    write(tmp_path, {**PROJECT, **WRONG})
    commit = "git init -q && git add . && git -c user.name=a -c user.email=a@b.c commit -qm old"
    subprocess.run(commit, shell=True, cwd=tmp_path, check=True)
    write(tmp_path, RIGHT)
    flags = ["--input", "64", "--against", "HEAD", "--budget", "0.1", "--json", "-"]
    (case,) = nd4py(tmp_path, "bench", *words, *CALL, *flags).cases.values()
    assert list(case["timings"]) == [os.path.basename(words[0])]
    assert "is 1.0, wanted 0.0" in case["gaps"]["HEAD"]


def test_fast_math_reaches_neither_the_judge_nor_the_next_kernel(tmp_path):
    suite = """
        defaults: {op: square, call: "x, out, x.size", inputs: [[1e-20, 3]]}
        cases:
          - {name: flushes, kernel: "k.c:square", cflags: -DFLUSH -ffast-math}
          - {name: plain, kernel: "k.c:square"}
          - {name: flushes again, kernel: "k.c:square", cflags: -DFLUSH -ffast-math}
    """
    # Newer compilers no longer link in the code that sets the mode on loading.
    source = """
        #if defined FLUSH && defined __SSE__
        __attribute__((constructor)) static void flush(void) {
            __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
        }
        #elif defined FLUSH
        __attribute__((constructor)) static void flush(void) {
            __asm__("msr fpcr, %0" : : "r"(1ul << 24));
        }
        #endif
        void square(const float *x, float *out, long n) {
            for (long i = 0; i < n; i++) out[i] = x[i] * x[i];
        }
    """
    write(tmp_path, {"k.yaml": suite, "k.c": source})
    cases = run(tmp_path, "k.yaml", "-j", "1").cases
    assert [case["status"] for case in cases.values()] == ["failed", "passed", "failed"]
