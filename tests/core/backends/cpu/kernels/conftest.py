import numpy as np
import pytest

from nd4py.core.backends.cpu.runtime.memory import aligned_empty
from nd4py.core.backends.cpu.tiling import launches

_GUARD = 1 << 16


@pytest.fixture(autouse=True)
def guarded_workspaces(monkeypatch):
    """Threads' workspaces adjoin, so a kernel must keep within what it has asked for."""
    guards = []

    def check_guards():
        while guards:
            assert (guards.pop() == 0xA5).all()

    def workspace(size):
        check_guards()
        room = aligned_empty((size + _GUARD,), np.dtype(np.uint8))
        room[size:] = 0xA5
        guards.append(room[size:])
        return room[:size]

    monkeypatch.setattr(launches, "workspace", workspace)
    yield
    check_guards()
