"""Loads suites: every file is checked whole before any case is handed on."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from nd4py.core.system import collector_paused
from nd4py.suites.errors import Problem, SuiteError
from nd4py.suites.limits import Limits
from nd4py.suites.load.expansion import Entry, fixed_key_faults
from nd4py.suites.load.matrix import count_points
from nd4py.suites.load.reader import Reader, unknown_key
from nd4py.suites.load.sources import DEFAULT_SUITES, Source, absolute, find_sources
from nd4py.suites.model.case import Case, with_known
from nd4py.suites.syntax import scalars
from nd4py.suites.syntax.nodes import Fault, Invalid, Mapping, Node, Sequence
from nd4py.suites.syntax.parsing import parse, read_text

FORMAT = 1
TOP_KEYS = ("suite", "defaults", "cases", "format", "$schema")
FREE_PREFIXES = ("x-", ".")
"""Top-level keys that start so are the user's own, as a place for anchors."""

_PROBLEMS_SHOWN = 200  # More than anyone mends at once.
_POINTS_READ_AT_ONCE = 2000  # So many expand in a moment. With more, cheap refusals are made first.


def load_suites(
    arguments: Iterable[str | os.PathLike[str]] = (),
    *,
    target: str = "cpu",
    limits: Limits | None = None,
) -> list[Case]:
    """The cases of built-in suites, files and folders; with none, of the five default suites.

    `target` picks the `when` clauses. Raises `SuiteError` with every problem of every file.
    """
    limits = limits or Limits.from_environment()
    problems: list[Problem] = []
    sources: dict[str, Source] = {}
    for argument in list(arguments) or DEFAULT_SUITES:
        try:
            for source in find_sources(argument):
                sources.setdefault(os.path.realpath(source.path), source)
        except SuiteError as error:
            problems += error.problems
    files: list[_File] = []
    counted = 0
    for source in sources.values():
        try:
            files.append(_File(source, None, limits, counted))
            counted += files[-1].count
        except SuiteError as error:
            problems += error.problems
    if problems and counted > _POINTS_READ_AT_ONCE * len(sources):
        raise SuiteError(problems)  # A refusal does not wait for other files' large matrices.
    cases: list[Case] = []
    for file in files:
        try:
            cases += file.cases(target)
        except SuiteError as error:
            problems += error.problems
    if len(sources) > 1:
        for case, first in _doubled(cases):
            message = f"{case.id!r} is also in {first.origin}; give one file another `suite`"
            problems.append(Problem(case.origin, case.line, "name", message))
    if problems:
        raise SuiteError(problems)
    return cases


def load_text(
    text: str, path: Path, *, target: str = "cpu", limits: Limits | None = None
) -> list[Case]:
    """The cases that a file at `path` would have, if it held `text`."""
    limits = limits or Limits.from_environment()
    return _File(Source(path, str(path)), text, limits, 0).cases(target)


class _File:
    """One suite file. It is counted before it is expanded, so that a limit is met at once."""

    def __init__(self, source: Source, text: str | None, limits: Limits, counted: int) -> None:
        """`counted` is the number of cases in the files before it."""
        self._source, self._limits = source, limits
        self._faults: list[Fault] = []
        with self._reading():
            text = read_text(source.path, limits) if text is None else text
            root, self._faults = parse(text, limits)
            suite = _as_suite(root)
            self._reader = Reader(source.path.parent)
            self._name, self._defaults = _read_header(suite, source.path.stem, self._faults)
            self._faults += fixed_key_faults(self._defaults, self._reader)
            self._entries = _entries(suite, self._faults)
            self.count = _counted(self._entries, self._defaults, limits, counted)

    def cases(self, target: str) -> list[Case]:
        with self._reading():
            cases = self._expanded(target)
            if self._faults:
                raise Invalid([])
        return with_known(cases, cases)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """Turns the fault that stops the reading, and all before it, into a `SuiteError`."""
        try:
            with collector_paused():
                yield
            return
        except Invalid as error:
            self._faults += error.faults
        except RecursionError:
            self._faults.append(Fault(0, "", "is nested too deeply to be read"))
        raise SuiteError(_as_problems(str(self._source.path), self._faults))

    def _expanded(self, target: str) -> list[Case]:
        entries, source = self._entries, self._source
        expansions = [Entry(own, self._defaults, self._reader, self._limits) for own in entries]
        # A refusal must not wait for all the points that come before its own.
        is_long = self.count > _POINTS_READ_AT_ONCE + 100 * len(entries)
        if is_long and (large := [entry for entry in expansions if entry.is_too_large(target)]):
            raise Invalid([fault for entry in large for fault in entry.faults])
        cases: list[Case] = []
        place = {"suite": self._name, "origin": source.origin, "file": absolute(source.path)}
        for own, entry in zip(entries, expansions, strict=True):
            cases += entry.cases(target, line=own.line, **place)
            self._faults += entry.faults
        for case, first in _doubled(cases) if len(entries) > 1 else ():
            if case.name:
                message = f"{case.name!r} is also the name on line {first.line}; rename one"
                self._faults.append(Fault(case.line, "name", message))
        return cases


