"""Inside a side's process: whether the code that runs as a revision's is that revision's own."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

from nd4py.core.errors import Unsupported
from nd4py.core.system import cache_folder
from nd4py.runner.bench.against.revision import OWN_ROOT, Revision
from nd4py.runner.bench.statistics.gate import NEW
from nd4py.runner.errors import CaseError, Missing
from nd4py.runner.targets.native.compiling import inputs_of
from nd4py.runner.targets.user.loading import load_function
from nd4py.suites.model.address import Address


def require_kernel(revision: Revision, kernel: str, beside: str, cflags: str | None) -> None:
    """Raises `Unsupported` for a kernel that is new, and `CaseError` if it cannot be loaded."""
    address = Address.parse(kernel)
    old = revision.counterpart(address.source) if address.is_file else None
    if old and not os.path.exists(old):
        absence = f"{revision.ref} has no {os.path.relpath(old, revision.copy)}"
        raise Unsupported(NEW + absence) if revision.is_new(address.source) else CaseError(absence)
    try:
        module = load_function(revision.function(kernel), beside, cflags).module
    except Missing:
        raise Unsupported(f"{NEW}{revision.ref} has no {address.short}") from None
    except CaseError as error:
        cause = error.__context__
        if isinstance(cause, ModuleNotFoundError) and _is_new_module(revision, address, cause):
            raise Unsupported(f"{NEW}{revision.ref} has no module {cause.name}") from None
        raise
    if address.is_compiled and old:
        # A header may come from the working tree, by a whole path or by `CPATH`.
        shared = next(filter(revision.counterpart, inputs_of(old, cflags)), None)
    else:
        file = module.__name__ if address.is_native else getattr(module, "__file__", None)
        shared = None if file and Path(file).resolve().is_relative_to(revision.copy) else file
    if shared:
        raise _same(shared)


def libraries() -> dict[Path, int]:
    """When each file that is mapped to be run was written. Those in nd4py's cache are left out."""
    names: set[str] = set()
    with suppress(OSError), open("/proc/self/maps", errors="surrogateescape") as maps:
        regions = [line.rstrip("\n").split(maxsplit=5) for line in maps]
        names = {region[-1].removesuffix(" (deleted)") for region in regions if "x" in region[1]}
    files, cached = map(Path, sorted(filter(os.path.isfile, names))), cache_folder().resolve()
    return {file: file.stat().st_mtime_ns for file in files if not file.is_relative_to(cached)}


def require_own_code(revision: Revision, ours: dict[Path, int]) -> None:
    """Raises `CaseError` for the project's code from elsewhere. `ours` is of the other side."""
    loaded, installed = libraries(), set(_installed_from(revision.root))
    outside = [file for file in loaded if not file.is_relative_to(revision.copy)]
    for file in outside:
        # A kernel may build its library as it is imported, and to the same place for both sides.
        is_built = revision.has_built(file) or ours.get(file, loaded[file]) != loaded[file]
        if is_built or file in installed or revision.counterpart(str(file)):
            raise _same(file)
    for module in list(sys.modules.values()) if installed else ():
        name = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(name, str) and Path(name).resolve() in installed:
            raise _same(name)
    # Without its extension, a package may fall back to slow code that any change would beat.
    built = [file for file in ours if revision.counterpart(str(file))]
    if built and len(outside) == len(loaded) and revision.build_times is None:
        raise CaseError(f"it loads nothing in place of {built[0].relative_to(revision.root)}")


def _is_new_module(revision: Revision, kernel: Address, error: ModuleNotFoundError) -> bool:
    if not error.name or not f"{kernel.source}.".startswith(f"{error.name}."):
        return False
    return revision.is_new(error.path or os.path.join(revision.root, *error.name.split(".")))


def _same(file: str | Path) -> CaseError:
    return CaseError(f"both sides load the very same {file}")


def _installed_from(root: Path) -> Iterator[Path]:
    """The files that `pip install .` has copied out of the working tree."""
    for package in metadata.distributions() if root != OWN_ROOT else ():
        origin = json.loads(package.read_text("direct_url.json") or "{}")
        is_copy = "dir_info" in origin and not origin["dir_info"].get("editable")
        source = Path(unquote(urlsplit(origin.get("url", "")).path))
        if is_copy and source.resolve().is_relative_to(root) and package.name != "nd4py":
            yield from (Path(file.locate()).resolve() for file in package.files or ())
