"""`nd4py compare`."""

import click

from nd4py.cli.gate_flags import bench_output_flags, fail_slower_flag, fail_unsure_flag
from nd4py.runner.settings import Outputs

_EXAMPLES = """\b
Examples:
  nd4py compare main.json branch.json
  nd4py compare main.json branch.json --fail-slower 10 --html changes.html
"""


@click.command(epilog=_EXAMPLES)
@click.argument("before", type=click.Path(readable=False))
@click.argument("after", type=click.Path(readable=False))
@fail_slower_flag
@fail_unsure_flag
@bench_output_flags
def command(
    before: str, after: str, fail_slower: float | None, fail_unsure: bool, outputs: Outputs
) -> None:
    """Compare two saved reports, with BEFORE as the baseline of AFTER.

    A ratio is BEFORE's time over AFTER's, so above 1 AFTER is faster. Cases that are new, gone or
    wrong are listed, and so is any difference in machine, threads or versions. Reports of `run`
    or `check` are compared by their verdicts.
    """
    from nd4py.cli.reporting import check_outputs, publish
    from nd4py.reports.bench.terminal import show_bench
    from nd4py.runner.bench.statistics.baseline import compare_reports

    console = check_outputs(outputs)
    report = compare_reports(before, after, fail_slower, fail_unsure)
    publish(report, outputs, console, show_bench)
    raise click.exceptions.Exit(report.exit_code)