def _as_suite(root: Node) -> Mapping:
    if not isinstance(root, Mapping):
        message = f"a suite is a mapping with a list of `cases`, not {root.describe()}"
        raise Invalid.at(root, message)
    if {"kind", "summary"} <= root.entries.keys():
        raise Invalid([Fault(0, "", "is a report, not a suite; `nd4py report` shows it")])
    return root


def _read_header(root: Mapping, stem: str, faults: list[Fault]) -> tuple[str, Mapping]:
    name, defaults = stem, Mapping({}, {}, root.line)
    for key, node in root.entries.items():
        try:
            if key == "format" and scalars.read_integer(node) != FORMAT:
                raise Invalid.at(node, f"this release reads format {FORMAT} alone; upgrade nd4py")
            if key == "suite":
                if not (name := scalars.read_text(node)).strip():
                    raise Invalid.at(node, "must not be blank")
            elif key == "defaults" and isinstance(node, Mapping):
                defaults = node
            elif key == "defaults" and not node.is_null:
                raise scalars.unexpected(node, "a mapping of case keys")
            elif key not in TOP_KEYS and not key.startswith(FREE_PREFIXES):
                fault = unknown_key(root, key, TOP_KEYS[:3])
                own = f"to keep it as a place for anchors, name it x-{key.lstrip('_')}"
                faults.append(fault._replace(message=f"{fault.message} ({own})"))
        except Invalid as error:
            faults += error.under(key)
    return name, defaults


def _entries(root: Mapping, faults: list[Fault]) -> list[Mapping]:
    listed = root.entries.get("cases")
    if not isinstance(listed, Sequence):
        problem = "is missing" if listed is None else f"is {listed.describe()}"
        message = f"{problem}; list the cases under it, each starting `- name: ...`"
        raise Invalid([Fault(root.line_of("cases"), "cases", message)])
    for node in listed.items:
        if not isinstance(node, Mapping):
            message = f"a case is a mapping such as {{name: ..., op: ...}}, not {node.describe()}"
            faults.append(Fault(node.line, "cases", message))
    return [node for node in listed.items if isinstance(node, Mapping)]


def _counted(entries: list[Mapping], defaults: Mapping, limits: Limits, loaded: int) -> int:
    count = loaded
    for entry in entries:
        count += count_points(entry.entries.get("matrix", defaults.entries.get("matrix")))
        if count > limits.cases:
            message = limits.refusal("cases", f"this makes {count:,} cases")
            raise Invalid([Fault(entry.line_of("matrix"), "", message)])
    return count - loaded


def _doubled(cases: list[Case]) -> list[tuple[Case, Case]]:
    """Finds repeated ids: for each entry that has one, that case and the first with its id."""
    first: dict[str, Case] = {}
    doubled = {}
    for case in cases:
        if (earlier := first.setdefault(case.id, case)) is not case:
            doubled[case.file, case.line] = case, earlier
    return list(doubled.values())


def _as_problems(file: str, faults: list[Fault]) -> list[Problem]:
    """The faults as problems, in the file's order. Points that share a fault get one."""
    by_place: dict[tuple[int, str], Fault] = {}
    for fault in faults:
        by_place.setdefault((fault.line, fault.key or fault.message), fault)
    problems = [Problem(file, *fault) for fault in sorted(by_place.values(), key=lambda f: f.line)]
    if (more := len(problems) - _PROBLEMS_SHOWN) > 0:
        return [*problems[:_PROBLEMS_SHOWN], Problem(file, 0, "", f"and {more:,} more problems")]
    return problems
