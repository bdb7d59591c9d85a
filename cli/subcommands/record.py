"""`nd4py record`."""

import shlex
from pathlib import Path

import click

from nd4py.cli.repeat import is_typed

_EXAMPLES = """\b
Examples:
  nd4py record generate.py -o model.yaml --values
  nd4py record train.py -o step.yaml -- --steps 1
  nd4py record generate.py -o mlp.yaml --module LlamaMLP
  nd4py record bert.onnx -o bert.yaml --input batch_size=1 --input sequence_length=128
  nd4py run model.yaml --kernel rms_norm=fast.py:norm
"""
_FAILED, _NOTHING, _INTERRUPTED = 1, 5, 130


class _Record(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            hint = "A script's own options go last, after --."
            raise click.UsageError(f"{error.format_message()} {hint}", ctx) from None


@click.command("record", cls=_Record, epilog=_EXAMPLES)
@click.argument("source", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("arguments", nargs=-1, metavar="[-- ARGS]")
@click.option(
    "-o",
    "--output",
    "suite",
    required=True,
    type=click.Path(path_type=Path),
    metavar="SUITE",
    help="The suite file to write.",
)
@click.option(
    "--values", is_flag=True, help="Keep the real inputs of each case's most extreme call."
)
@click.option(
    "--max-values",
    type=click.FloatRange(0.001, 1e9),
    default=256,
    show_default=True,
    metavar="MB",
    help="The most that --values may keep. It implies --values.",
)
@click.option(
    "--module",
    "modules",
    multiple=True,
    metavar="CLASS",
    help="Record each call of this PyTorch module as one `like` case. Repeatable.",
)
@click.option(
    "--input",
    "inputs",
    multiple=True,
    metavar="NAME=VALUE",
    help="What a graph leaves open: SIZE=N, INPUT=SHAPE[:LOW..HIGH] or INPUT=FILE.npy. Repeatable.",
)
@click.option("--force", is_flag=True, help="Replace SUITE and its values if they exist.")
@click.pass_context
def command(
    ctx: click.Context,
    source: Path,
    arguments: tuple[str, ...],
    suite: Path,
    values: bool,
    max_values: float,
    modules: tuple[str, ...],
    inputs: tuple[str, ...],
    force: bool,
) -> None:
    """Write the calls that a model makes as a suite, with one case for each distinct call.

    SOURCE is a Python script that runs a PyTorch model. It is run, with your rights and with ARGS.
    Or it is a graph: an ONNX model (.onnx), or a SameDiff one (.fb) without control flow.
    """
    from nd4py.cli.recording import recording_lines
    from nd4py.reports.listing import print_lines
    from nd4py.runner.record.calls import Request
    from nd4py.runner.record.session import record

    request = Request(
        source=source,
        suite=suite,
        value_bytes=round(max_values * 1e6) if values or is_typed("max_values") else 0,
        modules=modules,
        inputs=inputs,
        arguments=arguments,
        force=force,
    )
    summary = record(request)
    print_lines(recording_lines(summary))
    if summary.status != 0:
        ctx.exit(_INTERRUPTED if summary.status is None else _FAILED)
    if not summary.cases:
        ctx.exit(_NOTHING)
    print_lines([f"Next: nd4py run {shlex.quote(str(suite))}"])
