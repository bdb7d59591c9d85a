"""`nd4py run`."""

import sys
from functools import partial

import click

from nd4py.cli.flags import (
    complete_suite,
    grouped,
    output_flags,
    selection_flags,
    settings_flags,
    spread_flags,
)
from nd4py.cli.kernel_flags import KernelFlags, calling_options
from nd4py.cli.repeat import KeepsWords
from nd4py.cli.suite_kernels import kernel_option, kernel_words, load_with_kernels
from nd4py.runner.settings import Outputs, Selection, Settings, Spread

_EXAMPLES = """\b
Examples:
  nd4py run                                    the five built-in suites
  nd4py run layouts -k softmax                 part of one
  nd4py run tests/kernels --junit junit.xml    every suite in a folder
  nd4py run model.yaml --kernel rms_norm=fast.py:norm
  nd4py run --last-failed -x                   stop at the first that still fails
  nd4py run --shard 2/3 --json 2.json          a third of the cases, for `merge`
"""


@click.command(cls=KeepsWords, epilog=_EXAMPLES)
@click.argument("suites", nargs=-1, metavar="[SUITE]...", shell_complete=complete_suite)
@settings_flags
@selection_flags
@spread_flags
@output_flags
@kernel_option
@grouped("described", KernelFlags, *calling_options)
@click.pass_context
def command(
    ctx: click.Context,
    suites: tuple[str, ...],
    settings: Settings,
    selection: Selection,
    spread: Spread,
    outputs: Outputs,
    kernels: tuple[tuple[str, str], ...],
    described: KernelFlags,
) -> None:
    """Run built-in suites by name, suite files, or folders of them.

    With none: data-types, declarable-ops, nlp, variables and layouts. `run suite SUITE...` means
    the same. That word and the built-in names win over paths, so write ./nlp for a folder.

    A suite that names a kernel or a reference runs that code.
    """
    from nd4py.runner.scheduling.session import Session

    if suites[:1] == ("suite",):
        suites = suites[1:] or tuple((ctx.default_map or {}).get("suites", ()))
    with Session(settings, spread) as session:
        session.warm_up(1 if suites or selection != Selection() else sys.maxsize)

        from nd4py.cli.reporting import reporting
        from nd4py.reports.terminal import show_progress, show_report
        from nd4py.runner.execute.verdicts import repeat_command
        from nd4py.runner.scheduling.selection import (
            choose,
            selection_notes,
            suites_of_last_failures,
        )

        with reporting("run", settings.seed, outputs, show_report) as (report, console):
            if selection.last_failed and not suites:
                suites = tuple(suites_of_last_failures())
            loaded, notes = load_with_kernels(suites, kernels, described, settings)
            cases, report.shard = choose(loaded, selection, settings)
            report.notes = [*notes, *selection_notes(loaded, selection)]
            repeat = partial(repeat_command, settings=settings, flags=kernel_words())
            with show_progress(console, [case.suite for case in cases]) as on_result:
                session.run(cases, report, on_result, selection.exit_first, repeat)
