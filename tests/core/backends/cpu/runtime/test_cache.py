"""The disk cache saves time, and can cost nothing but time."""

import shutil

import pytest

from tests.core.backends.cpu.processes import output_of, run, start

pytestmark = pytest.mark.slow

# It reaches all three kinds of entry: a Numba kernel, a scalar function and a routine.
_SCRIPT = """
    import sys
    import numpy as np
    from nd4py.core.backends.cpu.runtime import cache
    from nd4py.core.backends.engine import load_engine

    written, write = [], cache.write
    cache.write = lambda *entry: (written.append(1), write(*entry))
    sys.path.insert(0, sys.argv[1])
    sys.dont_write_bytecode = True
    import mine

    out = np.empty(1, np.float32)
    load_engine("cpu").map(mine.scalar, out, np.ones(1, np.float32))
    print(out[0], mine.compiled(1.0), "compiled" if written else "loaded")
"""
_MINE = """
import theirs
from nd4py.core.backends.cpu.runtime.compiling import kernel

def scalar(x):
    return theirs.plain(x) + 1.0

@kernel
def compiled(x):
    return theirs.jitted(x) + 1.0
"""
_THEIRS = """
from nd4py.core.backends.cpu.runtime.compiling import helper

FACTOR = {factor}

def plain(x):
    return x {operator} FACTOR

jitted = helper(plain)
"""


def _sources(folder, factor=2.0, operator="*"):
    (folder / "mine.py").write_text(_MINE)
    (folder / "theirs.py").write_text(_THEIRS.format(factor=factor, operator=operator))
    return folder


def _entries(cache):
    return sorted(path for path in cache.rglob("*") if path.is_file())


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """A cache that two processes have filled at once, and what they printed."""
    cache, sources = tmp_path_factory.mktemp("cache"), _sources(tmp_path_factory.mktemp("sources"))
    processes = [start(_SCRIPT, sources, ND4PY_CACHE_DIR=cache) for _ in range(2)]
    return cache, [output_of(process) for process in processes]


@pytest.fixture
def cache(filled, tmp_path):
    return shutil.copytree(filled[0], tmp_path / "cache")


def test_two_processes_fill_a_cold_cache(filled, tmp_path):
    cache, printed = filled
    assert "3.0 3.0 compiled" in printed and all(one.startswith("3.0 3.0") for one in printed)
    assert not [path for path in _entries(cache) if path.suffix]
    # The sources are in another folder now, which must not matter.
    assert run(_SCRIPT, _sources(tmp_path), ND4PY_CACHE_DIR=cache) == "3.0 3.0 loaded"


@pytest.mark.parametrize(("edit", "wanted"), [({"factor": 5.0}, 6.0), ({"operator": "+"}, 4.0)])
def test_an_edit_to_a_callee_in_another_file_is_seen(cache, tmp_path, edit, wanted):
    printed = run(_SCRIPT, _sources(tmp_path, **edit), ND4PY_CACHE_DIR=cache)
    assert printed == f"{wanted} {wanted} compiled"


def test_damaged_entries_are_compiled_again_and_replaced(cache, tmp_path):
    entries = _entries(cache)
    other = entries[0].read_bytes()
    damages = [
        lambda data: data[:-40] + bytes([data[-40] ^ 1]) + data[-39:],
        lambda data: other,
        lambda data: data[: len(data) // 2],
        lambda data: b"",
    ]
    for index, path in enumerate(entries):
        path.write_bytes(damages[index % len(damages)](path.read_bytes()))
    for outcome in ("compiled", "loaded"):
        assert run(_SCRIPT, _sources(tmp_path), ND4PY_CACHE_DIR=cache) == f"3.0 3.0 {outcome}"


# Root may write anywhere, until it gives up the capabilities that let it.
_AS_PLAIN_USER = """
    import ctypes, os, struct, tempfile

    if os.geteuid() == 0:
        version_3 = ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0))
        assert ctypes.CDLL(None).capset(version_3, ctypes.create_string_buffer(24)) == 0
    try:
        tempfile.mkstemp(dir=os.path.join(os.environ["ND4PY_CACHE_DIR"], "kernels"))
    except PermissionError:
        print("read-only", end=" ")
"""


@pytest.mark.parametrize(("factor", "wanted"), [(2.0, "3.0 3.0 loaded"), (5.0, "6.0 6.0 compiled")])
def test_a_read_only_cache_costs_only_time(cache, tmp_path, factor, wanted):
    before = _entries(cache)
    before[0].parent.chmod(0o555)
    printed = run(_AS_PLAIN_USER + _SCRIPT, _sources(tmp_path, factor), ND4PY_CACHE_DIR=cache)
    before[0].parent.chmod(0o755)
    assert (printed, _entries(cache)) == (f"read-only {wanted}", before)


def test_entries_that_can_be_neither_read_nor_replaced_cost_only_time(cache, tmp_path):
    for path in _entries(cache):
        path.unlink()
        path.mkdir()
    assert run(_SCRIPT, _sources(tmp_path), ND4PY_CACHE_DIR=cache) == "3.0 3.0 compiled"
    assert not _entries(cache)


def test_a_cache_that_cannot_be_made_costs_only_time(tmp_path):
    blocked = _sources(tmp_path) / "mine.py" / "cache"
    assert run(_SCRIPT, tmp_path, ND4PY_CACHE_DIR=blocked) == "3.0 3.0 compiled"
