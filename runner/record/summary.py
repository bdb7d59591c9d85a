"""What a recording found, op by op."""

from collections.abc import Sequence
from dataclasses import dataclass

from nd4py.runner.record.calls import Counted, Unmapped
from nd4py.runner.record.naming import name_of


@dataclass
class Share:
    """One op's part of a model."""

    op: str
    place: str
    cases: int
    """0 if it is not mapped."""
    calls: int
    of_calls: float
    of_flops: float
    reason: str


@dataclass
class Summary:
    suite: str
    mapped: list[Share]
    unmapped: list[Share]
    notes: list[str]
    status: int | None
    """The exit status of the model's process, or `None` after an interrupt."""
    cases: int = 0
    values: str | None = None
    """The folder, if real values were asked for."""
    cases_with_values: int = 0
    value_bytes: int = 0
    value_cap: int = 0


def shares_of(calls: Sequence[Counted]) -> list[Share]:
    """Each op's part of the model, heaviest first."""
    all_calls = sum(call.weight for call in calls)
    all_flops = sum(call.weight * call.flops for call in calls) or 1
    by_op: dict[tuple[str, str, bool], list[Counted]] = {}
    for call in calls:
        reason = call.case.reason if isinstance(call.case, Unmapped) else ""
        by_op.setdefault((call.subject, reason, isinstance(call.case, dict)), []).append(call)
    shares = []
    for (op, reason, is_mapped), alike in by_op.items():
        made = sum(call.weight for call in alike)
        share = Share(
            op=op,
            place=name_of(dict.fromkeys(place for call in alike for place in call.places)),
            cases=len(alike) * is_mapped,
            calls=made,
            of_calls=made / all_calls,
            of_flops=sum(call.weight * call.flops for call in alike) / all_flops,
            reason=reason,
        )
        shares.append(share)
    return sorted(shares, key=lambda share: (-share.of_flops, -share.calls))
