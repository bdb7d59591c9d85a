"""`nd4py ops`"""

import sys

import click

_EXAMPLES = """\b
Examples:
  nd4py ops                      every op, and the targets that have it
  nd4py ops softmax              one op: meaning, arguments, a case to copy
  nd4py ops -k pool              search names and meanings
  nd4py ops --target torch       what one target has
  nd4py ops --family loss --dtype bfloat16
"""


@click.command(epilog=_EXAMPLES)
@click.argument("name", required=False)
@click.option(
    "-k",
    "texts",
    multiple=True,
    metavar="TEXT",
    help="Only ops with this in a name or the meaning.",
)
@click.option("--family", "families", multiple=True, metavar="NAME", help="Only this family.")
@click.option(
    "--dtype", "dtypes", multiple=True, metavar="DTYPE", help="Only ops that compute in this dtype."
)
@click.option("--target", metavar="NAME", help="Only this target's ops, with what it declares.")
@click.option("--markdown", is_flag=True, help="Print the op reference of the docs.")
def command(
    name: str | None, markdown: bool, target: str | None, **filters: tuple[str, ...]
) -> None:
    """Show the ops that nd4py knows, or the one called NAME.

    A filter that is given several times lets any of its values through.
    """
    from nd4py.reports import ops as report
    from nd4py.reports.console import open_console
    from nd4py.runner.describe import op_sheets

    console = open_console(sys.stdout)
    if name is not None:
        if markdown or target or any(filters.values()):
            raise click.UsageError("NAME shows one op, and takes no other option")
        report.show_sheet(op_sheets.described(name), console)
        return
    sheets = op_sheets.matching(**filters)
    if target is not None:
        sheets, lacking = op_sheets.of_target(sheets, target, filters["dtypes"])
    if not sheets:
        click.echo("No op matches.", err=True)
        sys.exit(5)
    elif markdown:
        console.out(report.render_markdown(sheets), end="")
    elif target is not None:
        report.show_declared(sheets, target, lacking, console)
    else:
        report.show_list(sheets, console)
