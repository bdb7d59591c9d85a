"""`--against`, end to end. Kernels differ many times over, so that no load changes a verdict."""

import json
import os
import shutil
import subprocess
import sys
import time

import pytest

from nd4py.runner.bench.against.side import OwnTimeClock

EXP = {"op": "exp", "inputs": [{"shape": [50], "random": "normal"}]}
FLAGS = ["--op", "exp", "--input", "50"]
GATE = ["--against", "HEAD", "--fail-slower", "300"]
KERNEL = """
import time, numpy, beside
from pack.helper import PAUSE

def exp(x):
    time.sleep(PAUSE)
    return numpy.exp(x) * beside.SCALE
"""
NEGATE = """
#include <unistd.h>
#include "pause.h"

void negate(const float *x, float *out, long n) {
    if (PAUSE) usleep(PAUSE);
    for (long i = 0; i < n; i++) out[i] = -x[i];
}
"""
WRAPPER = """
import ctypes, os

try:
    library = ctypes.CDLL({path})
except OSError:
    library = None

def negate(x, out):
    if library is None:
        out[...] = -x
    else:
        library.negate(x.ctypes, out.ctypes, ctypes.c_long(x.size))
"""
NEG = ["--op", "neg", "--input", "50"]
CALL = ["--call", "x, out, x.size"]
BUILD = "cc -shared -fPIC -Iinclude negate.c -o "
needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


def git(project, *words):
    command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.org", *words]
    return subprocess.run(command, cwd=project.folder, check=True, capture_output=True).stdout


def commit(project, files):
    for name, text in files.items():
        project.write(name, text)
    git(project, "add", ".")
    git(project, "commit", "-qm", "Change")


def suite(**kernels):
    return {"cases": [{"name": n, "kernel": kernel, **EXP} for n, kernel in kernels.items()]}


@pytest.fixture
def repository(project):
    git(project, "init", "-q")
    files = {
        ".gitignore": "__pycache__\nreport.json\n*.so\ngenerated.py\n",
        "pack/__init__.py": "",
        "pack/helper.py": "PAUSE = 0",
        "pack/kernel.py": KERNEL,
        "beside.py": "SCALE = 1",
        "negate.c": NEGATE,
        "include/pause.h": "#define PAUSE 0\n",
    }
    commit(project, files)
    return project


def only_case(done):
    (case,) = done.report["cases"]
    return case


@pytest.mark.slow
def test_it_runs_the_old_helper_and_leaves_the_tree_alone(repository):
    repository.write("pack/helper.py", "PAUSE = 0.01")
    repository.write("s.json", suite(changed="pack/kernel.py:exp"))
    before = git(repository, "status", "--porcelain"), git(repository, "diff")
    done = repository.bench("s.json", *GATE)
    assert (done.code, done["changed"]["failure"]["kind"]) == (1, "slower")
    assert done["changed"]["timings"]["HEAD"]["median"] < 0.01
    assert len(done["changed"]["ratios"]["HEAD"]["pairs"]) >= 4
    assert (git(repository, "status", "--porcelain"), git(repository, "diff")) == before
    assert git(repository, "worktree", "list").count(b"\n") == 1


@pytest.mark.slow
def test_only_a_kernel_that_is_new_passes_without_a_ratio(repository):
    exp = "from numpy import exp\n"
    old = {
        "grown.py": "",
        "wrong.py": "def exp(x): return -x",
        "broken.py": "import absent_module",
        "crashing.py": "import os\ndef exp(x): os.abort()",
    }
    commit(repository, old)
    for name in (*old, "added.py", "module.py", "generated.py"):
        repository.write(name, exp)
    files = {name: f"{name}.py:exp" for name in ("added", "grown", "wrong", "broken", "crashing")}
    others = {"module": "module:exp", "generated": "generated.py:exp", "foreign": "numpy:exp"}
    repository.write("s.json", suite(**files, **others))
    done = repository.bench("s.json", *GATE)
    for name in ("added", "grown", "module"):
        assert (done[name]["status"], done[name]["gaps"]["HEAD"][:4]) == ("passed", "new:")
    causes = {
        "wrong": "wrong (mismatch)",
        "crashing": "SIGABRT",
        "broken": "--build",
        "generated": "--build",
        "foreign": "the very same",
    }
    for name, cause in causes.items():
        assert done[name]["status"] == "error"
        assert cause in done[name]["failure"]["message"]


@needs_cc
@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [
        ["negate.c:negate", "--cflags", "-Iinclude"],
        ["./libk.so:negate", "--build", f"{BUILD} libk.so"],
    ],
    ids=["source", "library"],
)
def test_each_revision_is_built_from_its_own_headers(repository, words):
    repository.write("include/pause.h", "#define PAUSE 5000\n")
    done = repository.bench(*words, *NEG, *CALL, *GATE)
    assert (done.code, only_case(done)["failure"]["kind"]) == (1, "slower"), done.text


