"""A folder stands for every suite in it, and nothing that may be one is passed over in silence."""

import errno
import json
import os
import shutil

import pytest

from nd4py.suites.errors import SuiteError
from nd4py.suites.load.loading import load_suites
from nd4py.suites.load.recognition import has_cases
from tests.cli.run.cli import write
from tests.support import ROOT

CASE = {"name": "a", "op": "exp", "inputs": [[1]]}
SUITE = "cases: [{name: a, op: exp, inputs: [[1]]}]\n"
PADDING = "x" * 300_000


@pytest.fixture
def folder(tmp_path):
    write(tmp_path, {"suites/first.yaml": SUITE})
    return tmp_path / "suites"


def suites_in(folder):
    return [case.suite for case in load_suites([folder])]


def with_array(name):
    step = {"op": "exp", "inputs": [name], "expect": "reference"}
    return json.dumps({"cases": [{"name": "a", "arrays": {name: {"shape": [1]}}, "steps": [step]}]})


SUITES = {
    "summary.json": with_array("summary"),
    "kind.json": with_array("kind"),
    "long comment.yaml": f"# {PADDING}\n{SUITE}",
    "long anchor.yml": f"x-note: {PADDING}\n{SUITE}",
    "long note.json": json.dumps({"x-note": PADDING, "cases": [CASE]}),
    "quoted report.json": json.dumps({"x-was": {"format": 1, "kind": "run"}, "cases": [CASE]}),
    "key on its own line.json": json.dumps({"cases": [CASE]}, separators=(",", " : ")),
    "trailing comma.json": json.dumps({"cases": [CASE]}).replace("}]", "},]"),
    "CAPITALS.YAML": SUITE,
}


@pytest.mark.parametrize("name", SUITES)
def test_a_suite_is_found_whatever_it_starts_with_or_holds(folder, name):
    write(folder, {f"sub/{name}": SUITES[name]})
    assert suites_in(folder) == ["first", name.partition(".")[0]]
    assert has_cases(folder / "sub" / name)


BROKEN = {
    "unclosed.yaml": "cases: [",
    "slip before the cases.yaml": f"x-a: 'open\n# {PADDING}\n{SUITE}",
    "no spaces.yaml": "cases:[{name:a,op:exp}]",
    "misspelt.yaml": SUITE.replace("cases", "case"),
    "bare list.json": json.dumps([CASE]),
    "cut short.json": json.dumps({"cases": [CASE]})[:-5],
    "stray key.json": json.dumps({"$defs": {}, "kind": "run", "cases": [CASE]}),
    "emptied.nd4py.yaml": "",
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_suite_is_refused(folder, name):
    write(folder, {name: BROKEN[name]})
    with pytest.raises(SuiteError, match=name):
        suites_in(folder)


def test_reports_and_other_tools_files_are_left_out(folder):
    report = (ROOT / "tests/frozen/run.json").read_text(encoding="utf-8")
    others = {
        "sorted.json": json.dumps(json.loads(report), sort_keys=True),
        "cut.json": report[:-100],
        "settings.yaml": "# edge cases: none\nnote: 'op: none'\n",
        "template.yaml": "{{- if .on }}\n\tname: @x\n",
        "commented.json": '// mine\n{"strict": true}',
        "empty.yaml": "",
        ".hidden/s.yaml": SUITE,
    }
    write(folder, others)
    (folder / "utf-16.json").write_text(report, encoding="utf-16")
    (folder / "latin.yaml").write_bytes("größe: 1".encode("latin-1"))
    shutil.copy(ROOT / "docs/schemas/suite.json", folder)
    os.mkfifo(folder / "pipe.yaml")
    assert suites_in(folder) == ["first"]


def test_links_are_followed_and_each_suite_is_loaded_once(folder, tmp_path):
    write(tmp_path, {"far/linked/second.yaml": SUITE})
    (folder / "link").symlink_to("../far/linked")
    (folder / "same").symlink_to("link")
    (folder / "link/back").symlink_to(folder)
    (folder / "here").symlink_to(".")
    (folder / "itself").symlink_to("itself")
    (folder / "unbuilt.so").symlink_to("build/unbuilt.so")
    assert suites_in(folder) == ["first", "second"]


def test_a_path_leaves_a_linked_folder_as_the_system_does(folder, tmp_path):
    suite = SUITE.replace("op:", "kernel: '../k.py:f', op:")
    write(tmp_path, {"far/linked/s.yaml": suite, "far/k.py": "", "suites/k.py": ""})
    (folder / "link").symlink_to("../far/linked")
    assert load_suites([folder])[1].kernel == f"{tmp_path}/far/k.py:f"


@pytest.mark.parametrize("name", ["gone", "gone.yaml"])
def test_a_link_that_leads_nowhere_is_refused(folder, name):
    (folder / name).symlink_to("../unmounted")
    with pytest.raises(SuiteError, match=f"{name}: cannot be read: .* link to ../unmounted"):
        suites_in(folder)


def test_a_folder_that_cannot_be_read_is_refused(folder, monkeypatch):
    def listdir(path, real=os.listdir):
        if str(path).endswith("closed"):
            raise PermissionError(errno.EACCES, "Permission denied")
        return real(path)

    (folder / "closed").mkdir(0)
    if os.access(folder / "closed", os.R_OK):  # Root may read anything.
        monkeypatch.setattr(os, "listdir", listdir)
    with pytest.raises(SuiteError, match="closed: cannot be read: Permission denied"):
        suites_in(folder)
    (folder / "closed").rmdir()
