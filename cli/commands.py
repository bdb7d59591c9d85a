"""The list of commands. Each has a module in `subcommands`, imported only when it is used."""

import importlib
import os
from typing import Any

import click

_COMMANDS = {
    "run": "Run suites of test cases.",
    "check": "Hunt for an input that breaks a kernel.",
    "bench": "Time kernels that pass, beside their peers.",
    "record": "Write the calls of a real model as a suite.",
    "list": "Show the cases of suites.",
    "ops": "Show the ops that nd4py knows.",
    "validate": "Check suite files without running them.",
    "schema": "Print the JSON Schema of suites or reports.",
    "init": "Write a starter suite and kernel.",
    "doctor": "Describe this machine and its targets.",
    "report": "Render a saved report.",
    "merge": "Join the reports of shards.",
    "compare": "Compare two saved reports.",
    "inspect": "Show what a .fb or array file holds.",
}
_EXAMPLES = """\b
Examples:
  nd4py run                                 the five built-in suites
  nd4py init                                a suite of your own
  nd4py check my.py:softmax --op softmax    hunt for a breaking input
  nd4py bench my.py:softmax --op softmax --input 64,1024 --vs numpy

\b
Exit codes:
  0    all passed
  1    a failure, an error or a regression
  2    wrong usage, an invalid file, or a target that is not available
  5    nothing ran, or everything was skipped
  130  interrupted

\b
Shell completion (also for zsh and fish):
  eval "$(_ND4PY_COMPLETE=bash_source nd4py)"
"""


class _Refusal(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in _COMMANDS:
            return None
        return importlib.import_module(f"nd4py.cli.subcommands.{name}").command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        name = args[0]
        if not ctx.resilient_parsing and not name.startswith("-"):
            if name not in _COMMANDS:
                ctx.fail(f"No such command {name!r}{_likely_command(name)}")
            if {"-h", "--help"}.isdisjoint(args):
                from nd4py.cli.config import defaults_for
                from nd4py.cli.repeat import refuse_lost_values

                refuse_lost_values(self.get_command(ctx, name), args[1:])  # type: ignore[arg-type]
                ctx.default_map = {name: defaults_for(name, lambda n: self.get_command(ctx, n))}
        return super().resolve_command(ctx, args)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except KeyboardInterrupt:
            ctx.exit(130)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(130)
        except (click.ClickException, click.exceptions.Exit, BrokenPipeError):
            raise
        except Exception as error:
            if not _is_refusal(error):
                raise
            from nd4py.reports.text import printable

            raise _Refusal(printable(str(error), keep_lines=True)) from None


def _likely_command(name: str) -> str:
    from difflib import get_close_matches

    if os.path.exists(name):
        return f". To run it: nd4py run {name}"
    close = get_close_matches(name, _COMMANDS, n=1)
    return f". Did you mean {close[0]!r}?" if close else "."


def _is_refusal(error: Exception) -> bool:
    from nd4py.core.errors import OpError
    from nd4py.core.formats.errors import FormatError
    from nd4py.runner.errors import UsageError
    from nd4py.runner.results import ReportError
    from nd4py.suites.errors import SuiteError

    return isinstance(
        error, UsageError | SuiteError | ReportError | FormatError | OpError | OSError
    )


@click.group(
    cls=_Commands, epilog=_EXAMPLES, context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(package_name="nd4py", prog_name="nd4py", message="%(prog)s %(version)s")
def nd4py() -> None:
    """Tests and times tensor kernels: where a kernel is wrong, and how fast it is."""
