"""What `nd4py check` does: one hunt that may be saved, or a hunt for each op and dtype."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from nd4py.core.arrays import dtypes
from nd4py.core.declare import find_op
from nd4py.runner.check.hunt import Hunt
from nd4py.runner.check.shrink.saving import require_savable
from nd4py.runner.errors import UsageError
from nd4py.runner.results import Result
from nd4py.runner.scheduling.session import Session
from nd4py.runner.targets.target import left_out
from nd4py.suites.model.case import Case, Domain

SUITE = "check"
_USUAL = ("float32", "int32")
_CALLS_FOR_EACH = 300  # About three first rounds, which keeps a hunt of every op affordable.


def check_one(session: Session, case: Case, results: list[Result], exit_first: bool) -> None:
    """Runs one hunt, adds its result to `results` and saves its findings, even if interrupted."""
    require_savable(session.settings.save)
    hunt = Hunt(case, session.worker(), session.settings)
    try:
        hunt.run(exit_first)
    finally:
        results.append(hunt.saved_result())


def many_hunts(
    ops: Sequence[dict[str, Any]], limits: Domain, session: Session, every: bool, are_named: bool
) -> tuple[list[Case], list[str]]:
    """A hunt for each op, given as a case's keys, in each dtype that the target has; and notes.

    Where `limits` names no dtype, an op gets its usual one, or with `every` all of them. One that
    the user named gets a hunt in any case, which is skipped with the reason.
    """
    if limits.make or limits.grad:
        raise UsageError("--make and --grad describe one op, so they cannot go with several")
    if every and limits.budget is None and limits.calls is None:
        limits = replace(limits, calls=_CALLS_FOR_EACH)
    wanted = {dtypes.as_dtype(name).name for name in limits.dtype}
    declared, cases = session.declarations([keys["op"] for keys in ops]), []
    for keys in ops:
        op, one = find_op(keys["op"]), declared[keys["op"]]
        asked = [dtype.name for dtype in op.dtypes if dtype.name in wanted or not wanted]
        if are_named and not asked:
            raise UsageError(
                f"{op.name} takes {', '.join(map(str, op.dtypes))}: add such a --dtype"
            )
        had = () if isinstance(one, str) else one.dtype if one else asked
        chosen = [name for name in asked if name in had] or asked[:are_named]
        if not (wanted or every):
            chosen = [next(name for name in (*_USUAL, *chosen) if name in chosen)]
        for name in chosen:
            domain, params = replace(limits, dtype=(name,)), {"dtype": name}
            cases.append(Case(suite=SUITE, name=op.name, params=params, domain=domain, **keys))
    target, said = session.settings.target, "" if are_named else left_out(declared.values())
    note = f"Ops left out: {said}. `nd4py ops --target {target}` lists what {target} has."
    return cases, [note] if said else []
