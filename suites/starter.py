"""The files that `nd4py init` writes."""

import json
from importlib import metadata
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

SUITE = "starter.nd4py.yaml"

_TEMPLATES = Path(__file__).parent / "templates"
_VARIABLES = {"github": "${{ vars.ND4PY_SOURCE }}", "gitlab": "$ND4PY_SOURCE"}


class Starter(NamedTuple):
    """The files that `nd4py init` writes, and the notes that it prints."""

    files: dict[str, bytes]
    """By path from the folder."""
    notes: list[str]
    """What the user has yet to do."""


def starter(folder: Path, services: list[str], source: str | None = None) -> Starter:
    """A suite, its kernel, and a job for each CI service, which installs nd4py from `source`."""
    files = {name: _template(name).encode() for name in (SUITE, "starter_kernel.py")}
    notes = []
    if services and source is None:
        source, wheel = _installed_from()
        if wheel:
            source = f"./ci/{wheel.name}"
            files[source.removeprefix("./")] = wheel.read_bytes()
            notes.append(f"Commit {source}: the job installs nd4py from that copy of your wheel.")
        elif source is None:
            notes.append(
                "Set the CI variable ND4PY_SOURCE to a git URL or a wheel that the job can reach: "
                "this nd4py was installed from one that it cannot."
            )
    for service in services:
        job = _template(f"{service}.yml")
        job = job.replace("@SOURCE@", json.dumps(source) if source else _VARIABLES[service])
        path = ".github/workflows/nd4py.yml" if service == "github" else ".gitlab-ci.yml"
        stage = "test"
        if service == "gitlab" and _holds_other_jobs(folder / path):
            # Their pipeline may have no `test` stage. Each has `.pre`, which never runs alone.
            path, stage = "nd4py.gitlab-ci.yml", ".pre"
            notes.append(f"Add `include: {path}` to your .gitlab-ci.yml.")
        files[path] = job.replace("@STAGE@", stage).encode()
    return Starter(files, notes)


def write_new(path: Path, content: bytes) -> bool:
    """Writes the file unless its name is taken, and says whether it did."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("xb") as file:
            file.write(content)
    except FileExistsError:
        return False
    return True


def _template(name: str) -> str:
    return (_TEMPLATES / f"{name}.txt").read_text(encoding="utf-8")


def _holds_other_jobs(path: Path) -> bool:
    return path.is_file() and not path.read_bytes().startswith(b"nd4py:")


def _installed_from() -> tuple[str | None, Path | None]:
    """The URL that this nd4py came from, or else its wheel on this machine.

    It is not on PyPI, so a job that asked for it by name would run whatever a stranger put there.
    """
    try:
        origin = json.loads(metadata.distribution("nd4py").read_text("direct_url.json") or "{}")
    except (metadata.PackageNotFoundError, ValueError):
        return None, None
    url = urlsplit(origin.get("url", ""))
    if url.scheme in ("", "file"):
        path = Path(unquote(url.path))
        return None, path if path.suffix == ".whl" and path.is_file() else None
    if url.scheme != "ssh":  # The job's file is committed, so it gets no token.
        url = url._replace(netloc=url.netloc.rpartition("@")[2], query="")
    if vcs := origin.get("vcs_info"):
        return f"{vcs['vcs']}+{url.geturl()}@{vcs['commit_id']}", None
    return url.geturl(), None
