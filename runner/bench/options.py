"""What a benchmark is asked to do."""

import shlex
from dataclasses import dataclass

DEFAULT_BUDGET = 1.5


@dataclass(frozen=True, kw_only=True)
class Options:
    """The flags of `nd4py bench`. A case's own `threads`, `cold` and `fail_slower` win."""

    vs: tuple[str, ...] = ()
    against: str | None = None
    baseline: str | None = None
    threads: tuple[tuple[int, ...], ...] = ()
    cold: bool = False
    fail_slower: float | None = None
    fail_unsure: bool = False
    budget: float = DEFAULT_BUDGET
    configured: frozenset[str] = frozenset()
    """The flags that `pyproject.toml` gives other defaults, so that a repeat must spell them."""

    @property
    def compares(self) -> bool:
        return bool(self.vs) or self.against is not None or self.baseline is not None

    def as_flags(self) -> str:
        is_usual = self.budget == DEFAULT_BUDGET and "budget" not in self.configured
        valued = [
            *(("--vs", name) for name in self.vs),
            ("--against", self.against),
            ("--baseline", self.baseline),
            *(("--threads", ",".join(map(str, counts))) for counts in self.threads),
            ("--fail-slower", None if self.fail_slower is None else f"{self.fail_slower:g}"),
            ("--budget", None if is_usual else f"{self.budget:g}"),
        ]
        words = [word for flag, value in valued if value is not None for word in (flag, value)]
        return shlex.join(words + ["--cold"] * self.cold + ["--fail-unsure"] * self.fail_unsure)
