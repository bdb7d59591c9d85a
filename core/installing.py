"""The command that installs what an optional feature needs."""

import shlex
import sys
from importlib.util import find_spec


def install_command(name: str) -> str:
    """A shell command that adds one of nd4py's extras, or else a package, to this environment.

    It names the extra's own requirements. nd4py is not on PyPI, so a command with its name could
    fetch a stranger's package.
    """
    from importlib import metadata  # It is slow to import, and only a refusal needs it.

    declared = (line.partition("; ") for line in metadata.requires("nd4py") or ())
    packages = [package for package, _, marker in declared if marker == f'extra == "{name}"']
    if find_spec("pip"):
        installer = [sys.executable, "-m", "pip", "install"]
    else:  # The environments that uv makes have no pip.
        installer = ["uv", "pip", "install", "--python", sys.executable]
    return shlex.join([*installer, *(packages or [name])])
