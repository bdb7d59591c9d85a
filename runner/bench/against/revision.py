"""A git revision's files in a scratch folder, and the imports that lead into them."""

import importlib.util
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from nd4py.runner.errors import UsageError
from nd4py.runner.targets.native.builds import run_build
from nd4py.suites.model.address import Address
from nd4py.suites.model.case import Build

OWN_ROOT = Path(__file__).resolve().parents[3]
OWN_ALIAS = "nd4py_revision"
"""The name under which another revision's `core` is imported beside today's."""


class GitError(UsageError):
    """A git command failed. The message ends with what git said."""


@dataclass(frozen=True)
class Revision:
    """One commit of a repository, exported to a scratch folder."""

    ref: str
    commit: str
    root: Path
    """The working tree."""
    copy: Path
    build_times: tuple[float, float] | None = None
    """When its builds began and ended, by the file system's clock."""
    is_built: bool = False
    """Whether a build has left anything in the copy, or had nothing to build there."""

    @classmethod
    def export(cls, ref: str, root: Path, scratch: Path) -> "Revision":
        """Exports `ref` through a temporary index, so that nothing in the repository changes."""
        commit = _commit(ref, root)
        copy, index = scratch / root.name, {"GIT_INDEX_FILE": str(scratch / ".index")}
        copy.mkdir()
        for command in (("read-tree", commit), ("checkout-index", "--all", f"--prefix={copy}/")):
            _git(root, *command, environment=index)
        if root == OWN_ROOT:
            _alias_core(copy)
        return cls(ref, commit, root, copy)

    def built(self, builds: Sequence[Build]) -> "Revision":
        """Runs each build from its folder in this revision."""
        if not builds:
            return self
        files, began, is_built = self._files(), self._now(), False
        for build in builds:
            if (folder := self.counterpart(build.folder)) is None:
                continue
            if not os.path.isdir(folder) and _git(Path(build.folder), "ls-files"):
                is_built = True  # The folder is new, and so is what it builds.
                continue
            os.makedirs(folder, exist_ok=True)
            try:
                run_build(Build(command=build.command, folder=folder))
            except UsageError as error:
                raise UsageError(f"--build in the revision {self.ref}: {error}") from None
        is_built = is_built or bool(self._files() - files)
        return replace(self, build_times=(began, self._now()), is_built=is_built)

    def has_built(self, file: Path) -> bool:
        """Whether this file was last written during the revision's builds."""
        if self.build_times is None:
            return False
        began, ended = self.build_times
        return file.is_file() and began <= file.stat().st_mtime <= ended

    def is_new(self, path: str) -> bool:
        """Whether a file that the revision lacks was added since, and is not merely unbuilt."""
        ignored = ("ls-files", "--others", "--ignored", "--exclude-standard", "--", path)
        if Address(path, "").is_library or _git(self.root, *ignored):
            return self.is_built and not self.has_built(Path(path))
        return True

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
        sys.path.append(str(self.copy))
        # PyTorch keeps an extension's build by its name, and the two sides would share it.
        os.environ["TORCH_EXTENSIONS_DIR"] = str(self.copy.parent / ".extensions")
        if (here := self.counterpart("")) and os.path.isdir(here):
            os.chdir(here)

    def _files(self) -> set[Path]:
        return set(self.copy.rglob("*"))

    def _now(self) -> float:
        stamp = self.copy.parent / ".stamp"
        stamp.touch()
        return stamp.stat().st_mtime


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
            absence = f"{self._revision.ref} has no module {name!r}"
            raise ModuleNotFoundError(absence, name=name, path=spec.origin)
        return importlib.util.spec_from_file_location(name, old)


def repository_of(kernel: str | None) -> Path | None:
    """The working tree that holds a kernel. Without a kernel, the one that holds nd4py's own."""
    folder = OWN_ROOT
    if kernel is not None:
        address = Address.parse(kernel)
        folder = Path(address.source).parent if address.is_file else Path()
    folder = folder.resolve()
    if not any(
        (each / ".git").exists() for each in (folder, *folder.parents)[: None if kernel else 1]
    ):
        return None
    return Path(_git(folder, "rev-parse", "--show-toplevel")).resolve() if folder.exists() else None


def _commit(ref: str, root: Path) -> str:
    """A checkout for CI has no local branches, so `origin/REF` is tried next."""
    errors = []
    for name in (ref, f"origin/{ref}")[: 2 if ref else 1]:
        try:
            return _git(root, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
        except GitError as error:
            errors.append(error)
    raise UsageError(
        f"{errors[0]}\nThe repository {root} has no revision {ref!r}, nor has `origin`. "
        "In CI, fetch it first, as `fetch-depth: 0` does."
    )


def _alias_core(copy: Path) -> None:
    for source in (copy / "core").rglob("*.py"):
        renamed = copy / OWN_ALIAS / source.relative_to(copy)
        renamed.parent.mkdir(parents=True, exist_ok=True)
        renamed.write_bytes(source.read_bytes().replace(b"nd4py.", f"{OWN_ALIAS}.".encode()))


def _git(folder: Path, *arguments: str, environment: Mapping[str, str] | None = None) -> str:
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
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()
        raise GitError(f"--against: git {arguments[0]} failed in {folder}: {said}")
    return os.fsdecode(done.stdout).rstrip("\n")
