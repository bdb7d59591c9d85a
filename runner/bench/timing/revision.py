"""A git revision's files in a scratch folder, and the imports that lead into them."""

import importlib.util
import os
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from nd4py.runner.errors import UsageError
from nd4py.suites.model.address import Address

OWN_ROOT = Path(__file__).resolve().parents[3]
OWN_ALIAS = "nd4py_revision"
"""The name under which another revision's `core` is imported beside today's."""


@dataclass(frozen=True)
class Revision:
    """One commit of a repository, exported to a scratch folder."""

    ref: str
    commit: str
    root: Path
    """The working tree."""
    copy: Path

    @classmethod
    def export(cls, ref: str, root: Path, scratch: Path) -> "Revision":
        """Exports `ref` through a temporary index, so that nothing in the repository changes."""
        commit = _git(root, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
        if commit is None:
            raise UsageError(f"--against: the git repository {root} has no revision {ref!r}")
        copy, index = scratch / root.name, {"GIT_INDEX_FILE": str(scratch / ".index")}
        for command in (("read-tree", commit), ("checkout-index", "--all", f"--prefix={copy}/")):
            if _git(root, *command, environment=index) is None:
                raise UsageError(f"--against: git cannot export {ref!r} from {root}")
        if root == OWN_ROOT:
            _alias_core(copy)
        return cls(ref, commit, root, copy)

    def counterpart(self, path: str) -> str | None:
        """Where this revision has a path of the working tree. `None` for one outside it."""
        real = Path(path).resolve()
        if not real.is_relative_to(self.root):
            return None
        inner = real.relative_to(self.root)
        is_installed = {"site-packages", "dist-packages"} & set(inner.parts)
        pythons = (Path(prefix).resolve() for prefix in (sys.prefix, sys.base_prefix))
        if is_installed or any(real.is_relative_to(p) and self.root in p.parents for p in pythons):
            return None
        return str(self.copy / inner)

    def function(self, spelling: str) -> str:
        """`FILE.py:FUNC` in this revision. A `module:func` is found by `take_over_imports`."""
        return str(Address.parse(spelling).moved(lambda file: self.counterpart(file) or file))

    def take_over_imports(self) -> None:
        """Makes this process import the revision's modules, and never the working tree's."""
        sys.path[:0] = [old for entry in ("", *sys.path) if (old := self.counterpart(entry))]
        sys.meta_path.insert(0, _Redirect(self))
        if (here := self.counterpart("")) and os.path.isdir(here):
            os.chdir(here)


class _Redirect:
    """An import finder for what the search path misses, such as an editable install."""

    def __init__(self, revision: Revision) -> None:
        self._revision = revision

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] in ("nd4py", "numba"):
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        if spec is None or not spec.has_location or spec.origin is None:
            return spec
        old = self._revision.counterpart(spec.origin)
        if old is None:
            return spec
        if not os.path.exists(old):
            raise ModuleNotFoundError(f"{self._revision.ref} has no module {name!r}", name=name)
        return importlib.util.spec_from_file_location(name, old)


def repository_of(kernel: str | None) -> Path | None:
    """The working tree that holds a kernel. Without a kernel, the one that holds nd4py's own."""
    folder = OWN_ROOT
    if kernel is not None:
        address = Address.parse(kernel)
        folder = Path(address.source).parent if address.is_file else Path()
    top = _git(folder, "rev-parse", "--show-toplevel")
    root = None if top is None else Path(top).resolve()
    return None if kernel is None and root != OWN_ROOT else root


def _alias_core(copy: Path) -> None:
    for source in (copy / "core").rglob("*.py"):
        renamed = copy / OWN_ALIAS / source.relative_to(copy)
        renamed.parent.mkdir(parents=True, exist_ok=True)
        renamed.write_bytes(source.read_bytes().replace(b"nd4py.", f"{OWN_ALIAS}.".encode()))


def _git(folder: Path, *arguments: str, environment: Mapping[str, str] | None = None) -> str | None:
    # Inside a git hook these point at the repository that is being committed to.
    inherited = {k: v for k, v in os.environ.items() if k not in ("GIT_DIR", "GIT_INDEX_FILE")}
    try:
        done = subprocess.run(
            ["git", "-C", str(folder), "-c", "core.splitIndex=false", *arguments],
            capture_output=True,
            env={**inherited, **(environment or {})},
            stdin=subprocess.DEVNULL,
        )
    except OSError as error:
        raise UsageError(f"--against needs git, which cannot be run: {error.strerror}") from None
    return None if done.returncode else os.fsdecode(done.stdout).rstrip("\n")
