import json
import shlex
import shutil
import subprocess

import pytest
import yaml

from nd4py.suites.starter import starter
from tests.cli.run.cli import nd4py, run

WORKFLOW = ".github/workflows/nd4py.yml"


def test_the_starter_passes_as_written_and_fails_once_broken(tmp_path):
    assert nd4py(tmp_path, "init").code == 0
    passing = run(tmp_path, ".")
    assert passing.code == 0 and passing.report["summary"]["passed"] == 10
    assert not any(case.get("warnings") for case in passing.report["cases"])
    kernel = tmp_path / "starter_kernel.py"
    kernel.write_text(kernel.read_text().replace(" - largest", ""))
    broken = run(tmp_path, ".", "-k", "known values")
    assert broken.code == 1 and broken.cases["known values"]["failure"]["index"] == [1, 0]


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "starter_kernel.py").write_text("mine")
    (tmp_path / ".gitlab-ci.yml").write_text("mine")
    (tmp_path / "starter.nd4py.yaml").symlink_to("elsewhere")
    outcome = nd4py(tmp_path, "init", "--gitlab")
    assert "kept  starter_kernel.py" in outcome.out and "include: nd4py.gitlab" in outcome.out
    assert (tmp_path / "starter_kernel.py").read_text() == "mine"
    assert (tmp_path / ".gitlab-ci.yml").read_text() == "mine"
    assert not (tmp_path / "elsewhere").exists()
    assert "nd4py" in yaml.safe_load((tmp_path / "nd4py.gitlab-ci.yml").read_text())


@pytest.mark.parametrize("stages", [None, ["build", "deploy"]])
def test_the_gitlab_job_is_in_a_stage_that_exists_and_runs(tmp_path, stages):
    if stages:
        (tmp_path / ".gitlab-ci.yml").write_text(yaml.safe_dump({"stages": stages}))
    files = starter(tmp_path, ["gitlab"], "x").files
    job = yaml.safe_load(files["nd4py.gitlab-ci.yml" if stages else ".gitlab-ci.yml"])["nd4py"]
    # GitLab makes no pipeline of `.pre` and `.post` alone.
    assert job["stage"] in ([".pre", *stages, ".post"] if stages else ["build", "test", "deploy"])


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
@pytest.mark.parametrize("source", [[], ["--install", "git+https://example.com/a b.git"]])
def test_the_github_job_passes_actionlint(tmp_path, source):
    assert nd4py(tmp_path, "init", "--github", *source).code == 0
    subprocess.run(["actionlint", WORKFLOW], cwd=tmp_path, check=True)


@pytest.mark.slow
def test_the_github_speed_gate_runs_in_a_checkout_without_branches(tmp_path):
    assert nd4py(tmp_path, "init", "--github").code == 0
    steps = yaml.safe_load((tmp_path / WORKFLOW).read_text())["jobs"]["kernels"]["steps"]
    assert steps[0]["with"]["fetch-depth"] == 0
    (command,) = [step["run"] for step in steps if "nd4py bench" in step.get("run", "")]
    # Numba's kernel would be compiled in every process.
    kernel = tmp_path / "starter_kernel.py"
    kernel.write_text(
        "import time, numpy\ndef softmax(x):\n    weights = numpy.exp(x)\n"
        "    return weights / weights.sum(-1, keepdims=True)\n"
    )
    git = "git -c user.name=t -c user.email=t@example.org"
    checkout = f"git init -q && git add . && {git} commit -qm Start"
    checkout += " && git update-ref refs/remotes/origin/trunk HEAD"
    subprocess.run(checkout, shell=True, cwd=tmp_path, check=True)
    kernel.write_text(kernel.read_text().replace("    return", "    time.sleep(0.02)\n    return"))
    outcome = nd4py(tmp_path, *shlex.split(command.replace("$GITHUB_BASE_REF", "trunk"))[1:])
    (case,) = json.loads((tmp_path / "nd4py-speed.json").read_text())["cases"]
    assert (outcome.code, case["failure"]["kind"]) == (1, "slower")


@pytest.fixture
def installed_from(tmp_path, monkeypatch):
    """The source in the jobs, and the starter, when pip has recorded this origin."""

    def install(**origin):
        record = tmp_path / "site/nd4py-0.1.dist-info"
        record.mkdir(parents=True)
        (record / "METADATA").write_text("Name: nd4py\nVersion: 0.1\n")
        (record / "direct_url.json").write_text(json.dumps(origin))
        monkeypatch.syspath_prepend(record.parent)
        made = starter(tmp_path, ["github", "gitlab"])
        step = yaml.safe_load(made.files[WORKFLOW])["jobs"]["kernels"]["steps"][2]
        job = yaml.safe_load(made.files[".gitlab-ci.yml"])["nd4py"]
        return (step["env"]["ND4PY_SOURCE"], job["variables"]["SOURCE"]), made

    return install


def test_the_job_installs_the_same_commit_and_holds_no_token(installed_from):
    commit = {"vcs": "git", "commit_id": "abc"}
    sources, _ = installed_from(url="https://me:token@example.com/nd4py.git", vcs_info=commit)
    assert set(sources) == {"git+https://example.com/nd4py.git@abc"}


def test_the_job_installs_a_copy_of_a_local_wheel(installed_from, tmp_path):
    wheel = tmp_path / "nd4py-0.1-py3-none-any.whl"
    wheel.write_bytes(b"a wheel")
    sources, made = installed_from(url=wheel.as_uri())
    assert set(sources) == {f"./ci/{wheel.name}"} and made.files[f"ci/{wheel.name}"] == b"a wheel"


def test_the_job_never_asks_an_index_for_the_name(installed_from):
    sources, made = installed_from(url="file:///home/me/nd4py", dir_info={})
    assert sources == ("${{ vars.ND4PY_SOURCE }}", "$ND4PY_SOURCE")
    assert "ND4PY_SOURCE" in made.notes[0]
