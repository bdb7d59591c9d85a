"""Keeps what foreign code does to the process's settings to that code."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from nd4py.core.float_mode import DEFAULT_MODE
from nd4py.core.state.pytorch import AT_IMPORT, watch_pytorch
from nd4py.core.state.settings import FLOAT_MODE, SETTINGS, Setting

_NUMPY_ERRORS: Any = {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"}
_NUMPY_PRINTING: Any = {
    "precision": 8,
    "threshold": 1000,
    "suppress": False,
    "floatmode": "maxprec",
    "sign": "-",
    "legacy": False,
}


class OwnState:
    """The settings that one piece of foreign code has changed.

    They hold whenever that code runs, as they would in a process of its own, and at no other time.
    """

    def __init__(
        self, values: Mapping[Setting, Any] | None = None, is_reported: bool = True
    ) -> None:
        self.values, self._is_reported = dict(values or {}), is_reported
        self._is_entered = False
        self.changes: dict[Setting, str] = {}
        """In words, each change that this code has made and that is worth reporting."""

    @contextmanager
    def entered(self) -> Iterator[None]:
        if self._is_entered:
            yield
            return
        watch_pytorch()
        outer = {setting: setting.read() for setting in SETTINGS}
        self._is_entered = True
        try:
            for setting, value in self.values.items():
                setting.write(value)
            yield
        finally:
            self._is_entered = False
            for setting in SETTINGS:
                self._leave(setting, outer.get(setting, AT_IMPORT.get(setting)))

    def _leave(self, setting: Setting, outer: Any) -> None:
        value = setting.read()
        if value != outer:
            setting.write(outer)
        if value != self.values.get(setting, outer):
            self.values[setting] = value
            if self._is_reported and value != outer and (words := setting.describe(outer, value)):
                self.changes[setting] = f"{setting.name} {words}"

    def for_reference(self) -> "OwnState":
        """A copy without the values that could make a reference less exact."""
        return OwnState({key: v for key, v in self.values.items() if key.suits_reference(v)})

    def warnings(self, who: str) -> list[str]:
        return [
            f"{who} changed {change}; the judge and other kernels do not see that"
            for change in self.changes.values()
        ]


@contextmanager
def clean_state() -> Iterator[None]:
    """Runs a block in the default state, and gives the caller's own back afterwards."""
    mode = FLOAT_MODE.read()
    if mode != DEFAULT_MODE:
        FLOAT_MODE.write(DEFAULT_MODE)
    try:
        with (
            np.errstate(**_NUMPY_ERRORS),
            np.printoptions(**_NUMPY_PRINTING),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("default")
            yield
    finally:
        if mode != DEFAULT_MODE:
            FLOAT_MODE.write(mode)
