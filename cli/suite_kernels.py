"""`--kernel OP=FILE.py:FUNC`, by which `run` and `bench` put a kernel into a suite."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

import click

from nd4py.cli.kernel_flags import KernelFlags, absolute_function
from nd4py.cli.repeat import is_typed, one_each, typed_words
from nd4py.runner.settings import Settings

if TYPE_CHECKING:
    from nd4py.suites.model.case import Case

_CALLING = (
    "call", "cflags", "bind", "inplace", "pass_as", "precision", "allow", "align", "tolerance",
)  # fmt: skip


class _KernelOfOp(click.ParamType):
    name = "OP=FILE.py:FUNC"

    def convert(self, value: Any, param: Any, ctx: Any) -> tuple[str, str]:
        name, _, kernel = value.partition("=")
        if not name.strip() or not kernel.strip():
            self.fail(f"{value!r} is not OP=FILE.py:FUNC, as in softmax=my.py:softmax", param, ctx)
        return name.strip(), kernel.strip()


kernel_option = click.option(
    "--kernel",
    "kernels",
    type=_KernelOfOp(),
    metavar="OP=FILE.py:FUNC",
    multiple=True,
    help="Put your kernel into each case of that op. Repeatable.",
)


def load_with_kernels(
    suites: Sequence[str],
    kernels: Collection[tuple[str, str]],
    described: KernelFlags,
    settings: Settings,
) -> tuple[list["Case"], list[str]]:
    """The cases of the suites as the flags change them, and notes for the report."""
    from msgspec.structs import replace

    from nd4py.suites.load.loading import load_suites

    for param in click.get_current_context().command.params:
        is_calling = param.name in _CALLING
        is_kept = param.name == "build" or (kernels and is_calling)
        if is_typed(param.name) and param.name in {*vars(described), "dtype"} and not is_kept:
            partner = "--kernel" if is_calling else "--op"
            raise click.UsageError(
                f"{param.opts[0]} goes with {partner}; a suite says it in its cases"
            )
    cases = load_suites(suites, target=settings.target)
    if build := described.build_here:
        cases = [replace(case, build=build) for case in cases]
    if not kernels:
        return cases, []

    from nd4py.runner.scheduling.substitution import with_kernels

    found = ((name, absolute_function(text, may_be_native=True)) for name, text in kernels)
    return with_kernels(cases, one_each("--kernel", found), described.calling_keys(), settings)


def kernel_words() -> list[str]:
    """What was typed of these flags, to repeat a case."""
    return typed_words(lambda name: name in ("kernels", "build", *_CALLING))
