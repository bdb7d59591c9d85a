"""Where a model's time goes, op by op, and what the user's kernels would save of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nd4py.reports.bench import figures
from nd4py.runner.results import Report, Result, Timing

_EAGER = "eager"
# The built-in suite and a kernel from flags have this name. Their cases add up to no model.
_NO_MODEL = "bench"


@dataclass
class Row:
    """The calls of one op, each case counted as often as its weight says."""

    op: str
    calls: float = 0
    seconds: float = 0
    kernel: str | None = None
    """The user's kernel for this op, if it was timed."""
    saved: float = 0
    least_saved: float = 0
    most_saved: float = 0
    faults: int = 0
    """The cases that failed, and so have no time."""

    def add(self, case: Result, base: Timing) -> None:
        ours = case.own_timing
        assert case.workload and ours
        weight = case.workload.weight
        self.calls += weight
        self.seconds += weight * base.median
        if case.workload.is_kernel:
            self.kernel = case.workload.contender
            self.saved += weight * (base.median - ours.median)
            self.least_saved += weight * (base.low - ours.high)
            self.most_saved += weight * (base.high - ours.low)

    @property
    def has_saving(self) -> bool:
        return self.kernel is not None and not self.faults


@dataclass
class Profile:
    """One suite at one thread count, as `base` computes it."""

    name: str
    base: str
    rows: list[Row]
    """The longest first."""
    left_out: int

    @property
    def seconds(self) -> float:
        return sum(row.seconds for row in self.rows)

    @property
    def title(self) -> str:
        return f"Where the time of {self.name} goes: {figures.seconds(self.seconds)} on {self.base}"

    @property
    def headings(self) -> tuple[str, ...]:
        has_kernel = any(row.has_saving for row in self.rows)
        return ("Calls", "Time", "Share", *(("Yours", "Saves") if has_kernel else ()))

    def cells(self, row: Row) -> tuple[str, ...]:
        cells = (f"{row.calls:,.10g}", figures.seconds(row.seconds), self._share(row.seconds))
        if row.has_saving:
            return (*cells, figures.seconds(row.seconds - row.saved), self._share(row.saved))
        return cells

    def remarks(self) -> Iterator[str]:
        saving = [row for row in self.rows if row.has_saving]
        for row in self.rows:
            if row.has_saving:
                yield f"{row.kernel} {self._saving([row])}"
            elif row.kernel:
                yield f"{row.kernel} saves nothing yet, as {row.faults} of its cases did not pass."
        if len(saving) > 1:
            yield f"Together they {self._saving(saving)}"
        if self.left_out:
            cases = f"{self.left_out} case{'s' * (self.left_out > 1)}"
            yield f"The total leaves out {cases} without a figure for {self.base}."

    def _saving(self, rows: Sequence[Row]) -> str:
        saved = sum(row.saved for row in rows)
        ends = sum(row.least_saved for row in rows), sum(row.most_saved for row in rows)
        verb, sign = ("save", 1) if saved >= 0 else ("add", -1)
        low, high = sorted(sign * end for end in ends)
        return (
            f"would {verb} {figures.seconds(abs(saved))}, which is {self._share(abs(saved))} of "
            f"the whole ({self._share(low)} to {self._share(high)})."
        )

    def _share(self, seconds: float) -> str:
        return f"{seconds / self.seconds:.1%}"


def profiles(report: Report) -> Iterator[Profile]:
    """One for each suite that has weights or several ops, at each of its thread counts."""
    groups: dict[tuple[str, object], list[Result]] = {}
    for case in report.cases if report.kind == "bench" else ():
        if case.suite != _NO_MODEL and not figures.is_gone(case):
            groups.setdefault((case.suite, case.params.get("threads")), []).append(case)
    for (suite, threads), cases in groups.items():
        profile = _profile(suite if threads is None else f"{suite}[threads={threads}]", cases)
        is_weighted = any(case.workload and case.workload.weight != 1 for case in cases)
        if profile.seconds > 0 and (is_weighted or len(profile.rows) > 1):
            yield profile


def _profile(name: str, cases: Sequence[Result]) -> Profile:
    # The first peer is what runs the model today. Without one, that is the target.
    peers = (peer for case in cases for peer in case.ratios if peer in case.timings)
    base = next((peer for peer in peers if peer not in (_EAGER, "baseline")), cases[0].target)
    rows: dict[str, Row] = {}
    left_out = 0
    for case in cases:
        op = case.op or case.name
        row = rows.setdefault(op, Row(op))
        # A module has no op for a peer to run, and its own code stands for it.
        timing = case.timings.get(base) or case.timings.get(_EAGER)
        if timing and case.own_timing:
            row.add(case, timing)
        else:
            left_out += 1
            row.faults += case.is_bad and not case.own_timing
    timed = sorted((row for row in rows.values() if row.calls), key=lambda row: -row.seconds)
    return Profile(name, base, timed, left_out)