@needs_cc
@pytest.mark.parametrize(
    ("path", "builds", "cause"),
    [
        (None, False, "HEAD has no libk.so"),
        (
            "os.path.join(os.path.dirname(__file__), 'libk.so')",
            False,
            "nothing in place of libk.so",
        ),
        ("INSIDE", False, "the very same"),
        ("OUTSIDE", True, "the very same"),
    ],
)
def test_a_library_that_is_not_the_revisions_own_is_an_error(
    repository, tmp_path_factory, path, builds, cause
):
    library = (tmp_path_factory.mktemp("out") if builds else repository.folder) / "libk.so"
    words = ["./libk.so:negate", *CALL]
    if path:
        words = ["k.py:negate"]
        commit(
            repository,
            {"k.py": WRAPPER.format(path=repr(str(library)) if path.isupper() else path)},
        )
    if builds:
        words += ["--build", f"{BUILD} {library}"]
    else:
        subprocess.run(f"{BUILD} {library}", shell=True, cwd=repository.folder, check=True)
    done = repository.bench(*words, *NEG, "--against", "HEAD")
    message = only_case(done)["failure"]["message"]
    assert (done.code, cause in message, "--build" in message) == (1, True, True), message


def test_an_installed_copy_of_the_project_is_not_the_revision(
    repository, tmp_path_factory, monkeypatch
):
    site = tmp_path_factory.mktemp("site")
    origin = {"url": repository.folder.as_uri(), "dir_info": {}}
    (site / "mine-1.dist-info").mkdir()
    (site / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    (site / "mine-1.dist-info/RECORD").write_text("mine.py,,\n")
    (site / "mine-1.dist-info/direct_url.json").write_text(json.dumps(origin))
    (site / "mine.py").write_text("from numpy import exp")
    monkeypatch.syspath_prepend(site)
    commit(repository, {"k.py": "from mine import exp"})
    done = repository.bench("k.py:exp", *FLAGS, *GATE)
    assert f"the very same {site / 'mine.py'}" in only_case(done)["failure"]["message"]


def test_a_build_that_fails_in_the_revision_says_so(repository):
    repository.write("build.sh", "true")
    done = repository.bench("pack/kernel.py:exp", *FLAGS, *GATE, "--build", "sh build.sh")
    assert (done.code, "--build in the revision HEAD" in done.text) == (2, True)


def test_a_branch_is_also_sought_on_origin(repository):
    git(repository, "update-ref", "refs/remotes/origin/trunk", "HEAD")
    repository.write("added.py", "from numpy import exp")
    done = repository.bench("added.py:exp", *FLAGS, "--against", "trunk")
    assert (
        done.report["environment"]["against"] == git(repository, "rev-parse", "HEAD").decode()[:-1]
    )


@pytest.mark.parametrize("ref", ["no-such-branch", "HEAD~5", "--help", ""])
def test_an_unknown_ref_is_wrong_usage(repository, ref):
    done = repository.bench("pack/kernel.py:exp", *FLAGS, f"--against={ref}", "--fail-slower", "5")
    assert (done.code, done.report) == (2, None)
    assert f"has no revision {ref!r}" in " ".join(done.text.split())


def test_an_error_of_git_is_passed_on(repository):
    repository.write(".git/config", "[core\n")
    done = repository.bench("pack/kernel.py:exp", *FLAGS, *GATE)
    assert (done.code, "bad config line 1" in " ".join(done.text.split())) == (2, True)


def test_it_needs_a_repository(project, monkeypatch):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", os.fspath(project.folder.parent))
    project.write("k.py", "from numpy import exp")
    done = project.bench("k.py:exp", *FLAGS, "--against", "HEAD")
    assert (done.code, "git repository" in done.text) == (2, True)


@pytest.mark.slow
def test_each_side_gets_several_processes_which_the_next_case_uses_again(repository):
    log = repository.folder / "loads"
    kernel = f"""
        import os
        from numpy import exp
        print(os.getpid(), __file__, file=open({str(log)!r}, "a"))
        """
    commit(repository, {"k.py": kernel})
    repository.write("s.json", suite(first="k.py:exp", second="k.py:exp"))
    done = repository.bench("s.json", "--against", "HEAD", budget=0.001)
    assert [len(case["ratios"]["HEAD"]["pairs"]) for case in done.report["cases"]] == [4, 4]
    files = dict(line.split(" ", 1) for line in log.read_text().splitlines())
    ours = sum(file == str(repository.folder / "k.py") for file in files.values())
    assert (ours, len(files) - ours) == (1 + 4, 4)


@pytest.mark.slow
def test_a_kernel_that_changes_its_input_or_its_signature_is_compared(repository):
    old = "import numpy\ndef exp(x): return numpy.exp(x)\ndef onto(x): numpy.exp(x, out=x)"
    commit(repository, {"k.py": old})
    repository.write("k.py", old.replace("(x): return numpy.exp(x)", "(x, out): numpy.exp(x, out)"))
    cases = suite(signature="k.py:exp", inplace="k.py:onto")
    cases["cases"][1]["inplace"] = [0]
    repository.write("s.json", cases)
    done = repository.bench("s.json", "--against", "HEAD", budget=0.1)
    assert done.code == 0, done.text
    assert "HEAD" in done["signature"]["ratios"] and "HEAD" in done["inplace"]["ratios"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a sleep from a preemption")
def test_a_side_pays_for_its_sleep_but_not_for_another_program():
    def work():
        end = time.process_time() + 0.05
        while time.process_time() < end:
            pass

    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    rival = subprocess.Popen(["sh", "-c", "while :; do :; done"])
    try:
        # Another thread of this process may sleep during a try.
        assert 0.05 <= min(OwnTimeClock().time([work]).seconds for _ in range(5)) < 0.07
        assert OwnTimeClock().time([work, lambda: time.sleep(0.05)]).seconds >= 0.1
    finally:
        rival.kill()
        rival.wait()
        os.sched_setaffinity(0, allowed)
