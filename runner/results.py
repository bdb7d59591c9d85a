"""What a run found. These records are the JSON report, field for field."""

import json
import math
import os
from collections import Counter
from statistics import geometric_mean
from typing import Annotated, Any, Literal, TypeAlias

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

FORMAT = 1

Kind: TypeAlias = Literal["run", "check", "bench"]
Status: TypeAlias = Literal["passed", "failed", "error", "skipped", "xfailed"]
FailureKind: TypeAlias = Literal[
    "mismatch",
    "shape",
    "dtype",
    "overrun",
    "unwritten",
    "mutated-input",
    "nondeterministic",
    "gradient",
    "not-raised",
    "unexpected-pass",
    "exception",
    "crash",
    "timeout",
    "slower",
    "impossible-time",
    "inconclusive",
    "usage",
]
MISREAD_KINDS = ("mismatch", "shape", "dtype", "gradient", "exception")
"""The failures that a right kernel shows when it is taken for something else."""
Count: TypeAlias = Annotated[int, Meta(ge=0)]


class ReportError(ValueError):
    """A report that cannot be read, written or joined with another."""


class ErrorMap(Struct, kw_only=True):
    """Where the wrong elements lie. Columns span the last axis, and rows all the others."""

    shape: list[Count]
    cells: list[list[float]]
    """The share of each block's elements that are wrong, from 0 to 1."""


class Element(Struct, kw_only=True):
    """One wrong element of a result."""

    index: list[int]
    got: bool | int | float
    wanted: bool | int | float
    error: float
    bound: float


class Failure(Struct, kw_only=True, omit_defaults=True):
    """Why a case did not pass, and where."""

    kind: FailureKind
    message: str
    array: str | None = None
    """Which one is at fault: `output 0`, `input 1` or a name."""
    index: list[int] | None = None
    """The logical index of the first wrong element."""
    buffer_index: int | None = None
    """Its place in the array's buffer, padding counted. Outside the buffer for a guard cell."""
    got: bool | int | float | None = None
    wanted: bool | int | float | None = None
    error: float | None = None
    bound: float | None = None
    unit: Literal["absolute", "ulps"] = "absolute"
    """Of `error` and `bound`."""
    worst: Element | None = None
    """The element that is farthest beyond its bound, where that is not the first wrong one."""
    wrong: Count | None = None
    total: Count | None = None
    map: ErrorMap | None = None
    call: str | None = None
    """The op with its inputs' dtypes, shapes and storage, and its arguments."""
    trace: str | None = None
    """Where an exception or a crash came from, after the exceptions that led to it."""
    hints: list[str] = []
    """Another reading under which the kernel passed, and what the op's name means elsewhere."""

    @property
    def worst_in_words(self) -> str:
        """A sentence on the worst element, or "" if that is the first wrong one."""
        worst = self.worst
        if worst is None:
            return ""
        text = f"{worst.index} is {worst.got}, wanted {worst.wanted}"
        if math.isfinite(worst.error) and worst.bound:
            unit = " ULPs" if self.unit == "ulps" else ""
            text += f": off by {worst.error:.3g}{unit}, {worst.bound:.3g} allowed"
        return text

    @property
    def account(self) -> str:
        """The message and all its details as plain text, for JUnit and assertions."""
        worst = f"The worst element: {self.worst_in_words}" if self.worst else None
        return "\n".join(filter(None, [self.message, worst, self.trace, *self.hints]))


class Evidence(Struct, kw_only=True, omit_defaults=True):
    """How many elements a pass judged, and how small an error it would have seen."""

    judged: Count
    """The elements that exist, are specified, and where a wrong value would have been seen."""
    resolution: float | None = None
    """The smallest relative error of a whole result that would have failed. 0 if it is exact."""

    def __str__(self) -> str:
        judged = f"{self.judged:,} element{'s' if self.judged != 1 else ''} judged"
        if self.resolution is None:
            return judged
        error = f"a relative error of {self.resolution:.2g}" if self.resolution else "any error"
        return f"{judged}; {error} would have failed"


