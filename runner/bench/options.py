"""What a benchmark is asked to do."""

from dataclasses import dataclass

# Seconds, in which a gate of 5% decides nearly every case on a shared machine.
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

    @property
    def compares(self) -> bool:
        return bool(self.vs) or self.against is not None or self.baseline is not None

    @property
    def gates(self) -> bool:
        return self.fail_slower is not None or self.fail_unsure
