"""What `nd4py check` does: one hunt that may be saved, or a hunt for each op and dtype."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from nd4py.core.arrays import dtypes
from nd4py.core.declare import find_op
from nd4py.runner.check.hunt import Hunt
from nd4py.runner.check.shrink.saving import require_savable, save
from nd4py.runner.errors import UsageError
from nd4py.runner.execute.verdicts import repeat_command
from nd4py.runner.results import Result
from nd4py.runner.scheduling.session import Session
from nd4py.runner.settings import Settings
from nd4py.suites.model.case import Case, Domain

SUITE = "check"
_CALLS_FOR_EACH = 300  # About three first rounds, which keeps a hunt of every op affordable.


def check_one(
    session: Session, case: Case, results: list[Result], save_to: Path | None, exit_first: bool
) -> None:
    """Runs one hunt, adds its result to `results` and saves its findings, even if interrupted."""
    if save_to is not None:
        require_savable(save_to)
    hunt = Hunt(case, session.worker(), session.settings)
    try:
        hunt.run(exit_first)
    finally:
        results.append(hunt.result())
        if save_to is not None:
            _save_findings(hunt, save_to, results[-1], session.settings.target)


def _save_findings(hunt: Hunt, path: Path, result: Result, target: str) -> None:
    """Saves each finding's case. One that cannot be saved is still reported, with a warning."""
    for kept in hunt.kept:
        try:
            saved = replace(save(path, kept.case), origin=str(path))
        except Exception as error:  # Whatever went wrong, the finding matters more.
            cause = f"{path}: {error.strerror}" if isinstance(error, OSError) else error
            result.warnings = [*result.warnings, f"{kept.case.name!r} was not saved: {cause}"]
        else:
            kept.finding.saved = repeat_command(saved, Settings(target=target))


def many_hunts(ops: Sequence[dict[str, Any]], limits: Domain, in_every_dtype: bool) -> list[Case]:
    """A case for each op, which is given as a case's keys, in each dtype of `limits`.

    Where `limits` names none, they are all of the op's, or its usual one.
    """
    if limits.make or limits.grad:
        raise UsageError("--make and --grad describe one op, so they cannot go with several")
    wanted = set(map(dtypes.as_dtype, limits.dtype))
    if in_every_dtype and limits.budget is None and limits.calls is None:
        limits = replace(limits, calls=_CALLS_FOR_EACH)
    cases = []
    for keys in ops:
        op = find_op(keys["op"])
        chosen = [dtype for dtype in op.dtypes if dtype in wanted or not wanted]
        if not (wanted or in_every_dtype):
            chosen = sorted(chosen, key=lambda one: (one != dtypes.FLOAT32, one != dtypes.INT32))[
                :1
            ]
        for dtype in chosen:
            domain, params = replace(limits, dtype=(dtype.name,)), {"dtype": dtype.name}
            cases.append(Case(suite=SUITE, name=op.name, params=params, domain=domain, **keys))
    return cases
