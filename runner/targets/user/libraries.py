"""The installed packages that a kernel's code imports, with their versions.

They are read from its source, so they do not depend on what else the process has loaded.
"""

import ast
import re
import sys
from contextlib import suppress
from functools import cache
from importlib import metadata
from importlib.util import resolve_name
from types import ModuleType

from nd4py.runner.targets.user.loading import is_users_module

# These compute for the packages that require them, so they count even if imported indirectly.
_ENGINES = ("torch", "triton", "jax", "jaxlib", "numba", "llvmlite", "onnxruntime", "scipy")

_packages = cache(metadata.packages_distributions)


def libraries_of(module: ModuleType) -> dict[str, str]:
    """The version of each distribution that a module imports, also through the user's modules."""
    found: dict[str, str] = {}
    waiting, seen = [module.__name__], set()
    while waiting:
        name = waiting.pop()
        top = name.partition(".")[0]
        if name in seen or name not in sys.modules or top in sys.stdlib_module_names:
            continue
        seen.add(name)
        is_users = is_users_module(sys.modules.get(top))
        versions, engines = ({}, []) if is_users else _installed(top)
        found |= versions
        waiting += engines if versions else _imports(sys.modules[name])
    return dict(sorted(found.items()))


@cache
def _installed(package: str) -> tuple[dict[str, str], list[str]]:
    """The versions of the distributions that provide it, and the engines that they require."""
    try:
        providers = [metadata.distribution(package)]
    except metadata.PackageNotFoundError:  # only now, as it reads every distribution's files
        providers = [metadata.distribution(name) for name in _packages().get(package, ())]
    required = {re.split(r"[^\w-]", text)[0] for one in providers for text in one.requires or ()}
    return {one.name: one.version for one in providers}, [*required.intersection(_ENGINES)]


def _imports(module: ModuleType) -> list[str]:
    held = [value.__name__ for value in vars(module).values() if type(value) is ModuleType]
    return [*held, *_written_imports(module)]


@cache
def _written_imports(module: ModuleType) -> list[str]:
    """The modules that the source imports, inside functions too."""
    names = []
    with suppress(OSError, SyntaxError, ValueError, ImportError):
        with open(getattr(module, "__file__", None) or "", "rb") as file:
            tree = ast.parse(file.read())
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), module.__package__)
                names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return names
