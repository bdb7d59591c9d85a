"""`nd4py validate`"""

from collections import Counter

import click

from nd4py.cli.flags import complete_suite

_EXAMPLES = """\b
Examples:
  nd4py validate kernels.nd4py.yaml
  nd4py validate tests/                 every suite in a folder
"""


@click.command("validate", epilog=_EXAMPLES)
@click.argument("suites", nargs=-1, metavar="[SUITE]...", shell_complete=complete_suite)
def command(suites: tuple[str, ...]) -> None:
    """Check suite files, and show all that is wrong with them.

    No kernel is run or imported, so it is safe on a suite that you do not trust.
    """
    from nd4py.reports.listing import print_lines
    from nd4py.suites.errors import Problem
    from nd4py.suites.load.loading import load_suites

    cases = load_suites(suites)
    warnings = (
        Problem(case.origin, case.line, "warning", text) for case in cases for text in case.warnings
    )
    counts = Counter(case.origin for case in cases)
    lines = [
        f"{file}: valid, {count:,} case{'s' if count != 1 else ''}"
        for file, count in counts.items()
    ]
    print_lines([*map(str, dict.fromkeys(warnings)), *(lines or ["valid, but there are no cases"])])
