"""`nd4py list`"""

from typing import TYPE_CHECKING

import click

from nd4py.cli.flags import complete_suite, filter_flags
from nd4py.runner.settings import Selection, Settings

if TYPE_CHECKING:
    from nd4py.suites.model.case import Case

_EXAMPLES = """\b
Examples:
  nd4py list                        the cases of the five built-in suites
  nd4py list layouts -k softmax     what `run` would run with these flags
  nd4py list tests/ --long          with ops, tags and lines
"""


@click.command("list", epilog=_EXAMPLES)
@click.argument("suites", nargs=-1, metavar="[SUITE]...", shell_complete=complete_suite)
@filter_flags
@click.option("--target", default="cpu", metavar="NAME", help="Picks the `when` clauses.")
@click.option("--seed", type=click.IntRange(0, 2**63 - 1), default=0, help="Draws the --sample.")
@click.option("-l", "--long", is_flag=True, help="Add each case's op, line, tags and marks.")
def command(
    suites: tuple[str, ...], selection: Selection, target: str, seed: int, long: bool
) -> None:
    """Print the id of each case, one on a line. No kernel is run or imported."""
    from nd4py.reports.listing import aligned, print_lines
    from nd4py.runner.scheduling.selection import choose
    from nd4py.runner.targets.registry import find_target
    from nd4py.suites.load.loading import load_suites

    find_target(target)
    loaded = load_suites(suites[1:] if suites[:1] == ("suite",) else suites, target=target)
    cases, _ = choose(loaded, selection, Settings(target=target, seed=seed))
    if not cases:
        click.echo(f"no case is selected, of {len(loaded):,}", err=True)
        raise click.exceptions.Exit(5)
    print_lines(aligned(list(map(_row, cases))) if long else (case.id for case in cases))


def _row(case: "Case") -> list[str]:
    marks = [f"{mark}: {getattr(case, mark)}" for mark in case.given("skip", "xfail")]
    return [case.id, case.op or "-", f"{case.origin}:{case.line}", ", ".join([*case.tags, *marks])]
