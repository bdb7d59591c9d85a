"""`nd4py check`."""

import dataclasses
import os
import re
import shlex
import sys
from functools import partial
from typing import Any

import click

from nd4py.cli.flags import (
    Seconds,
    output_flags,
    selection_flags,
    settings_flags,
    spread_flags,
    verbose_flag,
)
from nd4py.cli.kernel_flags import KernelFlags, absolute_function, kernel_flags
from nd4py.cli.repeat import KeepsWords, is_typed, typed_words
from nd4py.runner.settings import Outputs, Selection, Settings, Spread

_EXAMPLES = """\b
Examples:
  nd4py check my.py:softmax --op softmax --rank 2
  nd4py check my.py:gemm --op matmul --contiguous --save found.yaml
  nd4py check my.py:norm --op rms_norm --dtype float16 --bind eps=epsilon
  nd4py check my.py:softmax --op softmax --grad my.py:softmax_backward
  nd4py check my.py:fast --reference my.py:slow --input m,k --input k
  nd4py check my.py:fast --reference my.py:slow --make my.py:inputs
  nd4py check my.c:relu --op relu --call "x, out, x.size"
  nd4py check --op conv2d --target torch       a target's own kernel
  nd4py check --op exp --op tanh --target torch
  nd4py check --all -j 4                       every op in every dtype
"""
_COUNT = click.IntRange(1, 2**31)