class Timing(Struct, kw_only=True, omit_defaults=True):
    """One contender's time for one call, in seconds."""

    median: float
    low: float
    high: float
    samples: list[float]
    bounded: bool = True
    """False with too few samples for an interval. `low` and `high` are then the extremes."""
    calls: Count = 1
    """How many calls each sample is the mean of."""
    compile_seconds: float = 0.0
    warmup_seconds: float = 0.0
    peak_bytes: Count = 0
    """The memory that one call takes beyond its arrays, a returned result included."""
    least_bytes: Count = 0
    """What no sound kernel could avoid reading or writing for this result."""
    launch_seconds: float | None = None
    """On a GPU, what the host spends on starting one call."""
    replayed: bool = False
    """On a GPU, whether the samples are replays of a CUDA graph, which leave the launches out."""
    gflops: float | None = None
    gbps: float | None = None
    share: float | None = None
    """Of this machine's roofline: the least possible time over this one."""
    suspect: bool = False
    """Above the roofline of its threads, though within what the whole machine can do."""
    error: float | None = None
    """The norm of its errors over that of the exact result, for the worst of its outputs."""
    outside_bound: str | None = None
    """How a peer fails that is merely imprecise. It is left out of gates and of the means."""


class Ratio(Struct, kw_only=True, omit_defaults=True):
    """The peer's time over ours, so above 1 we are faster."""

    value: float
    low: float
    high: float
    verdict: Literal["faster", "slower", "same", "unsure"]
    gate: Literal["passed", "slower", "unsure"] | None = None
    """Under `--fail-slower`: whether we are shown to be within it, or beyond it."""
    resolution: float | None = None
    """Under `--fail-slower`: the least slowdown, in percent, that this interval would fail."""
    pairs: list[float] = []
    """Against a revision: the ratio in each pair of processes, which the interval is across."""


class Workload(Struct, kw_only=True, omit_defaults=True):
    """What was timed, and how."""

    contender: str
    """Which of the timings is ours."""
    is_kernel: bool = False
    """Whether that is the user's kernel, and not the target's own."""
    call: str
    """The op with its inputs and arguments."""
    dtype: str
    flops: float | None = None
    bytes: Count
    read_bytes: Count
    threads: Count
    cold: bool = False
    on_device: bool = False
    peak_bytes: Count = 0
    """The arrays, and what our call takes beyond them."""
    peak_gflops: float | None = None
    """This machine's limit for the dtype."""
    peak_gbps: float | None = None
    """This machine's limit for this many bytes, which may fit a cache."""
    yardstick: float | None = None
    """Seconds for a fixed task after our fastest samples. It shows drift between two reports."""
    weight: float = 1.0
    """How many times the case counts in the totals."""


class Finding(Struct, kw_only=True, omit_defaults=True):
    """One fault that a hunt found, shrunk."""

    failure: Failure
    case: str
    """The suite case that repeats it, as YAML."""
    explanation: list[str] = []
    saved: str | None = None
    """The command that runs the case, where it was saved."""


class Coverage(Struct, kw_only=True, omit_defaults=True):
    """What a hunt tried."""

    calls: Count
    hazards: dict[str, list[str]] = {}
    """By kind: dtypes, shapes, sizes, storage, values and arguments."""
    left_out: list[str] = []


class Result(Struct, kw_only=True, omit_defaults=True):
    """The outcome of one case."""

    id: str
    suite: str
    name: str = ""
    """Shared by the points of one matrix."""
    op: str | None
    target: str
    params: dict[str, Any]
    status: Status
    seconds: float
    compile_seconds: float
    failure: Failure | None = None
    repro: str = ""
    reason: str | None = None
    """Why it was skipped, or is expected to fail."""
    warnings: list[str] = []
    printed: str = ""
    """The end of what a failing kernel printed."""
    evidence: Evidence | None = None
    libraries: dict[str, str] = {}
    """The versions of the packages that the kernel imported."""
    file: str | None = None
    line: int | None = None

    timings: dict[str, Timing] = {}
    ratios: dict[str, Ratio] = {}
    gaps: dict[str, str] = {}
    """Why a contender has no figure."""
    workload: Workload | None = None

    findings: list[Finding] = []
    coverage: Coverage | None = None

    @property
    def is_bad(self) -> bool:
        return self.status in ("failed", "error")

    @property
    def cause(self) -> str:
        """One word for why it did not pass, to head a report's entry."""
        if self.failure and (self.status == "failed" or self.failure.kind == "inconclusive"):
            return self.failure.kind
        return self.status

    @property
    def own_timing(self) -> Timing | None:
        return self.timings.get(self.workload.contender) if self.workload else None


