"""The fenced blocks of a Markdown page."""

import re
import shlex
import shutil
from ctypes.util import find_library
from importlib.util import find_spec
from itertools import pairwise
from typing import NamedTuple

from markdown_it import MarkdownIt

_FILE_NAME = re.compile(r"# ([\w./-]+\.(?:py|yaml|yml|toml))\n")
_EXIT_CODE = re.compile(r"# exits (\d+)")


class Block(NamedTuple):
    language: str
    text: str
    line: int

    @property
    def file_name(self):
        named = _FILE_NAME.match(self.text)
        return named and named[1]

    def commands(self):
        """Each shell command, with the exit code that it must give."""
        lines = self.text.replace("\\\n", " ").splitlines()
        if self.language == "console":
            lines = [line[2:] for line in lines if line.startswith("$ ")]
        for line in lines:
            code = _EXIT_CODE.search(line)
            yield line.removeprefix("uv run "), int(code[1]) if code else 0

    def nd4py_calls(self):
        """The words after `nd4py`, for each command that starts it."""
        for command, _ in self.commands():
            if call := re.match(r"(?:\$ |\w+=\S+ |uv run )*nd4py (.*?)( [|>&].*)?$", command):
                yield shlex.split(call[1], comments=True)


def _can_run(line_above):
    needs = re.search(r"<!-- needs (.*) -->", line_above)
    packages = needs[1].split() if needs else []
    return "<!-- not run -->" not in line_above and all(map(_is_installed, packages))


def _is_installed(name):
    """A Python package, a program or a shared library."""
    if name.startswith("lib"):
        return find_library(name.removeprefix("lib"))
    return find_spec(name) or shutil.which(name)


def blocks_of(page):
    text = page.read_text(encoding="utf-8")
    lines = text.split("\n")
    return [
        Block(token.info, token.content, token.map[0] + 1)
        for token in MarkdownIt().parse(text)
        if token.type == "fence" and _can_run(lines[token.map[0] - 1])
    ]


def links_of(page):
    tokens = MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))
    inline = (child for token in tokens for child in token.children or ())
    return filter(None, (child.attrGet("href") or child.attrGet("src") for child in inline))


def anchors_of(page):
    """The anchors that GitHub makes of its headings."""
    tokens = MarkdownIt().parse(page.read_text(encoding="utf-8"))
    headings = (text.content for tag, text in pairwise(tokens) if tag.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