@click.command(cls=KeepsWords, epilog=_EXAMPLES)
@click.argument("kernel", required=False, metavar="[KERNEL]")
@kernel_flags
@click.option("--dtype", multiple=True, metavar="NAME", help="Repeatable (default float32).")
@click.option(
    "--rank",
    type=click.IntRange(0, 16),
    help="Of the first input; of both for matmul.",
    metavar="N",
)
@click.option("--contiguous", is_flag=True, help="Only arrays in C order.")
@click.option("--finite", is_flag=True, help="No NaN and no infinity.")
@click.option("--multiple-of", type=_COUNT, metavar="N", help="Only sizes that N divides.")
@click.option(
    "--min-size",
    type=click.IntRange(0, 2**31),
    metavar="N",
    help="No chosen size under N; 1 leaves out empty arrays.",
)
@click.option("--max-size", type=_COUNT, metavar="N", help="No axis longer than N.")
@click.option("--alias", is_flag=True, help="`out` may be an input of the same shape.")
@click.option("--huge", is_flag=True, help="Also dense arrays beyond 2^31 elements, if they fit.")
@click.option("--grad", metavar="KERNEL", help="A backward kernel, to hold to the true gradient.")
@click.option("--budget", type=Seconds(), help="To search for, compilation apart (default 10).")
@click.option("--calls", type=_COUNT, metavar="N", help="End the search after N calls.")
@click.option(
    "--save",
    type=click.Path(dir_okay=False, readable=False),
    metavar="FILE",
    help="Add a case for each fault to this suite file.",
)
@click.option("--xfail", is_flag=True, help="Save them as known findings.")
@click.option(
    "--known",
    type=click.Path(),
    multiple=True,
    metavar="FILE",
    help="Fail only on faults other than this suite's xfail cases.",
)
@click.option(
    "--all", "every", is_flag=True, help="Every op and dtype of the target, 300 calls each."
)
@verbose_flag
@settings_flags
@selection_flags
@spread_flags
@output_flags
def command(
    kernel: str | None,
    described: KernelFlags,
    known: tuple[str, ...],
    every: bool,
    verbose: bool,
    settings: Settings,
    selection: Selection,
    spread: Spread,
    outputs: Outputs,
    **limits: Any,
) -> None:
    """Hunt for the smallest input on which a kernel is wrong, and explain it.

    KERNEL is FILE.py:FUNC or module:func or, with --call, FILE.c:FUNC, FILE.cpp:FUNC or
    LIBRARY.so:FUNC. Without it, the target's own is checked. In --input, a letter is a size to
    choose, as in --input m,k --input k,n. The flags that choose among cases and spread them over
    workers are for --all, or several --op.
    """
    from nd4py.runner.scheduling.session import Session

    if every and (kernel or described.reference or described.like):
        raise click.UsageError("--all checks a target's own ops: narrow it with --op or --dtype")
    are_named = bool(described.ops)
    if every and not are_named:
        described = _with_every_op(described)
    by_op = described.each_op(kernel)
    if not (is_many := every or len(by_op) > 1):  # Many hunts are a run, which builds by itself.
        described.run_build()
    each = [one.case_keys(kernel) for one in by_op]
    keys = each[0]
    if not is_many and (flag := _flag_for_many()):
        raise click.UsageError(f"{flag} chooses among many cases, so it needs --all")
    if settings.xfail and not settings.save:
        raise click.UsageError("--xfail marks the cases that --save adds, so it needs --save")
    if is_many and settings.save and spread.scheduler:
        raise click.UsageError("--save cannot go with --scheduler, whose workers hold the findings")
    if not (kernel or keys["op"]):
        raise click.UsageError("say which kernel to hold to the reference, as FILE.py:FUNC")
    with Session(settings, spread if is_many else None) as session:
        session.warm_up(sys.maxsize if every else 1)

        from nd4py.cli.reporting import reporting
        from nd4py.reports.terminal import show_progress
        from nd4py.reports.terminal.hunts import show_check
        from nd4py.runner.check.shrink.saving import require_savable
        from nd4py.runner.scheduling.hunts import SUITE, check_one, many_hunts
        from nd4py.runner.scheduling.selection import choose
        from nd4py.suites.load.loading import load_suites
        from nd4py.suites.model.case import Case, Domain, with_known

        grad = limits.pop("grad")
        domain = Domain(**described.domain_keys(), grad=grad and absolute_function(grad), **limits)
        for _, problem in domain.problems():
            raise click.UsageError(re.sub(r"(\w+)_(\w+)", r"--\1-\2", problem))
        findings = load_suites(known, target=settings.target) if known else []
        show = partial(show_check, verbose=verbose)
        with reporting("check", settings.seed, outputs, show) as (report, console):
            try:
                if is_many:
                    require_savable(settings.save)
                    hunts, report.notes = many_hunts(each, domain, session, every, are_named)
                    hunts = with_known(hunts, findings)
                    cases, report.shard = choose(hunts, selection, settings)
                    with show_progress(console, [SUITE] * len(cases)) as on_result:
                        session.run(cases, report, on_result, selection.exit_first)
                else:
                    name = os.path.basename(kernel or grad or keys["op"])
                    case = Case(suite=SUITE, name=name, domain=domain, **keys)
                    report.environment.update(session.probe(), target=settings.target, workers=1)
                    (case,) = with_known([case], findings)
                    check_one(session, case, report.cases, selection.exit_first)
            finally:
                for result in report.cases:
                    result.repro = _repeat("--id", result.id) if is_many else _repeat()


def _with_every_op(described: KernelFlags) -> KernelFlags:
    from nd4py.core.declare import all_ops

    if described.inputs or described.args or described.bind or described.inplace:
        raise click.UsageError("--input, --arg, --bind and --inplace do not fit every op: add --op")
    return dataclasses.replace(described, ops=tuple(op.name for op in all_ops()))


def _flag_for_many() -> str | None:
    names = {*vars(Selection()), "scheduler"} - {"exit_first"}
    params = click.get_current_context().command.params
    return next((one.opts[0] for one in params if one.name in names and is_typed(one.name)), None)


def _repeat(*more: str) -> str:
    """The command, without the flags that write files or choose among cases."""
    dropped = {*vars(Selection()), *vars(Spread()), *vars(Outputs()), "save", "xfail", "verbose"}
    return shlex.join(["nd4py", "check", *typed_words(lambda name: name not in dropped), *more])
