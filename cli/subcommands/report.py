"""`nd4py report`"""

import os
from functools import partial

import click

from nd4py.cli.flags import verbose_flag
from nd4py.cli.gate_flags import bench_output_flags
from nd4py.runner.settings import Outputs

_EXAMPLES = """\b
Examples:
  nd4py report run.json                      in the terminal, as the run showed it
  nd4py report run.json --html report.html --junit junit.xml
"""


@click.command("report", epilog=_EXAMPLES)
@click.argument("saved", type=click.Path(), metavar="REPORT")
@verbose_flag
@bench_output_flags
def command(saved: str, verbose: bool, outputs: Outputs) -> None:
    """Render a report that `run`, `check` or `bench` saved with --json.

    It ends with the exit code of that run. On GitHub Actions it also writes the annotations and
    the step summary.
    """
    from nd4py.cli.reporting import check_outputs, publish, show_saved
    from nd4py.runner.results import read_report

    report = read_report(saved)
    for path in filter(None, (outputs.junit, outputs.html, outputs.benchmark_action)):
        if os.path.exists(path) and os.path.samefile(path, saved):
            raise click.UsageError(f"{path} is the report itself; name another file")
    publish(report, outputs, check_outputs(outputs), partial(show_saved, verbose=verbose))
    raise click.exceptions.Exit(report.exit_code)
