"""What holds for a whole run."""

from dataclasses import dataclass

DEFAULT_TIMEOUT = 60.0  # Seconds for one call: far beyond a sound kernel, and bearable for a hang.


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The settings that every case of a run shares. They travel to its workers."""

    target: str = "cpu"
    seed: int = 0
    timeout: float | None = None
    """Seconds for one call of a kernel, in a case that sets none of its own, if the user said."""
    is_suspect: bool = False
    """Whether a search has shown the kernel wrong, and is now shrinking that failure."""
    grace: float | None = None
    """Further seconds for the first call of a new form, in place of the usual."""
    dump: str | None = None
    """The folder that each case's arrays are saved in."""
    save: str | None = None
    """The suite that hunts add their findings to."""
    xfail: bool = False
    """Whether they are added as known findings."""
    configured: frozenset[str] = frozenset()
    """The flags that `pyproject.toml` gives other defaults, so that a repeat must spell them."""


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which cases run."""

    keywords: tuple[str, ...] = ()
    ids: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    exclude_tags: tuple[str, ...] = ()
    last_failed: bool = False
    sample: int | None = None
    shard: tuple[int, int] | None = None
    exit_first: bool = False


@dataclass(frozen=True, kw_only=True)
class Spread:
    """Where the workers are."""

    jobs: int | None = None
    scheduler: str | None = None


@dataclass(frozen=True, kw_only=True)
class Outputs:
    """The paths of the reports to write. `-` is standard output."""

    json: str | None = None
    junit: str | None = None
    html: str | None = None
    benchmark_action: str | None = None
