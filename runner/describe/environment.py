"""The machine and the versions that a report was made with."""

import platform
from contextlib import suppress
from importlib import metadata
from typing import Any

from nd4py.core.system import core_count


def describe_environment() -> dict[str, Any]:
    return {
        **{package: _version(package) for package in ("nd4py", "numpy", "numba")},
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": _cpu_name(),
        "cores": core_count(),
    }


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _cpu_name() -> str:
    with suppress(OSError), open("/proc/cpuinfo") as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.machine()
