"""What was typed on the command line, for the command that repeats a result."""

from collections.abc import Callable

import click


class KeepsWords(click.Command):
    """A command whose words `typed_words` can give back."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["words"] = tuple(args)
        return super().parse_args(ctx, args)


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
