"""`nd4py schema`"""

import json

import click

_EXAMPLES = """\b
Examples:
  nd4py schema > suite.schema.json
  nd4py schema report > report.schema.json

\b
An editor with the YAML language server then completes and checks a suite that starts:
  # yaml-language-server: $schema=suite.schema.json
"""


@click.command("schema", epilog=_EXAMPLES)
@click.argument("of", type=click.Choice(["suite", "report"]), default="suite")
def command(of: str) -> None:
    """Print the JSON Schema of suite files, or of the JSON report."""
    from nd4py.reports.files import STANDARD_OUTPUT, write_file
    from nd4py.runner.describe.report_schema import report_schema
    from nd4py.suites.schema import suite_schema

    schema = suite_schema() if of == "suite" else report_schema()
    write_file(STANDARD_OUTPUT, json.dumps(schema, indent=2) + "\n")