class Overall(Struct, kw_only=True):
    """How we compare with one peer, over the cases in which it has a figure within the bound."""

    cases: Count
    mean: float
    """The geometric mean of the ratios."""
    low: float
    """The mean of the intervals' lower ends. They share one risk, so all of them hold at once."""
    high: float
    our_seconds: float
    """The sum of our times, each multiplied by its case's `weight`."""
    their_seconds: float

    @classmethod
    def by_peer(cls, cases: list[Result]) -> dict[str, "Overall"]:
        rows: dict[str, list[tuple[float, ...]]] = {}
        for case in cases:
            for name, ratio in case.ratios.items():
                ours, theirs = case.own_timing, case.timings.get(name)
                if case.workload and ours and theirs and not theirs.outside_bound:
                    times = (case.workload.weight * each.median for each in (ours, theirs))
                    if min(ends := (ratio.value, ratio.low, ratio.high)) > 0:
                        rows.setdefault(name, []).append((*ends, *times))
        return {name: cls._of(*zip(*each, strict=True)) for name, each in rows.items()}

    @classmethod
    def _of(cls, *columns: tuple[float, ...]) -> "Overall":
        mean, low, high = map(geometric_mean, columns[:3])
        ours, theirs = map(sum, columns[3:])
        count = len(columns[0])
        return cls(
            cases=count, mean=mean, low=low, high=high, our_seconds=ours, their_seconds=theirs
        )


class Summary(Struct, kw_only=True):
    """The number of cases with each status, and the time that the run took."""

    passed: Count = 0
    failed: Count = 0
    errors: Count = 0
    skipped: Count = 0
    xfailed: Count = 0
    seconds: float = 0.0
    peers: dict[str, Overall] | UnsetType = UNSET
    """In a benchmark that has ratios."""

    @classmethod
    def of(cls, cases: list[Result], seconds: float = 0.0) -> "Summary":
        counts: dict[str, int] = Counter(case.status for case in cases)
        peers = Overall.by_peer(cases) or UNSET
        return cls(errors=counts.pop("error", 0), **counts, seconds=seconds, peers=peers)


class Shard(Struct, kw_only=True):
    """Which share of a run a report holds. `nd4py merge` needs it."""

    index: Annotated[int, Meta(ge=1)]
    count: Annotated[int, Meta(ge=1)]
    plan: str
    """A digest of the cases of all shards together."""
    positions: list[Count]
    """Where each of this shard's cases stands among them."""


class Report(Struct, kw_only=True, omit_defaults=True):
    """The results of one run of `run`, `check` or `bench`."""

    format: int
    kind: Kind
    seed: int
    environment: dict[str, Any]
    summary: Summary
    cases: list[Result]
    interrupted: bool = False
    not_run: Count = 0
    """Cases that were selected, and left when the run stopped early."""
    shard: Shard | None = None
    notes: list[str] = []
    """What a reader should know, such as an id that is not there, or how a baseline differs."""

    @property
    def libraries(self) -> dict[str, str]:
        """The libraries of all the cases. Shards from other machines may differ in a version."""
        versions: dict[str, dict[str, None]] = {}
        for case in self.cases:
            for name, version in case.libraries.items():
                versions.setdefault(name, {})[version] = None
        return {name: " and ".join(versions[name]) for name in sorted(versions)}

    @property
    def exit_code(self) -> int:
        if self.interrupted:
            return 130
        if any(case.failure and case.failure.kind == "usage" for case in self.cases):
            return 2
        if any(case.is_bad for case in self.cases):
            return 1
        return 5 if all(case.status == "skipped" for case in self.cases) else 0


def encode_report(report: Report) -> bytes:
    """Strict JSON, with a line for each case."""
    head = _encode(msgspec.structs.replace(report, cases=[]))
    before, _, after = head.rpartition(b'"cases":[]')
    cases = b",\n".join(map(_encode, report.cases))
    return b'%s"cases":[\n%s\n]%s\n' % (before, cases, after)


def read_report(path: str | os.PathLike[str]) -> Report:
    try:
        with open(path, "rb") as file:
            saved = json.loads(file.read())
    except OSError as error:
        raise ReportError(f"{path}: cannot be read: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ReportError(f"{path}: is not a whole JSON report: {error}") from None
    if not isinstance(saved, dict) or "format" not in saved:
        raise ReportError(f"{path}: is not an nd4py report")
    if saved["format"] != FORMAT:
        raise ReportError(f"{path}: has format {saved['format']!r}, and this nd4py reads {FORMAT}")
    try:
        return msgspec.convert(saved, Report, strict=False)  # lax, to read "nan" and "inf"
    except (msgspec.ValidationError, UnicodeError) as error:
        raise ReportError(f"{path}: is not an nd4py report: {error}") from None


def _encode(record: Struct) -> bytes:
    fields = msgspec.to_builtins(record, enc_hook=str)
    if "timings" in fields:  # a timed case has both, even when it had no peer
        fields.setdefault("ratios", {})
    return msgspec.json.encode(_strict(fields))


def _strict(value: Any) -> Any:
    if isinstance(value, str):
        # A path or a kernel's message may hold lone surrogates, which UTF-8 cannot.
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, dict):
        return {key: _strict(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(entry) for entry in value]
    return value
