"""Waiting without sleeping, for the short gaps in which waking up would cost more than the work.

A thread that waits so watches a board of words. Work that is all machine code is posted there, and
changes hands in a microsecond, without the GIL.
"""

import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from nd4py.core.arrays.dtypes import INT64
from nd4py.core.backends.cpu.runtime.board import LINGER_NANOSECONDS, Word
from nd4py.core.backends.cpu.runtime.compiling import kernel
from nd4py.core.backends.cpu.simd import (
    Pointer,
    Value,
    Variable,
    as_value,
    maximum,
    minimum,
    staged,
    when,
)
from nd4py.core.backends.cpu.simd.values import builder

# The thread that gave the signal still holds the GIL. Asking for it too soon means sleeping anyway.
_GIL_NANOSECONDS = 6_000
_WORD = ir.IntType(64)
_TASK = ir.FunctionType(_WORD, [_WORD] * 4)


@cache
def lingerer() -> Callable[[int, int], None]:
    """Takes a board's address and a number, and returns soon after it has had that many signals.

    Meanwhile it helps with what is posted. It gives up once it has been idle for a moment.
    """
    return partial(_linger.compile((types.int64,) * 3), time.CLOCK_MONOTONIC)


@cache
def poster() -> Callable[..., int]:
    """Takes a board's address, a number of helpers, and the words from `Word.TASK` on."""
    return _post.compile((types.int64,) * 7)


@kernel(_nrt=False)
def _linger(clock: int, board: int, wanted: int) -> None:
    _watch(clock, board, wanted)


@kernel(_nrt=False)
def _post(board: int, seats: int, task: int, one: int, two: int, count: int, least: int) -> int:
    return _lead(board, seats, (task, one, two, count, least))


@staged
def _watch(clock: Value, address: Value, wanted: Value) -> None:
    board = _Board(address)
    board.add(Word.WATCHERS, 1)
    deadline = Variable(_now(clock) + LINGER_NANOSECONDS)

    def stays() -> Value:
        # In this order, since a posting stops being due only once it has seats.
        has_reason = (_now(clock) < deadline.value) | (board[Word.IS_DUE] != 0) | board.has_room()
        return (board[Word.SIGNALS] < wanted) & has_reason

    for _ in _polling(stays):
        with when(board.has_room()):
            # The seats are read again after this, so the poster cannot have left unawares.
            earlier = board.add(Word.VISITORS, 1)
            with when(earlier < board[Word.SEATS]):
                board.work()
                deadline.value = _now(clock) + LINGER_NANOSECONDS
            board.add(Word.VISITORS, -1)
    board.add(Word.WATCHERS, -1)
    pause = _now(clock) + _GIL_NANOSECONDS
    for _ in _polling(lambda: _now(clock) < pause):
        pass


@staged
def _lead(address: Value, seats: Value, posting: tuple[Value, ...]) -> Value:
    """Works on the task too, so it never waits for a sleeper. Gives 0 if any part failed."""
    board, succeeded = _Board(address), Variable(0)
    was_free = board.swap(Word.IS_TAKEN, 1) == 0
    with when(was_free):
        words = *posting, seats + 1, 0, 0, seats
        for word, value in zip(range(Word.TASK, Word.SEATS + 1), words, strict=True):
            board.swap(word, value)
    board.swap(Word.IS_DUE, 0)
    with when(was_free):
        board.work()
        board.swap(Word.SEATS, 0)
        for _ in _polling(lambda: board[Word.VISITORS] > 0):
            pass
        succeeded.value = board[Word.FAILURES] == 0
        board.swap(Word.IS_TAKEN, 0)
    with when(~was_free):  # Another thread has the helpers.
        succeeded.value = _run(*posting[:3], as_value(0), posting[3])
    return succeeded.value


class _Board:
    """Every access is atomic, and all threads see them in one order."""

    def __init__(self, address: Value) -> None:
        self._words = Pointer(builder().inttoptr(address.ir, _WORD.as_pointer()), INT64)

    def __getitem__(self, word: int) -> Value:
        return Value(builder().load_atomic((self._words + int(word)).address, "seq_cst", 8), INT64)

    def add(self, word: int, amount: Any) -> Value:
        """Gives what the word held before, as does `swap`."""
        return self._change("add", word, amount)

    def swap(self, word: int, value: Any) -> Value:
        return self._change("xchg", word, value)

    def has_room(self) -> Value:
        """Whether a posting has a free seat, and work left for it."""
        return (self[Word.VISITORS] < self[Word.SEATS]) & (self[Word.NEXT] < self[Word.COUNT])

    def work(self) -> None:
        """Claims ranges that shrink toward the end, so that all threads finish together."""
        count = self[Word.COUNT]
        for _ in _while(lambda: self[Word.NEXT] < count):
            size = maximum((count - self[Word.NEXT]) // (2 * self[Word.THREADS]), self[Word.LEAST])
            start = self.add(Word.NEXT, size)
            with when(start < count):
                task = self[Word.TASK], self[Word.ONE], self[Word.TWO]
                self.add(Word.FAILURES, _run(*task, start, minimum(start + size, count)) == 0)

    def _change(self, operation: str, word: int, value: Any) -> Value:
        place, operand = (self._words + int(word)).address, as_value(value, INT64).ir
        return Value(builder().atomic_rmw(operation, place, operand, "seq_cst"), INT64)


def _run(task: Value, *arguments: Value) -> Value:
    function = builder().inttoptr(task.ir, _TASK.as_pointer())
    return Value(builder().call(function, [argument.ir for argument in arguments]), INT64)


def _while(condition: Callable[[], Value]) -> Iterator[None]:
    emit = builder()
    test, body, end = (emit.append_basic_block(name) for name in ("test", "body", "end"))
    emit.branch(test)
    emit.position_at_end(test)
    emit.cbranch(condition().ir, body, end)
    emit.position_at_end(body)
    yield
    emit.branch(test)
    emit.position_at_end(end)


def _polling(condition: Callable[[], Value]) -> Iterator[None]:
    """A loop that lets other threads have the core between its turns."""
    for _ in _while(condition):
        yield
        _call_libc("sched_yield")


def _now(clock: Value) -> Value:
    moment = cgutils.alloca_once(builder(), _WORD, 2)
    _call_libc("clock_gettime", clock.ir, moment)
    return Pointer(moment, INT64)[0] * 10**9 + Pointer(moment, INT64)[1]


def _call_libc(name: str, *arguments: Any) -> None:
    signature = ir.FunctionType(ir.IntType(32), [argument.type for argument in arguments])
    builder().call(cgutils.get_or_insert_function(builder().module, signature, name), arguments)
