"""`nd4py init`"""

import shlex
from pathlib import Path

import click

_EXAMPLES = """\b
Examples:
  nd4py init
  nd4py init --github
  nd4py init --gitlab --install git+https://example.com/nd4py.git
"""


@click.command("init", epilog=_EXAMPLES)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), default=".")
@click.option("--github", is_flag=True, help="Also write a GitHub Actions workflow.")
@click.option("--gitlab", is_flag=True, help="Also write a GitLab CI job.")
@click.option(
    "--install",
    metavar="SOURCE",
    help="What the job gives `pip install`. By default, where this nd4py came from.",
)
def command(folder: Path, github: bool, gitlab: bool, install: str | None) -> None:
    """Write a small suite and a kernel that passes it, in FOLDER or here.

    A file that is already there is kept as it is. For a CI job, FOLDER is the repository's root.
    """
    from nd4py.reports.listing import print_lines
    from nd4py.suites.starter import SUITE, starter, write_new

    services = (["github"] if github else []) + (["gitlab"] if gitlab else [])
    if install and not services:
        raise click.UsageError("--install is for a CI job; add --github or --gitlab")
    files, notes = starter(folder, services, install)
    for name, content in files.items():
        path = folder / name
        print_lines([f"wrote {path}" if write_new(path, content) else f"kept  {path} (it exists)"])
    print_lines(["", *notes, f"Next: nd4py run {shlex.quote(str(folder / SUITE))}"])
