"""Loads suites that a test writes as text."""

from pathlib import Path
from textwrap import dedent

import pytest
from msgspec.structs import replace

from nd4py.suites.errors import SuiteError
from nd4py.suites.load.loading import load_text

PATH = Path(__file__).with_name("s.yaml")


def load(text, **options):
    return load_text(dedent(text), PATH, **options)


def one(keys):
    """The only case of a suite, from keys written as the inside of a flow mapping."""
    (case,) = load(f"cases: [{{name: a, {keys}}}]")
    return case


def refusal(text, **options):
    with pytest.raises(SuiteError) as caught:
        load(text, **options)
    return caught.value


def meaning(cases):
    """All but where the cases are written. As text, since NaN is not equal to NaN."""
    return [repr(replace(case, file="", origin="", line=0)) for case in cases]
