"""Holds docs/api.md to the code, and the code to the names that were released."""

import ast
import dataclasses
import importlib
import re

import pytest

from nd4py.core.backends.engine import Engine
from nd4py.core.declare import Drawn, Op, Picker
from nd4py.runner.targets.contender import Request
from nd4py.runner.targets.target import Target
from tests.docs.blocks import blocks_of
from tests.support import ROOT

PAGE = (ROOT / "docs/api.md").read_text("utf-8")


def table(heading):
    """For each row under this heading, the names that are quoted in each of its cells."""
    rows = PAGE.partition(f"\n| {heading} |")[2].partition("\n\n")[0].splitlines()[2:]
    assert rows, f"there is no table headed {heading}"
    return [[re.findall(r"`([\w.]+)", cell) for cell in row.split("|")[1:]] for row in rows]


def listed(heading):
    return {name for row in table(heading) for name in row[0]}


def fields(record):
    return {field.name for field in dataclasses.fields(record)}


def methods(kind):
    return {name for name, one in vars(kind).items() if callable(one) and name[0] != "_"}


PUBLIC = {row[0][0]: set(row[1]) for row in table("Module")}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_listed_names_exist_and_nothing_exported_is_left_out(name):
    module = importlib.import_module(name)
    assert {one for one in PUBLIC[name] if not hasattr(module, one)} == set()
    assert set(getattr(module, "__all__", ())) <= PUBLIC[name]


def test_the_docs_and_examples_import_only_listed_names():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    sources = [one.text for page in pages for one in blocks_of(page) if one.language == "python"]
    sources += [file.read_text("utf-8") for file in ROOT.glob("examples/**/*.py")]
    imported = {
        f"{node.module}.{alias.name}"
        for source in sources
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("nd4py.")
        for alias in node.names
    }
    public = {*PUBLIC, *(f"{module}.{name}" for module in PUBLIC for name in PUBLIC[module])}
    assert imported and imported - public == set()


def test_the_plugin_interface_is_documented_in_full():
    assert listed("Field of `Op`") == fields(Op)
    assert listed("Field of the request") == fields(Request)
    assert listed("Field of `Drawn`") == fields(Drawn) - {"name"}  # which the picker sets
    assert listed("Method of `Picker`") == methods(Picker) - {"draw"}  # which calls the domain
    assert listed("Method of `Engine`") == methods(Engine)
    assert listed("Member of `Target`") <= set(dir(Target("name")))
