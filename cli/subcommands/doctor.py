"""`nd4py doctor`"""

import json
import sys

import click

_EXAMPLES = """\b
Examples:
  nd4py doctor             what is here, and how to install what is not
  nd4py doctor --json -    the same for a script or a bug report
"""


@click.command("doctor", epilog=_EXAMPLES)
@click.option("--json", "path", metavar="PATH", help="Write JSON there (- is standard output).")
def command(path: str | None) -> None:
    """Describe this machine, its targets and its peers."""
    from nd4py.reports.console import open_console
    from nd4py.reports.doctor import show_findings
    from nd4py.reports.files import STANDARD_OUTPUT, write_file
    from nd4py.runner.describe.doctor import examine

    findings = examine()
    if path != STANDARD_OUTPUT:
        show_findings(findings, open_console(sys.stdout))
    if path is not None:
        write_file(path, json.dumps(findings, indent=2, default=str) + "\n")
