"""From the counted calls to a suite file, with the real values in a folder beside it."""

import os
import re
import shutil
import tempfile
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count, zip_longest
from pathlib import Path
from typing import Any

from nd4py.core.system import atomic_write
from nd4py.runner.errors import UsageError
from nd4py.runner.record.calls import Counted, Request
from nd4py.runner.record.folding import Fold, folded, with_matrix
from nd4py.runner.record.naming import name_of
from nd4py.runner.record.summary import Share
from nd4py.suites.model.address import Address
from nd4py.suites.syntax.emitting import list_item

_STORAGE = ("dtype", "shape", "strides")
_LONGEST_STEM = 100  # A file's name may have 255 bytes.


def values_folder(suite: Path) -> Path:
    return suite.with_suffix(".values")


def require_writable(request: Request) -> None:
    """Refuses before the model has run, and not after."""
    suite, folder = request.suite, values_folder(request.suite)
    if suite.suffix.lower() not in (".yaml", ".yml"):
        raise UsageError(
            f"{suite}: a recorded suite is YAML, so its name must end in .yaml or .yml"
        )
    if suite.exists() and not suite.is_file():
        raise UsageError(f"{suite} is not a file")
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file, and the suite's values need a folder of that name")
    if os.path.lexists(suite) and not request.force:
        raise UsageError(f"{suite} exists; --force replaces it")
    try:
        tempfile.TemporaryFile(dir=suite.parent).close()
    except OSError as error:
        raise UsageError(f"{suite} cannot be written: {error.strerror}") from None


class SuiteWriter:
    def __init__(self, request: Request, calls: Sequence[Counted]) -> None:
        self._request, self._folder = request, values_folder(request.suite)
        self._names: set[str] = set()
        self._earlier_files = self._files_of_earlier_suite()
        self.files: dict[str, Path] = {}
        """Where each saved array goes."""
        self._taken = set(self._folder.glob("*")) - self._earlier_files
        folds = sorted(folded(calls), key=lambda fold: -sum(c.weight * c.flops for c in fold.calls))
        self.cases = [self._case(fold) for fold in folds]

    def write(self, unmapped: Sequence[Share], notes: Sequence[str]) -> None:
        text = "".join(self._parts(unmapped, notes))
        if self.files:
            self._folder.mkdir(exist_ok=True)
        for file, destination in self.files.items():
            shutil.move(file, destination)
        with atomic_write(self._request.suite) as suite:
            suite.write(text.encode())
        for stale in self._earlier_files - set(self.files.values()):
            stale.unlink()
        if self._earlier_files:
            with suppress(OSError):  # It is not empty.
                self._folder.rmdir()

    def _files_of_earlier_suite(self) -> set[Path]:
        """The files that the suite to be replaced reads. Nothing else in the folder is ours."""
        suite = self._request.suite
        text = suite.read_text(errors="replace") if suite.exists() else ""
        names = re.findall(r"\.values/([\w.${}-]+\.n?py)", text)
        patterns = [re.escape(name).replace(re.escape("${n}"), r"\d+") for name in names]
        is_read = re.compile("|".join(patterns)).fullmatch
        return {file for file in self._folder.glob("*") if is_read(file.name)}

    def _parts(self, unmapped: Sequence[Share], notes: Sequence[str]) -> Iterator[str]:
        source = name_of([self._request.source.name])
        heading = (
            f"The calls of {source}, heaviest first. A case's weight is how often it was made."
        )
        for note in (heading, *notes):
            yield from (f"# {line}\n" for line in textwrap.wrap(ascii(note)[1:-1], 98))
        if unmapped:
            yield "\n# These calls have no case.\nx-unmapped:\n"
        for share in unmapped:
            entry = {"op": share.op, "in": share.place, "calls": share.calls}
            entry |= {"share of calls": f"{share.of_calls:.2%}"}
            entry |= {"share of flops": f"{share.of_flops:.2%}"}
            entry |= {"reason": share.reason} if share.reason else {}
            yield textwrap.indent(list_item(entry), "  ")
        yield "\ncases:"
        yield from ("\n" + textwrap.indent(list_item(case), "  ") for case in self.cases)

    def _case(self, fold: Fold) -> dict[str, Any]:
        places = dict.fromkeys(place for call in fold.calls for place in call.places)
        wanted = f"{name_of(places)} {fold.calls[0].subject}".strip()
        names = (wanted if number == 1 else f"{wanted} {number}" for number in count(1))
        self._names.add(name := next(name for name in names if name not in self._names))
        pairs = zip_longest(fold.calls, fold.sizes)
        points = [self._point(call, name, size) for call, size in pairs]
        case = with_matrix(points, fold.sizes) if fold.sizes else points[0]
        leading: dict[str, Any] = {
            key: case[key] for key in ("op", "like", "kernel", "weight") if key in case
        }
        return {"name": name, **leading, **case}

    def _point(self, call: Counted, name: str, size: int | None) -> dict[str, Any]:
        assert isinstance(call.case, dict)
        inputs = [one and dict(one) for one in call.case["inputs"]]
        for position, one in enumerate(inputs):
            if one and (file := (call.files[position] if call.files else None) or one.get("file")):
                kept = {key: one[key] for key in (*_STORAGE, "keep") if key in one}
                tail = f".{position}{'' if size is None else f'-{size}'}.npy"
                inputs[position] = kept | {"file": self._placed(file, name, tail)}
        point: dict[str, Any] = call.case | {"inputs": inputs, "weight": call.weight}
        if "like" in point:
            file, kind = Address.parse(point["like"])
            point["like"] = point["kernel"] = f"{self._placed(file, f'like_{kind}', '.py')}:{kind}"
        return point

    def _placed(self, file: str, name: str, tail: str) -> str:
        if file not in self.files:
            stem = re.sub(r"[^A-Za-z0-9_.-]+", "_", name).lower().lstrip(".")[-_LONGEST_STEM:]
            paths = (self._folder / f"{stem}{f'_{n}' if n else ''}{tail}" for n in count())
            self.files[file] = next(path for path in paths if path not in self._taken)
            self._taken.add(self.files[file])
        return f"{self._folder.name}/{self.files[file].name}"
