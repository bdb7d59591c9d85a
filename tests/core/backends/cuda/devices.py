"""Where the CUDA tests run: in the simulator, and on a GPU if there is one."""

import pytest

from nd4py.core.backends.cuda.availability import why_unavailable


def needs(target):
    reason = why_unavailable(target)
    return pytest.mark.skipif(reason is not None, reason=reason or "")


def points(*values, name, on_gpu=True, simulated=True):
    """A test's parameters for both devices. Where the flag is false, it is in the long sweep."""
    return [
        pytest.param(
            target,
            *values,
            id=f"{label}-{name}",
            marks=[needs(target), *([] if is_quick else [pytest.mark.exhaustive])],
        )
        for target, label, is_quick in [
            ("cuda-sim", "simulated", simulated),
            ("cuda", "on_gpu", on_gpu),
        ]
    ]
