"""`nd4py bench`."""

import shlex
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from nd4py.cli.flags import Seconds, complete_suite, grouped, selection_flags, settings_flags
from nd4py.cli.gate_flags import bench_output_flags, fail_slower_flag, fail_unsure_flag
from nd4py.cli.kernel_flags import KernelFlags, kernel_flags
from nd4py.cli.repeat import KeepsWords, is_typed, typed_words
from nd4py.cli.suite_kernels import kernel_option, kernel_words, load_with_kernels
from nd4py.runner.bench.options import DEFAULT_BUDGET, Options
from nd4py.runner.settings import Outputs, Selection, Settings
from nd4py.suites.model.address import Address, is_native

if TYPE_CHECKING:
    from nd4py.suites.model.case import Case

_MOST_THREADS = 1024
_EXAMPLES = """\b
Examples:
  nd4py bench --vs numpy                       the built-in suite, beside NumPy
  nd4py bench my.py:softmax --op softmax --input 64,1024 --vs torch
  nd4py bench --op matmul --input 512,512 --input 512,512 --threads 1,2
  nd4py bench model.yaml --kernel rms_norm=fast.py:norm --vs torch
  nd4py bench kernels.yaml --against main --fail-slower 5      a gate for CI
"""


class _Counts(click.ParamType):
    name = "N[,N...]"

    def convert(self, value: Any, param: Any, ctx: Any) -> tuple[int, ...]:
        parts = [part.strip() for part in str(value).split(",")]
        if not all(part.isdecimal() and 1 <= int(part) <= _MOST_THREADS for part in parts):
            self.fail(f"{value!r} is not a count from 1 to {_MOST_THREADS}, or several", param, ctx)
        return tuple(map(int, parts))


def _require_one_job(ctx: click.Context, param: click.Parameter, jobs: int | None) -> None:
    if jobs != 1 and is_typed("jobs"):
        raise click.BadParameter("cases are timed one at a time; --threads is for one kernel")


_bench_flags = grouped(
    "options",
    Options,
    click.option(
        "--vs",
        multiple=True,
        metavar="NAME_OR_KERNEL",
        help="Also time numpy, torch, onnxruntime, cupy, reference, cpu or FILE.py:FUNC.",
    ),
    click.option("--against", metavar="GIT_REF", help="Also time that revision's kernel."),
    click.option(
        "--baseline",
        type=click.Path(readable=False),
        metavar="REPORT",
        help="Compare with a report that --json saved.",
    ),
    fail_slower_flag,
    fail_unsure_flag,
    click.option(
        "--threads",
        type=_Counts(),
        multiple=True,
        help="For every contender (default 1). Several, as in 1,2,4, make a matrix axis.",
    ),
    click.option("--cold", is_flag=True, help="Time on buffers that are in no cache."),
    click.option(
        "--budget",
        type=Seconds(),
        default=DEFAULT_BUDGET,
        help=f"The most to spend on sampling one case (default {DEFAULT_BUDGET:g}).",
    ),
)


@click.command(cls=KeepsWords, epilog=_EXAMPLES)
@click.argument("suites", nargs=-1, metavar="[SUITE... | KERNEL]", shell_complete=complete_suite)
@_bench_flags
@kernel_option
@kernel_flags
@click.option("--dtype", metavar="NAME", help="For --make, and for each --input that names none.")
@settings_flags
@selection_flags
@bench_output_flags
@click.option("-j", "--jobs", type=int, hidden=True, expose_value=False, callback=_require_one_job)
def command(
    suites: tuple[str, ...],
    options: Options,
    kernels: tuple[tuple[str, str], ...],
    described: KernelFlags,
    dtype: str | None,
    settings: Settings,
    selection: Selection,
    outputs: Outputs,
) -> None:
    """Time the cases of suites, or one kernel that --op and --input or --make describe.

    With neither: the built-in bench suite. Every contender is checked before and after it is
    timed, and one that is wrong gets no figure. A ratio is the peer's time over ours, so above 1
    we are faster.
    """
    from nd4py.cli.reporting import reporting
    from nd4py.reports.bench.terminal import show_bench
    from nd4py.reports.terminal import show_progress
    from nd4py.runner.bench.session import Session, beside_target, with_options
    from nd4py.runner.scheduling.selection import choose
    from nd4py.runner.targets.native.builds import run_builds

    with reporting("bench", settings.seed, outputs, show_bench) as (report, console):
        described.run_build()
        names_kernel = any(Address.parse(word).is_file or is_native(word) for word in suites)
        names_spec = described.ops or described.reference or described.like
        if names_spec or described.inputs or names_kernel:
            if is_typed("kernels"):
                raise click.UsageError("--kernel is for a suite; name a single kernel without it")
            named = suites if is_typed("suites") else ()
            each_op = described.each_op(next(iter(named), None))
            loaded = [_described_case(named, one, dtype, settings, options.vs) for one in each_op]
        else:
            loaded, report.notes = load_with_kernels(
                suites or ["bench"], kernels, described, settings
            )
            loaded = beside_target(loaded, settings.target) if kernels else loaded
        everything = with_options(loaded, options)
        cases, report.shard = choose(everything, selection, settings)
        run_builds(cases, done=described.build_here)
        with (
            Session(cases, settings, options) as session,
            show_progress(console, [case.suite for case in cases]) as on_result,
        ):
            ids = {case.id for case in everything}
            session.require_overlap(ids)
            session.fill(report, _repeater(settings), on_result, selection.exit_first)
            session.list_gone(report, ids)


def _repeater(settings: Settings) -> Callable[["Case"], str]:
    """A case of a suite is repeated by its id, and one from flags by those very flags."""
    from nd4py.runner.execute.verdicts import repeat_command

    options = [*kernel_words(), *typed_words(lambda name: name in vars(Options()))]
    # Repeating a case must not overwrite a report, which may be a baseline by then.
    whole = shlex.join(["nd4py", "bench", *typed_words(lambda name: name not in vars(Outputs()))])
    return lambda case: repeat_command(case, settings, "bench", options) if case.origin else whole


def _described_case(
    arguments: tuple[str, ...],
    described: KernelFlags,
    dtype: str | None,
    settings: Settings,
    peers: tuple[str, ...],
) -> "Case":
    from nd4py.runner.bench.described import described_case
    from nd4py.suites.model.case import Domain

    if len(arguments) > 1:
        raise click.UsageError(f"give one kernel, and any others with --vs {arguments[1]}")
    if arguments and ":" not in arguments[0] and not Address.parse(arguments[0]).is_file:
        problem = f"{arguments[0]!r} is not FILE.py:FUNC or module:func"
        raise click.UsageError(f"{problem}; to pick cases of a suite, use -k and not --op")
    keys = described.case_keys(next(iter(arguments), None), peers)
    return described_case(
        keys, Domain(**described.domain_keys(), dtype=(dtype,) if dtype else ()), settings
    )
