"""What tests in several areas share."""

import hashlib
import os
from itertools import chain, repeat
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
SEED = int(os.environ.get("TEST_SEED") or 0)
"""Chooses which points of a long sweep are run. It changes no point's inputs."""

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the outside test data is absent")


def shuffled(things, purpose):
    """`things` in an order that depends only on their names, the seed and `purpose`.

    So a new op or kernel displaces at most one member of a sample.
    """
    return sorted(
        things, key=lambda one: hashlib.sha256(f"{SEED} {purpose} {one}".encode()).digest()
    )


def sample_marks(names, purpose, quick, slow):
    """By name, the marks that run `quick` of them by default and `slow` more in CI.

    The rest are left to `--exhaustive`.
    """
    tiers = chain(repeat((), quick), repeat((pytest.mark.slow,), slow))
    tiers = chain(tiers, repeat((pytest.mark.exhaustive,)))
    return dict(zip(shuffled(names, purpose), tiers, strict=False))


def some(things):
    """`things` as a list, for a loop of assertions that must not pass by having nothing to do."""
    __tracebackhide__ = True
    things = list(things)
    assert things, "there is nothing to loop over"
    return things
