"""Follows each page of the manual from top to bottom, in a folder that holds only `examples/`.

| Block | What happens to it |
| `# NAME.ext` on its first line | saved under that name |
| python | run, after the page's earlier ones |
| yaml | loaded: a whole suite, or a list of cases |
| console | each `$ ` line is run, and must exit 0 or as its `# exits N` says |
| sh | not run, but its nd4py commands and flags must exist |
| under `<!-- not run -->` | nothing |
| under `<!-- needs torch -->` | nothing, unless the packages that it names are installed |
"""

import os
import re
import shlex
import shutil
import subprocess
import sys

import click
import pytest

from nd4py.cli.commands import nd4py
from nd4py.suites.load.loading import load_text
from nd4py.suites.model.arrays import Expectation
from nd4py.suites.model.case import Case, Domain
from nd4py.suites.model.keys import keys_of
from nd4py.suites.model.network_step import NetworkStep
from nd4py.suites.model.variables import VariableStep
from tests.cli.run.cli import COMMAND, PATIENCE, environment, write
from tests.docs.blocks import anchors_of, blocks_of, links_of
from tests.support import ROOT

PAGES = [*sorted(ROOT.glob("[CR]*.md")), *sorted(ROOT.glob("docs/*.md"))]
PROGRAMS = {
    "nd4py": COMMAND,
    "python": [sys.executable],
    "pytest": [sys.executable, "-m", "pytest", "-p", "no:nd4py", "-p", "nd4py.cli.pytest_plugin"],
}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bin")
    for name, words in PROGRAMS.items():
        (folder / name).write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
        (folder / name).chmod(0o755)
    return f"{folder}{os.pathsep}{os.environ['PATH']}"


@pytest.mark.slow
@each_page
def test_the_page_can_be_followed(page, tmp_path, path):
    def run(command, code, line):
        options = {"cwd": tmp_path, "env": environment(PATH=path), "timeout": PATIENCE}
        done = subprocess.run(["bash", "-c", command], capture_output=True, text=True, **options)
        said = done.stdout[-2000:] + done.stderr[-2000:]
        assert done.returncode == code, f"{page.name}:{line}: {command}\n{said}"
        assert "Traceback (most recent call last)" not in done.stderr

    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    script = ""
    for block in blocks_of(page):
        if block.file_name:
            write(tmp_path, {block.file_name: block.text})
        elif block.language == "python":
            script += "\n" * (block.line - script.count("\n")) + block.text  # at its own lines
        elif block.language == "console":
            for command, code in block.commands():
                run(command, code, block.line)
    if script:
        (tmp_path / "the_page.py").write_text(script, encoding="utf-8")
        run("python the_page.py", 0, "python blocks")
    for block in blocks_of(page):
        if block.language == "yaml":
            is_list = block.text.lstrip().startswith("- ")
            text = "\n" * (block.line - 1) + ("cases:\n" if is_list else "\n") + block.text
            assert load_text(text, tmp_path / (block.file_name or page.name))


@each_page
def test_commands_that_are_not_run_exist_with_their_flags(page):
    for block in blocks_of(page):
        for name, *words in block.nd4py_calls() if block.language in ("sh", "bash") else ():
            command = nd4py if name[0] == "-" else nd4py.get_command(click.Context(nd4py), name)
            assert command, f"{page.name}:{block.line}: there is no command {name}"
            context = click.Context(command, help_option_names=["-h", "--help"])
            command.make_parser(context).parse_args([name] if command is nd4py else words)


@each_page
def test_links_lead_somewhere(page):
    def exists(link):
        name, _, anchor = link.partition("#")
        file = page.parent / name if name else page
        return file.exists() and (not anchor or anchor in anchors_of(file))

    assert [link for link in links_of(page) if "://" not in link and not exists(link)] == []


@each_page
def test_the_paths_of_the_source_that_it_names_exist(page):
    folders = "benchmarks|cli|core|docs|examples|reports|runner|scripts|suites|tests"
    prose = re.sub(r"(?s)```.*?```", "", page.read_text("utf-8"))
    paths = re.findall(rf"[` ]((?:{folders})/[\w./-]*)(?=[` ])", prose)
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_every_key_of_the_format_is_in_the_manual():
    manual = "".join(
        (ROOT / "docs" / name).read_text("utf-8") for name in ("suites.md", "files.md")
    )
    kinds = (Case, Domain, Expectation, NetworkStep, VariableStep)
    keys = {key for kind in kinds for key in keys_of(kind)}
    assert {key for key in keys if not re.search(f"`{key}[`:]", manual)} == set()
