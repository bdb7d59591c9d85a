"""The settings that are watched: how each is read, written and named in a report."""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nd4py.core import float_mode
from nd4py.core.arrays import dtypes
from nd4py.core.backends.cpu.runtime import threads


@dataclass(frozen=True, eq=False)
class Setting:
    """One setting of the process, with the functions that read, write and describe it."""

    name: str
    read: Callable[[], Any]
    write: Callable[[Any], object]
    describe: Callable[[Any, Any], str | None] = lambda old, new: f"to {new}"
    """From the old and the new value to the end of a sentence. `None` if it is not worth one."""
    suits_reference: Callable[[Any], bool] = lambda value: False
    """Whether a user's reference keeps this value from its import: it must cost no precision."""


def _write_float_mode(mode: float_mode.FloatMode) -> None:
    float_mode.set_float_mode(float_mode.DEFAULT_MODE)  # the search for runtimes must not trap
    float_mode.share_with_openmp(mode)
    float_mode.set_float_mode(mode)


def _write_filters(filters: list[Any]) -> None:
    warnings.resetwarnings()  # which also forgets what the old filters have shown once
    warnings.filters[:] = filters  # type: ignore[index]


def _blanket_filters(old: list[Any], new: list[Any]) -> str | None:
    """Describes new filters that cover all warnings, and ignores a library's own filters."""
    added = [
        f"{action} for {category.__name__}"
        for action, text, category, module, _ in (entry for entry in new if entry not in old)
        if text is None and module is None and issubclass(RuntimeWarning, category)
    ]
    return f"({', '.join(added)})" if added else None


def changed_entries(old: dict[str, Any], new: dict[str, Any]) -> str:
    return f"({', '.join(f'{key}={new[key]}' for key in new if new[key] != old.get(key))})"


def _folder() -> str | None:
    try:
        return os.getcwd()
    except FileNotFoundError:  # it was deleted
        return None


def _write_folder(folder: str | None) -> None:
    if folder is not None and os.path.isdir(folder):
        os.chdir(folder)


FLOAT_MODE = Setting(
    "the floating-point mode",
    float_mode.float_mode,
    _write_float_mode,
    lambda old, new: f"({', '.join(new.departures) or 'to the default'})",
)
SETTINGS = [
    FLOAT_MODE,  # first, so that it is put back before any arithmetic can trap
    Setting("NumPy's error state", np.geterr, lambda v: np.seterr(**v), changed_entries),
    Setting(
        "NumPy's print options",
        np.get_printoptions,
        lambda v: np.set_printoptions(**v),
        changed_entries,
    ),
    Setting(
        "the warning filters", lambda: list(warnings.filters), _write_filters, _blanket_filters
    ),
    Setting(
        "nd4py's default dtypes",
        dtypes.DEFAULTS.copy,
        dtypes.DEFAULTS.update,
        changed_entries,
        lambda defaults: defaults["float"] == dtypes.FLOAT64,
    ),
    Setting("nd4py's thread count", threads.thread_limit, threads.set_thread_count),
    Setting("the current folder", _folder, _write_folder, suits_reference=lambda folder: True),
]
"""PyTorch's join these when it is imported."""
