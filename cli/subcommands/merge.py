"""`nd4py merge`."""

import click

from nd4py.cli.flags import output_flags
from nd4py.runner.settings import Outputs

_EXAMPLES = """\b
Examples:
  nd4py merge 1.json 2.json 3.json --json all.json
  nd4py merge shards/*.json --junit junit.xml --html report.html
"""


@click.command(epilog=_EXAMPLES)
@click.argument("reports", nargs=-1, required=True, type=click.Path(), metavar="REPORT...")
@output_flags
def command(reports: tuple[str, ...], outputs: Outputs) -> None:
    """Join the JSON reports of all the shards of a run.

    It ends as that run would have. A shard that is missing, given twice, unfinished or from
    another run is refused, with exit code 2.
    """
    from nd4py.cli.reporting import check_outputs, publish, show_saved
    from nd4py.runner.scheduling.shards import merge_reports

    console = check_outputs(outputs)
    report = merge_reports(reports)
    publish(report, outputs, console, show_saved)
    raise click.exceptions.Exit(report.exit_code)
