"""The two reasons for which `assert_computes` raises, which a test must not take for each other."""

import pytest


def accused():
    return pytest.raises(AssertionError, match=r"^(?!inconclusive)")


def inconclusive():
    """Nothing is held against the result, and nothing in it is evidence."""
    return pytest.raises(AssertionError, match=r"^inconclusive")
