"""A suite file as a pytest collector, and each of its cases as an item."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import pytest

from nd4py.cli.pytest_plugin.executor import executor_of
from nd4py.reports.details import distinct, explanation
from nd4py.reports.text import printable
from nd4py.runner.errors import UsageError
from nd4py.suites.errors import SuiteError
from nd4py.suites.load.loading import load_suites
from nd4py.suites.model.case import Case


class SuiteFile(pytest.File):
    def collect(self) -> Iterator["CaseItem"]:
        path = Path(os.path.relpath(self.path))
        try:
            cases = load_suites([path], target=executor_of(self.config).settings.target)
        except (SuiteError, UsageError) as error:
            raise self.CollectError(str(error)) from None
        except click.ClickException as error:
            raise self.CollectError(error.format_message()) from None
        for name, case in zip(distinct(map(_item_name, cases)), cases, strict=True):
            # Given whole, the id is parsed as --lf parses it: the brackets are its parameters.
            yield CaseItem.from_parent(self, name=name, nodeid=f"{self.nodeid}::{name}", case=case)


class CaseItem(pytest.Item):
    def __init__(self, *, case: Case, **node: Any) -> None:
        super().__init__(**node)
        self.case = case
        self.extra_keyword_matches.update(filter(None, (case.suite, case.op, *case.tags)))
        self.add_marker("nd4py")
        if case.skip is not None:
            self.add_marker(pytest.mark.skip(reason=printable(case.skip)))

    def setup(self) -> None:
        if reason := executor_of(self.config).unavailable:
            pytest.fail(printable(reason), pytrace=False)

    def runtest(self) -> None:
        try:
            result = executor_of(self.config).run(self.case)
        except UsageError as error:
            raise pytest.fail.Exception(printable(str(error), keep_lines=True), False) from None
        if result.is_bad:
            pytest.fail(explanation(result), pytrace=False)
        for warning in result.warnings:
            self.warn(UserWarning(printable(warning)))
        if result.status == "xfailed":
            pytest.xfail(printable(result.reason or ""))
        if result.status == "skipped":
            raise pytest.skip.Exception(printable(result.reason or ""), _use_item_location=True)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, self.case.line - 1, printable(self.case.id)


def _item_name(case: Case) -> str:
    """Pytest would take `::` for a step down its tree."""
    return printable(case.id.removeprefix(f"{case.suite}/")).replace("::", ";;")
