"""The flags that several commands share. A group of them reaches a command as one record."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import click

from nd4py.runner.settings import DEFAULT_TIMEOUT, Outputs, Selection, Settings, Spread

Decorator = Callable[[Any], Any]


def grouped(name: str, record: Any, *options: Decorator) -> Decorator:
    """Adds `options`, and passes their values as the dataclass `record` under `name`."""
    fields = [field.name for field in dataclasses.fields(record)]

    def decorate(function: Callable[..., Any]) -> Any:
        @functools.wraps(function)
        def gather(**values: Any) -> Any:
            own = {field: values.pop(field) for field in fields if field in values}
            if "configured" in fields:
                own["configured"] = frozenset(click.get_current_context().default_map or ())
            return function(**values, **{name: record(**own)})

        return functools.reduce(lambda inner, option: option(inner), reversed(options), gather)

    return decorate


class Seconds(click.ParamType):
    name = "seconds"

    def convert(self, value: Any, param: Any, ctx: Any) -> float:
        seconds = click.FLOAT.convert(value, param, ctx)
        if not 0 < seconds < math.inf:
            self.fail(f"{value} is not a positive number of seconds", param, ctx)
        return seconds


class _ShardOfMany(click.ParamType):
    name = "I/N"

    def convert(self, value: Any, param: Any, ctx: Any) -> tuple[int, int]:
        index, _, count = str(value).partition("/")
        if not (index.isdecimal() and count.isdecimal() and 1 <= int(index) <= int(count)):
            self.fail(f"{value!r} is not I/N with I from 1 to N, as in 2/3", param, ctx)
        return int(index), int(count)


def _complete_target(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
    from nd4py.runner.targets.registry import target_names

    return [name for name in target_names() if name.startswith(start)]


def complete_suite(ctx: click.Context, param: click.Parameter, start: str) -> list[Any]:
    from click.shell_completion import CompletionItem

    from nd4py.suites.load.sources import builtin_names

    names = [name for name in builtin_names() if name.startswith(start)]
    return names or [CompletionItem(start, type="file")]


def report_option(flag: str, help: str) -> Decorator:
    path = click.Path(allow_dash=True, readable=False)
    return click.option(flag, type=path, metavar="PATH", help=help)


settings_flags = grouped(
    "settings",
    Settings,
    click.option(
        "--target",
        default="cpu",
        metavar="NAME",
        shell_complete=_complete_target,
        help="Whose kernels run: cpu (the default), reference, cuda, cuda-sim, numpy, torch, ...",
    ),
    click.option(
        "--seed",
        type=click.IntRange(0, 2**63 - 1),
        default=0,
        metavar="N",
        help="Seeds the random inputs (default 0).",
    ),
    click.option(
        "--timeout",
        type=Seconds(),
        help=f"For one call of a kernel, compilation apart (default {DEFAULT_TIMEOUT:g}).",
    ),
    click.option(
        "--dump",
        type=click.Path(file_okay=False),
        metavar="DIR",
        help="Save each case's inputs, outputs and reference there, as .npy files.",
    ),
)

_filters = (
    click.option(
        "-k",
        "--keyword",
        "keywords",
        multiple=True,
        metavar="TEXT",
        help="Only cases with TEXT in their id. Repeatable.",
    ),
    click.option("--id", "ids", multiple=True, metavar="ID", help="Only this case. Repeatable."),
    click.option("--tag", "tags", multiple=True, metavar="TAG", help="Only cases with this tag."),
    click.option(
        "--exclude-tag", "exclude_tags", multiple=True, metavar="TAG", help="None with this tag."
    ),
    click.option("--last-failed", is_flag=True, help="Only cases that failed when last run here."),
    click.option(
        "--sample",
        type=click.IntRange(min=1),
        metavar="N",
        help="Only N of the cases, drawn by the seed.",
    ),
    click.option("--shard", type=_ShardOfMany(), help="Only the I-th of N equal shares, from 1."),
)
filter_flags = grouped("selection", Selection, *_filters)
selection_flags = grouped(
    "selection",
    Selection,
    *_filters,
    click.option("-x", "--exit-first", is_flag=True, help="Stop at the first failure."),
)

spread_flags = grouped(
    "spread",
    Spread,
    click.option(
        "-j",
        "--jobs",
        type=click.IntRange(1, 1024),
        metavar="N",
        help="Worker processes. By default, as many as pay off.",
    ),
    click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster."),
)

verbose_flag = click.option(
    "-v", "--verbose", is_flag=True, help="List every hazard that a passing check tried."
)

output_options = (
    report_option("--json", "Write the JSON report; - is standard output."),
    report_option("--junit", "Write JUnit XML."),
    report_option("--html", "Write one self-contained HTML page."),
)
output_flags = grouped("outputs", Outputs, *output_options)
