"""What was typed on the command line: to repeat a result, and so that no word is lost."""

from collections.abc import Callable, Iterable
from copy import copy
from typing import Any

import click

# Scripts set these and let their callers override them. None says what is checked.
_LAST_COUNTS = ("budget", "calls", "timeout", "jobs", "seed")


class KeepsWords(click.Command):
    """A command whose words `typed_words` can give back."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["words"] = tuple(args)
        return super().parse_args(ctx, args)


def refuse_lost_values(command: click.Command, words: list[str]) -> None:
    """Of a flag that takes one value and is given several, Click would keep the last in silence."""
    params = [copy(param) for param in command.params]
    single = [
        one for one in params if isinstance(one, click.Option) and not (one.is_flag or one.multiple)
    ]
    for option in single:
        option.multiple = True
    twin = click.Command(command.name, params=params)
    typed, _, _ = twin.make_parser(click.Context(twin, resilient_parsing=True)).parse_args(words)
    for option in single:
        values, flag = typed.get(option.name or "", ()), option.opts[-1]
        if len(set(values)) > 1 and option.name in _LAST_COUNTS:
            click.echo(f"note: {flag} {values[-1]} overrides {flag} {values[-2]}", err=True)
        elif len(set(values)) > 1:
            raise click.UsageError(f"{flag} takes one value, and got {' and '.join(values)}")


def one_each(flag: str, pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """The `KEY=VALUE` pairs of a repeatable flag, in which no key may have two values."""
    values: dict[str, Any] = {}
    for key, value in pairs:
        if repr(values.setdefault(key, value)) != repr(value):
            raise click.UsageError(f"{flag} gives {key} two values")
    return values


def is_typed(name: str | None) -> bool:
    """Whether a parameter is on the command line, and no default from `pyproject.toml`."""
    source = click.get_current_context().get_parameter_source(name or "")
    return source is click.core.ParameterSource.COMMANDLINE


def typed_words(is_kept: Callable[[str], bool]) -> list[str]:
    """The words of the parameters whose names are kept: the arguments, and then the flags."""
    ctx = click.get_current_context()
    params = {param.name: param for param in ctx.command.params}
    typed, _, _ = ctx.command.make_parser(ctx).parse_args(list(ctx.meta["words"]))
    arguments: list[str] = []
    flags: list[str] = []
    for name in filter(is_kept, filter(is_typed, typed)):
        param, value = params[name], typed[name]
        for one in value if isinstance(value, list | tuple) else [value]:
            if isinstance(param, click.Argument):
                arguments.append(one)
            else:
                flags += [param.opts[-1]] if one is True else [param.opts[-1], one]
    return arguments + flags
