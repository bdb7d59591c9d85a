"""Kernels share work between threads, and can be called from threads and forked children."""

import ctypes
import os
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from nd4py.core import OpError, ops
from nd4py.core.backends.cpu.runtime import memory, spin_wait, threads
from tests.core.backends.cpu.processes import run


def test_ranges_cover_the_work_on_several_threads():
    both = threading.Barrier(2, timeout=120)

    def part(start, stop):
        both.wait()
        return start, stop

    with threads.using_threads(2):
        assert threads.split(part, 101, 1e9, grain=8) == [(0, 48), (48, 101)]


def _as_task(function):
    task = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5)(function)
    return task, ctypes.cast(task, ctypes.c_void_p).value


@pytest.mark.parametrize("failing", [None, 0, 999])
def test_a_posted_task_is_covered_once_by_at_most_its_threads(failing):
    covered, workers = [], set()

    def part(one, two, start, stop):
        workers.add(threading.get_ident())
        covered.extend(range(one + start, one + stop))
        time.sleep(0.001)
        return failing not in range(start, stop)

    _task, address = _as_task(part)
    for helpers in (3, 1, 1, 2):
        covered.clear(), workers.clear()
        assert threads.post(address, 7, 0, 1000, 1e6, helpers) == (failing is None)
        assert sorted(covered) == list(range(7, 1007)) and len(workers) <= 1 + helpers


@pytest.mark.parametrize("delay", [0, 0.05])
def test_a_sleeping_thread_is_woken_for_a_long_posting(delay, monkeypatch):
    """However long the machine holds up the poster once it has woken that thread."""
    workers, both = set(), threading.Event()
    post, deadline = spin_wait.poster(), time.monotonic() + 30
    monkeypatch.setattr(threads._pool, "_post", lambda *words: time.sleep(delay) or post(*words))

    def part(*_):
        workers.add(threading.get_ident())
        if len(workers) == 2:
            both.set()
        return both.wait(deadline - time.monotonic())

    _task, address = _as_task(part)
    time.sleep(0.05)
    assert threads.post(address, 0, 0, 100, 1e9, 1)


def test_an_error_on_any_thread_reaches_the_caller():
    with threads.using_threads(2), pytest.raises(ZeroDivisionError):
        threads.run_each(lambda x: 1 / x, [(1,), (0,), (2,)])


def test_the_variable_caps_the_threads(monkeypatch):
    with threads.using_threads(None):
        monkeypatch.setenv("ND4PY_THREADS", "1")
        assert threads.share_count(1e9) == 1
        monkeypatch.setenv("ND4PY_THREADS", "many")
        with pytest.raises(OpError, match="ND4PY_THREADS"):
            threads.share_count(1e9)


def test_several_python_threads_call_at_once():
    def work(seed):
        for size in (8, 40, 1400, 8, 8, 1400, 1400):
            x = np.full((size, size), seed, np.float32)
            rows = ops.reduce_sum(ops.add(x, x), axis=1)
            assert (ops.matmul(x[:8], rows[:, None]) == 2 * (seed * size) ** 2).all()

    with threads.using_threads(2), ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [1, 2, 0.5, -1] * 2))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_forked_child_compiles_and_uses_threads():
    script = """
        import os, signal, threading
        import numpy as np
        from nd4py.core import ops
        from nd4py.core.backends.cpu.runtime import threads

        threads.set_thread_count(2)
        x = np.zeros(1 << 22, np.float32)
        ops.exp(x)
        busy = threading.Thread(target=lambda: [ops.exp(x) for _ in range(50)])
        busy.start()
        if not (child := os.fork()):
            signal.alarm(120)
            is_right = (ops.exp(x) == 1).all() and not ops.tanh(x).any()
            os._exit(0 if is_right and threading.active_count() == 2 else 1)
        busy.join()
        print(os.waitpid(child, 0)[1], ops.exp(x).min())
    """
    assert run(script) == "0 1.0"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
@pytest.mark.parametrize("module", ["catalog/__init__", "numba/__init__", "replay", "spin_wait"])
def test_a_fork_waits_for_an_import_in_another_thread(module):
    script = """
        import os, signal, sys, threading, time
        import numpy as np
        from nd4py.core import ops, set_thread_count

        def dawdle(event, arguments):
            path = getattr(arguments[0], "co_filename", "") if event == "exec" else ""
            if path.endswith(f"/{sys.argv[1]}.py") and not importing.is_set():
                importing.set()
                time.sleep(0.3)

        def work():
            return min(ops.exp(np.zeros(1 << 22, np.float32)).min() for _ in range(3))

        importing = threading.Event()
        set_thread_count(2)
        sys.addaudithook(dawdle)
        threading.Thread(target=work).start()
        assert importing.wait(120)
        if not (child := os.fork()):
            signal.alarm(60)
            os._exit(int(work() != 1))
        print(os.waitpid(child, 0)[1])
    """
    assert run(script, module) == "0"


def test_memory_is_reused_only_when_no_view_is_left():
    form = (777, 1001), np.dtype(np.float32)
    first = memory.empty(*form)
    address, view = first.ctypes.data, first.T[3:].view(np.int32)
    exported = memoryview(view)
    del first, view
    assert not np.may_share_memory(second := memory.empty(*form), exported)
    del exported
    assert memory.empty(*form).ctypes.data == address != second.ctypes.data


def test_huge_memory_is_reused_and_soon_given_back(monkeypatch):
    form = (200 << 20,), np.dtype(np.uint8)
    monkeypatch.setattr(memory, "_HUGE_SECONDS", 600)
    first = memory.empty(*form)
    owner = weakref.ref(first.base)
    assert memory.empty(*form).base is not owner()
    del first
    monkeypatch.setattr(memory, "_HUGE_SECONDS", 0.01)
    again = memory.empty(*form)
    assert again.base is owner()
    del again
    deadline = time.monotonic() + 120
    while owner() is not None:
        assert time.monotonic() < deadline
        time.sleep(0.01)
