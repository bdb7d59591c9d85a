"""`nd4py inspect`"""

import click

_EXAMPLES = """\b
Examples:
  nd4py inspect graph.fb                the variables and nodes of a SameDiff graph
  nd4py inspect model.safetensors       each tensor's dtype, shape and range
  nd4py inspect model.gguf              the same, with block formats
  nd4py inspect dump/*.npy
"""


@click.command("inspect", epilog=_EXAMPLES)
@click.argument("files", nargs=-1, required=True, type=click.Path(), metavar="FILE...")
def command(files: tuple[str, ...]) -> None:
    """Show what a .npy, .npz, .safetensors, .gguf or .fb file holds. Nothing is unpickled."""
    from nd4py.core.formats.contents import describe_file
    from nd4py.reports.listing import aligned, print_lines

    lines: list[str] = []
    for file in files:
        lines += [file] if len(files) > 1 else []
        for table in describe_file(file):
            lines += [*aligned(table), ""]
    print_lines(lines[:-1])
