"""How large a suite may be. Each limit is raised by an environment variable."""

import os
from dataclasses import dataclass, fields

from nd4py.suites.errors import SuiteError


@dataclass(frozen=True)
class Limits:
    """The limits on a suite's size, which keep a bad file from exhausting memory."""

    file_bytes: int = 16 * 2**20
    nesting: int = 64
    alias_nodes: int = 5_000_000
    """The nodes that a file's aliases stand for, all together."""
    cases: int = 1_000_000
    case_bytes: int = 4 * 2**30
    """The buffers of one case's arrays, all together."""

    @classmethod
    def from_environment(cls) -> "Limits":
        given = {}
        for limit in fields(cls):
            if text := os.environ.get(_variable(limit.name)):
                if not text.isdecimal() or len(text) > 19:
                    message = f"must be a whole number, not {text!r}"
                    raise SuiteError.about(_variable(limit.name), message)
                given[limit.name] = int(text)
        return cls(**given)

    def refusal(self, name: str, what: str) -> str:
        """The message for `what` being past the limit `name`."""
        return f"{what}, over the limit of {getattr(self, name):,}; {_variable(name)} raises it"


def _variable(name: str) -> str:
    return f"ND4PY_MAX_{name.upper()}"
